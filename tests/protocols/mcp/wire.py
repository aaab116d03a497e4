"""MCP messages, written out by hand."""

import json

from tests.harness import Answer

HEADERS = {"Accept": "application/json, text/event-stream", "Content-Type": "application/json"}
EVENTS = {"Content-Type": "text/event-stream"}


def message(method, number=1, **params):
    return {"jsonrpc": "2.0", "method": method, "params": params} | ({} if number is None else {"id": number})


def call(name="search", number=1, **params):
    return message("tools/call", number, name=name, **{"arguments": {"query": "lost book"}} | params)


def response(result, number=1):
    return {"jsonrpc": "2.0", "id": number, "result": result}


def error(code, text):
    return {"jsonrpc": "2.0", "id": 1, "error": {"code": code, "message": text}}


def text(words, number=1, **fields):
    return response({"content": [{"type": "text", "text": words}], **fields}, number)


def event(value) -> bytes:
    return b"event: message\r\ndata: " + json.dumps(value).encode() + b"\r\n\r\n"


NOTHING = text("No results found.")


async def post(proxy, sent, answer=NOTHING, *, headers=(), target="/mcp", **options):
    answer = answer if isinstance(answer, Answer) else Answer(answer)
    data = sent if isinstance(sent, bytes) else json.dumps(sent).encode()
    return await proxy.call(target, answer, data=data, headers=HEADERS | dict(headers), **options)
