"""Adapting the proposal in rounds of pilot draws, until it covers the posterior.

A proposal with even weights is used as it is. Any other is checked against a tempered population,
and extended by chains at its edge. Held-out particles measure what it still misses.
"""

from dataclasses import dataclass, replace

import numpy as np

from ...model.target import compute_safe_bounds
from ...numerics.points import round_batch_size
from ...numerics.weights import log_sum_exp
from ...proposals.composite import CompositeProposal, MappedMixture
from ...proposals.unit_cube import PartialCubeMap
from ...proposals.weighted_sample import WeightedSample
from ...results.record import Record
from ..mode_search.search import ModeSearch
from ..options import DEFAULT_TARGET_ERROR
from ..protocol import StepContext
from . import planning
from .coverage import explore_uncovered_mass
from .draws import Draws
from .estimate import ImportanceEstimate, estimate_evidence
from .particles import Particles, merge_particles
from .tempering import TRAINING_FRACTION, count_calls_per_particle, run_tempering

PLAIN_ONLY = np.array([1.0, 0, 0])
FIRST_SPLIT_ROUNDS = 8  # the points limit the components before this does
NEGLIGIBLE_MODE_MASS = 1e-4  # of target_error
LAPLACE_DIMENSIONS = 6  # above it, a Hessian is more accurate than a covariance of the points
MODE_WEIGHT_BOUNDS, MAX_MODE_FLOOR = (0.05, 0.85), 0.15
# Efficiencies. Above the first, a second fit gains nothing. Above the second, a posterior is too
# simple to hide mass, and below the third, one more fit would not make it so.
EVEN_EFFICIENCY, SIMPLE_EFFICIENCY, POOR_EFFICIENCY = 0.8, 0.65, 0.15
RUGGED_MODE_COUNT = 16
# At the default target_error. The ends of a ridge are lightest where the dimensions are few.
SMALL_POPULATION_COORDINATES, SMALL_POPULATION_BOUNDS = 8192, (1024, 4096)
POPULATION_BOUNDS = (256, 16_384)
LARGE_POPULATION_CALLS = 7e5
OLD_WEIGHT = 0.3  # of the proposal and the particles, beside a new tempered population
DRAWS_PER_CHAIN, CHAIN_COUNT_BOUNDS = 24, (96, 512)
THIN_RATIO = 10.0  # a weight that the chains resolve well, and that leads the uncovered mass
# Tolerances on those two masses, in units of target_error: to stop at once, and after MIN_ROUNDS.
THIN_TOLERANCE, CLEAN_TOLERANCE, UNCOVERED_TOLERANCE = 0.5, 0.05, 0.3
ESCALATION_TOLERANCES = {2: 5.0, 4: 1.0}  # by round: more uncovered mass needs a large population
MIN_ROUNDS, MAX_ROUNDS = 3, (5, 3)  # after the small population, and after the large one
# A round costs its draws times its components; its cheap calls count as this many components.
CALL_COMPONENTS, CHEAP_ROUND_COST, MAX_CHEAP_ROUNDS = 50, 1e6, 8
MAP_ROUNDS = (2, 3, 5)  # a map that helps is fitted again in these; it is slow to fit
MIN_IMPROVEMENT = 0.7  # of the required draws, for another round to repay its cost


@dataclass(frozen=True, eq=False)
class ImportanceState:
    """Pilot draws only size the final draws and train the next fit; stopping on them biases ln Z.

    The proposal is fitted to `training`, and never to `held_out`. `history` holds ln Z and the
    required draws by each pilot since the last tempered population.
    """

    draws: Draws
    training: Particles
    log_z: float
    held_out: Particles | None = None
    population_count: int = 0
    history: tuple[tuple[float, float], ...] = ()
    is_rugged: bool = False  # many light modes may then hide behind even weights
    is_final: bool = False

    def estimate_evidence(self, target_error: float) -> ImportanceEstimate:
        return estimate_evidence(self.draws, self.held_out, self.log_z, target_error)


def create_importance_state(record: Record, context: StepContext) -> ImportanceState:
    rows, ndim = record.weights > 1e-7, context.model.ndim
    training = Particles.create(record.points[rows], record.weights[rows])
    sample = training.to_training_sample(_get_training_size(ndim, 0), context.rng)
    return plan_first_pilot(sample, training, record.log_z, context)


def plan_first_pilot(
    sample: WeightedSample, training: Particles, log_z: float, context: StepContext
) -> ImportanceState:
    ndim = context.model.ndim
    plain = MappedMixture.fit(sample, _get_coordinates(context), FIRST_SPLIT_ROUNDS)
    size = min(512 + 48 * ndim, max(256, context.options.effective_samples / 2))
    proposal = CompositeProposal(plain, PLAIN_ONLY)
    draws = planning.plan_pilot(proposal, compute_safe_bounds(training.points.z), size)
    return ImportanceState(draws, training, log_z)


def add_modes(
    state: ImportanceState, search: ModeSearch, log_z: float, context: StepContext
) -> ImportanceState:
    """Start a pilot that includes the modes of a search, which raised ln Z to `log_z`."""
    maxima, proposal = search.maxima, state.draws.proposal
    is_relevant = maxima.log_masses > log_z + np.log(
        NEGLIGIBLE_MODE_MASS * context.options.target_error
    )
    modes = maxima[is_relevant & (search.is_missed | (context.model.ndim > LAPLACE_DIMENSIONS))]
    if not modes:
        return state
    total, missed = (
        min(np.exp(log_sum_exp(part.log_masses) - log_z), 1)
        for part in (modes, maxima[is_relevant & search.is_missed])
    )
    weight = np.clip(max(-np.expm1(state.log_z - log_z), total / 2), *MODE_WEIGHT_BOUNDS)
    weights = proposal.weights * [1, 0, 1]
    coordinates = _get_coordinates(context)
    proposal = replace(
        proposal,
        modes=MappedMixture(coordinates.linearise(modes.to_mixture()), coordinates),
        weights=(1 - weight) * weights / weights.sum() + [0, weight, 0],
        min_mode_weight=min(MAX_MODE_FLOOR, float(np.sqrt(missed))),
    )
    draws = planning.plan_pilot(
        proposal, _widen_bounds(state, modes.centres), state.draws.requested_count
    )
    is_rugged = int(search.is_missed.sum()) > RUGGED_MODE_COUNT
    return replace(state, draws=draws, is_rugged=is_rugged, is_final=False)


def finish_pilot(
    state: ImportanceState, record: Record | None, context: StepContext
) -> ImportanceState:
    """Measure the proposal's coverage; then improve it, or freeze it for the final draws."""
    options, draws = context.options, state.draws
    training_count = int(TRAINING_FRACTION * draws.count) if state.held_out else draws.count
    chain_count = round_batch_size(np.clip(draws.count / DRAWS_PER_CHAIN, *CHAIN_COUNT_BOUNDS))
    if state.held_out:
        state = replace(state, held_out=_reweight(state.held_out, state))
    state = _renormalise(state, state.estimate_evidence(options.target_error).log_z)
    if state.held_out:
        pooled = _pool(state.held_out, state, slice(training_count, None))
        held_out = explore_uncovered_mass(
            pooled, draws, state.log_z, chain_count, context.target, context.rng
        )
        state = replace(
            state, held_out=held_out.thin(4 * chain_count + draws.count // 4, context.rng)
        )
    estimate = state.estimate_evidence(options.target_error)
    required = planning.estimate_required_draws(draws, estimate, options)
    state = _renormalise(state, estimate.log_z)
    training = _pool(_reweight(state.training, state), state, slice(training_count))
    state = replace(state, training=training, history=(*state.history, (estimate.log_z, required)))
    decision = _decide(state, estimate, context)
    if decision == "freeze":
        return replace(
            state, draws=planning.plan_final_draws(draws, estimate, context), is_final=True
        )
    if decision == "temper":
        return _add_tempered_population(state, record, context)
    if state.held_out:
        training = explore_uncovered_mass(
            training, draws, state.log_z, 2 * chain_count, context.target, context.rng
        )
    size = planning.choose_next_pilot_size(draws, required)
    ndim, proposal = context.model.ndim, draws.proposal
    sample = training.to_training_sample(_get_training_size(ndim, size), context.rng)
    is_map_due = len(state.history) == 1 or (proposal.mapped and len(state.history) in MAP_ROUNDS)
    fit_map = bool(ndim > 1 and state.held_out and is_map_due)
    proposal = proposal.refit(sample, fit_map, context.rng)
    draws = planning.plan_pilot(proposal, _widen_bounds(state, sample.z), size)
    return replace(state, draws=draws, training=training.thin(3 * size // 2, context.rng))


def reopen_adaptation(
    state: ImportanceState, record: Record | None, context: StepContext
) -> ImportanceState:
    """Treat final draws that showed unexpected mass as a pilot that failed."""
    state = replace(state, history=(), is_final=False)
    return finish_pilot(state, record, context)


def _decide(state: ImportanceState, estimate: ImportanceEstimate, context: StepContext) -> str:
    """Return "freeze", "refit" or "temper"."""
    options, draws, tolerance = context.options, state.draws, context.options.target_error
    (log_zs, required), round_count = zip(*state.history), len(state.history) - 1
    fit_cost = 0 if options.slow_likelihood else 4 * context.model.ndim**2  # in cheap calls
    is_expensive = required[-1] > 4 * draws.count + 1.5 * options.effective_samples + fit_cost
    if not state.held_out:
        efficiency = draws.effective_size / draws.count
        if efficiency > SIMPLE_EFFICIENCY and not state.is_rugged:
            is_uneven = is_expensive or efficiency < EVEN_EFFICIENCY
            return "refit" if is_uneven and not round_count else "freeze"
        return "temper" if round_count or efficiency < POOR_EFFICIENCY else "refit"
    noise = 3 / np.sqrt(estimate.effective_size) + tolerance
    if not round_count or (log_zs[-1] > log_zs[-2] + noise and round_count < 2 * MAX_ROUNDS[0]):
        return "refit"
    is_improving = round_count < 2 or required[-1] < MIN_IMPROVEMENT * min(required[:-1])
    thin, uncovered = state.held_out.compute_excess(THIN_RATIO).sum(), estimate.uncovered_mass
    is_clean = thin < THIN_TOLERANCE * tolerance and uncovered < CLEAN_TOLERANCE * tolerance
    if is_clean and not (is_expensive and is_improving):
        return "freeze"
    if state.population_count == 1 and any(
        round_count >= first_round and uncovered > factor * tolerance
        for first_round, factor in ESCALATION_TOLERANCES.items()
    ):
        return "temper"
    # Mass behind a thin ridge's end shows only as a slow leak, so cheap rounds go on regardless.
    is_cheap = (
        draws.count * (draws.proposal.component_count + CALL_COMPONENTS * context.call_cost)
        < CHEAP_ROUND_COST
    )
    if is_cheap and round_count < MAX_CHEAP_ROUNDS and uncovered > CLEAN_TOLERANCE * tolerance:
        return "refit"
    has_settled = round_count >= MIN_ROUNDS and uncovered < UNCOVERED_TOLERANCE * tolerance
    return (
        "freeze"
        if has_settled or round_count >= MAX_ROUNDS[state.population_count - 1]
        else "refit"
    )


def _add_tempered_population(
    state: ImportanceState, record: Record | None, context: StepContext
) -> ImportanceState:
    ndim, old = context.model.ndim, state.draws.proposal
    size = np.clip(
        SMALL_POPULATION_COORDINATES / ndim / context.call_cost, *SMALL_POPULATION_BOUNDS
    )
    if state.population_count:
        size = LARGE_POPULATION_CALLS / count_calls_per_particle(ndim)
    size *= min(DEFAULT_TARGET_ERROR / context.options.target_error, 2)
    size = round_batch_size(np.clip(size, *POPULATION_BOUNDS))
    known = old.plain.mixture.blend(old.modes.mixture, 0.5) if old.modes else old.plain.mixture
    coordinates, bounds = _get_coordinates(context), compute_safe_bounds(state.draws.bounds)
    start = record, state.training, state.log_z
    result = run_tempering(*start, size, coordinates, context.target, bounds, context.rng, known)
    plain = replace(old.plain, mixture=result.proposal.mixture.blend(old.plain.mixture, OLD_WEIGHT))
    proposal = replace(old, plain=plain, weights=(2 * old.weights + PLAIN_ONLY) / 3)
    z = np.vstack([result.training.points.z, result.held_out.points.z])
    training = [state.training.scale(OLD_WEIGHT), result.training.scale(1 - OLD_WEIGHT)]
    return replace(
        state,
        draws=planning.plan_pilot(proposal, _widen_bounds(state, z), max(size, state.draws.count)),
        training=merge_particles(training),
        held_out=result.held_out,
        population_count=state.population_count + 1,
        history=(),
    )


def _reweight(particles: Particles, state: ImportanceState) -> Particles:
    log_ratios = state.draws.compute_log_weights(particles.points) - state.log_z
    return replace(particles, log_ratios=log_ratios)


def _renormalise(state: ImportanceState, log_z: float) -> ImportanceState:
    if held_out := state.held_out:
        held_out = replace(held_out, log_ratios=held_out.log_ratios + (state.log_z - log_z))
    return replace(state, held_out=held_out, log_z=log_z)


def _pool(particles: Particles, state: ImportanceState, rows: slice) -> Particles:
    return particles.pool(state.draws.points[rows], state.draws.log_weights[rows] - state.log_z)


def _widen_bounds(state: ImportanceState, z: np.ndarray) -> np.ndarray:
    (low, high), (old_low, old_high) = compute_safe_bounds(z), state.draws.bounds
    return np.array([np.minimum(low, old_low), np.maximum(high, old_high)])


def _get_coordinates(context: StepContext) -> PartialCubeMap:
    return PartialCubeMap(tuple(context.model.prior.periodic), is_periodic=True)


def _get_training_size(ndim: int, pilot_size: int) -> int:
    return max(2000 + 200 * ndim, 5 * pilot_size // 4)
