"""Whether a command's Bedrock clients can be redirected without harm, and where each call then goes.

A redirected client signs for the proxy's address, so its calls must be signed again, with the same key. A
client that fetches temporary keys has ones that Headway cannot know. It is left to forward mode.
"""

import re
import shutil
from base64 import b64decode
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from pydantic import Field

from headway_proxy.config import Upstream
from headway_proxy.launch.routes import Routes
from headway_proxy.system import aws

ANTHROPIC_VARIABLE = "ANTHROPIC_BEDROCK_BASE_URL"
AWS_VARIABLE = "AWS_ENDPOINT_URL_BEDROCK_RUNTIME"
LITELLM_VARIABLE = "AWS_BEDROCK_RUNTIME_ENDPOINT"
_VARIABLES = (ANTHROPIC_VARIABLE, AWS_VARIABLE, LITELLM_VARIABLE)

_DEFAULT_REGIONS = ("us-east-1", "us-west-2")  # Claude Code's and Strands'.
_REGION = r"[a-z]{2,4}(?:-[a-z]{1,12}){1,2}-\d{1,2}"
_SCOPE = re.compile(rf"Credential=[^/]*/\d{{8}}/({_REGION})/")
_SHORT_TERM_KEY = "Bearer bedrock-api-key-"
# Claude Code and Anthropic's SDK send these to the control plane, unless they are given a base URL.
_CONTROL_PLANE = {"/inference-profiles": "", "/foundation-models": "", "/v1/": "/anthropic"}

# With any of these switched on, an SDK rejects or ignores an endpoint that it is given.
_ENDPOINT_SWITCHES = ("use_fips_endpoint", "use_dualstack_endpoint", "ignore_configured_endpoint_urls")
_FETCHES_KEYS = re.compile("role_arn|sso_|credential_process|login_session")
_PYTHON = re.compile(r"\bpython|\.py\b|^(?:uvx?|poetry|pipenv|pipx|pdm|hatch|aws)$")
_JAVASCRIPT = re.compile("claude|codex|gemini|opencode|node|np[mx]|pnpm|yarn|bunx?|deno|tsx")


class BedrockUpstream(Upstream):
    environ: Mapping[str, str] = Field(repr=False, exclude=True)  # With those that the command loads itself.
    is_regional: bool  # It stands for AWS's own hosts, one of which the client would have chosen.
    region: str | None

    def other_variables(self) -> Mapping[str, str]:
        return self.environ

    def relocated(self, path: str, headers: Mapping[str, str]) -> str | None:
        if not self.is_regional:
            return None
        region = _region_in(headers.get("Authorization", "")) or self.region
        if region is None:
            raise LookupError("The call's credential names no region. Export AWS_REGION for `headway run`.")
        prefix = next((prefix for start, prefix in _CONTROL_PLANE.items() if path.startswith(start)), None)
        return _url(region) if prefix is None else _url(region, "bedrock") + prefix


class Bedrock:
    """`origin` is where calls go by default, and `left_alone` holds the variables not to redirect."""

    def __init__(
        self,
        routes: Routes,
        command: Sequence[str],
        environ: Mapping[str, str],
        *,
        exports_keys: bool,
        forward: bool,
    ) -> None:
        """`environ` is as the command will have it. `exports_keys`: it runs a program for its credentials."""
        self._environ, self._exports_keys, self._is_python = environ, exports_keys, _runs_python(command)
        self._profiles = aws.profiles(environ)
        self._named_profile = environ.get("AWS_PROFILE") or environ.get("AWS_DEFAULT_PROFILE")
        self._profile = self._profiles.get(self._named_profile or "default", {})
        # The SDKs rank the two variables differently.
        regions = {environ.get("AWS_REGION"), environ.get("AWS_DEFAULT_REGION")} - {None, ""}
        stated = regions or {self._profile.get("region")}
        region = stated.pop() if len(stated) == 1 else None
        self._region = region if re.fullmatch(_REGION, region or "") else None
        self.origin = _url(self._region or _DEFAULT_REGIONS[0])
        urls = {AWS_VARIABLE: environ.get("AWS_ENDPOINT_URL", ""), **environ}
        self._given = {name: urls[name] for name in _VARIABLES if urls.get(name)}
        self.left_alone = set(_VARIABLES)
        if forward:  # It needs no new signature, so it serves every kind of credential.
            self._add_hosts_to_intercept(routes)
        else:
            self.left_alone = self._unsafe_variables(routes)

    def adopt(self, routes: Routes) -> None:
        """Give Bedrock's upstreams the command's keys, and let AWS's own follow each call's region."""
        for name, upstream in routes.upstreams.items():
            if re.fullmatch(r"bedrock(-\d+)?", name):
                routes.upstreams[name] = BedrockUpstream.model_construct(
                    **dict(upstream),
                    environ=self._environ,
                    is_regional=upstream.url == self.origin and name not in routes.gateways,
                    region=self._region,
                )

    def _add_hosts_to_intercept(self, routes: Routes) -> None:
        if routes.configured("bedrock"):
            return
        for name, url in self._given.items():
            routes.through("bedrock", url, name)
        for region in [self._region] if self._region else _DEFAULT_REGIONS:
            routes.through("bedrock", _url(region))

    def _unsafe_variables(self, routes: Routes) -> set[str]:
        configured = routes.upstreams["bedrock"].url if routes.configured("bedrock") else ""
        obstacles = {
            name: self._obstacle(name, configured or self._given.get(name, "")) for name in _VARIABLES
        }
        # Most commands never call Bedrock, and should hear nothing of it.
        if configured or any("BEDROCK" in name and value for name, value in self._environ.items()):
            likely = AWS_VARIABLE if self._is_python else ANTHROPIC_VARIABLE
            routes.warnings += [
                f"{name} is left as it is, since {why}. Use --forward to guard its calls to Bedrock."
                for name, why in obstacles.items()
                if why and (name == likely or name in self._given)
            ]
        return {name for name, why in obstacles.items() if why}

    def _obstacle(self, variable: str, url: str) -> str | None:
        """Why a redirect could break the variable's clients. `url` is empty if they would go to AWS."""
        environ, profile = self._environ, self._profile
        is_anthropics, is_aws = variable == ANTHROPIC_VARIABLE, variable == AWS_VARIABLE
        api_key = environ.get("AWS_BEARER_TOKEN_BEDROCK")
        skips_auth = is_anthropics and environ.get("CLAUDE_CODE_SKIP_BEDROCK_AUTH", "").lower() in (
            "1",
            "true",
        )
        is_signed = not (api_key or skips_auth)
        has_endpoint = profile.keys() & {"endpoint_url", "services"} or AWS_VARIABLE in self._given
        has_region = is_signed or self._region or _region_in(f"Bearer {api_key}")
        # A gateway on plain HTTP shows that its clients do without HTTP/2.
        may_need_http2 = is_aws and not (self._is_python or url.startswith("http://"))
        obstacles = {
            **{
                f"{name} is on": environ.get(f"AWS_{name.upper()}", profile.get(name, "")).lower() == "true"
                for name in _ENDPOINT_SWITCHES
            },
            "it would outrank the endpoint in AWS's own settings": has_endpoint and not url,
            "the command may fetch temporary AWS keys, with which Headway cannot sign": is_signed
            and (self._exports_keys or not self._has_known_keys()),
            "boto3 sends an API key only over HTTPS": is_aws and api_key,
            "neither the API key nor AWS_REGION alone tells the region": not (url or has_region),
            "AWS's JavaScript SDK would speak HTTP/2": may_need_http2,
            "LiteLLM makes other services' hosts from it": variable == LITELLM_VARIABLE
            and "bedrock-runtime" in url,
        }
        return next((why for why, applies in obstacles.items() if applies), None)

    def _has_known_keys(self) -> bool:
        environ = self._environ
        if environ.get("AWS_ACCESS_KEY_ID") and not self._named_profile:
            return bool(environ.get("AWS_SECRET_ACCESS_KEY"))
        # Unless the user names a profile, the command's code may name any.
        possible = [self._profile] if self._named_profile else self._profiles.values()
        return (
            bool(self._profile.get("aws_secret_access_key") or environ.get("AWS_SECRET_ACCESS_KEY"))
            and not environ.get("AWS_WEB_IDENTITY_TOKEN_FILE")
            and not any(_FETCHES_KEYS.match(setting) for profile in possible for setting in profile)
        )


def _url(region: str, service: str = "bedrock-runtime") -> str:
    domains = {"cn": "amazonaws.com.cn", "eusc": "amazonaws.eu"}
    return f"https://{service}.{region}.{domains.get(region.partition('-')[0], 'amazonaws.com')}"


def _region_in(authorization: str) -> str | None:
    """A signature states it, and so does a short-term API key, which is a signed URL in Base64."""
    if authorization.startswith(_SHORT_TERM_KEY):
        with suppress(ValueError):
            authorization = unquote(b64decode(authorization.removeprefix(_SHORT_TERM_KEY) + "=="))
    return scope[1] if (scope := _SCOPE.search(authorization)) else None


def _runs_python(command: Sequence[str]) -> bool:
    """Also under a wrapper such as `timeout` or `sh -c`, or as a script that pip installed."""
    program, first_line = Path(command[0]).name, ""
    with suppress(OSError), Path(shutil.which(command[0]) or "").open(errors="replace") as script:
        first_line = script.readline(256)
    for word in (program, first_line if first_line[:2] == "#!" else "", *command[1:]):
        # The first runtime decides, since a prompt after it may mention Python.
        if any(_JAVASCRIPT.fullmatch(Path(part).name) for part in word.split()[:1]):
            return False
        if _PYTHON.search(word):
            return True
    return False
