"""One iteration of nested sampling, which replaces many points at once, and the stopping rule."""

from dataclasses import replace

import numpy as np

from ...numerics.points import MIN_BATCH_SIZE
from ...numerics.weights import log_sum_exp
from ...results.record import compute_log_shell_volumes
from ..protocol import StepContext
from .replacement import add_points
from .state import NestedState

# The spike search ends at this remainder (see `NestedState.log_remainder`):
FLAT_REMAINDER, FLAT_RANGE = 1e-5, 0.5  # if the live ln L spans less than this, as at a smooth mode
EXPENSIVE_REMAINDER = 1e-3  # if it has used its budget
MIN_REMAINDER = 1e-12  # otherwise
SPIKE_BUDGET_FRACTION, SPIKE_BUDGET_CALLS = 0.1, 1000  # of the main phase's calls, plus these
MIN_SPIKE_LIVE_COUNT = 64  # fewer cannot shape a bound
NOISE_RANGE, NOISE_COST = 0.02, 20  # so small a span of ln L, this costly to bound, is noise
NOISY_REMAINDER = 2.0  # of the evidence so far, in the live points, where a noisy run ends

# Limits on the search for a point above a likelihood plateau.
PLATEAU_CALLS = 100_000  # if all prior draws tie: under a second for a cheap likelihood
SENTINEL_CALLS, SENTINEL_LOG_L = 2_000_000, -1e5  # a tie below this probably stands for -inf
PLATEAU_COORDINATES = 2 * 10**7  # 160 MB
PLATEAU_GROWTH, STEP_GROWTH = 8, 64  # of a later plateau's points; more if any lies above it
PLATEAU_BATCH_SIZE = 16_384  # up to which a step doubles the points


def advance_nested_run(state: NestedState, context: StepContext) -> NestedState:
    """Replace the lowest live points, or add points where ties prevent that."""
    live, ndim, size = state.live, state.live.z.shape[1], state.live_count
    if not state.dead and len(live) < state.initial_count - MIN_BATCH_SIZE:
        count = min(state.initial_count - len(live), max(size, len(live) // 2))
        return add_points(state, count, context)
    # The main phase keeps half of its points. The spike search has a quarter, and keeps a quarter.
    in_spike_search, kept_count = state.in_spike_search, size // 2
    if in_spike_search:
        size = max(size // 4, MIN_SPIKE_LIVE_COUNT, 2 * ndim)
        kept_count = max(size, min(len(live), state.live_count)) // 4
    threshold = live.log_l[max(len(live) - kept_count - 1, len(live) // 8)]
    above_count = int(np.count_nonzero(live.log_l > threshold))
    if above_count < kept_count // 4:  # the threshold lies on a plateau
        if live.log_l[0] < threshold:
            threshold = np.nextafter(threshold, -np.inf)
        elif not _is_plateau_search_complete(state, above_count):
            count = max(min(len(live), PLATEAU_BATCH_SIZE), len(live) // 3)
            return add_points(state, count, context)
        elif not above_count:
            return replace(state, is_done=True)
    state, calls_before = _remove_points(state, float(threshold)), context.target.n_calls
    state = add_points(state, max(size - len(state.live), size // 4), context)
    calls = context.target.n_calls - calls_before
    if in_spike_search:
        state = replace(state, spike_search_calls=state.spike_search_calls + calls)
    else:
        state = replace(state, main_phase_calls=state.main_phase_calls + calls)
    has_converged = _has_reached_bulk(state) if context.model.noisy else _has_converged(state)
    return replace(state, is_done=state.is_stalled or has_converged)


def _has_reached_bulk(state: NestedState) -> bool:
    """Under noise, higher thresholds select lucky calls more than they shrink the contour."""
    log_live_mass = log_sum_exp(state.live.log_l) - np.log(len(state.live)) + state.log_volume
    return bool(log_live_mass < state.log_z + np.log(NOISY_REMAINDER))


def _is_plateau_search_complete(state: NestedState, above_plateau_count: int) -> bool:
    """Return True if `state.live` has reached the size limit for a likelihood plateau."""
    live = state.live
    if state.dead:
        return (
            len(live) >= (STEP_GROWTH if above_plateau_count else PLATEAU_GROWTH) * state.live_count
        )
    max_calls = SENTINEL_CALLS if live.log_l[0] < SENTINEL_LOG_L else PLATEAU_CALLS
    return len(live) >= max_calls or live.z.size >= PLATEAU_COORDINATES


def _has_converged(state: NestedState) -> bool:
    span = state.live.log_l[-1] - state.live.log_l[0]
    if 0 < span < NOISE_RANGE and state.bound_cost > NOISE_COST:
        return True
    remainder = FLAT_REMAINDER if span < FLAT_RANGE else MIN_REMAINDER
    if (
        state.spike_search_calls
        > SPIKE_BUDGET_FRACTION * state.main_phase_calls + SPIKE_BUDGET_CALLS
    ):
        remainder = EXPENSIVE_REMAINDER
    return bool(state.log_remainder < np.log(remainder))


def _remove_points(state: NestedState, threshold: float) -> NestedState:
    live = state.live
    count = int(np.searchsorted(live.log_l, threshold, "right"))
    live_counts = np.arange(len(live), len(live) - count, -1)
    log_volumes = state.log_volume - np.cumsum(1 / live_counts)
    log_z = log_sum_exp(live.log_l[:count] + compute_log_shell_volumes(log_volumes, live_counts))
    return replace(
        state,
        live=live[count:],
        dead=(*state.dead, live[np.arange(count)]),  # a copy, so that `live` can be freed
        threshold=threshold,
        log_volume=float(log_volumes[-1]),
        log_z=float(np.logaddexp(state.log_z, log_z)),
    )
