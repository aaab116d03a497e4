"""Reads the YAML file into plain data, with the line of every key, and fills `${NAME}` into a value.

Scalars stay text until a setting reads them, so YAML 1.1 never turns `off` into false, `1:30` into 90,
or a token of `0123` into 83. No message quotes the file, which may hold secrets.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml
from yaml.reader import Reader, ReaderError
from yaml.scanner import ScannerError

from headway_proxy.config.errors import ConfigError, KeyPath, Mistake

CURLY_QUOTES = "\u2018\u2019\u201a\u201c\u201d\u201e\u00ab\u00bb"

_LARGEST_FILE = 1_000_000
_DEEPEST = 20
_MOST_NODES = 200_000  # Aliases of aliases grow exponentially.
_ODD_SPACE = re.compile("[\u00a0\u2000-\u200a\u202f\u205f\u3000]")
_ZERO_WIDTH = re.compile("[\u00ad\u200b\u200e\u200f\u202a-\u202e\u2060\ufeff]")
_INDENT = re.compile(r"[ \t]*+(?=[^#])")
_QUOTED_WORD = re.compile(r" '(?!<)[^' ]*\w[^' ]*'")  # In PyYAML's messages, a piece of the file.
_NULLS = ("", "~", "null", "Null", "NULL")
_PLAIN_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "null", "map", "seq")}
_REFERENCE = re.compile(
    r"\$\$\{|\$\{(?:(?P<name>[A-Za-z_][A-Za-z0-9_]*+)(?::-(?P<default>(?:(?!\$\{)[^}])*+))?\})?"
)

_Entries = dict[str, tuple[yaml.Node, yaml.Node]]


@dataclass(slots=True)
class Document:
    name: str = ""
    data: dict[str, Any] = field(default_factory=dict)
    lines: dict[KeyPath, int] = field(default_factory=dict)
    mistakes: list[Mistake] = field(default_factory=list)
    unreadable: set[KeyPath] = field(default_factory=set)  # Already reported, so not worth validating.

    def mistake(self, path: KeyPath, message: str) -> Mistake:
        """Place a message on the key's line, or on that of the nearest section that the file has."""
        written = path
        while written and written not in self.lines:
            written = written[:-1]
        return Mistake(self.name, message, self.lines.get(written), path)


def read_document(path: Path | None, environ: Mapping[str, str]) -> Document:
    """The file at the path, or else the one that HEADWAY_CONFIG names, or else an empty one."""
    if path is None and not environ.get("HEADWAY_CONFIG"):
        return Document()
    name = str(path or Path(environ["HEADWAY_CONFIG"]))
    try:
        content = _read(Path(name))
    except ValueError as error:
        raise _error(name, str(error) if path else f"{error} (named by HEADWAY_CONFIG)") from None
    text = _with_plain_spaces(name, _decode(name, content))
    root, walker = _compose(name, text), _Walker(name, text)
    data = walker.value(root, ()) if root else None
    if root and not isinstance(data, dict | None):
        raise _error(name, "expected settings written as 'key: value', with a space after the colon", root)
    walker.document.data = data or {}
    return walker.document


def variables_in(text: str) -> list[str]:
    return [match["name"] for match in _REFERENCE.finditer(text) if match["name"]]


def substitute(text: str, environ: Mapping[str, str]) -> str | None:
    """Return the text filled in, or None if that leaves nothing. What is filled in is never read again."""
    if re.fullmatch(r"\$[A-Z_][A-Z0-9_]*", text):
        raise ValueError("a variable needs braces, as in ${NAME}")
    problems: list[str] = []

    def fill(match: re.Match[str]) -> str:
        name, default = match["name"], match["default"]
        if match[0] == "$${":
            return "${"
        if name is None:
            problems.append("write ${NAME} or ${NAME:-default}, not nested; $${ gives a literal ${")
        elif value := environ.get(name):
            return value
        elif default is None:
            # An empty variable is usually a failed look-up, and must not quietly remove a token or a budget.
            state = "empty" if name in environ else "not set"
            problems.append(f"the variable {name} is {state}; set it, or write ${{{name}:-default}}")
        return default or ""

    filled = _REFERENCE.sub(fill, text)
    if problems:
        raise ValueError("; ".join(dict.fromkeys(problems)))
    return None if text and not filled else filled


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


class _Decoder(Reader):
    def check_printable(self, data: str) -> None:
        """Left to `_compose`, which can tell the line."""


def _decode(name: str, content: bytes) -> str:
    try:
        text: str = _Decoder(content).prefix(len(content) + 1)
    except ReaderError as error:
        message = f"the text is not valid {error.encoding.upper()}; save the file as UTF-8"
        raise ConfigError([Mistake(name, message, content.count(b"\n", 0, error.position) + 1)]) from None
    return text[:-1]  # The reader ends it with a NUL.


def _with_plain_spaces(name: str, text: str) -> str:
    """The text as its author saw it. PyYAML refuses a tab even where YAML allows one, as after a colon."""
    lines = re.split(r"\r*\n|\r", _ZERO_WIDTH.sub("", _ODD_SPACE.sub(" ", text)))
    indents = {number: match[0] for number, line in enumerate(lines, 1) if (match := _INDENT.match(line))}
    tabbed = [number for number, indent in indents.items() if "\t" in indent]
    if tabbed and any(" " in indent for indent in indents.values()):  # The nesting depends on the tab width.
        message = "this line is indented with a tab, in a file that also indents with spaces; use spaces"
        raise ConfigError(Mistake(name, message, number) for number in tabbed)
    return "\n".join(lines).replace("\t", " ")


def _compose(name: str, text: str) -> yaml.Node | None:
    """Return the root node, with every scalar left as text. An empty file has none."""
    try:
        roots = [root for root in yaml.compose_all(text, Loader=yaml.BaseLoader) if root.value != ""]
    except yaml.MarkedYAMLError as error:
        raise ConfigError([_syntax_mistake(name, error)]) from None
    except ReaderError as error:
        message = f"the control character U+{error.character:04X} is not allowed; save the file as UTF-8 text"
        raise ConfigError([Mistake(name, message, text.count("\n", 0, error.position) + 1)]) from None
    except RecursionError:
        raise _error(name, "the settings are nested too deeply") from None
    except (ValueError, OverflowError):
        raise _error(name, "not valid YAML: a backslash escape is out of range; use single quotes") from None
    if len(roots) > 1:
        raise _error(name, "a second YAML document starts here; remove the --- above it", roots[1])
    return roots[0] if roots else None


def _syntax_mistake(name: str, error: yaml.MarkedYAMLError) -> Mistake:
    cause = ", ".join(
        _QUOTED_WORD.sub("", words) + (f" (line {mark.line + 1}, column {mark.column + 1})" if mark else "")
        for words, mark in ((error.context, error.context_mark), (error.problem, error.problem_mark))
        if words
    )
    # An unclosed quote or a missing colon is noticed only on a later line.
    mark = (error.context_mark if isinstance(error, ScannerError) else None) or error.problem_mark
    advice = "check the indentation and the space after each colon, and quote text that has * @ : [ or ${"
    return Mistake(name, f"not valid YAML: {cause}; {advice}", mark.line + 1 if mark else None)


def _error(name: str, message: str, node: yaml.Node | None = None) -> ConfigError:
    return ConfigError([Mistake(name, message, node.start_mark.line + 1 if node else None)])


def _fill_in(entries: _Entries, weaker: _Entries) -> _Entries:
    # Order matters, because the first tool pattern that matches wins.
    return entries | {key: nodes for key, nodes in weaker.items() if key not in entries}


class _Walker:
    """Turns nodes into data, and notes what YAML would accept but the author cannot have meant."""

    def __init__(self, name: str, source: str) -> None:
        self.document = Document(name)
        self._source = source
        self._nodes_read = 0

    def value(self, node: yaml.Node, path: KeyPath) -> Any:
        self._count(node, len(path))
        if node.tag not in _PLAIN_TAGS:
            self._report(node, path, "YAML tags are not supported; quote text that starts with !")
        if isinstance(node, yaml.MappingNode):
            entries = self._entries(node, path, len(path))
            return {key: self._child(*nodes, (*path, key)) for key, nodes in entries.items()}
        if isinstance(node, yaml.SequenceNode):
            return [self._child(item, item, (*path, index)) for index, item in enumerate(node.value)]
        if isinstance(node, yaml.ScalarNode) and not node.style and node.value in _NULLS:
            self._check_swallowed_secret(node, path)
            return None
        return self._text(node, path)

    def _child(self, place: yaml.Node, node: yaml.Node, path: KeyPath) -> Any:
        self.document.lines[path] = place.start_mark.line + 1
        return self.value(node, path)

    def _entries(self, node: yaml.MappingNode, path: KeyPath, depth: int) -> _Entries:
        """Return the mapping's own entries, then those merged in by `<<` that it does not set itself."""
        own: _Entries = {}
        merged: _Entries = {}
        for key_node, value_node in node.value:
            self._count(key_node, depth)
            if not isinstance(key_node, yaml.ScalarNode):
                self._report(key_node, path, "a key must be text; quote one that starts with [ or {")
            elif key_node.value == "<<" and not key_node.style:
                merged = _fill_in(merged, self._merged(value_node, path, depth))
            elif (key := self._text(key_node, (*path, key_node.value))) in own:
                first = own[key][0].start_mark.line + 1
                self._note(key_node, (*path, key), f"duplicate key; it is already set on line {first}")
            else:
                own[key] = (key_node, value_node)
        return _fill_in(own, merged)

    def _merged(self, node: yaml.Node, path: KeyPath, depth: int) -> _Entries:
        entries: _Entries = {}
        for source in node.value if isinstance(node, yaml.SequenceNode) else [node]:
            if isinstance(source, yaml.MappingNode):
                entries = _fill_in(entries, self._entries(source, path, depth + 1))
            else:
                self._report(source, (*path, "<<"), "only a section can be merged, as in <<: *name")
        return entries

    def _text(self, node: yaml.Node, path: KeyPath) -> str:
        text: str = node.value
        if text and (text[0] in CURLY_QUOTES or text[-1] in CURLY_QUOTES):
            self._report(
                node, path, "curly (smart) quotes are not quotes to YAML; retype them as straight ones"
            )
        elif re.search("[\ud800-\udfff]", text):
            self._report(node, path[:-1], "a \\u escape here is half a character; type the character itself")
            return text.encode(errors="replace").decode()
        return text

    def _check_swallowed_secret(self, node: yaml.Node, path: KeyPath) -> None:
        """`token: #x9` is a comment and `token: &x9` an anchor. Either would leave the token unset."""
        start = node.start_mark.index
        if path in (("secret",), ("admin", "token"), ("review", "api_key")) and re.match(
            r" *[#&]\S", self._source[start:]
        ):
            self._report(node, path, "a value that starts with # or & needs quotes")

    def _count(self, node: yaml.Node, depth: int) -> None:
        self._nodes_read += 1
        if depth > _DEEPEST or self._nodes_read > _MOST_NODES:
            message = "the settings are too deep or too many; does an alias refer to its own section?"
            raise _error(self.document.name, message, node)

    def _report(self, node: yaml.Node, path: KeyPath, message: str) -> None:
        self.document.unreadable.add(path)
        self._note(node, path, message)

    def _note(self, node: yaml.Node, path: KeyPath, message: str) -> None:
        self.document.mistakes.append(Mistake(self.document.name, message, node.start_mark.line + 1, path))
