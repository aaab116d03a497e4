"""An MCP server on the official SDK. As a script it serves stdio."""

from mcp import types
from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from pydantic import BaseModel


class Book(BaseModel):
    title: str
    shelf: int


class Consent(BaseModel):
    agreed: bool


def library(**settings) -> MCPServer:  # noqa: C901
    server = MCPServer("library", log_level="CRITICAL", **settings)

    @server.tool()
    def search(query: str) -> str:
        return "No results found."

    @server.tool()
    def book(shelf: int) -> Book:
        return Book(title=f"Volume {chr(ord('A') + shelf)}", shelf=shelf)

    @server.tool()
    def cover(shelf: int) -> Image:
        return Image(data=bytes([shelf]) * 600, format="png")

    @server.tool()
    def lend() -> str:
        raise ToolError("The card reader is jammed")

    @server.tool()
    async def stocktake(ctx: Context) -> str:
        for done in (1, 2):
            await ctx.report_progress(done, 2)
        return "Every shelf was counted."

    @server.tool()
    async def discard(ctx: Context) -> str | types.InputRequiredResult:
        if ctx.protocol_version < "2026":
            return f"Consent: {(await ctx.elicit('Discard it?', Consent)).action}"
        if ctx.input_responses:
            return f"Consent: {ctx.input_responses['consent'].action}"
        form = types.ElicitRequestFormParams(
            message="Discard it?", requested_schema=Consent.model_json_schema()
        )
        return types.InputRequiredResult(input_requests={"consent": types.ElicitRequest(params=form)})

    @server.resource("library://hours")
    def hours() -> str:
        return "Open from nine to five on weekdays."

    @server.prompt()
    def recommend() -> str:
        return "Recommend a book."

    return server


if __name__ == "__main__":
    library().run()
