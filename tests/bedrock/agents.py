"""An agent for each format, on the official SDKs. Each `turn` gives the text, and answers any call."""

import json

import boto3
from anthropic import AnthropicBedrock

from tests.bedrock.server import CLAUDE

TASK, RESULT = "Where are the bolts?", "No results."
_SCHEMA = {"type": "object", "properties": {"q": {"type": "string"}}}


def client(url, region="us-east-1", **keys):
    return boto3.Session().client("bedrock-runtime", region, endpoint_url=url, **keys)


class Converse:
    model = CLAUDE

    def __init__(self, url, streamed, **options):
        self.client, self.streamed, self.last_events = client(url, **options), streamed, []
        self.messages = [{"role": "user", "content": [{"text": TASK}]}]

    def run(self):
        while True:
            text, has_called = self.turn()
            if not has_called:
                return text

    def turn(self):
        tools = {"tools": [{"toolSpec": {"name": "search", "inputSchema": {"json": _SCHEMA}}}]}
        answer = self.send({"messages": self.messages, "toolConfig": tools})
        blocks, stop = self.gathered(answer) if self.streamed else self.whole(answer)
        self.messages.append({"role": "assistant", "content": blocks})
        results = [
            {"toolResult": {"toolUseId": block["toolUse"]["toolUseId"], "content": [{"text": RESULT}]}}
            for block in blocks
            if "toolUse" in block
        ]
        assert (stop == "tool_use") == bool(results)
        self.messages += [{"role": "user", "content": results}] if results else []
        return "".join(block.get("text", "") for block in blocks), bool(results)

    def send(self, request):
        if self.streamed:
            return self.client.converse_stream(modelId=self.model, **request)["stream"]
        return self.client.converse(modelId=self.model, **request)

    def whole(self, answer):
        return answer["output"]["message"]["content"], answer["stopReason"]

    def gathered(self, events):
        blocks, self.last_events = [], list(events)
        for event in self.last_events:
            if start := event.get("contentBlockStart"):
                blocks.append({"toolUse": start["start"]["toolUse"] | {"input": ""}})
            elif change := event.get("contentBlockDelta"):
                blocks += [{"text": ""}] * (change["contentBlockIndex"] == len(blocks))
                block, delta = blocks[change["contentBlockIndex"]], change["delta"]
                holder, name = (block["toolUse"], "input") if "toolUse" in delta else (block, "text")
                holder[name] += delta.get("toolUse", delta)[name]
        for call in (block["toolUse"] for block in blocks if "toolUse" in block):
            call["input"] = json.loads(call["input"])
        return blocks, self.last_events[-2]["messageStop"]["stopReason"]


class Llama(Converse):
    model = "us.meta.llama3-3-70b-instruct-v1:0"


class Nova(Converse):
    model = "us.amazon.nova-pro-v1:0"

    def send(self, request):
        arguments = {"modelId": self.model, "body": json.dumps(request)}
        if not self.streamed:
            return json.load(self.client.invoke_model(**arguments)["body"])
        stream = self.client.invoke_model_with_response_stream(**arguments)["body"]
        return [json.loads(event["chunk"]["bytes"]) for event in stream]


class GptOss(Nova):
    model = "openai.gpt-oss-120b-1:0"

    def turn(self):
        self.messages[0]["content"] = TASK
        tools = [{"type": "function", "function": {"name": "search", "parameters": _SCHEMA}}]
        answer = self.send({"messages": self.messages, "tools": tools})
        parts = (
            [each["choices"][0]["delta"] for each in answer]
            if self.streamed
            else [answer["choices"][0]["message"]]
        )
        text = "".join(part.get("content") or "" for part in parts)
        pieces = [call for part in parts for call in part.get("tool_calls", ())]
        if pieces:
            arguments = "".join(piece["function"].get("arguments", "") for piece in pieces)
            call = {"id": pieces[0]["id"], "function": {"name": "search", "arguments": arguments}}
            self.messages.append({"role": "assistant", "content": text, "tool_calls": [call]})
            self.messages.append({"role": "tool", "tool_call_id": call["id"], "content": RESULT})
        return text, bool(pieces)


class Claude(Converse):
    def __init__(self, url, streamed, **options):
        self.client, self.streamed = (
            AnthropicBedrock(base_url=url, aws_region="us-east-1", **options),
            streamed,
        )
        self.messages = [{"role": "user", "content": TASK}]

    def turn(self):
        tools = [{"name": "search", "input_schema": _SCHEMA}]
        request = {"model": self.model, "max_tokens": 99, "messages": self.messages, "tools": tools}
        if self.streamed:
            with self.client.messages.stream(**request) as stream:
                blocks = stream.get_final_message().content
        else:
            blocks = self.client.messages.create(**request).content
        self.messages.append({"role": "assistant", "content": blocks})
        results = [
            {"type": "tool_result", "tool_use_id": block.id, "content": RESULT}
            for block in blocks
            if block.type == "tool_use"
        ]
        self.messages += [{"role": "user", "content": results}] if results else []
        return "".join(block.text for block in blocks if block.type == "text"), bool(results)
