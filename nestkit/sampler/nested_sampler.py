"""The default sampler: nested sampling, a mode search, then importance sampling."""

import numpy as np

from ..numerics.points import MIN_BATCH_SIZE
from .nested.state import MAIN_PHASE_REMAINDER
from .protocol import ProgressEstimate
from .run_builder import build_result
from .state import NestedSamplerState
from .step import advance_state, create_state

LATER_STAGE_COST = 0.3  # calls after the nested run, as a fraction of the calls so far
PILOT_COST = 4  # calls after a pilot draw, as a multiple of its size


class NestedSampler:
    state_type = NestedSamplerState
    algorithm_version = 2
    max_dimensions = 200  # fitting a covariance takes more live points than dimensions
    initial_draw_count = MIN_BATCH_SIZE

    create_state = staticmethod(create_state)
    advance_state = staticmethod(advance_state)
    build_result = staticmethod(build_result)

    def estimate_progress(self, state: NestedSamplerState, n_calls: int) -> ProgressEstimate:
        if nested := state.nested:
            depth = 1 - nested.log_volume
            # ln Z still rises fast early on, so the remaining fraction overstates the depth left.
            depth_left = np.clip(nested.log_remainder - np.log(MAIN_PHASE_REMAINDER), 0, 5 + depth)
            calls = max(n_calls, nested.live_count) * (LATER_STAGE_COST + depth_left / depth)
            return ProgressEstimate("exploring", nested.log_z, calls)
        if importance := state.importance:
            draws = importance.draws
            log_z = draws.log_z if draws.count else importance.log_z
            if importance.is_final:
                return ProgressEstimate("refining", log_z, draws.requested_count - draws.count)
            return ProgressEstimate("fitting", log_z, PILOT_COST * draws.requested_count)
        return ProgressEstimate("fitting", np.nan, LATER_STAGE_COST * n_calls)
