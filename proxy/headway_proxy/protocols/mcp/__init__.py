"""The Model Context Protocol. Each tool call and each read of a resource is one step."""

from headway_proxy.protocols.mcp.protocol import Mcp

__all__ = ["Mcp"]
