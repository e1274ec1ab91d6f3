"""Rounds of fitting the emulator and calling the likelihood where its posterior lies.

The first rounds draw from a tempered posterior, whose temperature falls with the emulator's error.
"""

from dataclasses import replace

import numpy as np

from ...model.determinism import NOISE_TOLERANCE, check_determinism
from ...model.evaluator import Evaluator
from ...numerics.weights import compute_effective_size, log_standard_normal
from ..options import COARSE_TARGET_ERROR, Options
from ..protocol import StepContext
from .correction import UNTESTED_ERROR, select_calls
from .coverage import MAX_COVERED_WEIGHT, find_uncovered_points, is_maximum_interior, is_thin_ridge
from .emulator import (
    compute_log_targets,
    fit_emulator,
    get_bulk_depth,
    get_min_training_size,
)
from .pool import EmulatedPosterior, Pool, build_gaussian_density
from .state import FALLBACK, SEARCHING, SurrogateState

BATCH_MULTIPLE = 8  # so that 2, 4 or 8 workers get equal numbers of calls
MIN_BATCH_CALLS, COARSE_MIN_BATCH_CALLS = 32, 16  # 32 uneven calls keep 8 workers 80% busy
BATCH_GROWTH = 0.3  # of the training set, so that the fits cost a few times the last one
COOLING_FACTOR = 4.0  # the least ratio of the fit's scale to the temperature of the next batch
MAX_ROUNDS, MAX_STALLED_ROUNDS = 30, 4
STALLED_FRACTION = 0.3  # of a batch; if fewer calls reach the training range, the round stalled
MAX_MISSED_MASS = 0.2  # beside an accurate emulator this is another mode, not a tail
# The standard deviation of one call's correction, at which training may end and must have ended.
# Above the second the residuals have tails that a few hundred calls cannot measure.
GOOD_ERROR_PER_CALL, MAX_ERROR_PER_CALL = 0.2, 0.35
MIN_FINAL_CALLS, MAX_FINAL_CALLS = 24, 200_000
CALL_ERROR_FRACTION = 0.8  # of target_error; the rest is for the emulator's own integral
MISSED_MASS_FRACTION = 0.3  # of target_error; it adds 5% in quadrature
MISSED_RESIDUAL = 1.5  # in ln L; a call this far above the emulator is in mass that it lacks
MAX_RISE = 0.06  # of the emulated ln Z in the last round
MAX_COVERAGE_ATTEMPTS = 2


def round_batch_calls(count: float) -> int:
    return BATCH_MULTIPLE * int(np.ceil(count / BATCH_MULTIPLE))


def get_min_batch_calls(options: Options) -> int:
    return COARSE_MIN_BATCH_CALLS if options.target_error > COARSE_TARGET_ERROR else MIN_BATCH_CALLS


def get_mass_tolerance(options: Options) -> float:
    """Return the fraction of Z that may lie outside the emulator, which is small at any target."""
    return MISSED_MASS_FRACTION * float(np.clip(options.target_error, 0.003, COARSE_TARGET_ERROR))


def plan_final_calls(error_per_call: float, options: Options) -> int:
    """Return the number of fresh calls that reaches `options.target_error`."""
    variance, half = (CALL_ERROR_FRACTION * options.target_error) ** 2, error_per_call**2 / 2
    # The root of error_per_call² / n + (UNTESTED_ERROR / n)² = variance.
    call_count = (half + np.sqrt(half**2 + variance * UNTESTED_ERROR**2)) / variance
    return round_batch_calls(np.clip(call_count, MIN_FINAL_CALLS, MAX_FINAL_CALLS))


def is_training_exhausted(state: SurrogateState) -> bool:
    """Return True once training has cost about a tenth of a nested run."""
    max_calls = 12 * get_min_training_size(state.calls.z.shape[1]) + 400
    has_stalled = state.round_count > MAX_ROUNDS or state.stalled_round_count > MAX_STALLED_ROUNDS
    return has_stalled or state.training_calls > max_calls


def train_emulator(state: SurrogateState, context: StepContext) -> SurrogateState:
    """Refit the emulator. Then freeze it, give it up, or evaluate another batch."""
    target, options = context.target, context.options
    state, pool = _refit_emulator(state, context)
    emulator, min_size = state.get_model()[0], get_min_training_size(context.model.ndim)
    error, noise_error = _estimate_errors_per_call(state, pool, context.model.noisy)
    if NOISE_TOLERANCE / 2 < error < np.inf and not state.has_checked_noise:
        # The first check, on prior draws, cannot tell noise of this size from rounding.
        check_determinism(context.model, state.calls[emulator.rows].sorted(), target)
        state = replace(state, has_checked_noise=True)
    growth = BATCH_GROWTH * len(emulator.rows) if error < np.inf else 0
    call_count = round_batch_calls(max(get_min_batch_calls(options), min_size / 2, growth))
    is_exhausted, tolerance = is_training_exhausted(state), get_mass_tolerance(options)
    missed_mass = estimate_missed_mass(state, pool.log_z, target)
    if error < MAX_ERROR_PER_CALL and pool.frontier_mass + missed_mass < tolerance:
        planned_calls = plan_final_calls(np.hypot(error, noise_error), options)
        possible_saving = planned_calls - plan_final_calls(noise_error, options)
        is_worth_training = error > max(GOOD_ERROR_PER_CALL, noise_error / 3) or (
            possible_saving > max(1.5 * call_count, planned_calls / 10)
        )
        if (is_exhausted or not is_worth_training) and _has_settled(state, pool, context):
            return _freeze_emulator(replace(state, planned_calls=planned_calls), pool, context)
    if is_exhausted or (error < GOOD_ERROR_PER_CALL / 2 and missed_mass > MAX_MISSED_MASS):
        return replace(state, stage=FALLBACK)
    batch = select_calls(pool, call_count, context.rng)
    batch = replace(batch, points=target(batch.points.z))
    return replace(
        state.add_calls(batch.points, batch.log_volumes),
        pilot=batch if pool.temperature == 1 else None,
        training_calls=state.training_calls + call_count,
    )


def _has_settled(state: SurrogateState, pool: Pool, context: StepContext) -> bool:
    """Along a ridge that keeps narrowing, each emulator fits well and ln Z still creeps up."""
    emulator, pilot = state.get_model()[0], state.pilot
    assert pilot
    noise = 3 * emulator.noise_sd / np.sqrt(len(pilot))
    is_rising = state.training_calls > 0 and pool.log_z > pilot.emulated_log_z + MAX_RISE + noise
    return not is_rising and is_maximum_interior(EmulatedPosterior(emulator, context.target), pool)


def _freeze_emulator(state: SurrogateState, pool: Pool, context: StepContext) -> SurrogateState:
    """Go on to the mode search, if a density can be fitted that covers the emulated posterior."""
    emulator, density = state.get_model()
    posterior = EmulatedPosterior(emulator, context.target)
    for _ in range(MAX_COVERAGE_ATTEMPTS):
        if is_thin_ridge(density, pool):
            break
        if not (uncovered := find_uncovered_points(posterior, density, pool, context.rng)):
            pool_variance = pool.log_z_error**2 * len(pool)
            return replace(state, stage=SEARCHING, density=density, pool_variance=pool_variance)
        density, pool = posterior.adapt_density(density, uncovered, context.rng)
    return replace(state, stage=FALLBACK)


def estimate_missed_mass(state: SurrogateState, log_z: float, target: Evaluator) -> float:
    """Return the fraction of Z that the calls show outside the emulator or its density."""
    (emulator, density), calls = state.get_model(), state.calls
    log_ratios = density.compute_log_density(calls.z) - log_standard_normal(calls.z)
    emulated = emulator.predict_points(calls.z, target).points.log_l
    slack = 3 * emulator.noise_sd * target.model.noisy
    is_missed = calls.log_l - slack > np.minimum(
        emulated + MISSED_RESIDUAL, log_z + log_ratios + np.log(MAX_COVERED_WEIGHT)
    )
    # By the balance heuristic, an early call stands for less where later batches were dense.
    log_volumes = -np.logaddexp(-state.log_volumes, np.log(len(emulator.rows)) + log_ratios)
    return float(np.exp(np.minimum(calls.log_l + log_volumes - log_z, 0))[is_missed].sum())


def _refit_emulator(state: SurrogateState, context: StepContext) -> tuple[SurrogateState, Pool]:
    ndim = context.model.ndim
    emulator = fit_emulator(state.calls, context.target, state.emulator)
    bulk_count = max(get_min_training_size(ndim) // 2, 2 * ndim + 2)
    residual_sd = float(np.sqrt(np.mean(emulator.compute_held_out_residuals()[:bulk_count] ** 2)))
    temperature = max(1.0, min(emulator.scale / COOLING_FACTOR, 2 * residual_sd))
    training = state.calls[emulator.rows]
    density = state.density if state.pilot else None
    density = density or build_gaussian_density(
        training.z[:bulk_count], np.ones(len(training))[:bulk_count]
    )
    log_targets = compute_log_targets(training)
    anchors = training[log_targets > log_targets.max() - get_bulk_depth(ndim)]
    posterior = EmulatedPosterior(emulator, context.target, temperature)
    density, pool = posterior.adapt_density(
        density, anchors if temperature == 1 else None, context.rng
    )
    pilot_calls = len(state.pilot or ())
    used_calls = np.sum(emulator.rows >= len(state.calls) - pilot_calls)
    return replace(
        state,
        stalled_round_count=state.stalled_round_count
        + int(used_calls < STALLED_FRACTION * pilot_calls),
        emulator=emulator,
        density=density,
        posterior=pool.points,
        log_weights=pool.points.log_l + pool.log_volumes,
        correction=None,
        round_count=state.round_count + 1,
    ), pool


def _estimate_errors_per_call(
    state: SurrogateState, pool: Pool, is_noisy: bool
) -> tuple[float, float]:
    """Return the parts of `Correction.error_per_call` from the emulator and from noise.

    They are infinite unless the last batch was a fair sample of the present posterior.
    """
    emulator, pilot = state.get_model()[0], state.pilot
    if pilot is None or pool.temperature > 1 or pool.efficiency < 0.1:
        return np.inf, np.inf
    residuals = np.zeros(len(state.calls))
    residuals[emulator.rows] = emulator.compute_held_out_residuals()
    log_fractions = pilot.points.log_l + pilot.log_volumes - pool.log_z
    true, held_out = np.exp(
        np.clip([log_fractions, log_fractions - residuals[-len(pilot) :]], -99, 9)
    )
    noise_variance = min(emulator.noise_sd**2, 20) * is_noisy
    fractions = held_out * np.exp(noise_variance / 2) if is_noisy else true
    if compute_effective_size(fractions) < len(pilot) / 4 or not 0.5 < fractions.sum() < 2:
        return np.inf, np.inf
    if is_noisy:
        noise_error = np.sqrt(np.expm1(noise_variance) * len(pilot) * fractions @ fractions)
        return float(pool.uncertainties.sum()), float(noise_error)
    held_out_error = np.sqrt(len(pilot)) * np.linalg.norm(true - held_out)
    return float(max(held_out_error, pool.uncertainties.sum())), 0.0
