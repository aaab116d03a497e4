"""Read a YAML file into plain data, remembering the line of every key."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml
from yaml.reader import ReaderError

from headway_proxy.config.errors import ConfigError, KeyPath, Mistake

# Turns a file into the text its author saw, whichever editor saved it or web page it was pasted from.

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


# Parses YAML, and explains a failure without quoting the line, which may hold a secret.

CURLY_QUOTES = "\u2018\u2019\u201a\u201c\u201d\u201e\u00ab\u00bb"
CURLY_QUOTES_MESSAGE = "curly (smart) quotes are not quotes to YAML; retype them as straight ones"

# The first pattern found in a line near the error names the likely cause.
_CAUSES = (
    (r"^(<{7}|={7}|>{7})", "a merge conflict was left in the file"),
    (r"^\s*```", "a Markdown code fence was pasted with the settings; remove it"),
    (rf"^[^#]*[{CURLY_QUOTES}]", CURLY_QUOTES_MESSAGE),
    (r"^[^#]*[{\[,:]\s*[^\"'#]*\$\{.*\}.*[}\]]", 'inside { } or [ ], a variable needs quotes: "${NAME}"'),
    (r"(^\s*|[:\[,-]\s*)\*(?![\w-]+\s*($|[,\]}#]))", 'text that starts with * needs quotes, as in "*"'),
    (r"^\s*[\w.-]+:\s+\[[0-9a-fA-F:]+\]:", 'an IPv6 address needs quotes, as in "[::1]:8787"'),
    (r"^\s*\w+_when:\s", "put the whole expression in double quotes"),
    (r"^\s*\w+:[^\s:]", "a colon needs a space after it"),
    (r"^\s*\w+\s*=", "YAML writes a setting as key: value, not with ="),
    (r"^\s*\w+:\s+[@`%]", "a value that starts with @, ` or % needs quotes"),
)


def parse_yaml(file: FileText) -> yaml.Node | None:
    """Return the root node, with every scalar left as text. An empty file has none."""
    try:
        documents = list(yaml.compose_all(file.text, Loader=yaml.BaseLoader))
    except yaml.MarkedYAMLError as error:
        raise ConfigError([_explain(error, file)]) from None
    except ReaderError as error:
        message = f"the control character U+{error.character:04X} is not allowed; is this a text file?"
        raise ConfigError(
            [Mistake(file.name, message, file.text.count("\n", 0, error.position) + 1)]
        ) from None
    except RecursionError:
        raise ConfigError([Mistake(file.name, "the settings are nested too deeply")]) from None
    except (ValueError, OverflowError):
        message = "not valid YAML: a backslash escape is out of range; use single quotes"
        raise ConfigError([Mistake(file.name, message)]) from None
    documents = [document for document in documents if document.value != ""]
    if len(documents) > 1:
        message = "a second YAML document starts here; remove the --- above it"
        raise ConfigError([Mistake(file.name, message, documents[1].start_mark.line + 1)])
    return documents[0] if documents else None


def _explain(error: yaml.MarkedYAMLError, file: FileText) -> Mistake:
    lines = file.text.split("\n")
    context, problem = error.context or "", error.problem or ""
    # An unclosed quote or a missing colon is noticed only on a later line.
    began_earlier = any(word in context for word in ("quoted scalar", "simple key", "flow "))
    mark = (error.context_mark if began_earlier else None) or error.problem_mark
    number = min(mark.line + 1 if mark else 1, len(lines))
    suspects = [number, number - 1] if "mapping values" in problem and number > 1 else [number]
    for suspect in suspects:
        for pattern, cause in _CAUSES:
            if re.search(pattern, lines[suspect - 1][:200]):
                return Mistake(file.name, f"not valid YAML: {cause}", suspect)
    return Mistake(file.name, f"not valid YAML: {_reword(context, problem)}", number)


def _reword(context: str, problem: str) -> str:
    if "alias" in context + problem:
        return "no anchor has this alias's name; if it is text that starts with *, put it in quotes"
    if "duplicate anchor" in context:
        return "an anchor of this name is already defined"
    if "tag" in context + problem or "anchor" in context:
        return "text that starts with ! or & needs quotes"
    if "escape" in problem:
        return "in double quotes a backslash starts an escape; use single quotes"
    if "quoted scalar" in context:
        return "a quote that opens here is never closed"
    if "flow " in context:
        return "a { or [ here is not closed, lacks a comma, or holds text that needs quotes"
    if "mapping values" in problem or "simple key" in context:
        return "check this line's indentation, and that it and the line above each have one 'key: value'"
    if "block end" in problem:
        return "this line is not indented like its neighbours, or has text after a closing quote"
    return problem


# Reads a YAML file into plain data, remembering the line of every key.
#
# Scalars stay text until a setting reads them, so YAML 1.1 never turns `off` into false, `1:30` into 90,
# or a token of `0123` into 83.

_NULLS = ("", "~", "null", "Null", "NULL")
_PLAIN_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "null", "map", "seq")}
_DEEPEST = 20
_MOST_NODES = 200_000  # Aliases of aliases grow exponentially.

Entries = dict[str, tuple[yaml.Node, yaml.Node]]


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


def read_document(file: FileText) -> Document:
    reader = _Reader(file)
    root = parse_yaml(file)
    data = reader.value(root, ()) if root else None
    if root and not isinstance(data, dict | None):
        message = "expected settings written as 'key: value', with a space after the colon"
        raise ConfigError([Mistake(file.name, message, root.start_mark.line + 1)])
    reader.document.data = data or {}
    return reader.document


def _fill_in(entries: Entries, weaker: Entries) -> Entries:
    # Order matters, because the first tool pattern that matches wins.
    return entries | {key: nodes for key, nodes in weaker.items() if key not in entries}


class _Reader:
    def __init__(self, file: FileText) -> None:
        self.document = Document(file.name)
        self._file = file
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

    def _entries(self, node: yaml.MappingNode, path: KeyPath, depth: int) -> Entries:
        """Return the mapping's own entries, then those merged in by `<<` that it does not set itself."""
        own: Entries = {}
        merged: Entries = {}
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

    def _merged(self, node: yaml.Node, path: KeyPath, depth: int) -> Entries:
        entries: Entries = {}
        for source in node.value if isinstance(node, yaml.SequenceNode) else [node]:
            if isinstance(source, yaml.MappingNode):
                entries = _fill_in(entries, self._entries(source, path, depth + 1))
            else:
                self._report(source, (*path, "<<"), "only a section can be merged, as in <<: *name")
        return entries

    def _text(self, node: yaml.Node, path: KeyPath) -> str:
        text: str = node.value
        if text and (text[0] in CURLY_QUOTES or text[-1] in CURLY_QUOTES):
            self._report(node, path, CURLY_QUOTES_MESSAGE)
        elif self._file.is_encoding_guessed and not text.isascii():
            self._report(node, path, "the file is not UTF-8 (Windows-1252, perhaps); save it as UTF-8")
        elif re.search("[\ud800-\udfff]", text):
            self._report(node, path[:-1], "a \\u escape here is half a character; type the character itself")
            return text.encode(errors="replace").decode()
        return text

    def _check_swallowed_secret(self, node: yaml.Node, path: KeyPath) -> None:
        """`token: #x9` is a comment and `token: &x9` an anchor. Either would leave the token unset."""
        start = node.start_mark.index
        if path in (("secret",), ("admin", "token")) and re.match(r" *[#&]\S", self._file.text[start:]):
            self._report(node, path, "a value that starts with # or & needs quotes")

    def _count(self, node: yaml.Node, depth: int) -> None:
        self._nodes_read += 1
        if depth > _DEEPEST or self._nodes_read > _MOST_NODES:
            message = "the settings are too deep or too many; does an alias refer to its own section?"
            raise ConfigError([Mistake(self._file.name, message, node.start_mark.line + 1)])

    def _report(self, node: yaml.Node, path: KeyPath, message: str) -> None:
        self.document.unreadable.add(path)
        self._note(node, path, message)

    def _note(self, node: yaml.Node, path: KeyPath, message: str) -> None:
        self.document.mistakes.append(Mistake(self._file.name, message, node.start_mark.line + 1, path))


# `${NAME}` and `${NAME:-default}` in one value. What is filled in is never read again.

_REFERENCE = re.compile(
    r"\$\$\{|\$\{(?:(?P<name>[A-Za-z_][A-Za-z0-9_]*+)(?::-(?P<default>(?:(?!\$\{)[^}])*+))?\})?"
)


def variables_in(text: str) -> list[str]:
    return [match["name"] for match in _REFERENCE.finditer(text) if match["name"]]


def substitute(text: str, environ: Mapping[str, str]) -> str | None:
    """Return the text filled in, or None if that leaves nothing. Raise ValueError with every problem."""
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
