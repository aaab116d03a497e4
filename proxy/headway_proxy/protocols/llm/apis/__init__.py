"""The wire formats of the LLM APIs. Nothing here does I/O or outlives one exchange."""

from headway_proxy.protocols.llm.apis.anthropic import AnthropicMessages
from headway_proxy.protocols.llm.apis.chat import OpenAIChat
from headway_proxy.protocols.llm.apis.gemini import Gemini
from headway_proxy.protocols.llm.apis.responses import OpenAIResponses
from headway_proxy.protocols.llm.base import Dialect

DIALECTS: tuple[Dialect, ...] = (OpenAIChat(), OpenAIResponses(), AnthropicMessages(), Gemini())
