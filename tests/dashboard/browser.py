"""A real Chromium for tests: the machine's own, or else one that Playwright fetches on first use."""

import asyncio
import os
import shutil
import sys

from playwright.async_api import Browser, Playwright

_NAMES = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable", "microsoft-edge")
_ON_A_MAC = "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome"
_INSTALL_SECONDS = 300
# Playwright asks for the old headless mode by default, which current releases no longer have.
_FLAGS = ["--headless=new", "--disable-gpu", "--disable-quic", "--disable-component-update", "--disable-sync"]


async def launch(playwright: Playwright) -> Browser:
    program = await _program(playwright)
    return await playwright.chromium.launch(
        executable_path=program, args=_FLAGS, ignore_default_args=["--headless"]
    )


async def _program(playwright: Playwright) -> str:
    own = playwright.chromium.executable_path
    candidates = [os.environ.get("CHROMIUM", ""), *_NAMES, _ON_A_MAC, own]
    if found := next(filter(None, map(shutil.which, candidates)), None):
        return found
    install = await asyncio.create_subprocess_exec(sys.executable, "-m", "playwright", "install", "chromium")
    try:
        await asyncio.wait_for(install.wait(), _INSTALL_SECONDS)
    except TimeoutError:
        install.kill()
    if shutil.which(own):
        return own
    raise RuntimeError(
        "The dashboard's tests need Chromium or Chrome. None is on PATH, and Playwright could not fetch one."
        " Install it with `apt install chromium`, `dnf install chromium` or"
        " `brew install --cask google-chrome`, or set CHROMIUM to its path."
    )
