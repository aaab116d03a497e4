"""Signing again. The scripted server fails any test in which a broken signature reaches it."""

import json
from asyncio import to_thread
from hashlib import sha256

import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from botocore.exceptions import ClientError
from yarl import URL

from headway_proxy.protocols.llm.base import STOPPED_LINE
from tests.bedrock.agents import Claude, Converse
from tests.bedrock.server import CLAUDE, KEY_ID, OTHER_KEY_ID, OTHER_SECRET, SECRET

PATH = "/model/acme.chat-v2%3A0/converse"
BODY = json.dumps({"messages": [{"role": "user", "content": [{"text": "Hi"}]}]}).encode()
OURS, THEIRS = Credentials(KEY_ID, SECRET, "a-session-token"), Credentials(OTHER_KEY_ID, OTHER_SECRET)


@pytest.fixture
async def base(rig, bedrock):
    return f"{(await rig.start(upstreams={'bedrock': f'{bedrock.url}/gateway'})).url}/r/job/bedrock"


def signed(url, keys, body=BODY, **headers):
    request = AWSRequest("POST", url, {name.replace("_", "-"): it for name, it in headers.items()}, body)
    SigV4Auth(keys, "bedrock", "us-east-1").add_auth(request)
    return dict(request.headers)


@pytest.mark.parametrize(("key_id", "secret"), [(KEY_ID, "a guess"), (OTHER_KEY_ID, OTHER_SECRET)])
async def test_a_caller_without_headways_key_is_not_lent_it(base, bedrock, key_id, secret):
    agent = Converse(base, False, aws_access_key_id=key_id, aws_secret_access_key=secret)
    with pytest.raises(ClientError, match=r"HeadwayCannotSign.*--forward") as raised:
        await to_thread(agent.turn)
    assert (raised.value.response["ResponseMetadata"]["RetryAttempts"], bedrock.asked) == (0, [])


async def test_a_signature_is_good_only_for_the_request_that_it_covers(rig, base, bedrock):
    headers = signed(base + PATH, OURS, X_Amz_Content_SHA256=sha256(BODY).hexdigest(), X_Note="two  spaces")

    async def status(path=PATH, body=BODY, **changed):
        return (await rig.fetch(base + path, data=body, headers=headers | changed)).status

    assert await status(body=BODY.replace(b"Hi", b"Ho")) == 403
    assert await status(path=PATH.replace("v2", "v3")) == 403
    assert await status(path=f"{PATH}?a=1") == 403
    assert await status(**{"X-Amz-Date": "20300101T000000Z"}) == 403
    assert not bedrock.asked
    assert await status() == 200


async def test_queries_and_bodies_past_the_inspect_limit_are_signed_again(rig, base, bedrock):
    url, body = f"{base}/model/m/count-tokens?b=x%2Fy%20z&a=&a-b=1", bytes(3_000_000)
    assert (await rig.fetch(url, data=body, headers=signed(url, OURS, body))).status == 200


async def test_a_body_that_cannot_be_held_is_not_sent(rig, bedrock):
    proxy = await rig.start(upstreams={"bedrock": bedrock.url}, inspect_limit=2000, conversation_limit=4000)
    url, body = f"{proxy.url}/bedrock{PATH}", BODY + b" " * 5000
    seen = await rig.fetch(url, data=body, headers=signed(url, OURS, body))
    assert (seen.status, b"too large" in seen.body, bedrock.asked) == (403, True, [])


async def test_a_signed_header_of_headways_own_is_left_out_of_the_new_signature(base, bedrock):
    agent = Claude(base, False, default_headers={"Headway-Run": "job"})
    assert (await to_thread(agent.run)).startswith(STOPPED_LINE)


async def test_a_key_that_a_tool_writes_into_a_profile_later_is_found(base, bedrock, tmp_path):
    agent = Converse(base, False, aws_access_key_id=OTHER_KEY_ID, aws_secret_access_key=OTHER_SECRET)
    with pytest.raises(ClientError):
        await to_thread(agent.turn)
    (tmp_path / ".aws").mkdir()
    keys = f"aws_access_key_id = {OTHER_KEY_ID}\naws_secret_access_key = {OTHER_SECRET}\n"
    (tmp_path / ".aws/credentials").write_text(f"[work]\n{keys}")
    await to_thread(agent.turn)
    assert bedrock.asked[0].path == f"/gateway/model/{CLAUDE.replace(':', '%3A')}/converse"


async def test_a_call_that_is_signed_for_the_upstream_passes_if_its_signature_survives(rig, base, bedrock):
    async def status(keys, **extra):
        headers = signed(f"{bedrock.url}/gateway{PATH}", keys, **extra)
        return (await rig.fetch(base + PATH, data=BODY, headers=headers)).status

    host = URL(bedrock.url).raw_authority
    assert await status(THEIRS, Host=host) == 200
    assert await status(THEIRS, Host=host, Headway_Run="job") == 403
    assert await status(OURS) == 200


async def test_the_scripted_server_does_reject_a_broken_signature(rig, bedrock):
    headers = signed(bedrock.url + PATH, OURS)
    assert (await rig.fetch(bedrock.url + PATH, data=BODY, headers=headers)).status == 200
    assert (await rig.fetch(bedrock.url + PATH, data=BODY + b" ", headers=headers)).status == 403
    assert bedrock.rejected.pop() == "The signature does not match."
