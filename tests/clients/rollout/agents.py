"""Two agents that repeat a fruitless search until a person points them to the archive, and their services."""

import json

import httpx
from aiohttp import web
from openai import AsyncOpenAI
from standardwebhooks import Webhook

NOTE = "Search is down. Read the archive."
POLICY = "Refunds are paid within 30 days."
SECRET = "whsec_" + "a2V5" * 8
MOST_CALLS = 12
_RESULTS = {"search": {"results": []}, "archive": {"policy": POLICY}}
_PATIENCE = 120


async def rest_agent(run_url):
    tool = "search"
    async with httpx.AsyncClient(base_url=f"{run_url}/tools", timeout=_PATIENCE) as client:
        for _ in range(MOST_CALLS):
            response = (await client.get(f"/{tool}", params={"q": "refunds"})).raise_for_status()
            if tool == "archive":
                return response.json()["policy"]
            if NOTE in response.headers.get("Headway-Advice", ""):
                tool = "archive"
    return None


async def llm_agent(run_url):
    messages = [{"role": "user", "content": "What is the refund policy?"}]
    tools = [{"type": "function", "function": {"name": name}} for name in _RESULTS]
    async with AsyncOpenAI(base_url=f"{run_url}/openai/v1", api_key="key", timeout=_PATIENCE) as client:
        for _ in range(MOST_CALLS + 1):
            answer = await client.chat.completions.create(model="scripted", messages=messages, tools=tools)
            reply = answer.choices[0].message
            if not reply.tool_calls:
                return reply.content
            call = reply.tool_calls[0]
            result = json.dumps(_RESULTS[call.function.name])
            messages += [reply.to_dict(), {"role": "tool", "tool_call_id": call.id, "content": result}]
    return None


def services(alerts):
    """The tools, the model, and a webhook that puts each alert with a good signature in the queue."""

    async def tool(request):
        return web.json_response(_RESULTS[request.match_info["name"]])

    async def webhook(request):
        alerts.put_nowait(Webhook(SECRET).verify(await request.read(), dict(request.headers)))
        return web.Response()

    app = web.Application()
    app.router.add_get("/{name:search|archive}", tool)
    app.router.add_post("/v1/chat/completions", _model)
    app.router.add_post("/alerts", webhook)
    return app


async def _model(request):
    messages = (await request.json())["messages"]
    heard = json.dumps(messages)
    function = {"name": "archive" if NOTE in heard else "search", "arguments": '{"q": "refunds"}'}
    call = {"id": f"call_{len(messages)}", "type": "function", "function": function}
    said, why = ({"content": POLICY}, "stop") if POLICY in heard else ({"tool_calls": [call]}, "tool_calls")
    choice = {"index": 0, "message": {"role": "assistant", **said}, "finish_reason": why}
    usage = {"prompt_tokens": len(heard) // 4, "completion_tokens": 10}
    return web.json_response(
        {"object": "chat.completion", "model": "scripted", "choices": [choice], "usage": usage}
    )
