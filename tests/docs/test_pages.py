"""What can be checked of each page without running it."""

import ast
import contextlib
import json
import re
import shlex
from pathlib import Path

import click
import pytest
import trustme

from headway_proxy.cli.main import main
from headway_proxy.config import Overrides, load_config
from tests.docs.manual import PAGES, ROOT, every_sample, prose_of, samples, text_of

YAML, JSON, PYTHON = map(every_sample, ("yaml", "json", "python"))
del YAML["docs/python.md 1"]  # It needs its plug-in installed, so test_samples.py loads it.
COMMAND = re.compile(r"^(?:\$ |\w+=\S+ |python3 dev\.py |docker run .*? )*headway (.*)", re.MULTILINE)


def links_of(page):
    return re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose_of(page))


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def parse(line):
    """Read the arguments as `headway` would, and run nothing."""
    name, *arguments = shlex.split(line.partition(" > ")[0], comments=True)
    for recording in (it for it in arguments if ".jsonl" in it or it == "FILE"):
        Path(recording).touch()
    with contextlib.suppress(click.exceptions.Exit):  # As after --help.
        if name.startswith("-"):
            main.make_context("headway", [name, *arguments])
        else:
            main.commands[name].make_context(name, arguments)


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_to_a_file_and_a_heading(page):
    broken = []
    for path, anchor in links_of(page):
        target = (ROOT / page).parent / path if path else ROOT / page
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            broken.append((path, anchor))
    assert broken == []


def test_the_readme_leads_to_every_page():
    assert {page for page in PAGES if page.startswith("docs/")} <= {path for path, _ in links_of("README.md")}


def test_commands_parse(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scripts = [sample.replace("\\\n", "") for page in PAGES for sample in samples(page, "sh", "console")]
    lines = [line for script in scripts for line in COMMAND.findall(script)]
    for line in lines:
        parse(line)
    assert {"serve", "run", "mcp", "demo", "replay", "runs", "resume"} <= {it.split()[0] for it in lines}


def test_commands_in_prose_name_real_options(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    spans = [span for page in PAGES for span in re.findall(r"`([^`]+)`", prose_of(page))]
    lines = [line for span in spans for line in COMMAND.findall(" ".join(span.split()))]
    for line in (it for it in lines if it != "ARGS..."):
        # Prose may leave out an argument, or put a placeholder for it.
        with contextlib.suppress(click.BadParameter, click.BadOptionUsage):
            parse(line)
    assert lines


@pytest.mark.parametrize("name", YAML)
def test_yaml_loads(name, tmp_path):
    variables = {
        it: "https://example.com" if "URL" in it else it for it in re.findall(r"\${(\w+)", YAML[name])
    }
    trustme.CA().issue_cert("localhost").private_key_and_cert_chain_pem.write_to_path(
        pem := tmp_path / "all.pem"
    )
    (tmp_path / "h.yaml").write_text(re.sub(r"/etc/\S+\.pem", str(pem), YAML[name]))
    assert load_config(tmp_path / "h.yaml", Overrides(), variables).model_fields_set


@pytest.mark.parametrize("name", JSON)
def test_json_parses(name):
    assert json.loads(JSON[name])


@pytest.mark.parametrize("name", PYTHON)
def test_python_compiles_and_its_imports_exist(name):
    imports = [it for it in ast.parse(PYTHON[name]).body if isinstance(it, ast.Import | ast.ImportFrom)]
    exec(compile(ast.Module(imports, []), name, "exec"), {})


def test_nothing_installs_headway_by_name():
    by_name = re.compile(r"""(?:(?:pipx?|tool) install|uv add|uvx) (?:-\S+ )*['"]?headway""")
    assert [page for page in PAGES if by_name.search(text_of(page))] == []
