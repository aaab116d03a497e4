"""botocore reads Headway's errors in each protocol of AWS."""

import asyncio

import pytest
from botocore import UNSIGNED
from botocore.config import Config
from botocore.exceptions import ClientError
from botocore.session import Session

from tests.harness import Answer

ROLE = {"RoleArn": "arn:aws:iam::123456789012:role/r", "RoleSessionName": "job", "WebIdentityToken": "token"}
CALLS = {
    "query": ("sts", "get_caller_identity", {}),
    "query, unsigned": ("sts", "assume_role_with_web_identity", ROLE),
    "ec2": ("ec2", "describe_regions", {}),
    "json": ("dynamodb", "list_tables", {}),
    "json, once query": ("sqs", "list_queues", {}),
    "rest-json": ("lambda", "list_functions", {}),
    "rest-xml": ("route53", "list_hosted_zones", {}),
    "s3": (
        "s3",
        "put_object",
        {"Bucket": "parts", "Key": "list.json", "Body": b"{}", "ContentType": "text/json"},
    ),
    "s3, unsigned": ("s3", "list_objects_v2", {"Bucket": "parts"}),
    "cbor": ("arc-region-switch", "list_plans", {}),
}


@pytest.fixture(scope="module")
def session():
    return Session()


async def error_of(session, url, name, retries=2):
    service, operation, arguments = CALLS[name]
    settings = {"retries": {"mode": "standard", "max_attempts": retries}, "proxies": {}}
    config = Config(**settings, signature_version=UNSIGNED if "unsigned" in name else None)
    keys = {"aws_access_key_id": "id", "aws_secret_access_key": "key"}
    client = session.create_client(service, "us-east-1", endpoint_url=url, config=config, **keys)
    try:
        with pytest.raises(ClientError) as raised:
            await asyncio.to_thread(getattr(client, operation), **arguments)
    finally:
        client.close()
    return raised.value.response


@pytest.mark.parametrize("name", CALLS)
async def test_a_refusal_is_read_and_not_retried(rig, session, name):
    proxy = await rig.start()
    await proxy.call()
    for order, done in (("pause", "paused"), ("stop", "stopped")):
        await proxy.order(order)
        response = await error_of(session, f"{proxy.url}/r/job/api", name)
        assert response["Error"]["Code"] == f"Headway{done.title()}"
        assert response["Error"]["Message"].startswith(f"Run {done} by Headway: ")
        assert response["ResponseMetadata"]["RetryAttempts"] == 0


async def test_other_errors_are_read_too(rig, session):
    proxy = await rig.start()
    rig.upstream.default = Answer(hang_up=True)
    errors = [await error_of(session, f"{proxy.url}/{name}", "query", retries=0) for name in ("api", "a&b")]
    assert [one["Error"]["Code"] for one in errors] == [
        "HeadwayUpstreamUnreachable",
        "HeadwayUnknownUpstream",
    ]
