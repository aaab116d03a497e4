"""Reads a YAML file into plain data, remembering the line of every key.

Scalars stay text until a setting reads them, so YAML 1.1 never turns `off` into false, `1:30` into 90,
or a token of `0123` into 83.
"""

import re
from dataclasses import dataclass, field
from typing import Any

import yaml

from headway_proxy.config.errors import ConfigError, KeyPath, Mistake
from headway_proxy.config.file_text import FileText
from headway_proxy.config.syntax import CURLY_QUOTES, CURLY_QUOTES_MESSAGE, parse_yaml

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
