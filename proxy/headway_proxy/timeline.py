"""One step as a line in a terminal."""

import click

_COLOURS = {"allow": "green", "warn": "yellow", "replan": "magenta", "pause": "red", "stop": "red"}
_LABEL_WIDTH = 36


def plain(text: str) -> str:
    """Text from a file or a tool, with nothing in it that a terminal would act on."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def step_line(number: int, label: str, facts: str, decision: str, detail: str) -> str:
    label = plain(label)
    label = label if len(label) <= _LABEL_WIDTH else f"{label[: _LABEL_WIDTH - 3]}..."
    shown = click.style(f"{decision:<6}" if detail else decision, fg=_COLOURS.get(decision))
    return f"  {number:>3}  {label:<{_LABEL_WIDTH}} {facts} {shown} {plain(detail)}".rstrip()
