"""What the dialects' answers share, streamed or whole."""

from headway_proxy.protocols.llm.base import STOPPED_LINE, Ending, Message
from headway_proxy.protocols.llm.dialects.repetition import RepetitionWatch


def opened(text: str) -> str:
    """The text of a wrap-up answer, or its first piece."""
    return f"{STOPPED_LINE}\n\n{text}" if text else STOPPED_LINE


def ending_of(message: Message, stated: Ending) -> Ending:
    """The provider's word on how an answer ended, checked against what the answer holds."""
    if stated is Ending.FINISHED and not (message.text.strip() or message.calls or message.results):
        return Ending.EMPTY
    return stated


def whole_ending(message: Message, stated: Ending) -> Ending:
    if stated is not Ending.FAILED and RepetitionWatch().feed(message.text):
        return Ending.DEGENERATE
    return ending_of(message, stated)
