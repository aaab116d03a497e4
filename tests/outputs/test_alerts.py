"""Webhook alerts: what they say, and that each finding is told of once."""

import asyncio
import base64
import logging
import socket

import pytest
import standardwebhooks
from pydantic import ValidationError

from headway_proxy.build import build_name
from headway_proxy.config import Config, ConfigError, Overrides, load_config
from headway_proxy.outputs import webhooks
from tests.harness import Answer, eventually
from tests.outputs.outputs import CHAT, CHAT_ANSWER, PRICES, PRIVATE, QUICK, THROTTLED, delivery, metric

KEY = "whsec_" + base64.b64encode(b"a key for signing the tests' alerts").decode()
RAISED, RESOLVED = "finding.raised", "finding.resolved"


def start(rig, *hooks, delay=0.01, **settings):
    told = {"webhooks": hooks, "delay": delay, "dashboard_url": "https://headway.example/ops/"}
    return rig.start(**{"limits": QUICK, "alerts": told} | settings)


async def fleet(rig, *hooks, **settings):
    """Two replicas on one store."""
    first = await start(rig, *hooks, **settings)
    return first, await start(rig, *hooks, **settings)


async def stop(*proxies):
    """Shutdown sends whatever is waiting, so nothing more can come afterwards."""
    for proxy in proxies:
        await proxy.stop()


@pytest.mark.parametrize(("secret", "key"), [(KEY, KEY), (KEY.rstrip("="), KEY), ("plain", b"plain")])
async def test_an_alert_is_signed_and_says_what_happened(inbox, rig, secret, key):
    proxy = await start(rig, {"url": f"{inbox.url}/hook?sig=a%2Fb%7E", "secret": secret})
    halt = (await proxy.until_halted(f"/find?q={PRIVATE}", Answer({"a": PRIVATE}), run="a%2Fb%20%23%C3%A9"))[
        -1
    ]
    post = await inbox.has(1)
    alert = standardwebhooks.Webhook(key).verify(post.body, post.headers)
    assert post.target == "/hook?sig=a%2Fb%7E"
    assert (alert["version"], alert["build"], alert["type"]) == (1, build_name(), RAISED)
    assert alert["text"] == f'Headway stopped run "a/b #é" (repeat). {halt["Detail"]}'
    assert alert["url"] == "https://headway.example/ops/#/runs/a%2Fb%20%23%C3%A9"
    assert alert["event"]["raised"] == [alert["finding"]]
    assert PRIVATE.encode() not in post.body


async def test_slack_gets_no_markup_from_an_agent_and_observing_says_would_have(inbox, rig):
    proxy = await start(rig, {"url": inbox.url, "format": "slack"}, mode="observe")
    await proxy.until_halted(run="%3C!channel%3E%26*x*")
    message = (await inbox.has(1)).json()
    title = 'Headway would have stopped run "&lt;!channel&gt;&amp;*x*" (repeat).'
    assert message["text"].startswith(title)
    assert message["text"].endswith("/#/runs/%3C%21channel%3E%26%2Ax%2A|Open the run>")
    assert message["mrkdwn"] is False
    assert message["blocks"][0]["text"] == {"type": "plain_text", "text": title, "emoji": False}


async def test_alerts_and_metrics_name_the_team_and_tell_an_observed_upstream_apart(inbox, rig):
    keys = {"red": "key-of-the-red-team", "blue": "key-of-the-blue-team"}
    proxy = await start(rig, inbox.url, client_keys=keys, api={"mode": "observe"})
    for count, (team, upstream, mode) in enumerate(
        [("red", "other", "enforce"), ("blue", "api", "observe")], 1
    ):
        await proxy.until_halted(upstream=upstream, run="red:job", headers={"Headway-Key": keys[team]})
        alert = (await inbox.has(count)).json()
        assert (alert["team"], alert["event"]["team"], alert["mode"]) == (team, team, mode)
        assert await metric(proxy, "findings_total", team=team, mode=mode) == 1
        assert await metric(proxy, "steps_total", team=team) == 4


async def test_each_finding_and_its_end_are_told_once_whichever_replica_acts(inbox, each_rig):
    first, second = await fleet(each_rig, inbox.url)
    for turn, (one, other) in enumerate([(first, second), (second, first)]):
        await one.until_halted()
        await asyncio.gather(*(proxy.call() for proxy in (one, other, one, other)))
        await inbox.has(2 * turn + 1)
        await other.order("resume")
        assert "The run was resumed." in (await inbox.has(2 * turn + 2)).json()["text"]
    await stop(first, second)
    assert inbox.types == [RAISED, RESOLVED] * 2
    assert len({post.headers["webhook-id"] for post in inbox.posts}) == 4


async def test_a_finding_that_resolves_within_the_delay_is_not_sent(inbox, each_rig):
    first, second = await fleet(each_rig, inbox.url, delay=60)
    await first.until_halted()
    await second.order("resume")
    await stop(first, second)
    assert inbox.posts == []


async def test_one_that_resolves_during_retries_is_dropped_and_only_those_told_hear_of_its_end(
    new_inbox, each_rig
):
    working, broken = await new_inbox(), await new_inbox()
    broken.status = 503
    first, second = await fleet(each_rig, working.url, broken.url)
    await first.until_halted()
    await broken.has(2)
    await second.order("resume")
    await delivery(first, "withdrawn")
    assert "The run was resumed." in (await working.has(2)).json()["text"]
    tried, broken.status = len(broken.posts), 200
    await stop(first, second)
    assert working.types == [RAISED, RESOLVED]
    assert broken.types == [RAISED] * tried


async def test_one_that_resolves_while_its_alert_is_in_flight_ends_after_it(inbox, each_rig):
    inbox.open.clear()
    first, second = await fleet(each_rig, inbox.url)
    await first.until_halted()
    await inbox.has(1)
    await second.order("resume")
    inbox.open.set()
    await stop(first, second)
    assert inbox.types == [RAISED, RESOLVED]


async def test_a_timed_pause_ends_with_no_call(inbox, each_rig):
    first, second = await fleet(each_rig, inbox.url)
    await first.until_halted("/x", THROTTLED, wait=1)
    assert (await second.call("/x", wait=1)).refused
    until = (await inbox.has(1)).json()["finding"]["until"]
    each_rig.clock.now = until
    assert (await inbox.has(2)).json()["text"].endswith("The pause ran out.")
    await stop(first, second)
    assert inbox.types == [RAISED, RESOLVED]


async def test_an_alert_goes_by_the_outbound_proxy(new_inbox, rig):
    gateway, hook = await new_inbox(), await new_inbox()
    outbound = {"proxy": gateway.url.replace("://", "://me:pass@"), "no_proxy": rig.upstream.url[7:]}
    await (await start(rig, f"{hook.url}/hook", outbound=outbound)).until_halted()
    post = await gateway.has(1)
    assert (post.target, post.json()["type"]) == (f"{hook.url}/hook", RAISED)
    assert post.headers["Proxy-Authorization"] == f"Basic {base64.b64encode(b'me:pass').decode()}"


async def test_a_passing_failure_is_retried_under_one_id(inbox, rig):
    inbox.statuses = [500, 429]
    proxy = await start(rig, inbox.url)
    await proxy.until_halted()
    await delivery(proxy, "delivered")
    assert len(inbox.posts) == 3
    assert len({(post.headers["webhook-id"], post.body) for post in inbox.posts}) == 1
    assert await metric(proxy, "alert_deliveries_total", webhook="0", result="retried") == 2


@pytest.mark.parametrize("status", [307, 404])
async def test_a_lasting_failure_is_neither_retried_nor_followed_nor_resolved(inbox, rig, caplog, status):
    inbox.status, inbox.headers = status, {"Location": "/elsewhere"}
    proxy = await start(rig, f"{inbox.url}/{PRIVATE}")
    await proxy.until_halted()
    await delivery(proxy, "failed")
    await proxy.order("resume")
    await stop(proxy)
    assert len(inbox.posts) == 1
    assert f"alerts.webhooks[0]: status {status}" in caplog.text


async def test_an_unreachable_webhook_is_given_up_without_naming_its_url(rig, caplog, monkeypatch):
    monkeypatch.setattr(webhooks, "GIVE_UP_AFTER", 0.3)
    caplog.set_level(logging.DEBUG)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        proxy = await start(rig, f"http://{address}/{PRIVATE}")
        await proxy.until_halted()
        await delivery(proxy, "failed")
    assert "did not reach alerts.webhooks[0]" in caplog.text
    assert PRIVATE not in caplog.text
    assert address not in caplog.text


async def test_shutdown_sends_what_waits_and_hands_it_over_despite_a_hung_webhook(new_inbox, redis_rig):
    working, hung = await new_inbox(), await new_inbox()
    hung.open.clear()
    first, second = await fleet(redis_rig, working.url, hung.url, delay=60)
    await first.until_halted()
    await stop(first)
    assert working.types == [RAISED]
    hung.open.set()
    await second.order("resume")
    assert (await working.has(2)).json()["type"] == RESOLVED


async def test_a_finding_whose_proxy_never_told_of_it_is_taken_up_by_one_other(inbox, redis_rig):
    mute = await redis_rig.start(limits=QUICK)
    await mute.until_halted()
    others = await fleet(redis_rig, inbox.url)
    redis_rig.clock.advance(1000)
    await asyncio.gather(*(proxy.call() for proxy in others * 2))
    await stop(*others)
    assert inbox.types == [RAISED]


async def test_a_silent_run_is_told_of_once_and_so_is_its_return(inbox, each_rig):
    first, second = await fleet(each_rig, inbox.url, limits={"max_time_without_progress": 60})
    for proxy in (first, second):
        await proxy.call(*each_rig.news())
    each_rig.clock.advance(61)
    alert = (await inbox.has(1)).json()
    assert alert["text"] == (
        'The run "job" went silent. Nothing has been heard of the run for 61 s; its limit is 60 s.'
    )
    assert (await second.call(*each_rig.news(), wait=600)).decision == "allow"

    async def is_resolved():
        return RESOLVED in inbox.types

    await eventually(is_resolved)
    await stop(first, second)
    assert inbox.types == [RAISED, RESOLVED]


@pytest.mark.parametrize(
    ("told", "complaint"),
    [
        ({"webhooks": [f"hooks.example/{PRIVATE}"]}, "starts with http"),
        ({"webhooks": [f"https:///{PRIVATE}"]}, "needs a host"),
        ({"webhooks": [f"https://hooks.example:{PRIVATE}/"]}, "port"),
        ({"webhooks": [f"https://[{PRIVATE}/"]}, "host cannot be read"),
        ({"webhooks": [f"https://hooks.example/a {PRIVATE}"]}, "a space"),
        ({"webhooks": [{"url": "https://hooks.example", "secret": f"whsec_{PRIVATE}"}]}, "base64"),
        ({"webhooks": [{"url": "https://hooks.example", "secret": "whsec_"}]}, "base64"),
        ({"dashboard_url": "headway.example"}, "starts with http"),
        ({"dashboard_url": "https://headway.example/#/runs"}, "at most a path"),
    ],
)
def test_a_mistake_in_the_settings_is_named_without_its_secret(told, complaint):
    with pytest.raises(ValidationError, match=complaint) as caught:
        Config.model_validate({"alerts": told})
    assert PRIVATE not in str(caught.value)


def test_a_lone_url_is_read_as_a_list_and_never_quoted(tmp_path):
    path = tmp_path / "headway.yaml"
    path.write_text("alerts: {webhooks: '${HOOK}'}")
    (hook,) = load_config(path, Overrides(), {"HOOK": "https://u:p@hooks.example/a?b\n"}).alerts.webhooks
    assert hook.url.get_secret_value() == "https://u:p@hooks.example/a?b"
    path.write_text(f"alerts: {{webhooks: {PRIVATE}}}")
    with pytest.raises(ConfigError, match="starts with http") as caught:
        load_config(path, Overrides(), {})
    assert PRIVATE not in str(caught.value)


async def test_a_quota_that_pauses_many_runs_brings_one_alert(inbox, redis_rig):
    settings = {"prices": PRICES, "quotas": [{"per": "day", "max_tokens": 1000}]}
    proxies = await fleet(redis_rig, {"url": inbox.url}, **settings)
    for number in range(12):
        await proxies[number % 2].call(
            "/v1/chat/completions", CHAT_ANSWER, run=f"job-{number}", json=CHAT, wait=0
        )
    assert "headway quota day --extra-tokens" in (await inbox.has(1)).json()["text"]

    async def is_delivered():
        return sum([await metric(one, "alert_deliveries_total", result="delivered") for one in proxies])

    await eventually(is_delivered)
    redis_rig.clock.advance(3600)  # By now, a finding that nobody was told of is taken up.
    for number in range(1, 12):
        await proxies[0].call("/v1/chat/completions", CHAT_ANSWER, run=f"job-{number}", json=CHAT, wait=0)
    await stop(*proxies)
    assert inbox.types == [RAISED]
