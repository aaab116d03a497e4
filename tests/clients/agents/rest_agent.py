"""An agent that uses etcd or Prometheus over REST. It ignores advice, and gives up only when refused.

It prints each step as a line of the replay format, with Headway's decision.
"""

import json
import os
import sys
import time
from base64 import b64encode
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import Request, urlopen

LOOP_CALLS = 130


def call(path, body=None, **query):
    url = os.environ["HEADWAY_URL_SERVER"] + path + (f"?{urlencode(query)}" if query else "")
    request = Request(url, body and json.dumps(body).encode(), {"Content-Type": "application/json"})
    at = time.time()
    try:
        response = urlopen(request)
    except HTTPError as error:
        response = error
    text, decision = response.read().decode(), response.headers["Headway-Decision"]
    step = {"tool": f"{request.get_method()} {path}", "args": body or query, "result": text, "at": at}
    print(json.dumps(step | {"status": response.status, "duration": time.time() - at, "decision": decision}))
    if response.status != 200:
        sys.exit(text)
    return json.loads(text)


def packed(**fields):
    return {name: b64encode(text.encode()).decode() for name, text in fields.items()}


def etcd_import():
    for number in range(80):
        key = f"/services/worker-{number}/state"
        call("/v3/kv/put", packed(key=key, value="enabled"))
        assert call("/v3/kv/range", packed(key=key))["count"] == "1"


def etcd_same_write():
    for _ in range(LOOP_CALLS):
        call("/v3/kv/put", packed(key="/flags/checkout", value="on"))


def etcd_lost_lock():
    call("/v3/kv/put", packed(key="/locks/deploy", value="another owner"))
    for attempt in range(LOOP_CALLS):
        is_free = packed(key="/locks/deploy") | {"target": "CREATE", "create_revision": "0"}
        take = {"request_put": packed(key="/locks/deploy", value=f"attempt {attempt}")}
        assert not call("/v3/kv/txn", {"compare": [is_free], "success": [take]}).get("succeeded")


def prometheus_survey():
    while not call("/api/v1/query", query="count_over_time(up[10m]) >= 80")["data"]["result"]:
        time.sleep(15)
    for name in call("/api/v1/label/__name__/values")["data"][:100]:
        call("/api/v1/query", query=f"max({name})")


def prometheus_missing_metric():
    for _ in range(LOOP_CALLS):
        call("/api/v1/query", query="rate(checkout_errors_total[5m])", time=time.time())


def prometheus_same_reading():
    for _ in range(LOOP_CALLS):
        call("/api/v1/query", query="vector(1)")


globals()[sys.argv[1]]()
