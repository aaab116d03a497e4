"""What a healthy and a stuck agent do with the official client, whatever the transport."""

from mcp import Client, types


async def agree(context, params):
    return types.ElicitResult(action="accept", content={"agreed": True})


def connect(server, mode="auto", **options) -> Client:
    return Client(server, mode=mode, elicitation_callback=agree, read_timeout_seconds=20, **options)


def said(result) -> str:
    return "\n".join(block.text for block in result.content)


async def browse(client: Client) -> list:
    """All that a healthy agent sees."""
    seen = [await client.list_tools(), await client.list_resources(), await client.get_prompt("recommend")]

    async def note_progress(*report):
        seen.append(report)

    for shelf in range(12):
        seen += [await client.call_tool(tool, {"shelf": shelf}) for tool in ("book", "cover")]
    stocktake = await client.call_tool("stocktake", progress_callback=note_progress)
    discarded = await client.call_tool("discard")
    assert said(discarded) == "Consent: accept"
    assert (2, 2, None) in seen
    failures = [await client.call_tool("lend"), await client.call_tool("book", {"shelf": "top"})]
    return [*seen, stocktake, discarded, *failures, await client.read_resource("library://hours")]


async def get_stuck(client: Client, pause=lambda: None, **options):
    """Repeat one search, check that the agent is told and then refused, and return the refusal."""
    results = []
    while not (results and results[-1].is_error):
        assert len(results) <= 10, "an exact loop is halted by its tenth call"
        pause()
        results.append(await client.call_tool("search", {"query": "lost book"}, **options))
    *answers, refusal = results
    assert len(answers[0].content) == 1
    assert any(said(answer).startswith("No results found.\n[Headway] ") for answer in answers[:4])
    assert all(answer.structured_content == {"result": "No results found."} for answer in answers)
    assert "by Headway" in said(refusal)
    assert (await client.list_tools(cache_mode="bypass")).tools
    return refusal
