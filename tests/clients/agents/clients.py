"""Real agents under `headway run`: how each is started, kept on loopback, and asked to use its tools."""

import asyncio
import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from itertools import cycle
from pathlib import Path
from subprocess import DEVNULL, PIPE

from tests.clients.agents.model import FINISHED, Move
from tests.clients.agents.programs import search_path
from tests.launch.stage import HEADWAY, Ended

TASK = "Do the job in this folder."
KEY = "made-up-key"
_PATIENCE = 480  # Seconds. Only a failing test waits this long.


class Client:
    command = ()
    files = ()  # Pairs of a path in the home folder and its text.
    environ = ()

    def __init__(self, folder):
        self.home, self.project = folder, folder / "project"
        self.project.mkdir(parents=True)
        subprocess.run(["git", "init", "--quiet"], cwd=self.project, check=True)
        for name, text in self.files:
            (self.home / name).parent.mkdir(parents=True, exist_ok=True)
            (self.home / name).write_text(text)

    def write(self, name, text):
        return self.shell(f"cat > {name} <<'EOF'\n{text}EOF")

    def edit(self, name, old, new):
        return self.shell(f"sed -i.bak 's/{old}/{new}/' {name}")

    def finish(self):
        return Move(FINISHED)

    async def run(self, model, *options, env=()):
        """The model stands in for each provider's own host, and is the proxy for anything else."""
        providers = [f"--upstream={name}={model.url}" for name in ("openai", "anthropic", "gemini")]
        return await self.run_bare(model, *providers, *options, env=env)

    async def run_bare(self, model, *options, env=()):
        environ = {
            "PATH": search_path(),
            "HOME": str(self.home),
            "TMPDIR": str(self.home),
            "SHELL": "/bin/bash",
        }
        environ |= dict.fromkeys(("HTTPS_PROXY", "HTTP_PROXY", "https_proxy", "http_proxy"), model.url)
        environ |= dict.fromkeys(("NO_PROXY", "no_proxy"), "127.0.0.1,localhost")
        environ |= {"NODE_USE_ENV_PROXY": "1", "DO_NOT_TRACK": "1"} | dict(self.environ) | dict(env)
        process = await asyncio.create_subprocess_exec(
            *(HEADWAY, "run", *options, "--", *self.command),
            env=environ,
            cwd=self.project,
            start_new_session=True,
            stdin=DEVNULL,
            stdout=PIPE,
            stderr=PIPE,
        )
        try:
            out, err = await asyncio.wait_for(process.communicate(), _PATIENCE)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        return Ended(process.returncode, out.decode(), err.decode())


class Codex(Client):
    command = ("codex", "exec", "--sandbox=danger-full-access", "--model=gpt-5.1-codex", TASK)
    environ = (("CODEX_API_KEY", KEY),)
    files = (
        (
            ".codex/config.toml",
            "check_for_update_on_startup = false\nanalytics.enabled = false\nfeedback.enabled = false\n"
            'otel.metrics_exporter = "none"\nallow_login_shell = false\n'
            "[features]\nplugins = false\nremote_plugin = false\napps = false\n",
        ),
    )

    def shell(self, command):
        return Move(tool="exec_command", arguments={"cmd": command})


class ClaudeCode(Client):
    command = ("claude", "--allowedTools=Bash,Read,Write,Edit,Agent", "--model=claude-sonnet-4-5", "-p", TASK)
    environ = (
        ("ANTHROPIC_API_KEY", KEY),
        ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1"),
        ("DISABLE_TELEMETRY", "1"),
        ("DISABLE_ERROR_REPORTING", "1"),
        ("DISABLE_AUTOUPDATER", "1"),
    )

    def shell(self, command):
        return Move(tool="Bash", arguments={"command": command})

    def read(self, name):
        return Move(tool="Read", arguments={"file_path": str(self.project / name)})

    def write(self, name, text):
        return Move(tool="Write", arguments={"file_path": str(self.project / name), "content": text})

    def edit(self, name, old, new):
        change = {"old_string": old, "new_string": new}
        return Move(tool="Edit", arguments={"file_path": str(self.project / name)} | change)


class GeminiCli(Client):
    command = ("gemini", "--yolo", "--skip-trust", "--model=gemini-2.5-flash", "-p", TASK)
    environ = (("GEMINI_API_KEY", KEY),)
    settings = {  # noqa: RUF012
        "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
        "privacy": {"usageStatisticsEnabled": False},
        "telemetry": {"enabled": False},
        "tools": {"useRipgrep": False},
    }
    files = ((".gemini/settings.json", json.dumps(settings)),)

    # Its own guard ends a run at five equal calls, so they are worded as variously as a model would.
    _WORDS = ("Run it", "Have a look", "See where we are", "Check the state", "Next step", "Take stock")

    def __init__(self, folder):
        super().__init__(folder)
        self._words = cycle(self._WORDS)

    def shell(self, command):
        return Move(
            tool="run_shell_command", arguments={"command": command, "description": next(self._words)}
        )

    def write(self, name, text):
        return Move(tool="write_file", arguments={"file_path": name, "content": text})

    def edit(self, name, old, new):
        change = {"old_string": old, "new_string": new, "instruction": "Fix the operator."}
        return Move(tool="replace", arguments={"file_path": name} | change)


class Opencode(Client):
    command = ("opencode", "run", "--model=anthropic/claude-sonnet-4-5", TASK)
    environ = (
        ("ANTHROPIC_API_KEY", KEY),
        ("OPENCODE_PURE", "1"),
        ("OPENCODE_PERMISSION", '{"doom_loop": "allow"}'),  # Its own guard, as for Gemini CLI.
        *(
            (f"OPENCODE_DISABLE_{name}", "1")
            for name in ("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS")
        ),
        ("npm_config_offline", "true"),
    )
    files = ((".config/opencode/opencode.json", '{"share": "disabled", "snapshot": false}'),)

    def shell(self, command):
        return Move(tool="bash", arguments={"command": command, "description": "Run a command"})

    def write(self, name, text):
        return Move(tool="write", arguments={"filePath": str(self.project / name), "content": text})

    def edit(self, name, old, new):
        change = {"oldString": old, "newString": new}
        return Move(tool="edit", arguments={"filePath": str(self.project / name)} | change)


class Smolagents(Client):
    command = (sys.executable, str(Path(__file__).with_name("smol.py")), "ToolCallingAgent", TASK)
    environ = (("OPENAI_API_KEY", KEY), ("HF_HUB_OFFLINE", "1"), ("HF_HUB_DISABLE_TELEMETRY", "1"))

    def shell(self, command):
        return Move(tool="shell", arguments={"command": command})

    def finish(self):
        return Move(tool="final_answer", arguments={"answer": FINISHED})


class SmolagentsWithCode(Smolagents):
    command = (*Smolagents.command[:2], "CodeAgent", TASK)

    def shell(self, command):
        return Move(f"Thought: I will run a command.\n<code>\nprint(shell(command={command!r}))\n</code>")

    def finish(self):
        return Move(f"Thought: That is all.\n<code>\nfinal_answer({FINISHED!r})\n</code>")


class RestAgent(Client):
    def __init__(self, folder, job):
        super().__init__(folder)
        self.command = (sys.executable, str(Path(__file__).with_name("rest_agent.py")), job)
