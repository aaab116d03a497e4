"""Protocols read steps from traffic and put notes and refusals into it. They do no I/O and keep no state."""
