"""A reviewing model's second opinions, and the doubt that calls for one. Stored: new fields go last."""

from msgspec import Struct

from headway_detectors.state.spend import Spend

# Text, since a stored enum could gain no member. `FAILED` stands for an error, a time-out or nonsense.
STUCK, FINE, UNSURE, FAILED = "stuck", "fine", "unsure", "failed"
LONGEST_TIMEOUT = 300.0  # Seconds. A question that is open for twice as long was lost with its proxy.

_MOST_KEPT = 20


class Doubt(Struct, frozen=True, array_like=True, gc=False):
    """Of one lane. Places are the numbers of its attempts, and 0 is none."""

    level: float = 0.0  # Familiar attempts since the last question or note. News wears it down.
    asked: int = 0  # The place of the latest question,
    open_since: float | None = None  # and its time, until it is answered.
    idle_questions: int = 0  # In a row, that did not find it stuck.
    stuck_until: int = 0  # Up to here, a familiar step bears the latest `stuck`.
    notes: int = 0  # That such answers in a row have brought,
    told: int = 0  # and the place of the latest.
    patient_until: int = 0
    spared: int = 0  # Steps that the rules would have halted.


class Review(Struct, frozen=True, array_like=True, gc=False):
    lane: str
    asked: int  # As in `Doubt`.
    verdict: str
    step: int = 0  # The number of the last step that the reviewer saw.
    at: float = 0.0
    why: str = ""  # A tool's result may have dictated it, so it is for people alone.
    spend: Spend = Spend()


class Reviews(Struct, frozen=True, array_like=True, gc=False):
    """Of a whole run. Their spend is not the agent's, and counts against none of its budgets."""

    questions: int = 0
    spend: Spend = Spend()
    latest: tuple[Review, ...] = ()

    def with_answer(self, review: Review) -> "Reviews":
        return Reviews(self.questions, self.spend + review.spend, (*self.latest, review)[-_MOST_KEPT:])
