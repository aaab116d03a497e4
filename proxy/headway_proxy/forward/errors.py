"""Why forward mode could not start."""


class ForwardError(Exception):
    """The message says what to do about it."""
