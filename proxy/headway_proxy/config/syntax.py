"""Parses YAML, and explains a failure without quoting the line, which may hold a secret."""

import re

import yaml
from yaml.reader import ReaderError

from headway_proxy.config.errors import ConfigError, Mistake
from headway_proxy.config.file_text import FileText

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
