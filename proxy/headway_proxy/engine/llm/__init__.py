"""Following LLM conversations from request to request, in any API.

A request (`requests`): `matching` finds its conversation and its new turns, `turns` has their steps judged,
`caps` reserves its cost, and `notes` are put into it.

An answer (`answers`): `failures` classifies it, and `metering` prices it.
"""
