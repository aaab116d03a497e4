"""Which of a run's budgets are spent, so that nobody resumes a run in vain without being told."""

from collections.abc import Iterator, Sequence

from headway_detectors.admission import spend_verdict
from headway_detectors.limits import Terms
from headway_detectors.signals.budget import check_run_time, check_steps
from headway_detectors.state.oversight import EXTRA_NEEDED
from headway_detectors.state.run import RunState
from headway_detectors.verdict import Verdict
from headway_proxy.config import Config, Policies


class Budgets:
    def __init__(self, config: Config) -> None:
        self.configure(config)

    def configure(self, config: Config) -> None:
        self._config, self._policies = config, Policies(config)

    def spent(self, run_id: str, state: RunState, now: float, unmet: Sequence[Verdict] = ()) -> list[Verdict]:
        """One verdict for each kind. `unmet` holds halts that were lifted with nothing added."""
        verdicts = [*(halt.verdict for halt in state.halts), *unmet, *self._checks(run_id, state, now)]
        return list(
            {one.reason: one for one in verdicts if one.halts and one.reason in EXTRA_NEEDED}.values()
        )

    def deadline(self, run_id: str, state: RunState, now: float) -> float:
        """The age from which extra time counts: the run's limit, or its present age if that is more."""
        terms = self._terms(run_id, state, "")
        limits = [budget.max_run_time or 0.0 for budget in terms.limits.budgets]
        return max(_age(state, now), state.oversight.grant.run_time, *limits)

    def _checks(self, run_id: str, state: RunState, now: float) -> Iterator[Verdict]:
        """The steps of one upstream or tool are counted in the store, so only a halt tells of those."""
        for budget in self._terms(run_id, state, "").limits.budgets:
            yield check_steps(budget, state.steps)
            yield check_run_time(budget, _age(state, now))
        for upstream in state.spend:
            yield spend_verdict(state, upstream, self._terms(run_id, state, upstream))

    def _terms(self, run_id: str, state: RunState, upstream: str) -> Terms:
        """With no budgets if the run has none, or if its client may have picked a profile by header."""
        profile = self._config.profile_for(run_id, None)
        may_have_picked = profile is None and any(not one.runs for one in self._config.profiles.values())
        if may_have_picked or run_id.startswith("caller-"):
            return Terms()
        return state.oversight.grant.applied_to(Terms(self._policies.for_call(profile, upstream, ()).limits))


def _age(state: RunState, now: float) -> float:
    return 0.0 if state.started_at is None else now - state.started_at
