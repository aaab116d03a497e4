"""A server on the official SDK with the tools, resources and prompts that the conformance suite calls for."""

import json
import warnings

from mcp import types
from mcp.server.mcpserver import Audio, Context, Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.server.mcpserver.prompts.base import UserMessage
from mcp.shared.exceptions import MCPDeprecationWarning

warnings.simplefilter("ignore", MCPDeprecationWarning)  # The suite still tests logging and sampling.

server = MCPServer("conformance", log_level="CRITICAL")
PICTURE = Image(data=b"\x89PNG\r\n\x1a\n", format="png")
LETTERS = ["a", "b"]
TITLED = [{"const": letter, "title": letter.upper()} for letter in LETTERS]


def embedded(uri: str) -> types.EmbeddedResource:
    return types.EmbeddedResource(
        resource=types.TextResourceContents(uri=uri, mime_type="text/plain", text="Hi")
    )


async def ask(ctx: Context, **fields: object) -> str:
    answer = await ctx.session.elicit_form(
        "Fill this in", {"type": "object", "properties": fields}, ctx.request_id
    )
    return f"{answer.action}: {json.dumps(answer.content)}"


async def test_elicitation(message: str, ctx: Context):
    return await ask(ctx, username={"type": "string"}, email={"type": "string"})


async def test_elicitation_sep1034_defaults(ctx: Context):
    return await ask(
        ctx,
        name={"type": "string", "default": "John Doe"},
        age={"type": "integer", "default": 30},
        score={"type": "number", "default": 95.5},
        status={"type": "string", "enum": ["active", "inactive", "pending"], "default": "active"},
        verified={"type": "boolean", "default": True},
    )


async def test_elicitation_sep1330_enums(ctx: Context):
    return await ask(
        ctx,
        untitledSingle={"type": "string", "enum": LETTERS},
        titledSingle={"type": "string", "oneOf": TITLED},
        legacyEnum={"type": "string", "enum": LETTERS, "enumNames": ["A", "B"]},
        untitledMulti={"type": "array", "items": {"type": "string", "enum": LETTERS}},
        titledMulti={"type": "array", "items": {"anyOf": TITLED}},
    )


async def test_sampling(prompt: str, ctx: Context):
    asked = [types.SamplingMessage(role="user", content=types.TextContent(text=prompt))]
    return (
        await ctx.session.create_message(asked, max_tokens=100, related_request_id=ctx.request_id)
    ).content


async def test_tool_with_logging(ctx: Context):
    for stage in ("started", "working", "finished"):
        await ctx.info(stage)
    return "Logged three lines."


async def test_tool_with_progress(ctx: Context):
    for done in (0, 50, 100):
        await ctx.report_progress(done, 100)
    return "Reported three times."


def test_error_handling():
    raise ToolError("This tool always fails")


async def acknowledge(context: object, params: object) -> types.EmptyResult:
    return types.EmptyResult()


@server.completion()
async def complete(reference, argument, context):
    return types.Completion(values=[])


TOOLS = {name: tool for name, tool in globals().items() if name.startswith("test_")} | {
    "test_simple_text": lambda: "Some plain text.",
    "test_image_content": lambda: PICTURE,
    "test_audio_content": lambda: Audio(data=b"RIFF", format="wav"),
    "test_embedded_resource": lambda: embedded("test://embedded-resource"),
    "test_multiple_content_types": lambda: [
        "Three kinds:",
        PICTURE,
        embedded("test://mixed-content-resource"),
    ],
}
PROMPTS = {
    "test_simple_prompt": lambda: "A plain prompt.",
    "test_prompt_with_arguments": lambda arg1, arg2: f"A prompt with {arg1} and {arg2}.",
    "test_prompt_with_embedded_resource": lambda resourceUri: UserMessage(embedded(resourceUri)),  # noqa: N803
    "test_prompt_with_image": lambda: UserMessage(PICTURE.to_image_content()),
}
RESOURCES = {
    "test://static-text": lambda: "Text that never changes.",
    "test://static-binary": lambda: PICTURE.data,
    "test://template/{number}/data": lambda number: f"The data of {number}.",
}
ACKNOWLEDGED = {
    "logging/setLevel": types.SetLevelRequestParams,
    "resources/subscribe": types.SubscribeRequestParams,
    "resources/unsubscribe": types.UnsubscribeRequestParams,
}

for name, tool in TOOLS.items():
    server.tool(name=name, description=name)(tool)
for name, prompt in PROMPTS.items():
    server.prompt(name=name, description=name)(prompt)
for uri, resource in RESOURCES.items():
    server.resource(uri, name=uri, description=uri, mime_type="text/plain")(resource)
for method, params_type in ACKNOWLEDGED.items():
    server._lowlevel_server.add_request_handler(method, params_type, acknowledge)
