"""What the proxy and the command are each started with."""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from urllib.parse import urlsplit

from headway_proxy.config import Address, Config
from headway_proxy.config.addresses import LOOPBACK
from headway_proxy.engine.context import without_keys
from headway_proxy.launch.agents import ClaudeCode, Codex, claude_settings, gemini_auth_variables
from headway_proxy.launch.bedrock import Bedrock
from headway_proxy.launch.environment import (
    bypass_proxies,
    forward_warnings,
    withheld_notice,
    without_secrets,
)
from headway_proxy.launch.providers import GEMINI_BASE_URL, OPENAI_BASE_URL, dotenv_variables, route_providers
from headway_proxy.launch.routes import Mount, Route, Routes

_WEEK, _HISTORY, _FOR_EVER = (days * 86400.0 for days in (7, 90, 3650))


class Plan:
    def __init__(
        self, config: Config, command: Sequence[str], environ: Mapping[str, str], *, forward: bool = False
    ) -> None:
        self._command, self._environ = command, without_secrets(config, environ)
        self.notices = withheld_notice(environ, self._environ)
        config = without_keys(config)
        routes = Routes(config.upstreams)
        program = Path(command[0]).stem.lower()
        in_file = {} if program in ("codex", "claude") else dotenv_variables()
        claude = claude_settings(command, environ) if program == "claude" else {}
        loaded = {**in_file, **environ, **claude.get("env", {})}
        self.forward_listen = config.forward.listen or (Address(LOOPBACK, 0) if forward else None)
        forward = self.forward_listen is not None
        bedrock = Bedrock(
            routes, command, loaded, exports_keys="awsCredentialExport" in claude, forward=forward
        )
        self._routed = route_providers(routes, environ, in_file, program, bedrock, forward=forward)
        if GEMINI_BASE_URL in self._routed:
            self._environ = gemini_auth_variables({**in_file, **environ}) | self._environ
        self._adapter: Codex | ClaudeCode | None = None
        if program == "codex":
            self._adapter = Codex.plan(command, environ, routes, self._routed.get(OPENAI_BASE_URL))
        elif program == "claude":
            self._adapter = ClaudeCode.plan(command, environ, routes, bedrock)
        bedrock.adopt(routes)
        self._routed |= _upstream_variables(routes)
        self._is_anthropic_direct = not any(name.startswith("anthropic") for name in routes.gateways)
        self.config = _for_one_command(config).model_copy(update={"upstreams": routes.upstreams})
        self.gateways = routes.gateways
        self.warnings = routes.warnings + [
            f"No call goes to the upstream {name!r}, which has no url. Put rules for the agent's own tools"
            " under the top-level `tools`, or give a stdio server `protocol: mcp`."
            for name, upstream in routes.upstreams.items()
            if not upstream.url and upstream.protocol != "mcp"
        ]
        if self.forward_listen:
            self.warnings += forward_warnings(config.relayed, environ)

    def command(self, mount: Mount, scratch: Callable[[], Path]) -> list[str]:
        """`scratch` makes a private folder that lasts as long as the command."""
        return self._adapter.command(self._command, mount, scratch) if self._adapter else list(self._command)

    def environment(self, mount: Mount) -> dict[str, str]:
        environ = dict(self._environ)
        environ |= {name: mount.url(route) for name, route in self._routed.items()}
        environ |= {"HEADWAY_URL": mount.proxy_url, "HEADWAY_RUN": mount.run_id}
        if self._is_anthropic_direct:
            # Some releases of Claude Code assume that whatever is behind a custom URL lacks tool search.
            environ.setdefault("ENABLE_TOOL_SEARCH", "true")
        if self.forward_listen:
            # It lets calls to Headway through, where NO_PROXY would exempt local upstreams too.
            return environ
        return environ | bypass_proxies(urlsplit(mount.proxy_url).hostname or "", environ)


def _upstream_variables(routes: Routes) -> dict[str, Route]:
    variables: dict[str, Route] = {}
    for name in (name for name, upstream in routes.upstreams.items() if upstream.url):
        variable = f"HEADWAY_URL_{re.sub('[.-]', '_', name).upper()}"
        owner = variables.setdefault(variable, Route(name)).upstream
        if owner != name:
            routes.warnings.append(
                f"{variable} is the upstream {owner!r}. Rename {name!r} to give it one too."
            )
    return variables


def _for_one_command(config: Config) -> Config:
    # The launch starts the forward proxy itself. A command's other traffic, such as a `git fetch`, must work.
    other_hosts = config.forward.other_hosts if "other_hosts" in config.forward.model_fields_set else "tunnel"
    changes: dict[str, object] = {
        "forward": config.forward.model_copy(update={"listen": None, "other_hosts": other_hosts})
    }
    if "listen" not in config.model_fields_set:
        changes["listen"] = Address(config.listen.host, 0)
    if "listen" not in config.admin.model_fields_set:
        changes["admin"] = config.admin.model_copy(update={"listen": Address(config.admin.listen.host, 0)})
    if config.store in ("local", "memory"):
        # No renewal would outlast a laptop's sleep. The memory store ends with the command anyway.
        least = _WEEK if "idle_expiry" in config.runs.model_fields_set else _HISTORY
        least = least if config.store == "local" else _FOR_EVER
        names = ("idle_expiry", "halted_expiry")
        changes["runs"] = config.runs.model_copy(
            update={name: max(getattr(config.runs, name), least) for name in names}
        )
    return config.model_copy(update=changes)
