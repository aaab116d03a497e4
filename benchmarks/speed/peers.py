"""The upstream, and everything that is measured in front of it."""

import json
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import cached_property
from pathlib import Path

import yaml
from redis import Redis

from benchmarks.speed.processes import LOAD_CORES, PROXY_CORES, ROOT, Server, free_port, headway, serving
from benchmarks.speed.wire import API_KEY, HOST, BenchmarkError, fetch
from tests.redis_server import RedisServer

DIRECT, NGINX, RELAY, LITELLM = "direct", "nginx", "bare relay", "LiteLLM"
MEMORY, REDIS = "Headway", "Headway, Redis"

_LITELLM_HOME = ROOT / ".tools" / "litellm"
_INSTALL = {
    NGINX: "sudo apt install nginx-light",
    LITELLM: "python3 -m venv .tools/litellm && .tools/litellm/bin/pip install 'litellm[proxy]'",
}
_LITELLM_OFFLINE = {
    "LITELLM_MODE": "PRODUCTION",  # Reads no .env file.
    "LITELLM_LOG": "ERROR",
    "LITELLM_TELEMETRY": "False",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_LOCAL_AUTOROUTER_PRESETS": "True",
    "LITELLM_LOCAL_BLOG_POSTS": "True",
    "LITELLM_LOCAL_POLICY_TEMPLATES": "True",
    "HF_HUB_OFFLINE": "1",
    "DO_NOT_TRACK": "1",
}
_NGINX_SETTINGS = """
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {{ worker_connections 16384; }}
http {{
  access_log off; keepalive_requests 10000000; client_body_buffer_size 1m;
  client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
  proxy_http_version 1.1; proxy_set_header Connection ""; proxy_buffering off; proxy_buffer_size 64k;
  proxy_buffers 4 64k;
  upstream api {{ server {host}:{api}; keepalive 64; keepalive_requests 10000000; }}
  server {{
    listen {host}:{port} backlog=4096;
    location / {{ proxy_pass http://api; }}
    location /files/ {{ proxy_pass http://{host}:{files}; }}
  }}
}}
"""


class Stage:
    """Starts each server when it is first asked for, and ends them all with the stack."""

    def __init__(self, stack: ExitStack, left_out: list[str]) -> None:
        self._stack = stack
        self._started: dict[str, Server] = {}
        self._programs = {
            NGINX: shutil.which("nginx") or shutil.which("/usr/sbin/nginx"),
            LITELLM: shutil.which(_LITELLM_HOME / "bin" / "litellm"),
        }
        self.absent = {
            name: f"not installed; run: {_INSTALL[name]}" for name, path in self._programs.items() if not path
        } | dict.fromkeys(left_out, "left out by --without")
        # Large bodies have an upstream of their own, so that they hold up small calls only in the proxy.
        self.api, self.files = self._upstream(), self._upstream()
        for process in self.files.tree():
            process.nice(5)

    def servers(self, *names: str) -> list[Server]:
        makers: dict[str, Callable[[], AbstractContextManager[Server]]] = {
            DIRECT: lambda: nullcontext(Server(DIRECT, self.api.port)),
            NGINX: self._nginx,
            RELAY: self._relay,
            LITELLM: self._litellm,
            MEMORY: lambda: headway(MEMORY, self.settings()),
            REDIS: lambda: headway(REDIS, self.settings(store=self.redis_server.url, secret="s" * 32)),
        }
        present = [name for name in names if name not in self.absent]
        for name in present:
            if name not in self._started:
                self._started[name] = self._stack.enter_context(makers[name]())
        return [self._started[name] for name in present]

    def settings(self, **more: object) -> dict[str, object]:
        api, files = _url(self.api), _url(self.files)
        return {"upstreams": {"tools": api, "openai": api, "files": files}, **more}

    @cached_property
    def redis(self) -> Redis:
        return self._stack.enter_context(Redis(HOST, self.redis_server.port, protocol=2))

    def versions(self) -> dict[str, str]:
        """Of the peers that ran."""
        version = "from importlib.metadata import version; print(version('litellm'))"
        commands = {
            NGINX: [str(self._programs[NGINX]), "-v"],
            LITELLM: [str(_LITELLM_HOME / "bin" / "python"), "-c", version],
        }
        found = {
            name: subprocess.check_output(command, stderr=subprocess.STDOUT, text=True).split("/")[-1].strip()
            for name, command in commands.items()
            if name in self._started
        }
        return found | ({"Redis": self.redis.info()["redis_version"]} if REDIS in self._started else {})

    async def check_nothing_strayed(self) -> None:
        if strays := json.loads((await fetch(self.api.port, "/strays")).body):
            raise BenchmarkError(f"LiteLLM asked for {strays}, and was refused. Switch that look-up off.")

    @cached_property
    def redis_server(self) -> RedisServer:
        folder = Path(self._stack.enter_context(tempfile.TemporaryDirectory()))
        return self._stack.enter_context(RedisServer(folder))

    def _upstream(self) -> Server:
        port = free_port()
        command = [sys.executable, "-m", "benchmarks.speed.upstream", port]
        return self._stack.enter_context(serving("The upstream", port, command, LOAD_CORES))

    def _relay(self) -> AbstractContextManager[Server]:
        port = free_port()
        command = [sys.executable, "-m", "benchmarks.speed.relay", port, _url(self.api), _url(self.files)]
        return serving(RELAY, port, command, PROXY_CORES)

    def _nginx(self) -> AbstractContextManager[Server]:
        port = free_port()
        settings = _NGINX_SETTINGS.format(host=HOST, port=port, api=self.api.port, files=self.files.port)
        command = [self._programs[NGINX], "-p", ".", "-e", "stderr", "-c", "nginx.conf"]
        return serving(NGINX, port, command, PROXY_CORES, files={"nginx.conf": settings})

    def _litellm(self) -> AbstractContextManager[Server]:
        port, api = free_port(), _url(self.api)
        model = {"model": "openai/gpt-4o", "api_base": f"{api}/v1", "api_key": API_KEY}
        tools = {"path": "/tools", "target": api, "include_subpath": True}
        settings = {
            "model_list": [{"model_name": "gpt-4o", "litellm_params": model}],
            "litellm_settings": {"telemetry": False},
            "general_settings": {"master_key": API_KEY, "pass_through_endpoints": [tools]},
        }
        # Its outbound proxy is the upstream, which refuses and reports any look-up that is still on.
        fence = {"HTTP_PROXY": api, "HTTPS_PROXY": api, "NO_PROXY": HOST}
        command = [self._programs[LITELLM], "--config", "litellm.yaml", "--host", HOST, "--port", port]
        files = {"litellm.yaml": yaml.safe_dump(settings)}
        return serving(LITELLM, port, command, PROXY_CORES, files=files, variables=_LITELLM_OFFLINE | fence)


def _url(server: Server) -> str:
    return f"http://{HOST}:{server.port}"
