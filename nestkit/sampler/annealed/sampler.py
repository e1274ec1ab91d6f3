"""The stages of an annealed run: explore, fit the transport, measure a schedule, then draw."""

import math
from dataclasses import dataclass, replace

import numpy as np

from ...errors import NestkitError
from ...model import Model
from ...model.gradient_check import check_gradient
from ...numerics.pareto import estimate_pareto_shape
from ...numerics.points import LOG_ZERO, MIN_BATCH_SIZE, Points
from ...numerics.weights import compute_effective_size, log_sum_exp, normalise
from ...proposals.valleys import split_at_valleys
from ..diagnostics import check_latent_range
from ..options import DEFAULT_TARGET_ERROR, Options
from ..protocol import ProgressEstimate, SamplerResult, StepContext
from .annealing import AnnealedBatch, Schedule, anneal_backward, anneal_forward, measure_schedule
from .estimate import AnnealedDraws, check_rare_modes
from .exploration import (
    Chains,
    count_fit_moves,
    create_chains,
    move_chains,
    probe_tails,
    raise_power,
    refit_transport,
)
from .transport import Transport

MAX_FIT_COUNT = 12
MIN_FIT_GAIN = 0.8  # refit while the spread of the log ratio falls below this fraction
MAX_FIT_LOSS = 1.5  # a larger rise means that the chains have entered a new region
GOOD_SPREAD = 0.5  # the shortest schedule suffices below it
COSTLY_DIMENSIONS = 256  # above it the draws of a round grow with the dimension
MISFIT_ERROR_FRACTION, MIN_MISFIT_MASS = 0.1, 0.003  # of target_error; the probes resolve no less
MIN_DRAW_COUNT = 1024  # fewer do not show the tail of the weights
MAX_DRAW_VALUES = 2**24  # draws times dimensions; beyond it the schedule grows instead
# Of the weights, over their squared mean. A longer schedule for fewer draws costs no more.
WEIGHT_VARIANCE, MAX_WEIGHT_VARIANCE = 0.25, 0.9
ERROR_MARGIN = 0.85  # planned error over target_error, so that an extension is rare
MAX_CALLS = 4e7  # of one attempt; a target beyond it is reported as not reached
MAX_RETRY_COUNT, RETRY_GROWTH = 3, 3.0
MIN_ANCESTOR_COUNT = 8  # fewer independent chains could all miss one of two equal modes
MAX_RESTART_COUNT, CHAIN_GROWTH = 2, 4  # of the exploration, if it may have missed modes
FORWARD_PER_BACKWARD = 5  # batches
MIN_LOG_WEIGHT = -40.0  # relative to the largest; lighter draws are lost in rounding
EXPLORATION_CALLS = 50_000  # typical, for the progress display


@dataclass(frozen=True, eq=False)
class Fit:
    """A transport, and how it fared under fresh draws."""

    transport: Transport
    mass: np.ndarray
    spread: float
    misfit_mass: float


@dataclass(frozen=True, eq=False)
class AnnealedState:
    """`fit_spreads` holds the spread of the log ratio under each fit since the last attempt."""

    prior_draws: Points
    chains: Chains | None = None
    fit_spreads: tuple[float, ...] = ()
    best_fit: Fit | None = None
    is_fitted: bool = False
    misfit_mass: float = 0.0
    pilot: AnnealedBatch | None = None
    draws: AnnealedDraws | None = None
    retry_count: int = 0
    restart_count: int = 0
    min_level_count: float = 0.0
    previous_variance: float = np.inf
    warm_peaks: np.ndarray | None = None  # the modes of a warm start, which act as hints


def advance_fit(state: AnnealedState, chains: Chains, context: StepContext) -> AnnealedState:
    """Draw under the current transport, which tests it, and refit unless it has converged."""
    move_count = count_fit_moves(chains) * 2**state.retry_count
    chains = move_chains(replace(chains, draws=(), scores=()), move_count, context)
    probes = probe_tails(chains, context)
    misfit_mass = probes.misfit_mass if probes else 0.0
    spreads = (*state.fit_spreads, chains.log_ratio_spread)
    options, ndim = context.options, context.model.ndim
    # A round costs more in many dimensions, and a better fit saves less at a coarse target.
    coarseness = max(options.target_error / DEFAULT_TARGET_ERROR, 1) * ndim / COSTLY_DIMENSIONS
    is_good = spreads[-1] < GOOD_SPREAD * math.sqrt(max(coarseness, 1))
    is_level = len(spreads) > 2 and MIN_FIT_GAIN < spreads[-1] / (spreads[-2] + 1e-9) < MAX_FIT_LOSS
    is_valid = chains.is_stationary and misfit_mass < max(
        MISFIT_ERROR_FRACTION * options.target_error, MIN_MISFIT_MASS
    )
    fit, best = Fit(chains.transport, chains.mass, spreads[-1], misfit_mass), state.best_fit
    if is_valid and (best is None or fit.spread < best.spread):
        best = fit
    has_converged = (
        is_valid
        and (is_good or is_level)
        and len(spreads) > (2 if chains.transport.hyperparameter_count else 1)
    )
    # Further fits can chase the chains into tails that have no mass.
    if best and best.transport.hyperparameter_count and fit.spread > 2 * best.spread + GOOD_SPREAD:
        fit, has_converged = best, True
    state = replace(state, fit_spreads=spreads, best_fit=best)
    if not has_converged and len(spreads) <= MAX_FIT_COUNT:
        return replace(state, chains=refit_transport(chains, probes))
    chains = replace(chains, transport=fit.transport, mass=fit.mass, draws=(), scores=())
    return replace(state, chains=chains, best_fit=None, is_fitted=True, misfit_mass=fit.misfit_mass)


def count_max_draws(options: Options, ndim: int) -> int:
    return max(MAX_DRAW_VALUES // ndim, 4 * options.effective_samples)


def count_draws(relative_variance: float, options: Options) -> float:
    for_error = relative_variance / (ERROR_MARGIN * options.target_error) ** 2
    for_posterior = 1.05 * (1 + relative_variance) * options.effective_samples
    return max(MIN_DRAW_COUNT, for_error, for_posterior)


def plan_draws(
    schedule: Schedule, variance: float, min_level_count: float, context: StepContext
) -> AnnealedDraws:
    """The log weights have `variance` under `schedule`, and it falls as 1 / level_count."""
    options, ndim = context.options, context.model.ndim
    # At most a quarter of the draws allowed, which leaves room for an extension.
    count = min(count_draws(WEIGHT_VARIANCE, options), count_max_draws(options, ndim) / 4)
    planned = min(MAX_WEIGHT_VARIANCE, count * (ERROR_MARGIN * options.target_error) ** 2)
    total = variance * schedule.level_count
    affordable = schedule.level_count * MAX_CALLS / (count * schedule.calls_per_draw)
    schedule = schedule.resize(min(max(total / math.log1p(planned), min_level_count), affordable))
    relative_variance = math.expm1(min(total / schedule.level_count, 1))
    return AnnealedDraws(schedule, int(min(count_draws(relative_variance, options), 2 * count)))


def restart_exploration(state: AnnealedState) -> AnnealedState:
    return AnnealedState(
        state.prior_draws, warm_peaks=state.warm_peaks, restart_count=state.restart_count + 1
    )


def run_pilot(state: AnnealedState, chains: Chains, context: StepContext) -> AnnealedState:
    level_length = 0.5 / (chains.log_ratio_spread + 0.5)  # for a log weight variance of about 1
    max_level_count = int(MAX_CALLS / MIN_DRAW_COUNT / chains.tuning.step_count / 4)
    schedule, pilot = measure_schedule(chains, level_length, max_level_count, context)
    log_weights = pilot.log_weights
    if not (log_weights > -np.inf).any():
        raise NestkitError(
            'The likelihood is zero at every draw around the posterior, so method="annealed" '
            'cannot integrate it. Build its constraints into the prior, or use method="slice".'
        )
    if partition := chains.transport.partition:
        partition, log_weights = partition.reweight_cells(pilot.z, log_weights)
        chains = replace(chains, transport=replace(chains.transport, partition=partition))
        if check_rare_modes(chains, context.options) and state.restart_count < MAX_RESTART_COUNT:
            return replace(restart_exploration(state), pilot=pilot)
    # The lower tail of the log weights matters only through its fraction of the draws.
    log_weights = log_weights[log_weights > -np.inf]  # no schedule revives the others
    median, upper = np.quantile(log_weights, [0.5, 0.84])
    effective_size = compute_effective_size(normalise(log_weights))
    variance = max((upper - median) ** 2, math.log(len(log_weights) / effective_size))
    draws = plan_draws(schedule, variance, state.min_level_count, context)
    return replace(
        state, chains=chains, pilot=pilot, draws=replace(draws, misfit_mass=state.misfit_mass)
    )


def needs_retry(draws: AnnealedDraws, previous_variance: float, options: Options) -> bool:
    """Return True if a longer schedule is the cure, rather than more draws."""
    is_complete = draws.count >= draws.requested_count
    is_costly = count_draws(draws.relative_variance, options) > RETRY_GROWTH * draws.requested_count
    # Some variance, such as that from a boundary, remains however long the schedule.
    can_improve = (
        draws.count > MIN_DRAW_COUNT / 3 and draws.relative_variance < previous_variance / 2
    )
    return bool(
        (is_costly and can_improve)
        or draws.check_coverage(options.target_error)
        or (is_complete and draws.uncovered_fraction > options.target_error / 2)
        or (is_complete and draws.check_weights(options.target_error))
    )


def advance_draws(
    state: AnnealedState, chains: Chains, draws: AnnealedDraws, context: StepContext
) -> tuple[AnnealedState, bool]:
    options, schedule = context.options, draws.schedule
    call_count = draws.requested_count * schedule.calls_per_draw
    mover = chains.create_mover(context, call_count)
    if len(draws.batches) > FORWARD_PER_BACKWARD * len(draws.backward_log_weights):
        # The chains run on between checks, so that each check sees new points.
        chains = move_chains(chains, count_fit_moves(chains), context)
        chains = replace(chains, draws=(), scores=())
        backward = (*draws.backward_log_weights, anneal_backward(mover, chains, schedule))
        draws = replace(
            draws, backward_log_weights=backward, log_tilts=(*draws.log_tilts, chains.log_tilts)
        )
    elif draws.count < draws.requested_count:
        draws = replace(draws, batches=(*draws.batches, anneal_forward(mover, chains, schedule)))
    is_complete = draws.count >= draws.requested_count
    can_retry = state.retry_count < MAX_RETRY_COUNT and call_count * 2 < MAX_CALLS
    if (
        can_retry
        and draws.backward_log_weights
        and needs_retry(draws, state.previous_variance, options)
    ):
        retry = AnnealedState(
            state.prior_draws,
            chains,
            pilot=draws.batches[0],
            retry_count=state.retry_count + 1,
            restart_count=state.restart_count,
            warm_peaks=state.warm_peaks,
            previous_variance=draws.relative_variance,
            min_level_count=RETRY_GROWTH * schedule.level_count,
        )
        return retry, False
    is_met = is_complete and (
        draws.sampling_error <= options.target_error
        and draws.effective_size >= options.effective_samples
    )
    if is_complete and not is_met:
        affordable = max(MAX_CALLS / schedule.calls_per_draw, 2 * options.effective_samples)
        limit = min(count_max_draws(options, chains.z.shape[1]), affordable)
        count = int(min(count_draws(draws.relative_variance, options), limit))
        draws = replace(draws, requested_count=max(count, draws.requested_count))
    is_finished = draws.count >= draws.requested_count and bool(draws.backward_log_weights)
    return replace(state, chains=chains, draws=draws), is_finished


class AnnealedSampler:
    state_type = AnnealedState
    algorithm_version = 1
    max_dimensions = 4000  # each fit takes two eigendecompositions, which cost ndim^3
    initial_draw_count = MIN_BATCH_SIZE

    def create_state(self, prior_draws: Points, context: StepContext) -> AnnealedState:
        if context.model.noisy:
            raise NestkitError(
                'method="annealed" needs a deterministic likelihood, not noisy=True.'
            )
        start = context.warm_start
        return AnnealedState(prior_draws, warm_peaks=start.peaks if start else None)

    def advance_state(
        self, state: AnnealedState, context: StepContext
    ) -> tuple[AnnealedState, bool]:
        if (chains := state.chains) is None:
            chains = create_chains(
                context.options.live_points * CHAIN_GROWTH**state.restart_count, context
            )
            check_gradient(context.model, context.target, chains.z[np.argsort(-chains.log_l)])
            return replace(state, chains=chains), False
        if chains.power < 1:
            return replace(state, chains=raise_power(chains, state.warm_peaks, context)), False
        if len(set(chains.ancestors)) < MIN_ANCESTOR_COUNT and not state.restart_count:
            return restart_exploration(state), False
        if not state.is_fitted:
            return advance_fit(state, chains, context), False
        if state.draws is None:
            return run_pilot(state, chains, context), False
        return advance_draws(state, chains, state.draws, context)

    def build_result(
        self, state: AnnealedState, model: Model, options: Options, is_finished: bool
    ) -> SamplerResult:
        draws = state.draws if state.draws and state.draws.batches else None
        batches = draws.batches if draws else (_get_provisional_batch(state),)
        z, log_l, log_weights = (
            np.concatenate(column)
            for column in zip(*((b.z, b.log_l, b.log_weights) for b in batches))
        )
        log_z = log_sum_exp(log_weights) - math.log(len(z))
        # A draw of weight zero may have diverged to where the parameters overflow.
        rows = np.flatnonzero(log_weights >= log_weights.max() + MIN_LOG_WEIGHT)
        z, log_l, log_weights = z[rows], log_l[rows], np.maximum(log_weights[rows], LOG_ZERO)
        births = np.full(len(z), -np.inf)
        warnings, diagnostics = [], {}
        if draws:
            warnings = [
                draws.check_coverage(options.target_error),
                draws.check_weights(options.target_error),
                check_rare_modes(state.chains, options) if state.chains else None,
                check_latent_range(model, z, normalise(log_weights)),
            ]
            diagnostics = {
                "pareto_k": estimate_pareto_shape(draws.weights),
                "temperatures": draws.schedule.level_count,
                "uncovered_mass": draws.uncovered_fraction,
                "independent_chains": len(set(state.chains.ancestors)) if state.chains else 0,
                "retries": state.retry_count,
            }
        return SamplerResult(
            method="annealed",
            log_z=log_z,
            log_z_error=draws.log_z_error if draws else np.inf,
            points=Points(z, model.prior.transform(z), np.maximum(log_l, LOG_ZERO), births),
            log_weights=log_weights,
            mode_labels=split_at_valleys(z, log_weights),
            is_checked=bool(draws and draws.backward_log_weights and draws.count >= MIN_DRAW_COUNT),
            warnings=tuple(filter(None, warnings)),
            diagnostics=diagnostics,
        )

    def estimate_progress(self, state: AnnealedState, n_calls: int) -> ProgressEstimate:
        if draws := state.draws:
            remaining = (draws.requested_count - draws.count) * draws.schedule.calls_per_draw
            log_z = draws.log_z if draws.batches else np.nan
            return ProgressEstimate("annealing", log_z, remaining * (1 + 1 / FORWARD_PER_BACKWARD))
        stage = "fitting" if state.chains and state.chains.power == 1 else "exploring"
        return ProgressEstimate(stage, np.nan, max(n_calls, EXPLORATION_CALLS))


def _get_provisional_batch(state: AnnealedState) -> AnnealedBatch:
    """The latest weighted points of a run that has no final draws yet."""
    if state.pilot:
        return state.pilot
    if chains := state.chains:
        log_weights = chains.log_weights + (1 - chains.power) * chains.log_l
        return AnnealedBatch(chains.z, chains.log_l, log_weights)
    return AnnealedBatch(state.prior_draws.z, state.prior_draws.log_l, state.prior_draws.log_l)
