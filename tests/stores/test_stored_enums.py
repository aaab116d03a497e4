"""An older release cannot decode a member that it lacks, so a new one needs a new version of the format."""

import pytest
from msgspec import inspect

from headway_detectors.state.run import Entry, RunState
from headway_detectors.state.steps import Step
from headway_proxy.admin.redis_rows import LIST_VERSION
from headway_proxy.admin.rows import Listed
from headway_proxy.recording import lines
from headway_proxy.stores.redis import FORMAT

# Never change a released version's members. Raise the version, and add its own.
MEMBERS = {
    1: {
        "Cause": "challenge credential credit other outage resource throttle",
        "Decision": "allow pause replan stop warn",
        "Event": "call complete lapse pause progress resume stop",
        "Grade": "check hasty progress quiet repeat reworded stale wait",
        "Outcome": "empty pending rejected runtime success unknown upstream validation",
        "Scope": "calls conversation run upstream",
        "Sensitivity": "balanced patient strict",
        "Status": "completed paused running stopped",
        "Transport": "client-error not-sent ok server-error timeout unreachable",
    }
}


def enums_in(*types):
    found, seen, waiting = {}, set(), list(inspect.multi_type_info(types))
    while waiting:
        part = waiting.pop()
        if isinstance(part, inspect.EnumType):
            found[part.cls.__name__] = " ".join(sorted(member.value for member in part.cls))
        elif isinstance(part, tuple):
            waiting += part
        elif isinstance(part, inspect.Type | inspect.Field) and id(part) not in seen:
            seen.add(id(part))
            waiting += (getattr(part, name) for name in part.__struct_fields__)
    return found


@pytest.mark.parametrize(
    ("version", "types"),
    [(FORMAT, [Entry, RunState, Step]), (LIST_VERSION, [Listed]), (lines.VERSION, [lines.RunLine])],
    ids=["runs", "list", "recordings"],
)
def test_the_stored_enums_have_the_members_of_their_version(version, types):
    found = enums_in(*types)
    assert "Decision" in found
    assert found == {name: MEMBERS[version].get(name) for name in found}
