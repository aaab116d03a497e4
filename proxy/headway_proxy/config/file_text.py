"""Turns a file into the text its author saw, whichever editor saved it or web page it was pasted from."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

from headway_proxy.config.errors import ConfigError, Mistake

_LARGEST_FILE = 1_000_000
_ODD_SPACE = re.compile("[\u00a0\u2000-\u200a\u202f\u205f\u3000]")
_ZERO_WIDTH = re.compile("[\u00ad\u200b\u200e\u200f\u202a-\u202e\u2060\ufeff]")
_INDENT = re.compile(r"[ \t]*+(?=[^#])")


@dataclass(frozen=True, slots=True)
class FileText:
    name: str
    text: str
    is_encoding_guessed: bool  # Good enough for comments, but not for values.


def read_file_text(path: Path, named_by: str = "") -> FileText:
    name = str(path)
    try:
        text, is_guessed = _decode(_read(path))
    except ValueError as error:
        raise ConfigError(
            [Mistake(name, f"{error} (named by {named_by})" if named_by else str(error))]
        ) from None
    text = _ZERO_WIDTH.sub("", _ODD_SPACE.sub(" ", text))
    lines = re.split(r"\r*\n|\r", text)
    _check_indentation(name, lines)
    # PyYAML refuses a tab even where YAML allows one, such as after a colon.
    return FileText(name, "\n".join(lines).replace("\t", " "), is_guessed)


def _read(path: Path) -> bytes:
    try:
        if path.is_dir():
            raise ValueError("this is a directory; give the path of a YAML file")
        with path.open("rb") as file:
            content = file.read(_LARGEST_FILE + 1)
    except FileNotFoundError:
        raise ValueError("there is no such file") from None
    except OSError as error:
        raise ValueError(f"the file cannot be read: {error.strerror}") from None
    if len(content) > _LARGEST_FILE:
        raise ValueError("the file is over 1MB, which is too large for a configuration")
    return content


def _decode(content: bytes) -> tuple[str, bool]:
    # YAML tells UTF-8, UTF-16 and UTF-32 apart as JSON does, with or without a byte order mark.
    encoding = json.detect_encoding(content)
    try:
        return content.decode(encoding), False
    except UnicodeDecodeError:
        if not encoding.startswith("utf-8") or b"\0" in content:
            raise ValueError("this is not a text file, or it is damaged; save it as UTF-8") from None
        return content.removeprefix(b"\xef\xbb\xbf").decode("cp1252", errors="replace"), True


def _check_indentation(name: str, lines: list[str]) -> None:
    """Tabs alone nest one way only. Beside spaces, the nesting depends on the editor's tab width."""
    indents = {number: match[0] for number, line in enumerate(lines, 1) if (match := _INDENT.match(line))}
    tabbed = [number for number, indent in indents.items() if "\t" in indent]
    if tabbed and any(" " in indent for indent in indents.values()):
        message = "this line is indented with a tab, in a file that also indents with spaces; use spaces"
        raise ConfigError(Mistake(name, message, number) for number in tabbed)
