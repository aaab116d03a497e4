"""A small agent that knows nothing of Headway. Each argument is one thing for it to do."""

import json
import os
import signal
import sys
import time
from urllib.error import HTTPError
from urllib.request import Request, urlopen

_TOOLS = [{"type": "function", "function": {"name": "search", "parameters": {"type": "object"}}}]


def complete(messages, model):
    body = json.dumps({"model": model, "messages": messages, "tools": _TOOLS}).encode()
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    with urlopen(Request(url, body, {"Content-Type": "application/json"})) as response:
        return json.load(response)["choices"][0]["message"]


def ask(task, model="gpt-4o"):
    messages = [{"role": "user", "content": task}]
    for _ in range(15):
        messages.append(reply := complete(messages, model))
        if not reply.get("tool_calls"):
            print(reply["content"], flush=True)
            break
        messages.append({"role": "tool", "tool_call_id": reply["tool_calls"][0]["id"], "content": "[]"})
    return messages


def spin():
    """Loop, then resend the last request for ever, deaf to refusals and to SIGTERM."""
    signal.signal(signal.SIGTERM, lambda *_: print("asked to end", flush=True))
    messages = ask("loop")[:-1]
    while True:
        try:
            complete(messages, "gpt-4o")
        except HTTPError:
            time.sleep(0.05)


for order in sys.argv[1:]:
    match order.split(":"):
        case ["spin"]:
            spin()
        case ["sleep", seconds]:
            time.sleep(float(seconds))
        case ["wait"]:
            input()
        case ["exit", status]:
            sys.exit(int(status))
        case words:
            ask(*words)
