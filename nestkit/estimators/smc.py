"""Waste-free tempered sequential Monte Carlo (Dau & Chopin 2022), on separate islands.

It starts from the prior and shares neither the mode search nor a proposal with `sample`. A bridge
from its final particles reduces its error wherever a density fits them well.
"""

from dataclasses import dataclass

import numpy as np
import scipy
from scipy.special import logsumexp

from ..errors import NestkitError
from ..inputs.arguments import check_count, check_memory
from ..model import Model
from ..model.target import compute_safe_bounds, evaluate_truncated
from ..numerics.points import LOG_ZERO
from ..numerics.weights import compute_effective_size, log_standard_normal, normalise, resample
from ..results.estimate import Diagnostic, Estimate
from .context import EstimatorContext
from .draws import WeightedDraws
from .ensemble import MOVE_SCALES, EnsembleProposal, compute_move_probabilities
from .fitted import compute_log_ratios
from .multistart import maximise_from_prior
from .ratios import LogRatios

ISLAND_COUNT = 16  # resampled separately, so that their scatter gives the error
TRAINING_ISLAND_COUNT = 4  # the bridge's density is fitted to these, and the rest give its error
VECTORIZED_CHAINS, SCALAR_CHAINS = 4096, 1024  # with 256, most curved posteriors were flagged
BASE_STEPS, STEPS_PER_DIMENSION = 8, 2  # Metropolis steps at each temperature
MAX_STORED_STEPS = 16  # more states of one chain add memory, and little information
MIN_ESS_FRACTION = 0.5  # sets each temperature increment
MAX_TEMPERATURES = 400  # 50 parameters with 1e-6 of the prior's width take about 150
MAX_LOG_Z_SCATTER = 0.6  # beyond it the islands' estimates are too skewed for a standard error
MAX_BETWEEN_FRACTION = 0.15  # of a variance: each island then has under 7 effective ancestors
CHAINS_PER_ASCENT = 8  # the check for narrow modes then takes about a fifth of the calls
MAX_ASCENT_GAIN = 1.0  # in ln density, beyond what the best particle of a Gaussian would gain
MAX_BRIDGE_SIGMAS = 4.0


@dataclass(frozen=True, eq=False)
class Particles:
    """Equally weighted points, with the islands on the first axis."""

    z: np.ndarray
    log_l: np.ndarray

    def resample(self, log_weights: np.ndarray, count: int, rng: np.random.Generator) -> Particles:
        rows = np.array([resample(normalise(island), count, rng) for island in log_weights])
        islands = np.arange(ISLAND_COUNT)[:, None]
        return Particles(self.z[islands, rows], self.log_l[islands, rows])


def smc(model: Model, *, chains: int | None = None, seed: int | None = None) -> Estimate:
    """Temper from the prior to the posterior, without a run or a mode search.

    chains: the number of Markov chains; by default 4,096 for a vectorised model and else 1,024.
        A mode whose basin is under about 25 / `chains` of the prior may be missed without warning.
    """
    context = EstimatorContext(model, "smc", seed)
    if chains is None:
        chains = VECTORIZED_CHAINS if model.vectorized else SCALAR_CHAINS
    chains_per_island = check_count("chains", chains, 4 * ISLAND_COUNT) // ISLAND_COUNT
    if not model.ndim:
        return context.build_exact_estimate()
    chains_per_island = max(chains_per_island, model.ndim)
    check_memory(f"chains={chains:,}", 24 * MAX_STORED_STEPS * chains * model.ndim)
    particles, log_zs, beta = _temper(context, chains_per_island)
    relative = np.exp(log_zs - log_zs.max())
    log_z = log_zs.max() + np.log(relative.mean())
    # The standard deviation of Student's t, since the scatter is itself estimated.
    error = relative.std() / relative.mean() / np.sqrt(ISLAND_COUNT - 3)
    warnings = _check_islands(particles, log_zs, beta) or _check_ascents(context, particles, chains)
    if warnings:
        return context.build_estimate(log_z, error, warnings)
    ratios = _compute_ratios(context, particles)
    bridge_log_z, bridge_error = ratios.solve_bridge()
    warnings = ratios.diagnose(bridge_log_z, bridge_error)
    if warnings or abs(bridge_log_z - log_z) > MAX_BRIDGE_SIGMAS * np.hypot(error, bridge_error):
        message = (
            f"Its particles are not in equilibrium: tempering gives {log_z:.2f} and a bridge from "
            f"them {bridge_log_z:.2f}. Increase chains."
        )
        return context.build_estimate(log_z, error, [Diagnostic("inconsistent_draws", message)])
    error, log_z = min((error, log_z), (bridge_error, bridge_log_z))
    return context.build_estimate(log_z, error, [])


def _compute_ratios(context: EstimatorContext, particles: Particles) -> LogRatios:
    """Each island is one independent chain."""
    z = particles.z.reshape(-1, context.model.ndim)
    islands = np.repeat(np.arange(ISLAND_COUNT), particles.log_l.shape[1])
    is_held_out = islands >= TRAINING_ISLAND_COUNT
    times = (is_held_out + context.rng.random(len(z))) / 2
    chains = np.maximum(islands - TRAINING_ISLAND_COUNT, 0)
    draws = WeightedDraws(np.arange(len(z)), np.ones(len(z)), chains, times)
    log_posterior = particles.log_l.ravel() + log_standard_normal(z)
    context.bounds = compute_safe_bounds(z)
    return compute_log_ratios(
        z, draws, log_posterior, context.compute_log_posterior, context.rng, True
    )


def _temper(context: EstimatorContext, chain_count: int) -> tuple[Particles, np.ndarray, float]:
    """Return the final particles, each island's ln Z, and the inverse temperature reached."""
    rng, ndim = context.rng, context.model.ndim
    step_count = BASE_STEPS + STEPS_PER_DIMENSION * ndim
    z = rng.standard_normal((ISLAND_COUNT, chain_count * min(step_count, MAX_STORED_STEPS), ndim))
    particles = Particles(z, context.evaluate(z.reshape(-1, ndim)).log_l.reshape(z.shape[:2]))
    if not (particles.log_l > LOG_ZERO).any(1).all():
        raise NestkitError(
            f"The likelihood is zero at nearly all of {particles.log_l.size:,} prior draws. "
            "Increase chains."
        )
    log_zs, beta, jumps = np.zeros(ISLAND_COUNT), 0.0, np.ones(len(MOVE_SCALES))
    for _ in range(MAX_TEMPERATURES):
        increment = _choose_increment(particles.log_l, 1 - beta)
        beta = min(beta + increment, 1.0) if increment < 1 - beta else 1.0
        log_weights = np.where(particles.log_l > LOG_ZERO, increment * particles.log_l, -np.inf)
        log_zs += logsumexp(log_weights, 1) - np.log(log_weights.shape[1])
        starts = particles.resample(log_weights, chain_count, rng)
        population = particles.resample(log_weights, 4 * chain_count, rng).z
        particles, jumps = _move_particles(context, starts, population, beta, jumps, step_count)
        if beta == 1:
            break
    return particles, log_zs, beta


def _choose_increment(log_l: np.ndarray, max_increment: float) -> float:
    """Return the increment of beta that leaves `MIN_ESS_FRACTION` of the supported particles."""
    depths = log_l.max() - log_l[log_l > LOG_ZERO]

    def compute_excess(log_increment: float) -> float:
        weights = np.exp(-np.exp(log_increment) * depths)
        return compute_effective_size(weights) / len(weights) - MIN_ESS_FRACTION

    if compute_excess(np.log(max_increment)) >= 0:
        return max_increment
    bracket = np.log(0.1 / depths.max()), np.log(max_increment)
    return float(np.exp(scipy.optimize.brentq(compute_excess, *bracket, xtol=0.01)))


def _move_particles(
    context: EstimatorContext,
    starts: Particles,
    population: np.ndarray,
    beta: float,
    jumps: np.ndarray,
    step_count: int,
) -> tuple[Particles, np.ndarray]:
    """Return the states of the chains, and each move's mean squared jump."""
    rng, ndim = context.rng, context.model.ndim
    z, log_l = starts.z.reshape(-1, ndim), starts.log_l.ravel()
    # Each half of the islands is moved with the other half's population.
    proposals = [EnsembleProposal.fit(half) for half in population.reshape(2, -1, ndim)[::-1]]
    bounds, probabilities = compute_safe_bounds(z), compute_move_probabilities(jumps)
    z_variance, log_l_variance = z.var(0).sum() + 1e-300, np.var(beta * log_l) + 1e-300
    totals, counts, states = np.zeros_like(jumps), np.ones_like(jumps), []
    for remaining_steps in reversed(range(step_count)):
        moves = rng.permutation(resample(probabilities, len(z), rng))
        halves = zip(proposals, np.split(z, 2), np.split(moves, 2))
        parts = [proposal.propose_points(half, indices, rng) for proposal, half, indices in halves]
        new_z, log_ratios = map(np.concatenate, zip(*parts))
        new_log_l = evaluate_truncated(context.evaluate, new_z, bounds).log_l
        changes = np.where(new_log_l > LOG_ZERO, beta * (new_log_l - log_l), -np.inf)
        log_ratios += changes + log_standard_normal(new_z) - log_standard_normal(z)
        rows = np.flatnonzero(log_ratios > -rng.standard_exponential(len(z)))
        distances = np.square(new_z[rows] - z[rows]).sum(1) / z_variance
        distances += np.square(changes[rows]) / log_l_variance
        totals += np.bincount(moves[rows], np.minimum(distances, 4), len(jumps))
        counts += np.bincount(moves, minlength=len(jumps))
        z[rows], log_l[rows] = new_z[rows], new_log_l[rows]
        if remaining_steps % -(-step_count // MAX_STORED_STEPS) == 0:
            states.append(
                (z.reshape(starts.z.shape).copy(), log_l.reshape(ISLAND_COUNT, -1).copy())
            )
    return Particles(*(np.concatenate(arrays, 1) for arrays in zip(*states))), totals / counts


def _check_islands(particles: Particles, log_zs: np.ndarray, beta: float) -> list[Diagnostic]:
    if beta < 1:
        message = f"The tempering reached only beta = {beta:.2g} in {MAX_TEMPERATURES} stages."
        return [Diagnostic("not_converged", message)]
    values = np.dstack([particles.z, particles.log_l - particles.log_l.max()])
    between_fraction = (values.mean(1).var(0) / (values.var((0, 1)) + 1e-300)).max()
    if log_zs.std() <= MAX_LOG_Z_SCATTER and between_fraction <= MAX_BETWEEN_FRACTION:
        return []
    message = (
        f"Its {ISLAND_COUNT} islands found different posteriors, with ln Z from {log_zs.min():.2f} "
        f"to {log_zs.max():.2f}, so it may have missed modes. Increase chains."
    )
    return [Diagnostic("islands_disagree", message)]


def _check_ascents(
    context: EstimatorContext, particles: Particles, chains: int
) -> list[Diagnostic]:
    """Tempering loses a mode that is high and narrow, but ascent from its basin finds it."""
    if context.model.noisy:  # ascent would maximise the noise
        return []
    ndim = context.model.ndim
    highest = (particles.log_l.ravel() + log_standard_normal(particles.z.reshape(-1, ndim))).max()
    gain = maximise_from_prior(context, chains // CHAINS_PER_ASCENT)[1].max() - highest
    if gain <= scipy.special.gammaincinv(ndim / 2, 1 / chains) + MAX_ASCENT_GAIN:
        return []
    message = (
        f"Ascent from prior draws reached a log posterior {gain:.1f} above that of every particle, "
        "so the tempering may have missed a narrow mode. Increase chains."
    )
    return [Diagnostic("missed_mode", message)]
