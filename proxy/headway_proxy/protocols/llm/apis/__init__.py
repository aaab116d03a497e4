"""The LLM APIs, each in a file or a folder of its own. `protocols/llm/dialect.py` says how to add one."""

from headway_proxy.protocols.llm.apis.anthropic import AnthropicMessages
from headway_proxy.protocols.llm.apis.bedrock import BedrockConverse, BedrockInvoke
from headway_proxy.protocols.llm.apis.chat import OpenAIChat
from headway_proxy.protocols.llm.apis.gemini import Gemini
from headway_proxy.protocols.llm.apis.interactions import GeminiInteractions
from headway_proxy.protocols.llm.apis.ollama import OllamaChat, OllamaGenerate
from headway_proxy.protocols.llm.apis.responses import OpenAIResponses
from headway_proxy.protocols.llm.dialect import Dialect

DIALECTS: tuple[Dialect, ...] = (
    OpenAIChat(),
    OpenAIResponses(),
    AnthropicMessages(),
    Gemini(),
    BedrockConverse(),
    BedrockInvoke(),
    GeminiInteractions(),
    OllamaChat(),
    OllamaGenerate(),
)
