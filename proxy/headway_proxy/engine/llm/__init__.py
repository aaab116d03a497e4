"""Following LLM conversations from request to request, in any API.

A request (`turns`): `placing` or `chains` finds its conversation and its new turns, `following` has their
`steps` judged, `records` stores the outcome with any `notes`, and a stop may be followed by `wrap_ups`.

An answer (`completions`): `endings` classifies it, `metering` prices it, `answers` records it, and
`providers` judges a failure.
"""
