"""The fresh calls under the frozen emulator, which alone decide ln Z."""

from dataclasses import replace

import numpy as np

from ...numerics.points import Points, join
from ...numerics.weights import compute_effective_size, normalise
from ..protocol import StepContext
from .correction import Correction, select_calls
from .pool import EmulatedPosterior
from .state import FALLBACK, TRAINING, SurrogateState
from .training import (
    MAX_ERROR_PER_CALL,
    estimate_missed_mass,
    get_mass_tolerance,
    is_training_exhausted,
    plan_final_calls,
    round_batch_calls,
)

MAX_POSTERIOR_POOLS = 64
STEP_CALLS = 128  # the least per step; a budget that ends the run costs at most one step
MAX_STEP_COUNT = 16
POOL_ERROR_FRACTION = 0.4  # of target_error, for the emulator's own integral
MIN_POOL_SIZE, MAX_POOL_SIZE = 8192, 2**18
ERROR_TOLERANCE = 1.1  # of target_error; a run that stopped only below it would be biased
MAX_EXTENSIONS, MIN_GROWTH = 3, 1.5


def correct_emulator(state: SurrogateState, context: StepContext) -> tuple[SurrogateState, bool]:
    """Make the next of the planned calls. After the last, finish, plan more, or train again."""
    options, correction = context.options, state.correction
    if correction is None or len(correction) < state.planned_calls:
        selection = select_final_calls(state, context)
        return add_final_calls(state, selection, context.target(selection.points.z)), False
    is_noisy, is_exhausted = context.model.noisy, is_training_exhausted(state)
    missed_mass = estimate_missed_mass(state, correction.log_z, context.target)
    is_faulty = not is_noisy and (
        correction.error_per_call > 1.5 * MAX_ERROR_PER_CALL
        or missed_mass + correction.frontier_mass > 2 * get_mass_tolerance(options)
    )
    if is_faulty and is_exhausted:
        return replace(state, stage=FALLBACK), False
    if is_faulty:
        return _resume_training(state, correction), False
    is_precise = correction.log_z_error <= ERROR_TOLERANCE * options.target_error
    required_calls = plan_final_calls(correction.error_per_call, options)
    if is_precise or state.extension_count >= MAX_EXTENSIONS:
        return _draw_posterior(replace(state, extension_count=0), context), True
    if required_calls > 3 * len(correction) and not (is_exhausted or is_noisy):
        return _resume_training(state, correction), False
    pool_variance = correction.emulated_log_z_error**2 * correction.pool_size
    state = replace(
        state,
        planned_calls=max(required_calls, round_batch_calls(MIN_GROWTH * len(correction))),
        pool_variance=pool_variance,
        extension_count=state.extension_count + 1,
    )
    return state, False


def select_final_calls(state: SurrogateState, context: StepContext) -> Correction:
    """Select the next step's part of the planned calls, from a pool of its own."""
    emulator, density = state.get_model()
    remaining_calls = state.planned_calls - len(state.correction or ())
    call_count = max(STEP_CALLS, state.planned_calls // MAX_STEP_COUNT)
    call_count = remaining_calls if remaining_calls < 1.5 * call_count else call_count
    total_size = state.pool_variance / (POOL_ERROR_FRACTION * context.options.target_error) ** 2
    size = max(total_size, MIN_POOL_SIZE) * call_count / state.planned_calls
    size = np.clip(size, max(MIN_POOL_SIZE / 2, 4 * call_count), MAX_POOL_SIZE)
    pool = EmulatedPosterior(emulator, context.target).draw_pool(density, size, context.rng)
    return select_calls(pool, call_count, context.rng)


def add_final_calls(state: SurrogateState, selection: Correction, points: Points) -> SurrogateState:
    """Add the true `points` at `selection` to the correction."""
    batch = replace(selection, points=points)
    log_volumes = batch.log_volumes + np.log(len(batch) / state.planned_calls)
    return replace(
        state.add_calls(points, log_volumes),
        correction=state.correction + batch if state.correction else batch,
    )


def _resume_training(state: SurrogateState, correction: Correction) -> SurrogateState:
    training_calls = state.training_calls + len(correction)
    return replace(state, stage=TRAINING, pilot=correction, training_calls=training_calls)


def _draw_posterior(state: SurrogateState, context: StepContext) -> SurrogateState:
    """Draw from the emulator until the effective size reaches `options.effective_samples`."""
    emulator, density = state.get_model()
    posterior = EmulatedPosterior(emulator, context.target)
    required_size = context.options.effective_samples
    parts, log_weights = [], np.empty(0)
    for _ in range(MAX_POSTERIOR_POOLS):
        pool = posterior.draw_pool(density, min(required_size, MAX_POOL_SIZE), context.rng)
        has_weight = pool.weights > 1e-9 / len(pool)
        parts.append(pool.points[has_weight])
        log_weights = np.append(log_weights, pool.log_weights[has_weight])
        if compute_effective_size(normalise(log_weights)) >= required_size:
            break
    return replace(state, posterior=join(parts), log_weights=log_weights)
