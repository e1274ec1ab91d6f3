"""The state of a surrogate run."""

from dataclasses import dataclass, replace

import numpy as np

from ...numerics.points import Points, join
from ...proposals.density import Density
from ..state import NestedSamplerState
from ..warm_start import WarmStart
from .correction import Correction
from .emulator import Emulator

# The stages, in order. A failed check returns to TRAINING, and any stage can lead to FALLBACK.
STARTING, TRAINING, SEARCHING, CORRECTING = "starting", "training", "searching", "correcting"
FALLBACK = "fallback"


@dataclass(frozen=True, eq=False)
class ModeSearchState:
    """`starts` are prior draws that are yet to be tested, and `hints` points that must be.

    `tested_count` prior draws have led to the emulated mode or to one of the `other_modes`.
    `is_probed` means that the emulator's maximum and its surroundings have been checked.
    `inherited_basin` is the smallest basin of a warm start whose search replaces the starts.
    """

    starts: Points
    hints: Points
    other_modes: Points
    tested_count: int = 0
    is_probed: bool = False
    restart_count: int = 0
    inherited_basin: float | None = None


@dataclass(frozen=True, eq=False)
class SurrogateState:
    """Each of the true `calls` represents the prior mass `exp(log_volumes)`, or none.

    `posterior` and `log_weights` are the latest weighted draws, emulated once there is an
    `emulator`. `pilot` is the latest training batch from the untempered emulator. `correction`
    holds those of the `planned_calls` that have been made since the emulator was frozen.
    `pool_variance` is that of the emulated ln Z per draw from `density`. `nested` takes over in
    the fallback, which began after `surrogate_calls` calls.
    """

    stage: str
    prior_draws: Points
    calls: Points
    log_volumes: np.ndarray
    search: ModeSearchState
    posterior: Points
    log_weights: np.ndarray
    emulator: Emulator | None = None
    density: Density | None = None
    pilot: Correction | None = None
    correction: Correction | None = None
    pool_variance: float = 1.0
    planned_calls: int = 0
    training_calls: int = 0
    round_count: int = 0
    stalled_round_count: int = 0
    extension_count: int = 0
    has_checked_noise: bool = False
    warm_start: WarmStart | None = None
    nested: NestedSamplerState | None = None
    surrogate_calls: int = 0

    def add_calls(
        self, points: Points, log_volumes: np.ndarray | float = -np.inf
    ) -> SurrogateState:
        log_volumes = np.append(self.log_volumes, np.broadcast_to(log_volumes, len(points)))
        return replace(self, calls=join([self.calls, points]), log_volumes=log_volumes)

    def get_model(self) -> tuple[Emulator, Density]:
        """Return the emulator and the density fitted to it, after the first training round."""
        assert self.emulator and self.density
        return self.emulator, self.density
