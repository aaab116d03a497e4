"""Fetches each URL with each real client, and prints the run that the answer names, or else its status."""

import json
import subprocess
import sys
import urllib.request

import httpx
import requests

NODE_FETCH = "fetch(process.argv[1]).then(r => console.log(r.headers.get('headway-run') ?? r.status))"
NODE_HTTP = """const url = process.argv[1];
require(url.split(':')[0]).get(url, r => console.log(r.resume().headers['headway-run'] ?? r.statusCode))"""


def printed(*command):
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.strip()


def curl(url):
    head = printed("curl", "--silent", "--show-error", "--suppress-connect-headers", "--include", url)
    return head.partition("Headway-Run: ")[2].partition("\n")[0] or head.split()[1]


def named(response):
    return response.headers.get("Headway-Run") or str(
        getattr(response, "status_code", None) or response.status
    )


node, *urls = sys.argv[1:]
clients = {
    "curl": curl,
    "requests": lambda url: named(requests.get(url)),
    "httpx": lambda url: named(httpx.get(url)),
    "urllib": lambda url: named(urllib.request.urlopen(url)),
    "node-fetch": lambda url: printed(node, "-e", NODE_FETCH, url),
    "node-http": lambda url: printed(node, "-e", NODE_HTTP, url),
}
print(json.dumps({name: [fetch(f"{url}/{name}") for url in urls] for name, fetch in clients.items()}))
