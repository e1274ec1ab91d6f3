"""One nested-sampling run in progress."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...numerics.points import Points, join
from ...proposals.transformed_mixture import TransformedMixture
from ..kernels.protocol import MIN_STEPS, KernelTuning
from ..options import COARSE_TARGET_ERROR, Options

# Initial prior draws per live point. A wide start hits small modes, and replaces the first steps.
INITIAL_DRAWS, WIDE_INITIAL_DRAWS, MAX_WIDE_DRAW_COUNT = 6, 16, 32_768
MAIN_PHASE_REMAINDER = 0.25  # with less of Z left, importance sampling can measure the rest


@dataclass(frozen=True, eq=False)
class NestedState:
    """`live` is sorted and lies above `threshold`; `log_z` is the evidence of the `dead` points.

    `bound_proposal` shaped the last bound, which predicted `bound_cost` calls per new point.
    `preconditioners` are the last two such proposals that were kept for MCMC.
    """

    live_count: int
    initial_count: int
    live: Points
    tuning: KernelTuning
    dead: tuple[Points, ...] = ()
    threshold: float = -np.inf
    log_volume: float = 0.0
    log_z: float = -np.inf
    bound_proposal: TransformedMixture | None = None
    preconditioners: tuple[TransformedMixture, ...] = ()
    bound_cost: float = 2.0
    main_phase_calls: int = 0
    spike_search_calls: int = 0
    is_stalled: bool = False
    is_done: bool = False

    @classmethod
    def create(cls, prior_draws: Points, options: Options) -> NestedState:
        count, ndim = options.live_points, prior_draws.z.shape[1]
        initial_count = INITIAL_DRAWS * count
        if ndim > 1 and options.target_error <= COARSE_TARGET_ERROR:
            initial_count = max(initial_count, min(WIDE_INITIAL_DRAWS * count, MAX_WIDE_DRAW_COUNT))
        return cls(count, initial_count, prior_draws, KernelTuning(max(MIN_STEPS, ndim)))

    @property
    def n_calls(self) -> int:
        initial_calls = len(self.dead[0] if self.dead else self.live)
        return initial_calls + self.main_phase_calls + self.spike_search_calls

    @property
    def points(self) -> Points:
        return join([*self.dead, self.live])

    @property
    def log_remainder(self) -> float:
        """ln of (largest live L × remaining volume / evidence so far)."""
        return float(self.live.log_l[-1] - self.log_z + self.log_volume)

    @cached_property
    def in_spike_search(self) -> bool:
        """Whether the evidence is known, unless a spike hides in the remaining volume."""
        # Both in units of the largest live L times the remaining volume.
        uncertainty = 1 - np.exp(self.live.log_l - self.live.log_l[-1]).mean()
        dead_z = np.exp(np.clip(-self.log_remainder, -700, 700))
        return bool(self.dead) and uncertainty < MAIN_PHASE_REMAINDER * (dead_z + 1 - uncertainty)
