"""What people are shown of a run, and what they did to it. It is stored: new fields go last."""

from collections.abc import Sequence
from dataclasses import replace as with_settings
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from headway_detectors.calls import Classification
from headway_detectors.limits import Budget, Limits
from headway_detectors.state.halts import Event
from headway_detectors.state.steps import Step, Wait, Watch
from headway_detectors.verdict import ALLOW, Decision, Reason, Verdict

MOST_KEPT = 50
MOST_WAITING_NOTES = 2000  # Bytes. Percent-encoded, they must still fit a response header.

# The budgets that stay spent after a resume, and what a person must give more of.
EXTRA_NEEDED: dict[str, str] = {
    Reason.STEP_BUDGET: "extra_steps",
    Reason.TOKEN_BUDGET: "extra_tokens",
    Reason.COST_BUDGET: "extra_cost",
    Reason.TIME_BUDGET: "extra_time",
}
_MOST_RULES = 16
_MOST_HALT_RECORDS = 10
_MOST_EXCERPTS = 100
_ORDERS = frozenset({Event.PAUSE, Event.RESUME, Event.STOP})


class Rule(Struct, frozen=True, array_like=True, gc=False):
    """Settings that replace the configured ones for some tools."""

    tools: tuple[tuple[str, str], ...]  # Each after its upstream. With none, it covers them all.
    limits: tuple[tuple[str, int], ...] = ()  # By their names in `Limits`.
    exempt: bool = False

    def covers(self, upstream: str, tool: str) -> bool:
        return not self.tools or (upstream, tool) in self.tools

    def loosening(self, limits: Limits) -> Limits:
        known: dict[str, Any] = {name: value for name, value in self.limits if name in Limits.__slots__}
        return with_settings(limits, **known)


class Grant(Struct, frozen=True, array_like=True, gc=False):
    """What a person has allowed a run beyond its limits."""

    steps: int = 0
    tokens: int = 0
    cost: float = 0.0
    run_time: float = 0.0  # The age that the run may reach, since a pause may have outlasted its budget.
    left_alone: bool = False  # It is no longer judged for loops. Budgets still count.
    rules: tuple[Rule, ...] = ()  # From false alarms.

    def __add__(self, other: "Grant") -> "Grant":
        return Grant(
            self.steps + other.steps,
            self.tokens + other.tokens,
            self.cost + other.cost,
            max(self.run_time, other.run_time),
            other.left_alone,
            tuple(dict.fromkeys((*self.rules, *other.rules)))[-_MOST_RULES:],
        )

    def raising(self, budget: Budget) -> Budget:
        return with_settings(
            budget,
            max_steps=budget.max_steps and budget.max_steps + self.steps,
            max_tokens=budget.max_tokens and budget.max_tokens + self.tokens,
            max_cost=budget.max_cost and budget.max_cost + self.cost,
            max_run_time=budget.max_run_time and max(budget.max_run_time, self.run_time),
        )


NO_GRANT = Grant()


class Intervention(Struct, frozen=True, array_like=True, gc=False):
    at: float
    event: Event
    cause: str = ""  # Who or what brought it about, and why if they said.
    note: str = ""  # For the model.
    grant: Grant | None = None
    id: bytes = b""  # By which an order that is sent again is known.


def persons_note(note: str) -> Verdict:
    return Verdict(Decision.REPLAN, Reason.OPERATOR, "The person who oversees this run says:", advice=note)


def queued_note(waiting: str, note: str) -> str:
    """A note joins those that wait. Too many can wait only for a kind of call that the run does not make."""
    both = f"{waiting} {note}".strip()
    return both if len(both.encode()) <= MOST_WAITING_NOTES else note


class Finding(Struct, frozen=True, array_like=True, gc=False):
    """A halt or a silence, for as long as it stands."""

    number: int  # Counts the run's findings.
    at: float
    verdict: Verdict
    alerted: bool = False
    observed: bool = False  # It is that of an observed upstream, in a run that is enforced.


class KeptVerdict(Struct, frozen=True, array_like=True, gc=False):
    """A step's verdict, kept unless it is to allow."""

    lane: str
    number: int
    verdict: Verdict
    observed: bool = False  # As for a finding.


class UnjudgedStep(Struct, frozen=True, array_like=True, gc=False):
    """A step of a run that is left alone, which no window holds."""

    lane: str
    number: int
    tool: str
    at: float
    classification: Classification


class CitedStep(Struct, frozen=True, array_like=True, gc=False):
    step: Step
    verdict: Verdict
    excerpt: str


class Grounds(Struct, frozen=True, array_like=True, gc=False):
    """What it takes, besides the steps, to judge a halt again."""

    limits: Limits
    pattern: str  # The tool pattern that the halting call matched.
    quiet_steps: int  # These three can outlast the window.
    wait: Wait | None
    watch: Watch | None


class HaltRecord(Struct, frozen=True, array_like=True, gc=False):
    """The step that brought a halt and those that it cites, kept however far the run goes on."""

    verdict: Verdict
    lane: str
    number: int
    steps: tuple[CitedStep, ...]
    grounds: Grounds | None = None  # None for a budget's.


class RefusedCalls(Struct, frozen=True, array_like=True, gc=False):
    """Calls to one tool that were refused with no step, halt or order between them."""

    tool: str
    reason: str
    position: int  # The run's steps, findings and orders before them.
    at: float
    last: float
    count: int = 1


class HeldCall(Struct, frozen=True, array_like=True, gc=False):
    id: bytes
    tool: str
    at: float
    until: float  # When its wait ended, or at the latest will.
    ending: str = ""  # `released`, `refused` or `dropped`, once it has.


class OperatorState(Struct, array_like=True):
    findings: tuple[Finding, ...] = ()
    finding_count: int = 0
    silence: Verdict | None = None  # Set while the run is silent past its progress limit.
    observed: bool = False  # Its verdicts are only reported.
    grant: Grant = NO_GRANT
    note_for_wire: str = ""  # A person's note that no call on the wire has carried yet.
    interventions: tuple[Intervention, ...] = ()
    kept_verdicts: tuple[KeptVerdict, ...] = ()
    cleared_steps: tuple[tuple[str, Step], ...] = ()  # With their lanes. The judge no longer reads them.
    unjudged: tuple[UnjudgedStep, ...] = ()
    order_count: int = 0
    halt_records: tuple[HaltRecord, ...] = ()
    excerpts: tuple[tuple[str, int, str], ...] = ()  # Each after its step's lane and number.
    refused: tuple[RefusedCalls, ...] = ()
    refused_count: int = 0
    held: tuple[HeldCall, ...] = ()
    budgets: tuple[Budget, ...] = ()  # As its calls last met them, since proxies on one store may differ.

    @property
    def revision(self) -> int:
        """Grows with all that someone who is about to give an order should have seen."""
        return self.order_count + self.finding_count

    def record(self, intervention: Intervention) -> None:
        kept = [*self.interventions, intervention]
        # Counted apart, so that an application's reports cannot push out what a person did.
        alike = [one for one in kept if (one.event in _ORDERS) == (intervention.event in _ORDERS)]
        if len(alike) > MOST_KEPT:
            kept.remove(alike[0])
        self.interventions = tuple(kept)
        if intervention.grant is not None:
            self.grant += intervention.grant
        self.order_count += intervention.event in _ORDERS
        if intervention.note:
            self.note_for_wire = queued_note(self.note_for_wire, intervention.note)

    def keep_verdict(self, kept: KeptVerdict) -> None:
        self.kept_verdicts = (*self.kept_verdicts, kept)[-MOST_KEPT:]

    def keep_unjudged(self, step: UnjudgedStep) -> None:
        if self.grant.left_alone:  # An exempt tool's calls, such as health checks, would only be noise.
            self.unjudged = (*self.unjudged, step)[-MOST_KEPT:]

    def keep_cleared(self, lane: str, steps: Sequence[Step]) -> None:
        cleared = ((lane, _bare(step)) for step in steps[-MOST_KEPT:] if not step.is_copy)
        self.cleared_steps = (*self.cleared_steps, *cleared)[-MOST_KEPT:]

    def keep_excerpt(self, lane: str, number: int, excerpt: str) -> None:
        self.excerpts = (*self.excerpts, (lane, number, excerpt))[-_MOST_EXCERPTS:]

    def keep_evidence(
        self, halt: Verdict, lane: str, step: Step, window: Sequence[Step], grounds: Grounds | None
    ) -> None:
        """`step` has just brought the halt."""
        verdicts = {
            one.number: replace(one.verdict, evidence=(), advice="")
            for one in self.kept_verdicts
            if one.lane == lane
        }
        excerpts = {number: text for name, number, text in self.excerpts if name == lane}
        steps = {one.number: one for one in window if one.number in halt.evidence} | {step.number: step}
        cited = tuple(
            CitedStep(_bare(one), verdicts.get(number, ALLOW), excerpts.get(number, ""))
            for number, one in steps.items()
        )
        kept, standing = list(self.halt_records), [finding.verdict for finding in self.findings]
        if len(kept) >= _MOST_HALT_RECORDS:  # Those that have ended go first, and then those that will.
            kept.remove(min(kept, key=lambda one: (one.verdict in standing, one.verdict.until is None)))
        self.halt_records = (*kept, HaltRecord(halt, lane, step.number, cited, grounds))

    def keep_refusal(self, tool: str, reason: str, at: float, steps: int) -> None:
        self.refused_count += 1
        new, kept = RefusedCalls(tool, reason, steps + self.revision, at, at), list(self.refused)
        for index, one in enumerate(kept):
            if (one.tool, one.reason, one.position) == (tool, reason, new.position):
                kept[index] = replace(one, last=at, count=one.count + 1)
                break
        else:
            kept.append(new)
        self.refused = tuple(kept[-MOST_KEPT:])

    def keep_held(self, call: HeldCall) -> None:
        if not call.ending:
            self._take_back_refusal(call.tool)
        self.refused_count += call.ending == "refused"
        calls = [*(one for one in self.held if one.id != call.id), call]
        # One whose proxy was killed has no ending.
        waiting = [one for one in calls if not one.ending and one.until > call.at]
        self.held = (*[one for one in calls if one.ending or one.until <= call.at][-MOST_KEPT:], *waiting)

    def _take_back_refusal(self, tool: str) -> None:
        """A call is recorded as refused before it is known that it may wait."""
        if latest := next((one for one in reversed(self.refused) if one.tool == tool), None):
            fewer = (replace(one, count=one.count - 1) if one is latest else one for one in self.refused)
            self.refused = tuple(one for one in fewer if one.count)
            self.refused_count -= 1

    def update_findings(self, halts: Sequence[Verdict], observed: Sequence[Verdict], at: float) -> None:
        standing = dict.fromkeys(filter(None, [*halts, *observed, self.silence]))
        findings = {finding.verdict: finding for finding in self.findings if finding.verdict in standing}
        for verdict in standing:
            if verdict not in findings:
                self.finding_count += 1
                findings[verdict] = Finding(self.finding_count, at, verdict, observed=verdict in observed)
        self.findings = tuple(findings.values())

    def mark_alerted(self, number: int) -> None:
        self.findings = tuple(
            replace(finding, alerted=True) if finding.number == number else finding
            for finding in self.findings
        )


def _bare(step: Step) -> Step:
    """Without what only the detectors read."""
    return replace(step, result=b"", wording=None, shape=b"", edges=(), tokens=b"", sketch=None)
