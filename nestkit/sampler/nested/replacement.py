"""Drawing new live points: by rejection while that is cheap, and otherwise by an MCMC kernel."""

from dataclasses import replace
from pkgutil import resolve_name

import numpy as np

from ...numerics.points import join, round_batch_size
from ...proposals.fitting import fit_mixture
from ...proposals.transformed_mixture import TransformedMixture
from ..kernels.bound import MIN_SPLIT_GAIN, choose_bound
from ..kernels.protocol import KERNELS, Kernel, KernelTuning, adapt_step_count
from ..kernels.rejection import draw_by_rejection
from ..protocol import StepContext
from .state import NestedState

MAX_AUTOCORRELATION = 0.3  # of a chain's end with its start; the importance stage removes the bias
DIMENSIONS_PER_LAG = 12  # contours change slowly: a preconditioner lasts a step longer for each
MAX_REJECTION_COST = 3_000  # calls per new point, at which method="rejection" has stalled
# Calls per new point up to which "auto" rejects: 1.5 times the two calls of each slice step, plus
# a premium in the main phase, since independent points are worth more than a chain's.
COST_PER_STEP, MAIN_PHASE_PREMIUM = 3.0, 10
DEAD_STEPS_PER_DIMENSION = 0.3  # recent dead points that help to fit a covariance


def add_points(state: NestedState, requested_count: int, context: StepContext) -> NestedState:
    """Draw about `requested_count` new points from the prior above the threshold."""
    options, target, rng = context.options, context.target, context.rng
    live, ndim, threshold = state.live, state.live.z.shape[1], state.threshold
    if not state.dead:
        new = target(rng.standard_normal((round_batch_size(requested_count), ndim)))
        return replace(state, live=join([live, new]).sorted())
    tuning, new = state.tuning, live[:0]
    if state.in_spike_search:  # it needs only to rise in ln L, so short chains suffice
        tuning = replace(tuning, step_count=2 + ndim // 3)
    max_cost = _get_max_rejection_cost(state, tuning, options.method)
    is_refit_due = (len(state.dead) - 1) % (1 + ndim // DIMENSIONS_PER_LAG) == 0
    if is_refit_due or state.bound_cost < 2 * max_cost:
        z, previous = _get_fitting_points(state), state.bound_proposal
        bound = choose_bound(z, len(live), state.log_volume, previous, context.call_cost, rng)
        state = replace(state, bound_proposal=bound.proposal, bound_cost=bound.cost)
        if is_refit_due:
            state = replace(state, preconditioners=(*state.preconditioners[-1:], bound.proposal))
        if options.method == "rejection" or bound.cost < max_cost:
            new = draw_by_rejection(
                bound, live, threshold, requested_count, 2 * max_cost, target, rng
            )
    if options.method == "rejection":
        state = replace(state, is_stalled=len(new) < requested_count // 4)
    elif len(new) < requested_count // 2:
        kernel: Kernel = resolve_name(KERNELS.get(options.method, KERNELS["slice"]))
        count = round_batch_size(requested_count - len(new))
        start = live[np.resize(rng.permutation(len(live)), count)]
        preconditioner = _choose_preconditioner(state)
        end, tuning = kernel(start, target, threshold, preconditioner, tuning, rng)
        if state.in_spike_search:
            tuning = replace(tuning, step_count=state.tuning.step_count)
        else:
            tuning = adapt_step_count(tuning, start, end, preconditioner, MAX_AUTOCORRELATION)
        state, new = replace(state, tuning=tuning), join([new, end])
    return replace(state, live=join([live, new.with_birth(threshold)]).sorted())


def _get_max_rejection_cost(state: NestedState, tuning: KernelTuning, method: str) -> float:
    if method != "auto":
        return MAX_REJECTION_COST if method == "rejection" else 0
    premium = 0 if state.in_spike_search else MAIN_PHASE_PREMIUM
    return COST_PER_STEP * tuning.step_count + premium


def _choose_preconditioner(state: NestedState) -> TransformedMixture:
    """Return a mixture with no transport map, since chains move along straight lines.

    In high dimensions it is the older one: axes fitted to the chains' own starts bias them inward.
    """
    preconditioner = state.preconditioners[0 if state.live.z.shape[1] >= DIMENSIONS_PER_LAG else -1]
    if not preconditioner.transport_map:
        return preconditioner
    z = _get_fitting_points(state)
    return TransformedMixture(fit_mixture(z, np.ones(len(z)), MIN_SPLIT_GAIN).mixture)


def _get_fitting_points(state: NestedState) -> np.ndarray:
    """Return the live points, then the latest dead points that lie on no plateau."""
    step_count = round(1 + DEAD_STEPS_PER_DIMENSION * state.live.z.shape[1])
    latest = state.dead[: -step_count - 1 : -1]
    shells = [dead.z[::-1] for dead in latest if dead.log_l[0] < dead.log_l[-1]]
    return np.concatenate([state.live.z, *shells])[: len(state.live) * (1 + step_count)]
