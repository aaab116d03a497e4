"""The wire formats of the LLM APIs. Nothing here does I/O or outlives one exchange."""

from headway_proxy.protocols.llm.base import Dialect
from headway_proxy.protocols.llm.dialects.anthropic import AnthropicMessages
from headway_proxy.protocols.llm.dialects.chat import OpenAIChat
from headway_proxy.protocols.llm.dialects.gemini import Gemini
from headway_proxy.protocols.llm.dialects.responses import OpenAIResponses
from headway_proxy.protocols.llm.dialects.side_calls import is_side_call

__all__ = ["DIALECTS", "is_side_call"]

DIALECTS: tuple[Dialect, ...] = (OpenAIChat(), OpenAIResponses(), AnthropicMessages(), Gemini())
