"""The command's process: its status, its signals and its terminal."""

import asyncio
import os
import shlex
import signal
import termios
from subprocess import PIPE

import psutil
import pytest
from click.testing import CliRunner

from headway_proxy.cli.run import run
from tests.harness import eventually
from tests.launch.stage import AGENT, PATIENCE, STOPPED, next_line, python

# Prints each signal as it comes. They are taken in order of number, so SIGTERM comes after any stray SIGINT.
LISTENER = python("""
import signal, sys
wanted = {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGUSR1, signal.SIGTERM}
assert not signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
print("ready", flush=True)
if sys.stdin.isatty():
    print("read", input(), flush=True)
while (number := signal.sigwait(wanted)) != signal.SIGTERM:
    print("got", number.name, flush=True)
sys.exit(5)
""")
# Makes stdin the session's controlling terminal, as a terminal emulator does.
IN_TERMINAL = python(
    "import fcntl, os, sys, termios; fcntl.ioctl(0, termios.TIOCSCTTY, 0);"
    "os.execvp(sys.argv[1], sys.argv[1:])"
)


class Terminal:
    def __init__(self):
        self.keyboard, self.device = os.openpty()
        self.screen = ""
        os.set_blocking(self.keyboard, False)

    async def start(self, stage, *arguments, shell=()):
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), self.device)
        return await stage.start(*arguments, before=[*IN_TERMINAL, *shell], **streams)

    def type(self, keys):
        os.write(self.keyboard, keys.encode())

    async def shows(self, text):
        async with asyncio.timeout(PATIENCE):
            while text not in self.screen:
                try:
                    self.screen += os.read(self.keyboard, 65536).decode()
                except BlockingIOError:
                    await asyncio.sleep(0.01)


@pytest.fixture
def terminal():
    made = Terminal()
    yield made
    os.close(made.device)
    os.close(made.keyboard)


async def test_the_command_reads_the_terminal_and_gets_each_signal_once(stage, terminal):
    process = await terminal.start(stage, "--", *LISTENER)
    await terminal.shows("ready")
    terminal.type("hello\n")
    await terminal.shows("read hello")
    # Held, so that a copy from Headway would come late and could not merge with the terminal's.
    process.send_signal(signal.SIGSTOP)
    terminal.type("\x03")
    await terminal.shows("got SIGINT")
    process.send_signal(signal.SIGCONT)
    process.send_signal(signal.SIGQUIT)  # From a process, so Headway alone has it.
    await terminal.shows("got SIGQUIT")
    process.terminate()
    await terminal.shows("Report: ")
    assert terminal.screen.count("got SIGINT") == 1
    assert (await stage.finish(process)).status == 5


async def test_nothing_is_written_over_a_full_screen_program(stage, terminal):
    script = f"printf '<screen>'; {shlex.join(AGENT)} loop >/dev/null; printf '</screen>'"
    await terminal.start(stage, "--", "sh", "-c", script)
    await terminal.shows("Report: ")
    assert "<screen></screen>" in terminal.screen
    assert "Stopped a conversation" in terminal.screen


async def test_the_terminal_is_put_right_after_a_program_that_had_to_be_killed(stage, terminal):
    modes = termios.tcgetattr(terminal.device)
    process = await terminal.start(
        stage, "--grace", "0", "sh", "-c", f"stty raw; exec {shlex.join(AGENT)} spin"
    )
    assert (await stage.finish(process)).status == STOPPED
    assert termios.tcgetattr(terminal.device) == modes


async def test_a_program_that_suspends_itself_returns_to_the_shell(stage, terminal):
    shell = ["bash", "-mc", '"$@"; echo "shell again"; fg', "bash"]
    process = await terminal.start(stage, "--", "sh", "-c", "kill -TSTP $$; exit 4", shell=shell)
    await terminal.shows("shell again")
    assert (await stage.finish(process)).status == 4


async def test_signals_sent_to_headway_are_passed_on(stage):
    process = await stage.start("--", *LISTENER)
    await next_line(process.stdout)
    for number in (signal.SIGINT, signal.SIGHUP, signal.SIGUSR1):
        process.send_signal(number)
        assert await next_line(process.stdout) == f"got {number.name}"
    process.terminate()
    assert (await stage.finish(process)).status == 5


async def test_a_signal_while_starting_ends_the_launch(stage):
    process = await stage.start("--", "sleep", "600")

    async def has_threads():
        return psutil.Process(process.pid).num_threads() > 1

    await eventually(has_threads)
    process.terminate()
    assert (await stage.finish(process)).status == 128 + signal.SIGTERM


async def test_the_command_inherits_descriptors_and_ignored_signals_and_its_own_flags(stage):
    reading, writing = os.pipe()
    script = f"kill -HUP $$; read line; echo $line $0 >/dev/fd/{writing}; kill -KILL $$"
    process = await stage.start(
        "sh", "-c", script, "--observe", before=["nohup"], pass_fds=[writing], stdin=PIPE
    )
    os.close(writing)
    assert (await stage.finish(process, b"piped\n")).status == 128 + signal.SIGKILL
    with os.fdopen(reading) as pipe:
        assert pipe.read() == "piped --observe\n"


async def test_a_closed_stderr_does_not_cost_the_status(stage):
    reading, writing = os.pipe()
    os.close(reading)
    ended = await stage.run("--", *python("exit(9)"), stderr=writing)
    os.close(writing)
    assert ended.status == 9


@pytest.mark.parametrize(
    ("mode", "status", "words"),
    [(None, 127, "command not found"), (0o644, 126, "Permission denied"), (0o755, 6, "NO CALL CAME THROUGH")],
)
async def test_commands_start_or_fail_as_in_a_shell(stage, mode, status, words):
    if mode:
        (stage.folder / "job").write_text("exit 6\n")
        (stage.folder / "job").chmod(mode)
    ended = await stage.run("--", "./job")
    assert ended.status == status
    assert words in ended.err


async def test_a_port_in_use_is_headways_own_failure(stage):
    ended = await stage.run("--listen", stage.url.removeprefix("http://"), "--", "echo", "started")
    assert (ended.status, ended.out) == (125, "")
    assert "the address is in use" in ended.err


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "Missing argument"),
        (["--run", "", "true"], "1 to 200 printable"),
        (["--run", "a\nb", "true"], "1 to 200 printable"),
        (["--run", "..", "true"], "as a segment"),
        (["--grace", "soon", "true"], "expected a duration"),
    ],
)
def test_bad_options_are_explained(arguments, words):
    result = CliRunner().invoke(run, arguments)
    assert result.exit_code == 2
    assert words in result.output
