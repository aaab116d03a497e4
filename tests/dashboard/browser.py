"""A real Chromium for tests: the machine's own, or else one that is installed on first use.

With FIREFOX set to the name or path of a Firefox, that is used instead. A stock one needs a newer Playwright:

    pip install --target /tmp/playwright 'playwright==1.58.*'
    FIREFOX=firefox-esr PYTHONPATH=/tmp/playwright .venv/bin/pytest tests/dashboard
"""

import asyncio
import os
import shutil
import sys

from playwright.async_api import Browser, Playwright

from tests.conda_forge import alone_installing

FIREFOX = os.environ.get("FIREFOX")

_NAMES = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable", "microsoft-edge")
_ON_A_MAC = "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome"
_FROM_DEBIAN = "apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y chromium"
_INSTALL_SECONDS = 300
# Playwright asks for the old headless mode by default, which current releases no longer have.
FLAGS = [
    "--headless=new",
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
]
_NO_NAMES = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"
_FIREFOX_SETTINGS = {
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.trr.mode": 5,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "app.normandy.enabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "toolkit.telemetry.enabled": False,
}


async def launch(playwright: Playwright) -> Browser:
    if FIREFOX:  # An unpatched one, driven over WebDriver BiDi.
        return await playwright.firefox.launch(
            channel="moz-firefox",
            executable_path=shutil.which(FIREFOX) or FIREFOX,
            firefox_user_prefs=_FIREFOX_SETTINGS,
        )
    program = await find_chromium(playwright)
    return await playwright.chromium.launch(
        executable_path=program, args=[*FLAGS, _NO_NAMES], ignore_default_args=["--headless"]
    )


async def find_chromium(playwright: Playwright) -> str:
    candidates = [os.environ.get("CHROMIUM", ""), *_NAMES, _ON_A_MAC, playwright.chromium.executable_path]
    installs = [(sys.executable, "-m", "playwright", "install", "chromium")]
    if shutil.which("apt-get") and os.geteuid() == 0:  # A container, where a fetched one lacks its libraries.
        installs.insert(0, ("sh", "-c", _FROM_DEBIAN))
    with alone_installing():
        for install in (None, *installs):
            if install:
                await _run(install)
            if found := next(filter(None, map(shutil.which, candidates)), None):
                return found
    raise RuntimeError(
        "The dashboard's tests need Chromium or Chrome. None is on PATH, and none could be installed."
        " Install it with `apt install chromium`, `dnf install chromium` or"
        " `brew install --cask google-chrome`, or set CHROMIUM to its path."
    )


async def _run(command: tuple[str, ...]) -> None:
    process = await asyncio.create_subprocess_exec(*command)
    try:
        await asyncio.wait_for(process.wait(), _INSTALL_SECONDS)
    except TimeoutError:
        process.kill()
