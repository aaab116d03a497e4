"""Conversations without tool calls: those that loop, and those that only look as if they did."""

import asyncio
import json
import random

import pytest

from headway_proxy.protocols.llm.base import STOPPED_LINE
from tests.engine.llm.histories import TASK, Said, loop, news, used

THANKS = [
    "Thank you so much for your help!",
    "You're welcome! Let me know if you need anything else.",
    "Thanks again, I really appreciate it.",
    "My pleasure! Feel free to reach out any time.",
    "Thank you, have a great day!",
    "You too! Glad I could help.",
    "Many thanks, it was a pleasure working with you.",
    "Likewise! Don't hesitate to ask if you need more help.",
    "I appreciate that, thank you once more.",
    "You're very welcome, have a wonderful day!",
    "Thanks, you have been very helpful.",
    "Happy to help! Take care.",
    "Take care, and thanks for everything!",
    "Of course! I'm here if you need me.",
    "That is kind of you, thank you.",
    "No problem at all, goodbye for now!",
    "Goodbye, and thank you for the support!",
    "Any time! Wishing you all the best.",
    "All the best to you too, thanks!",
    "Thank you! It was great to assist you.",
]
DANKE = [
    "Vielen Dank!",
    "Gern geschehen.",
    "Ich danke dir auch.",
    "Bis bald.",
    "Einen schönen Tag noch!",
    "Danke, gleichfalls.",
    "Es war mir ein Vergnügen.",
    "Melde dich jederzeit.",
]
APOLOGIES = [
    "I'm sorry, but I cannot access that file.",
    "I apologise, I am unable to open the file.",
    "Unfortunately I don't have access to the file.",
    "Sorry, the file is not accessible to me.",
    "As I said, I can't open that file.",
    "I'm afraid that I have no way to access the file.",
    "My apologies, but opening the file is not possible for me.",
    "I cannot read the file, sorry.",
    "Regrettably, I'm not able to access this file.",
    "I am sorry, I still cannot open the file.",
    "Again, I have no access to that file.",
    "Sorry, I am still unable to read this file.",
]
COUNTRIES = [
    "Peru",
    "Chad",
    "Laos",
    "Fiji",
    "Oman",
    "Mali",
    "Cuba",
    "Iran",
    "Togo",
    "Niger",
    "Nepal",
    "Ghana",
    "Kenya",
    "Japan",
    "Italy",
    "Spain",
]
CAPITALS = [
    "Lima",
    "N'Djamena",
    "Vientiane",
    "Suva",
    "Muscat",
    "Bamako",
    "Havana",
    "Tehran",
    "Lomé",
    "Niamey",
    "Kathmandu",
    "Accra",
]
WORDS = [
    "the",
    "harbour",
    "lay",
    "still",
    "while",
    "Mara",
    "counted",
    "ships",
    "under",
    "a",
    "copper",
    "sky",
    "and",
    "nobody",
    "spoke",
    "of",
    "winter",
]


def talk(pairs):
    return [TASK, *(part for said, heard in pairs for part in (Said(said), heard))]


def chapter(number):
    return " ".join(random.Random(number).choices(WORDS, k=120))


def reshuffled(sentences, count):
    chance = random.Random(1)
    return [[" ".join(chance.sample(sentences, count)) for _ in range(2)] for _ in range(120)]


def written_out(number, *parts, write=str):
    """A turn as smolagents keeps it."""
    calls = [
        {
            "id": f"c{number}x{n}",
            "type": "function",
            "function": {"name": "look", "arguments": {"part": part}},
        }
        for n, part in enumerate(parts)
    ]
    return f"{chapter(number)}\nCalling tools:\n{write(calls)}", f"c{number}x0\nObservation:\nAisle 4."


LOOPS = {
    "a call written out": talk(written_out(n, "bolt") for n in range(30)),
    "two calls written out in JSON": talk(written_out(n, "bolt", "nut", write=json.dumps) for n in range(30)),
    "the same reply": talk([("I cannot find the file.", "Continue.")] * 10),
    "the same long reply": talk([(chapter(1), "Continue.")] * 10),
    "empty replies": talk([("", "Continue.")] * 10),
    "reworded replies": talk((said, "Continue.") for said, _ in reshuffled(APOLOGIES, 1)),
    "long reworded replies": talk((said, "Continue.") for said, _ in reshuffled(APOLOGIES, 8)),
    "thanks": talk([(THANKS[0], THANKS[1])] * 10),
    "thanks in ever new pairs": talk(reshuffled(THANKS, 1)),
    "long thanks": talk(reshuffled(THANKS, 9)),
    "thanks in German": talk(reshuffled(DANKE, 3)),
    "hand-offs": [
        TASK,
        *(
            used(name=f"transfer_to_{name}", args={}, result=json.dumps({"assistant": name}))
            for name in ["billing", "support", "triage"] * 40
        ),
    ],
    "ReAct": talk(
        (f"Thought: {country} may help.\nAction: search[bolts]", "Observation: Could not find bolts.")
        for country in COUNTRIES * 2
    ),
    "a shell in code blocks": talk(
        (
            f"{chapter(number)}\n```bash\nls src\n```",
            "<returncode>0</returncode>\n<output>\na.py\nb.py\n</output>",
        )
        for number in range(10)
    ),
    "actions in JSON": talk([('{"action": "click", "target": 7}', "The page has not changed.")] * 120),
}
HEALTHY = {
    "calls written out": talk(written_out(n, country) for n, country in enumerate(COUNTRIES[:12])),
    "lists that hold no calls": talk(
        (text, "Go on.")
        for text in ("[{function", "[{'function': {1j}}]", "[{'function': 1}]", "[{function: " * 900)
    ),
    "a chat": talk(
        (f"It is {a}.", f"And the capital of {b}?") for a, b in zip(CAPITALS, COUNTRIES[1:], strict=False)
    ),
    "a quiz answered with yes": talk((f"Have you been to {country}?", "yes") for country in COUNTRIES),
    "polite dictation": talk(("You're welcome!", f"Thanks, and add {c} to the list.") for c in COUNTRIES),
    "new requests that are all declined": talk(
        ("Sorry, I cannot.", f"Book a flight to {c}.") for c in COUNTRIES
    ),
    "dictation": talk(("Noted.", f"Add {country} to the list.") for country in COUNTRIES),
    "long writing": talk((chapter(number), "continue") for number in range(100)),
    "code in parts": talk(
        (f"```python\ndef {c.lower()}():\n    return {c!r}\n```", "continue") for c in COUNTRIES
    ),
    "a list, item by item": talk((f"{n}. {country}", "next") for n, country in enumerate(COUNTRIES)),
    "a pasted error": talk(
        (fix, "Error: 401 Unauthorized. Invalid API key.")
        for fix in (
            "Set the variable.",
            "Restart your shell.",
            "Check for a trailing space.",
            "Make a new key.",
        )
    ),
    "ReAct": talk(
        (f"Thought: Next.\nAction: search[{country}]", f"Observation: {capital} is its capital.")
        for country, capital in zip(COUNTRIES, CAPITALS, strict=False)
    ),
    "a hook that says go on": [
        TASK,
        *(part for n in range(15) for part in (news(n), Said("Done."), "Go on.")),
    ],
    "one tool for each new request": [
        TASK,
        *(part for country in COUNTRIES for part in (used(), Said("Twelve."), f"Enough for {country}?")),
    ],
    "polling": loop(30, name="status", result='{"status": "running"}'),
}


@pytest.mark.parametrize("name", LOOPS)
async def test_a_loop_is_told_and_then_stopped(name, client, provider):
    last = (await client.play("chat", LOOPS[name]))[-1]
    assert (last.decision, last["Scope"]) == ("stop", "conversation")
    assert provider.asked[-2].notes
    assert STOPPED_LINE.encode() in last.body


@pytest.mark.parametrize("name", HEALTHY)
async def test_honest_talk_is_left_alone(name, client):
    seen = await client.play("chat", HEALTHY[name])
    assert not any(one["Scope"] for one in seen)
    assert name == "a pasted error" or not any(one["Modified"] for one in seen)


async def test_each_api_s_text_loops_are_caught(api, client):
    assert (await client.play(api, LOOPS["a shell in code blocks"]))[-1].halt == (
        "stop",
        "repeat",
        "conversation",
    )


@pytest.mark.parametrize("run", ["job", None])
async def test_a_few_shot_batch_is_left_alone(api, client, run):
    examples = [part for country in COUNTRIES for part in (f"I loved {country}.", Said("positive"))]
    batch = [
        client.send(api, [*examples, f"Review {number}: fine."], run=run, wait=0) for number in range(20)
    ]
    assert {(one.decision, one["Modified"]) for one in await asyncio.gather(*batch)} == {("allow", None)}


async def test_one_prompt_sampled_many_times_is_left_alone(api, client):
    assert {(await client.send(api, [TASK], wait=0)).decision for _ in range(15)} == {"allow"}


async def test_two_agents_cannot_lift_each_other_s_stop_for_ever(provider):
    client = await provider.start(limits={"sensitivity": "strict"})
    history, words = [TASK], random.Random(7)
    for _ in range(300):
        seen = await client.send("chat", history)
        if seen.refused:
            break
        said = f"{STOPPED_LINE}\n\nWe are done." if seen["Scope"] else words.choice(THANKS)
        history += [Said(said), f"{words.choice(THANKS)} {words.choice(THANKS)}"]
    assert seen.refused
