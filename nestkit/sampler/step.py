"""One step of the default sampler: its stages in order, and the returns to an earlier one."""

from dataclasses import replace

import numpy as np

from ..model.determinism import check_determinism
from ..numerics.points import Points
from ..results.record import Record
from . import diagnostics
from .importance import adaptation, planning
from .mode_search.hints import evaluate_hints
from .mode_search.maxima import LocalMaxima
from .mode_search.search import ModeSearch, maximise_hints, search_modes
from .nested.resolution import check_resolution
from .nested.state import NestedState
from .nested.step import advance_nested_run
from .protocol import StepContext
from .state import NestedSamplerState
from .warm_state import create_warm_state

# The first search is short, since on a ridge it only repeats the work of the adaptation. If it has
# not converged, it goes on against the adapted proposal. These are the calls of each search.
SEARCH_BUDGETS = (100_000, 200_000, 800_000)
NEGLIGIBLE_MISSED_MASS = 0.3  # of target_error
MAX_REOPENINGS = 3  # each costs about as much as the adaptation; then the run is flagged
MIN_LIVE_PER_MODE = 32  # with fewer, a mode can die out by chance or be left out of a bound
HINT_COMPLETIONS = 64  # prior draws of the parameters that a hint omits
DETERMINISM_CHECK_DEPTHS = (3, 15, 63, 255)  # noise may show only near the mode
BATCHES_PER_RUN, BATCH_SIZE_BOUNDS = 10, (512, 32_768)  # a stopped run loses at most one batch


def create_state(prior_draws: Points, context: StepContext) -> NestedSamplerState:
    if not context.model.ndim:
        return NestedSamplerState(nested_points=prior_draws)
    return create_warm_state(context) or create_cold_state(prior_draws, prior_draws.z[:0], context)


def create_cold_state(
    prior_draws: Points, starts: np.ndarray, context: StepContext
) -> NestedSamplerState:
    """Begin with a nested run. The latent `starts` and a warm start's peaks act as hints."""
    options, ndim = context.options, context.model.ndim
    if options.hints:
        hints = evaluate_hints(options.hints, HINT_COMPLETIONS, context.target, context.rng)
        starts = np.vstack([starts, hints.z])
    if context.warm_start:
        starts = np.vstack([starts, context.warm_start.peaks])
    return NestedSamplerState(
        hints=starts if len(starts) else None,
        hinted_maxima=LocalMaxima.create_empty(ndim),
        nested=NestedState.create(prior_draws, options),
    )


def advance_state(
    state: NestedSamplerState, context: StepContext
) -> tuple[NestedSamplerState, bool]:
    state = replace(state, is_finished=False)
    if state.warm:  # whoever asks for a warm start wants fewer calls
        context = replace(context, options=replace(context.options, slow_likelihood=True))
    if state.hints is not None and not context.model.noisy:
        state = replace(
            state, hints=None, hinted_maxima=maximise_hints(state.hints, context.target)
        )
    elif state.nested and not state.nested.is_done:
        state = replace(state, nested=_advance_nested_stage(state.nested, context))
    elif state.nested:
        state = _finish_nested_run(state, state.nested, context)
    elif state.importance:
        state = _advance_importance_stage(state, state.importance, context)
    else:
        return state, True
    return state, state.is_finished


def _advance_nested_stage(nested: NestedState, context: StepContext) -> NestedState:
    depth, nested = len(nested.dead), advance_nested_run(nested, context)
    if nested.dead:
        check_resolution(nested, context.target)
    if nested.is_done or (len(nested.dead) > depth and depth in DETERMINISM_CHECK_DEPTHS):
        check_determinism(context.model, nested.live, context.target)
    return nested


def _finish_nested_run(
    state: NestedSamplerState, nested: NestedState, context: StepContext
) -> NestedSamplerState:
    record = Record(nested.points.sorted())
    state = replace(state, nested=None, nested_points=record.points, nested_calls=nested.n_calls)
    if not state.hinted_maxima and record.points.log_l[0] == record.points.log_l[-1]:
        # The prior draws are the posterior.
        warnings = tuple(filter(None, [diagnostics.check_sentinel(record)]))
        return replace(state, nested_warnings=warnings, is_finished=True)
    search, checks = ModeSearch.create(context.model.ndim), [diagnostics.check_stall(nested)]
    importance = adaptation.create_importance_state(record, context)
    if context.model.noisy:  # the search needs finite differences; only the live points have looked
        search = search.skip(min(MIN_LIVE_PER_MODE / nested.live_count, 1.0))
        if state.hints is not None:
            log_weights = importance.draws.compute_log_weights(context.target(state.hints))
            checks.append(diagnostics.check_noisy_hints(log_weights - record.log_z))
    warnings = tuple(filter(None, checks))
    return replace(state, nested_warnings=warnings, search=search, importance=importance)


def _advance_importance_stage(
    state: NestedSamplerState, importance: adaptation.ImportanceState, context: StepContext
) -> NestedSamplerState:
    assert state.search
    options, target, draws, search = context.options, context.target, importance.draws, state.search
    record = Record(state.nested_points) if state.nested_points else None
    can_search = not search.is_converged and search.search_count < len(SEARCH_BUDGETS)
    if search.search_count > 1 and search.undiscovered_mass < options.target_error:
        can_search = False  # so little is added to the error instead
    if record and (not search.search_count or (importance.is_final and can_search)):
        return _search_modes(state, search, importance, record, context)
    if draws.count < draws.requested_count:
        total_calls = target.n_calls + draws.requested_count - draws.count
        max_size = int(np.clip(total_calls // BATCHES_PER_RUN, *BATCH_SIZE_BOUNDS))
        draws = draws.add_batch(max_size, target, context.rng)
        return replace(state, importance=replace(importance, draws=draws))
    if not importance.is_final:
        return replace(state, importance=adaptation.finish_pilot(importance, record, context))
    estimate = importance.estimate_evidence(options.target_error)
    inputs = diagnostics.CheckInputs(context.model, options.target_error, record, search, estimate)
    if diagnostics.check_heavy_tail(inputs) and state.reopen_count < MAX_REOPENINGS:
        importance = adaptation.reopen_adaptation(importance, record, context)
        return replace(state, importance=importance, reopen_count=state.reopen_count + 1)
    draws = planning.extend_final_draws(draws, estimate, options)
    is_finished = draws.count >= draws.requested_count
    return replace(state, importance=replace(importance, draws=draws), is_finished=is_finished)


def _search_modes(
    state: NestedSamplerState,
    search: ModeSearch,
    importance: adaptation.ImportanceState,
    record: Record,
    context: StepContext,
) -> NestedSamplerState:
    is_first, max_calls = not search.search_count, SEARCH_BUDGETS[search.search_count]
    hinted = state.hinted_maxima or LocalMaxima.create_empty(context.model.ndim)
    search, log_z = search_modes(
        search, hinted, record, importance.draws.proposal, importance.log_z, max_calls, context
    )
    # Modes that hold less than this only add to the error.
    missed_mass = -np.expm1(importance.log_z - log_z)
    if is_first or missed_mass > NEGLIGIBLE_MISSED_MASS * context.options.target_error:
        importance = adaptation.add_modes(importance, search, log_z, context)
    else:
        search = replace(search, undiscovered_mass=search.undiscovered_mass + missed_mass)
    return replace(state, hinted_maxima=None, search=search, importance=importance)
