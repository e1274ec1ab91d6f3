"""The calls from which the first emulator is fitted: from the prior, a hint or an earlier run."""

from dataclasses import replace

import numpy as np

from ...numerics.points import Points, join
from ..mode_search.hints import evaluate_hints
from ..protocol import StepContext
from ..warm_start import WarmStart, evaluate_warm_start
from .correction import Correction
from .emulator import compute_log_targets, find_finite, get_min_training_size
from .state import FALLBACK, STARTING, TRAINING, ModeSearchState, SurrogateState
from .training import get_min_batch_calls, round_batch_calls

MAX_EMULATED_DIMENSIONS = 32  # the quadratic then has 561 terms, and a fit takes seconds
MAX_PRIOR_CALLS, MAX_PRIOR_DRAWS = 10, 100_000  # the first is a multiple of the training size
DIFFERENCE_STEP, NOISY_DIFFERENCE_STEP = 1e-3, 0.05  # in prior standard deviations


def create_state(prior_draws: Points, context: StepContext) -> SurrogateState:
    model, empty = context.model, prior_draws[:0]
    prior_draws = prior_draws[context.rng.permutation(len(prior_draws))]
    can_emulate = model.ndim <= MAX_EMULATED_DIMENSIONS and not model.discrete.any()
    return SurrogateState(
        stage=STARTING if can_emulate else FALLBACK,
        prior_draws=prior_draws,
        calls=empty,
        log_volumes=np.empty(0),
        search=ModeSearchState(empty, empty, empty),
        posterior=prior_draws,
        log_weights=prior_draws.log_l - np.log(len(prior_draws)),
        warm_start=context.warm_start,
    )


def extend_initial_design(state: SurrogateState, context: StepContext) -> SurrogateState:
    """Add one batch, or begin training if enough calls have a nonzero likelihood."""
    ndim, draws = context.model.ndim, state.prior_draws
    min_size = get_min_training_size(ndim)
    batch_calls = round_batch_calls(max(min_size, get_min_batch_calls(context.options)))
    if context.options.hints and not len(state.search.hints):
        return _add_hints(state, batch_calls, context)
    if state.warm_start and len(state.calls) == len(state.search.hints):
        return _add_warm_start(state, state.warm_start, batch_calls, context)
    calls = join([state.calls, draws])
    log_l = calls.log_l[find_finite(calls)]
    if len(log_l) >= min_size:
        search = replace(state.search, starts=draws[find_finite(draws)])
        stage = TRAINING if np.ptp(log_l) else FALLBACK
        return replace(state.add_calls(draws, -np.log(len(draws))), stage=stage, search=search)
    if context.target.n_calls > MAX_PRIOR_CALLS * batch_calls or len(draws) > MAX_PRIOR_DRAWS:
        return replace(state, stage=FALLBACK)
    count = (min_size - len(log_l)) * len(draws) / max(np.sum(find_finite(draws)), 1)
    count = round_batch_calls(max(min(count, 4 * max(len(draws), min_size)), batch_calls - 8))
    draws = join([draws, context.target(context.rng.standard_normal((count, ndim)))])
    log_weights = draws.log_l - np.log(len(draws))
    return replace(state, prior_draws=draws, posterior=draws, log_weights=log_weights)


def _add_warm_start(
    state: SurrogateState, start: WarmStart, count: int, context: StepContext
) -> SurrogateState:
    """Train on the old posterior's draws. If its search is inherited, they are the first pilot."""
    warm = evaluate_warm_start(start, count, get_min_batch_calls(context.options), context.target)
    if warm.smallest_basin is None or len(warm.draws) < count:
        peaks = context.target(start.peaks) if len(start.peaks) else warm.draws[:0]
        search = replace(state.search, hints=join([state.search.hints, peaks]))
        return replace(state.add_calls(join([warm.probes, warm.draws, peaks])), search=search)
    state = state.add_calls(join([state.prior_draws, warm.probes]))
    pilot = Correction(warm.draws, start.log_l[:count], warm.log_volumes, start.log_z, 0.0, 0.0)
    return replace(
        state.add_calls(warm.draws, warm.log_volumes),
        stage=TRAINING,
        prior_draws=join([state.prior_draws, warm.probes[::2]]),
        pilot=pilot,
        search=replace(state.search, inherited_basin=warm.smallest_basin),
    )


def _add_hints(state: SurrogateState, count: int, context: StepContext) -> SurrogateState:
    """Draw from a Gaussian at the best hint, with widths from differences along each axis."""
    model, target = context.model, context.target
    hints = evaluate_hints(context.options.hints, 4 * model.ndim, target, context.rng)
    state = replace(state.add_calls(hints), search=replace(state.search, hints=hints))
    if state.warm_start or not find_finite(hints).any():
        return state
    log_targets = compute_log_targets(hints)
    centre = hints.z[log_targets.argmax()]
    step = NOISY_DIFFERENCE_STEP if model.noisy else DIFFERENCE_STEP
    neighbours = target(centre + step * np.vstack([np.eye(model.ndim), -np.eye(model.ndim)]))
    gains = np.maximum(compute_log_targets(neighbours) - log_targets.max(), -1e6)
    ahead, behind = gains.reshape(2, -1)
    curvatures = np.maximum(np.abs(ahead + behind) / step**2, 1)
    newton_steps = (ahead - behind) / (2 * step) / curvatures
    sds = np.minimum(np.hypot(1.5 / np.sqrt(curvatures), newton_steps), 1)
    return state.add_calls(target(centre + sds * context.rng.standard_normal((count, model.ndim))))
