"""What the wheel and sdist hold, how they name their commit, and whether the locks are current."""

import ast
import re
import shutil
import subprocess
import sys
import tarfile
import tomllib
import zipfile
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from headway_proxy.build import VERSION

ROOT = Path(__file__).resolve().parent.parent
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
PACKAGES = [ROOT / "detectors" / "headway_detectors", ROOT / "proxy" / "headway_proxy"]
DATA = {".css", ".html", ".js", ".lua"}


def run(directory: Path, *command: str) -> str:
    return subprocess.run(
        command, cwd=directory, stdout=subprocess.PIPE, text=True, check=True
    ).stdout.strip()


def commit_everything(directory: Path) -> str:
    """Commit the directory, making it a repository if need be, and return the name of that build."""
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false"]
    run(directory, *git, "init", "--quiet")
    run(directory, *git, "add", ".")
    run(directory, *git, "commit", "--quiet", "--no-verify", "--allow-empty", "--message=Test")
    return f"{VERSION}+g{run(directory, *git, 'rev-parse', 'HEAD')[:7]}"


def build(source: Path, target: str) -> Path:
    run(source, sys.executable, "-m", "hatchling", "build", "--target", target)
    (artifact,) = (source / "dist").glob("*.whl" if target == "wheel" else "*.tar.gz")
    return artifact


def build_name_in(directory: Path) -> str:
    # -S hides the editable install, so only the copy under test can be imported.
    script = "from headway_proxy.build import build_name; print(build_name())"
    return run(directory, sys.executable, "-S", "-c", script)


def unpack(artifact: Path, destination: Path) -> Path:
    if artifact.suffix == ".whl":
        shutil.unpack_archive(artifact, destination, "zip")
        return destination
    with tarfile.open(artifact) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(destination)
    return destination / f"headway-{VERSION}"


def pins(lock: str) -> set[tuple[str, str]]:
    text = (ROOT / "requirements" / lock).read_text(encoding="utf-8")
    return set(re.findall(r"^([\w.-]+)==(\S+)", text, re.MULTILINE))


def imported_names(module: Path) -> set[str]:
    names = set()
    for node in ast.walk(ast.parse(module.read_bytes())):
        if isinstance(node, ast.Import):
            names.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and node.level == 0:
            names.add(node.module)
    return {name.partition(".")[0] for name in names}


@pytest.fixture
def source(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    """A copy of the project that is not yet a repository."""
    # Under a git hook these point at the real repository.
    for variable in ("GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE"):
        monkeypatch.delenv(variable, raising=False)
    copy = tmp_path / "source"
    for package in PACKAGES:
        shutil.copytree(
            package, copy / package.relative_to(ROOT), ignore=shutil.ignore_patterns("commit.txt")
        )
    for name in (".gitignore", "LICENSE", "README.md", "hatch_build.py", "pyproject.toml"):
        shutil.copy(ROOT / name, copy)
    return copy


def test_a_checkout_names_its_current_commit(source: Path) -> None:
    first = commit_everything(source)
    assert build_name_in(source / "proxy") == first
    second = commit_everything(source)
    assert build_name_in(source / "proxy") == second != first


def test_a_checkout_gives_the_plain_version_without_git(
    source: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    commit_everything(source)
    monkeypatch.setenv("PATH", str(source))
    assert build_name_in(source / "proxy") == VERSION


def test_a_wheel_names_its_commit_and_leaves_the_checkout_clean(source: Path, tmp_path: Path) -> None:
    name = commit_everything(source)
    assert build_name_in(unpack(build(source, "wheel"), tmp_path / "site")) == name
    assert run(source, "git", "status", "--porcelain") == ""


def test_a_wheel_built_from_the_sdist_names_the_same_commit(source: Path, tmp_path: Path) -> None:
    name = commit_everything(source)
    wheel = build(unpack(build(source, "sdist"), tmp_path / "sdist"), "wheel")
    assert build_name_in(unpack(wheel, tmp_path / "site")) == name
    with zipfile.ZipFile(wheel) as archive:
        assert archive.namelist().count("headway_proxy/commit.txt") == 1


def test_a_copy_inside_another_repository_does_not_take_its_commit(source: Path, tmp_path: Path) -> None:
    commit_everything(tmp_path)
    assert build_name_in(source / "proxy") == VERSION
    assert build_name_in(unpack(build(source, "wheel"), tmp_path / "site")) == VERSION


def test_the_wheel_holds_the_packages_and_licence_and_nothing_else(source: Path) -> None:
    for stray in ("tests/test_stray.py", "proxy/headway_proxy/__pycache__/stray.pyc"):
        (source / stray).parent.mkdir(exist_ok=True)
        (source / stray).touch()
    with zipfile.ZipFile(build(source, "wheel")) as archive:
        names = set(archive.namelist())
    metadata = f"headway-{VERSION}.dist-info"
    assert {name.partition("/")[0] for name in names} == {"headway_detectors", "headway_proxy", metadata}
    assert {"headway_detectors/py.typed", "headway_proxy/py.typed", f"{metadata}/licenses/LICENSE"} <= names
    assert [name for name in names if "stray" in name] == []
    data = [it.relative_to(top.parent) for top in PACKAGES for it in top.rglob("*.*") if it.suffix in DATA]
    assert {it.suffix for it in data} == DATA
    assert {it.as_posix() for it in data} <= names


@pytest.mark.parametrize(
    ("lock", "declared"),
    [
        ("runtime.txt", PYPROJECT["project"]["dependencies"]),
        ("build.txt", PYPROJECT["build-system"]["requires"] + PYPROJECT["dependency-groups"]["build"]),
        ("dev.txt", [entry for entry in PYPROJECT["dependency-groups"]["dev"] if isinstance(entry, str)]),
        ("uv.txt", PYPROJECT["dependency-groups"]["uv"]),
    ],
    ids=["runtime", "build", "dev", "uv"],
)
def test_each_lock_meets_what_pyproject_declares(lock: str, declared: list[str]) -> None:
    pinned = pins(lock)
    for requirement in map(Requirement, declared):
        versions = [version for name, version in pinned if name == canonicalize_name(requirement.name)]
        assert any(requirement.specifier.filter(versions)), f"{requirement}: run `python3 dev.py lock`"


def test_no_lower_bound_admits_a_minor_release_older_than_the_one_that_is_tested() -> None:
    project, pinned = PYPROJECT["project"], pins("dev.txt")
    for requirement in map(Requirement, project["dependencies"] + project["optional-dependencies"]["otel"]):
        oldest = min(Version(it) for name, it in pinned if name == canonicalize_name(requirement.name))
        for bound in (Version(it.version) for it in requirement.specifier if it.operator == ">="):
            assert (bound.major, bound.minor) == (oldest.major, oldest.minor), f"{requirement}: {oldest}"


def test_the_tests_run_on_the_versions_that_ship() -> None:
    assert pins("runtime.txt") | pins("build.txt") <= pins("dev.txt")


def test_the_packages_declared_are_those_that_the_source_uses() -> None:
    project = PYPROJECT["project"]
    extras = [entry for extra in project.get("optional-dependencies", {}).values() for entry in extra]
    declared = {canonicalize_name(Requirement(entry).name) for entry in project["dependencies"] + extras}
    imported = {
        name for package in PACKAGES for file in package.rglob("*.py") for name in imported_names(file)
    }
    # Which of these two exists depends on the Python version.
    zstd = {"backports", "compression"}
    outside = imported - sys.stdlib_module_names - zstd - {package.name for package in PACKAGES}
    outside -= {"h11"}  # The add-on runs inside mitmdump, and must use the copy that mitmproxy brings.
    providers = packages_distributions()
    undeclared = {
        name for name in outside if declared.isdisjoint(map(canonicalize_name, providers.get(name, [name])))
    }
    assert undeclared == set()
    used = {canonicalize_name(it) for name in outside for it in providers.get(name, [name])}
    assert declared - used == {"backports-zstd", "wordllama"}  # Only the second's data files are read.


def test_only_the_judge_builds_entries():
    calls = (
        (path.name, node)
        for path in (ROOT / "proxy").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Call)
    )
    assert [name for name, call in calls if ast.unparse(call.func) == "Entry"] == []
