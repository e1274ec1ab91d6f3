"""The surrogate sampler's steps, its result, and its fallback to the nested sampler."""

from dataclasses import replace

import numpy as np

from ...model import Model
from ...numerics.points import join
from ...numerics.weights import log_sum_exp
from ...proposals.clustering import label_modes
from ...results.estimate import Diagnostic
from ..nested_sampler import NestedSampler
from ..options import Options
from ..protocol import ProgressEstimate, SamplerResult, StepContext
from ..step import create_cold_state
from .correction import Correction
from .emulator import get_min_training_size
from .final_stage import correct_emulator
from .initial_design import create_state, extend_initial_design
from .mode_check import START_COUNT, compute_smallest_basin, count_missing_starts, search_modes
from .state import CORRECTING, FALLBACK, SEARCHING, STARTING, TRAINING, SurrogateState
from .training import train_emulator

MAX_CALL_FRACTION = 0.1  # of Z, in the correction from one call
# For the progress line: typical costs of training, in minimum training sets, and of one ascent.
TYPICAL_TRAINING_SETS, TYPICAL_ASCENT_ITERATIONS, TYPICAL_FINAL_CALLS = 4, 6, 64


class SurrogateSampler:
    state_type = SurrogateState
    algorithm_version = 1000 + NestedSampler.algorithm_version  # its state holds the fallback's
    max_dimensions = NestedSampler.max_dimensions
    initial_draw_count = 8

    create_state = staticmethod(create_state)

    def advance_state(
        self, state: SurrogateState, context: StepContext
    ) -> tuple[SurrogateState, bool]:
        if state.stage == FALLBACK:
            return _advance_fallback(state, context)
        if state.stage == CORRECTING and not count_missing_starts(state.search, context.options):
            return correct_emulator(state, context)
        steps = {STARTING: extend_initial_design, TRAINING: train_emulator}
        return steps.get(state.stage, search_modes)(state, context), False

    def build_result(
        self, state: SurrogateState, model: Model, options: Options, is_finished: bool
    ) -> SamplerResult:
        if state.nested:
            options = replace(options, method="auto")
            result = NestedSampler().build_result(state.nested, model, options, is_finished)
            diagnostics = {**result.diagnostics, "surrogate_calls": state.surrogate_calls}
            return replace(result, diagnostics=diagnostics)
        correction = state.correction if state.stage == CORRECTING else None
        estimate, posterior = correction or state.pilot, state.posterior
        diagnostics = {"smallest_peak": compute_smallest_basin(state.search)}
        diagnostics["emulator_error"] = estimate.error_per_call if estimate else np.inf
        diagnostics["final_calls"] = len(correction or ())
        labels = np.zeros(len(posterior), int)
        if is_finished:
            untransformed_mixture, periodic = (
                state.get_model()[1].untransformed_mixture,
                model.prior.periodic,
            )
            labels = label_modes(
                posterior.z, state.log_weights, posterior.log_l, periodic, untransformed_mixture
            )
        # The true calls follow the emulated draws with zero weight, for checks and warm starts.
        calls = join([state.prior_draws, state.calls])
        calls = calls[np.sort(np.unique(calls.z, axis=0, return_index=True)[1])]
        diagnostics["prior_draws"] = len(state.prior_draws)
        return SamplerResult(
            method="surrogate",
            log_z=estimate.log_z if estimate else log_sum_exp(state.log_weights),
            log_z_error=estimate.log_z_error if estimate else np.inf,
            points=join([posterior, calls]),
            log_weights=np.append(state.log_weights, np.full(len(calls), -np.inf)),
            mode_labels=np.append(labels, np.zeros(len(calls), int)),
            is_checked=is_finished,
            warnings=_check_correction(correction) if correction else (),
            diagnostics=diagnostics,
        )

    def estimate_progress(self, state: SurrogateState, n_calls: int) -> ProgressEstimate:
        if state.nested:
            return NestedSampler().estimate_progress(state.nested, n_calls)
        ndim, estimate = state.calls.z.shape[1], state.correction or state.pilot
        calls = (state.planned_calls or TYPICAL_FINAL_CALLS) - len(state.correction or ())
        if state.stage != CORRECTING and not state.search.is_probed:
            calls += START_COUNT * TYPICAL_ASCENT_ITERATIONS * (ndim + 3)
        if state.stage not in (SEARCHING, CORRECTING):
            calls += max(32, get_min_training_size(ndim)) * (
                1 if state.pilot else TYPICAL_TRAINING_SETS
            )
        return ProgressEstimate(state.stage, estimate.log_z if estimate else np.nan, calls)


def _check_correction(correction: Correction) -> tuple[Diagnostic, ...]:
    fraction = correction.differences.max() / correction.ratio
    if fraction < max(MAX_CALL_FRACTION, 5 / len(correction)):
        return ()
    message = (
        f"One likelihood call holds {fraction:.0%} of the evidence, so ln Z may be too low and "
        "its error too small. If the likelihood is noisy, reduce its noise to about 1 in ln L."
    )
    return (Diagnostic("heavy_tail", message),)


def _advance_fallback(state: SurrogateState, context: StepContext) -> tuple[SurrogateState, bool]:
    """The nested sampler starts from the prior draws, with the maxima found as further hints."""
    options = replace(context.options, method="auto")
    if state.nested:
        nested, is_finished = NestedSampler().advance_state(
            state.nested, replace(context, options=options)
        )
        return replace(state, nested=nested), is_finished
    context = replace(context, options=options, warm_start=state.warm_start)
    best = state.calls.z[state.emulator.rows[:1]] if state.emulator else state.calls.z[:0]
    starts = np.vstack([best, state.search.other_modes.z])
    nested = create_cold_state(state.prior_draws.sorted(), starts, context)
    return replace(state, nested=nested, surrogate_calls=context.target.n_calls), False
