"""How answers are read, and how notes are written into them."""

import base64
import gzip
import json
import random

import pytest

from tests.harness import Answer
from tests.protocols.mcp.wire import EVENTS, NOTHING, call, error, event, message, post, response, text


def image(seed):
    data = base64.b64encode(random.Random(seed).randbytes(300)).decode()
    return {"type": "image", "mimeType": "image/png", "data": data}


def structured(value, words=None):
    return text(json.dumps(value) if words is None else words, structuredContent=value)


async def test_outcomes(rig):
    proxy = await rig.start()
    cases = [
        (text("The shelf holds nine atlases."), "success"),
        (NOTHING, "empty"),
        (text("The card reader is jammed", isError=True), "runtime"),
        (text("Error: rate limit exceeded, try again in 20 seconds"), "rejected"),
        (text('{"ok": false, "error": "service unavailable"}'), "upstream"),
        (structured({"result": "Error: permission denied"}, "Error: permission denied"), "rejected"),
        (structured({"result": []}), "empty"),
        (structured({"results": []}, "The search has finished."), "empty"),
        (structured({"job_id": "a1", "status": "running"}, "Here is the job."), "pending"),
        (response({"structuredContent": {"error": "service unavailable"}}), "upstream"),
        (response({"content": [{"type": "resource", "resource": {"uri": "a:b", "text": "[]"}}]}), "empty"),
        (response({"content": [image(1)]}), "success"),
        (response({"content": [None, 3, {"type": "text", "text": []}]}), "success"),
        (text("Half a pair \ud83d ends this list of atlases"), "success"),
        (error(-32602, "Unknown tool: serch"), "validation"),
        (Answer(error(-32601, "Method not found"), 404), "validation"),
        (Answer(b"<h1>Bad Gateway</h1>", 502), "upstream"),
        (Answer({"error": "invalid API key"}, 401), "rejected"),
    ]
    seen = [await post(proxy, call(), answer, run=f"run-{n}") for n, (answer, _) in enumerate(cases)]
    assert [each["Outcome"] for each in seen] == [outcome for _, outcome in cases]


@pytest.mark.parametrize(
    "answer",
    [
        Answer(b"", 401, {"WWW-Authenticate": 'Bearer error="invalid_token"'}),
        Answer(b"", 403, {"WWW-Authenticate": 'Bearer error="insufficient_scope"'}),
        Answer(error(-32600, "Session not found"), 404),
        Answer(error(-32042, "Visit this page first")),
        Answer(response({"resultType": "input_required", "requestState": "a"})),
        Answer(response({"task": {"taskId": "a", "status": "working"}})),
        Answer(b"id: 1\ndata:\n\n", headers=EVENTS),
    ],
    ids=["sign-in", "scope", "session", "page", "input", "task", "resumable"],
)
async def test_an_answer_that_is_not_the_outcome_is_no_step(rig, answer):
    proxy = await rig.start()
    seen = [await post(proxy, call(), answer, headers={"Mcp-Session-Id": "a"}) for _ in range(15)]
    assert {(each.status, each.body, each.refused) for each in seen} == {(answer.status, seen[0].body, False)}


@pytest.mark.parametrize(
    "shape",
    [
        lambda n: response({"content": [image(n)]}),
        lambda n: response({"content": [{"type": "text", "text": "Took a screenshot"}, image(n)]}),
        lambda n: response({"contents": [{"uri": "a:b", "blob": image(n)["data"]}]}),
        lambda n: structured({"title": f"Volume {chr(65 + n)}"}, "Here is the next book."),
        lambda n: structured({"kind": "book"}, f"The next book is Volume {chr(65 + n)}."),
    ],
    ids=["image", "captioned", "blob", "structured", "prose"],
)
async def test_news_counts_wherever_it_is_and_so_does_its_absence(rig, shape):
    proxy = await rig.start()
    assert {(await post(proxy, call(), shape(n))).decision for n in range(25)} == {"allow"}
    assert [await post(proxy, call(), shape(0), run="stuck") for _ in range(11)][-1].refused


async def test_a_note_changes_no_other_byte(rig):
    proxy = await rig.start()
    start = (
        b'{"result": {"_meta": {"content": [1e999, "]\\ud83d"]},\n "content": [{"type":"text","text":"[]"} '
    )
    end = b'], "price": 1.10}, "id": 1, "jsonrpc": "2.0"}'
    first, *_, last = [await post(proxy, call(), Answer(start + end)) for _ in range(4)]
    assert (first.body, first["Modified"], last["Modified"]) == (start + end, None, "note")
    added = last.body.removeprefix(start + b",").removesuffix(end)
    assert json.loads(added)["text"].startswith("[Headway] ")


async def test_a_note_reaches_errors_and_compressed_answers_and_is_not_cached(rig):
    proxy = await rig.start()

    async def fourth(run, sent, answer):
        return [await post(proxy, sent, answer, run=run) for _ in range(4)][-1].json()

    failed = await fourth("error", call(), error(-32602, "Unknown tool"))
    assert failed["error"]["message"].startswith("Unknown tool\n[Headway] ")
    packed = Answer(gzip.compress(json.dumps(NOTHING).encode()), headers={"Content-Encoding": "gzip"})
    assert "[Headway]" in (await fourth("gzip", call(), packed))["result"]["content"][1]["text"]
    read = await fourth(
        "read", message("resources/read", uri="a:b"), response({"ttlMs": 900, "contents": []})
    )
    assert (read["result"]["ttlMs"], read["result"]["contents"][0]["uri"]) == (0, "headway://note")


@pytest.mark.parametrize("marking", [True, False])
async def test_a_hidden_failure_is_marked_by_setting(rig, marking):
    proxy = await rig.start(limits={"mark_failures": marking})
    seen = await post(proxy, call(), text('{"ok": false, "error": "service unavailable"}'))
    assert len(seen.json()["result"]["content"]) == 1 + marking


async def test_observing_changes_nothing(rig):
    proxy = await rig.start(mode="observe")
    answer = Answer(event(NOTHING), headers=EVENTS)
    seen = [await post(proxy, call(), answer) for _ in range(12)]
    assert ({each.body for each in seen}, seen[-1].decision) == ({answer.body}, "stop")


@pytest.mark.parametrize("streamed", [True, False])
async def test_an_answer_too_long_to_read_is_never_nothing_new(rig, streamed):
    proxy = await rig.start(inspect_limit=10_000)
    for number in range(12):
        long = text("a" * 400_000 + str(number))
        answer = Answer(event(long), headers=EVENTS) if streamed else Answer(json.dumps(long).encode())
        assert (await post(proxy, call(), answer)).body == answer.body
    assert (await proxy.state())["state"] == "running"
