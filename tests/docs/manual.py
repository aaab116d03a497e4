"""The manual's pages, and the samples in them."""

import re
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = ["README.md", "CHANGELOG.md", "benchmarks/README.md"]
PAGES += sorted(f"docs/{it.name}" for it in ROOT.glob("docs/*.md"))

_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$|(?<=\n\n)((?: {4}[^\n]*\n)+)", re.MULTILINE | re.DOTALL)


def text_of(page):
    return (ROOT / page).read_text(encoding="utf-8")


def prose_of(page):
    return _BLOCK.sub("", text_of(page))


def samples(page, *languages, under=None):
    """The blocks in those languages, of the page or of one section. An indented block counts as `sh`."""
    text = text_of(page).split(f"\n## {under}\n")[1].split("\n## ")[0] if under else text_of(page)
    return [
        fenced or textwrap.dedent(indented)
        for language, fenced, indented in _BLOCK.findall(text)
        if ("sh" if indented else language) in languages
    ]


def every_sample(language):
    return {
        f"{page} {number}": sample
        for page in PAGES
        for number, sample in enumerate(samples(page, language), 1)
    }
