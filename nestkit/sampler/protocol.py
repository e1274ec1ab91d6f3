"""The interface between a sampler and the runtime. `registry.py` lists the implementations."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np

from ..model import Model
from ..model.evaluator import Evaluator
from ..numerics.points import Points
from ..results.estimate import Diagnostic
from ..results.record import Record
from .options import Options
from .warm_start import WarmStart


@dataclass(frozen=True)
class StepContext:
    """The inputs of one step. `rng` depends only on the seed and the step number.

    `target(z)` evaluates latent points within the budgets. A sampler that evaluates the model by
    other means calls `target.charge_calls` first.
    """

    model: Model
    options: Options
    target: Evaluator
    rng: np.random.Generator

    warm_start: WarmStart | None = None  # only in `create_state`

    @property
    def call_cost(self) -> float:
        """The assumed time of a call, in cheap vectorised calls, since no clock may be used."""
        return 200 if self.options.slow_likelihood else 1 if self.model.vectorized else 6


class ProgressEstimate(NamedTuple):
    stage: str
    log_z: float  # NaN if there is no estimate yet
    remaining_calls: float


@dataclass(frozen=True, kw_only=True, eq=False)
class SamplerResult:
    """A sampler's current estimate. The driver renormalises it by the constraint's prior mass.

    `log_weights` need not be normalised. `is_checked` means that the diagnostics have run on
    enough draws for `log_z_error` to hold if a budget ends the run now. `record` yields
    `Run.nested`, which carries `record_warnings` in addition to `warnings`.
    """

    method: str
    log_z: float
    log_z_error: float
    points: Points
    log_weights: np.ndarray
    mode_labels: np.ndarray
    is_checked: bool
    warnings: tuple[Diagnostic, ...] = ()
    diagnostics: Mapping[str, float] = field(default_factory=dict)
    record: Record | None = None
    record_warnings: tuple[Diagnostic, ...] = ()


class Sampler[State](Protocol):
    """Pure functions of an immutable state, so that a resumed run repeats an uninterrupted one.

    A state holds only numbers, strings, arrays, None, tuples and dataclasses of those. A checkpoint
    restores the dataclasses that the annotations of `state_type` lead to; their names must differ.
    """

    state_type: type[State]
    algorithm_version: int  # increase it whenever a stored state would continue differently
    max_dimensions: int
    initial_draw_count: int

    def create_state(self, prior_draws: Points, context: StepContext) -> State:
        """Start from `initial_draw_count` prior draws, sorted by ln L."""

    def advance_state(self, state: State, context: StepContext) -> tuple[State, bool]:
        """Take one step, and report whether the result now meets `context.options`.

        A finished state is advanced again if a resumed run asks for more.
        """

    def build_result(
        self, state: State, model: Model, options: Options, is_finished: bool
    ) -> SamplerResult:
        """Return the best estimate from any state, without calling the likelihood."""

    def estimate_progress(self, state: State, n_calls: int) -> ProgressEstimate: ...
