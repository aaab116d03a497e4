"""What a person can do about a halt, for `headway run` and `headway show` alike."""

from collections.abc import Iterator, Mapping
from typing import Any

from headway_proxy.system.terminal import command_for


def ways_on(run: Mapping[str, Any], where: str = "") -> Iterator[str]:
    """`run` is as the admin API gives it. A quota's verdict names its own command, and no resume helps."""
    halts = [one for one in run["findings"] if one["scope"]]
    if any(not halt["observed"] and halt["reason"] != "quota" for halt in halts):
        needs = [one["needs"] for one in run["spent_budgets"]]
        yield f"Let it go on{where}: {command_for('resume', run['run'], *needs)}"
    if halts and run.get("may_be_a_false_alarm"):
        yield f"If it was no loop: {command_for('false-alarm', run['run'])}"
