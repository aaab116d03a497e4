"""Programs that tests need and PyPI cannot give them, installed once into `.tools/`."""

import asyncio
import fcntl
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

TOOLS = Path(__file__).resolve().parent.parent / ".tools"

_INSTALL_SECONDS = 600


@contextmanager
def alone_installing():
    """The tests run in several processes, and any of them may be the first to need a program."""
    TOOLS.mkdir(exist_ok=True)
    with (TOOLS / "programs.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def conda_program(name: str, spec: str) -> Path:
    """The program `name` of the package that `spec` asks for, such as "nodejs >=24"."""
    prefix = TOOLS / spec.split()[0]
    program = prefix / "bin" / name
    if not program.exists():
        with alone_installing():
            if not program.exists():
                _install(name, spec, prefix)
    return program


def _install(name: str, spec: str, prefix: Path) -> None:
    try:
        with TemporaryDirectory(prefix="partial-", dir=TOOLS) as scratch, ThreadPoolExecutor(1) as pool:
            staged = Path(scratch, "prefix")
            # In a thread of its own, because an async fixture's loop may be running in this one.
            pool.submit(asyncio.run, _download(spec, staged, prefix, Path(scratch, "cache"))).result()
            staged.rename(prefix)  # So that an interrupted install never leaves half a prefix.
    except Exception as error:
        raise RuntimeError(
            f"The tests need {name}, and installing {spec} from conda-forge failed"
            f" ({type(error).__name__}: {error}). Install it yourself and put it on PATH."
        ) from error


async def _download(spec: str, staged: Path, prefix: Path, cache_dir: Path) -> None:
    import rattler

    async with asyncio.timeout(_INSTALL_SECONDS):
        records = await rattler.solve(
            ["conda-forge"],
            [spec],
            gateway=rattler.Gateway(cache_dir=cache_dir / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(
            records,
            staged,
            alternative_target_prefix=prefix,
            cache_dir=cache_dir / "packages",
            show_progress=False,
        )
