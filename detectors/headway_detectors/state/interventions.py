"""What people are shown of a run, and what they did to it. It is stored: new fields go last."""

from collections.abc import Sequence
from dataclasses import replace as with_settings

from msgspec import Struct
from msgspec.structs import replace

from headway_detectors.calls import Classification
from headway_detectors.limits import Budget
from headway_detectors.state.halts import Event
from headway_detectors.state.steps import Step
from headway_detectors.verdict import Decision, Reason, Verdict

MOST_KEPT = 50

# The budgets that stay spent after a resume, and what a person must give more of.
EXTRA_NEEDED: dict[str, str] = {
    Reason.STEP_BUDGET: "extra_steps",
    Reason.TOKEN_BUDGET: "extra_tokens",
    Reason.COST_BUDGET: "extra_cost",
    Reason.TIME_BUDGET: "extra_time",
}
_ORDERS = frozenset({Event.PAUSE, Event.RESUME, Event.STOP})


class Grant(Struct, frozen=True, array_like=True, gc=False):
    """What a person has allowed a run beyond its limits."""

    steps: int = 0
    tokens: int = 0
    cost: float = 0.0
    run_time: float = 0.0  # The age that the run may reach, since a pause may have outlasted its budget.
    left_alone: bool = False  # It is no longer judged for loops. Budgets still count.

    def __add__(self, other: "Grant") -> "Grant":
        return Grant(
            self.steps + other.steps,
            self.tokens + other.tokens,
            self.cost + other.cost,
            max(self.run_time, other.run_time),
            other.left_alone,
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


def persons_note(note: str) -> Verdict:
    return Verdict(Decision.REPLAN, Reason.OPERATOR, "The person who oversees this run says:", advice=note)


class Finding(Struct, frozen=True, array_like=True, gc=False):
    """A halt or a silence, for as long as it stands."""

    number: int  # Counts the run's findings.
    at: float
    verdict: Verdict
    alerted: bool = False


class Ruling(Struct, frozen=True, array_like=True, gc=False):
    """A step's verdict, kept unless it is to allow."""

    lane: str
    number: int
    verdict: Verdict


class UnjudgedStep(Struct, frozen=True, array_like=True, gc=False):
    """A step of a run that is left alone, which no window holds."""

    lane: str
    number: int
    tool: str
    at: float
    classification: Classification


class OperatorState(Struct, array_like=True):
    findings: tuple[Finding, ...] = ()
    finding_count: int = 0
    silence: Verdict | None = None  # Set while the run is silent past its progress limit.
    observed: bool = False  # Its verdicts are only reported.
    grant: Grant = NO_GRANT
    note_for_wire: str = ""  # A person's note that no call on the wire has carried yet.
    interventions: tuple[Intervention, ...] = ()
    rulings: tuple[Ruling, ...] = ()
    cleared_steps: tuple[tuple[str, Step], ...] = ()  # With their lanes. The judge no longer reads them.
    unjudged: tuple[UnjudgedStep, ...] = ()

    def record(self, intervention: Intervention) -> None:
        kept = [*self.interventions, intervention]
        # Counted apart, so that an application's reports cannot push out what a person did.
        alike = [one for one in kept if (one.event in _ORDERS) == (intervention.event in _ORDERS)]
        if len(alike) > MOST_KEPT:
            kept.remove(alike[0])
        self.interventions = tuple(kept)
        if intervention.grant is not None:
            self.grant += intervention.grant
        self.note_for_wire = intervention.note or self.note_for_wire

    def keep_ruling(self, ruling: Ruling) -> None:
        self.rulings = (*self.rulings, ruling)[-MOST_KEPT:]

    def keep_unjudged(self, step: UnjudgedStep) -> None:
        if self.grant.left_alone:  # An exempt tool's calls, such as health checks, would only be noise.
            self.unjudged = (*self.unjudged, step)[-MOST_KEPT:]

    def keep_cleared(self, lane: str, steps: Sequence[Step]) -> None:
        cleared = ((lane, replace(step, wording=None)) for step in steps[-MOST_KEPT:])
        self.cleared_steps = (*self.cleared_steps, *cleared)[-MOST_KEPT:]

    def update_findings(self, halts: Sequence[Verdict], at: float) -> None:
        standing = dict.fromkeys([*halts, self.silence] if self.silence else halts)
        findings = {finding.verdict: finding for finding in self.findings if finding.verdict in standing}
        for verdict in standing:
            if verdict not in findings:
                self.finding_count += 1
                findings[verdict] = Finding(self.finding_count, at, verdict)
        self.findings = tuple(findings.values())

    def mark_alerted(self, number: int) -> None:
        self.findings = tuple(
            replace(finding, alerted=True) if finding.number == number else finding
            for finding in self.findings
        )
