"""Sequential Monte Carlo from a wide contour down to the posterior (Del Moral et al. 2006).

A thin ridge is wide at a low likelihood, so a large population spreads along all of it there and
stays spread as it narrows. It thus does not depend on what the importance proposal covers.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...model.target import Target
from ...numerics.points import LOG_ZERO, Points
from ...numerics.weights import compute_effective_size, log_standard_normal, normalise, resample
from ...proposals.composite import MappedMixture
from ...proposals.mixture import Mixture
from ...proposals.unit_cube import PartialCubeMap
from ...proposals.weighted_sample import WeightedSample
from ...results.record import Record
from ..kernels.metropolis import Population
from .particles import Particles

# In ln prior volume above the posterior's outer 1%. Thresholds lead from the first contour to the
# second, since they pass a phase transition, and temperatures do the rest in fewer steps.
START_LOG_VOLUME, TEMPERING_LOG_VOLUME = 12.0, 4.0
SURVIVING_FRACTION, EFFECTIVE_FRACTION = 0.37, 0.5  # of the population, at each step
MAX_THRESHOLD_STEPS = 16  # plateaus could otherwise stall them
TRAINING_FRACTION = 0.75  # the rest is held out: it is never fitted to, nor resampled with them
INDEPENDENT_STEPS, GOOD_ACCEPTANCE = 2, 0.5
MIXING_DISTANCE = 3.0  # squared whitened distance per axis; an independent draw moves by 2
SEEDING_BETA, SEEDING_WEIGHT = 0.15, 0.4  # early enough for the modes' weights to equilibrate
DUPLICATE_DISCOUNT = 0.8  # on the weight of a point in a fit
TYPICAL_STEP_COUNT = 16


class TemperingResult(NamedTuple):
    training: Particles
    held_out: Particles
    proposal: MappedMixture


def count_calls_per_particle(ndim: int) -> int:
    return TYPICAL_STEP_COUNT * (INDEPENDENT_STEPS + 3 + ndim // 2)


def _choose_start(
    record: Record | None, posterior: Particles, log_z: float
) -> tuple[Particles, float, float]:
    """Return prior draws above the first threshold, that threshold, and the last."""
    if record is None or log_z > record.log_z + 3:
        # No live points reached the posterior, so its own particles expand into a contour.
        bulk = np.quantile(
            posterior.points.log_l, 0.01, weights=posterior.masses, method="inverted_cdf"
        )
        threshold = bulk - START_LOG_VOLUME * np.sqrt(posterior.points.z.shape[1])
        return posterior[posterior.points.log_l > threshold], threshold, threshold
    points, log_volumes = record.points, record.log_volumes
    depth = -log_volumes[np.searchsorted(np.cumsum(record.weights), 0.01)]
    indices = np.searchsorted(
        -log_volumes, depth - np.array([START_LOG_VOLUME, TEMPERING_LOG_VOLUME])
    )
    first, last = np.maximum(np.nextafter(points.log_l[indices], -np.inf), LOG_ZERO)
    first, last = (value if index else LOG_ZERO for value, index in zip((first, last), indices))
    rows = points.log_l > first
    volumes = normalise(log_volumes[rows] - np.log(record.live_counts[rows]))
    return Particles.create(points[rows], volumes), first, last


def run_tempering(
    record: Record | None,
    posterior: Particles,
    log_z: float,
    size: int,
    coordinates: PartialCubeMap,
    target: Target,
    bounds: np.ndarray,
    rng: np.random.Generator,
    known: Mixture | None = None,
) -> TemperingResult:
    """`known` has the components found so far, which seed the modes that the start lacks."""
    start, threshold, last_threshold = _choose_start(record, posterior, log_z)
    z, training_size = start.points.z, int(TRAINING_FRACTION * size)
    sample = WeightedSample.from_log_weights(
        z, np.log(start.masses + 1e-300), log_standard_normal(z)
    )
    proposal = MappedMixture.fit(sample.thin(2000, rng), coordinates)
    points, beta, step = start.points[rng.permutation(resample(start.masses, size, rng))], 0.0, 0
    while True:
        population = Population(points, target, bounds, rng, beta, threshold)
        population.move_without_proposal(points.z[:training_size])
        rate = population.move_independently(proposal, INDEPENDENT_STEPS)
        distance = MIXING_DISTANCE - 2 * INDEPENDENT_STEPS * rate
        population.move_locally(proposal, 2 + z.shape[1] // 2, distance)
        points, step = population.points, step + 1
        if beta == 1:
            training, held_out = points[:training_size], points[training_size:]
            return TemperingResult(Particles.create(training), Particles.create(held_out), proposal)
        log_l, previous_beta = points.log_l - points.log_l.max(), beta
        if step == 1 and rate < GOOD_ACCEPTANCE:
            log_weights = np.zeros(size)  # the copies of the nested run's points need another pass
        elif threshold < last_threshold and step < MAX_THRESHOLD_STEPS:
            quantiles = [
                np.quantile(part, 1 - SURVIVING_FRACTION, method="lower")
                for part in np.split(points.log_l, [training_size])
            ]
            threshold = max(threshold, min(last_threshold, np.nextafter(min(quantiles), -np.inf)))
            log_weights = np.where(points.log_l > threshold, 0, -np.inf)
        else:
            increment = _choose_increment(log_l, 1 - beta)
            beta, log_weights = beta + increment if increment < 1 - beta else 1.0, increment * log_l
        training_weights, held_out_weights = map(normalise, np.split(log_weights, [training_size]))
        proposal = _refit(proposal, points[:training_size], training_weights, beta, rate)
        if known and previous_beta < SEEDING_BETA <= beta:
            mixture = proposal.mixture.blend(known.widen(beta**-0.5), SEEDING_WEIGHT)
            proposal = replace(proposal, mixture=mixture)
        rows = resample(training_weights, training_size, rng)
        others = training_size + resample(held_out_weights, size - training_size, rng)
        points = points[np.append(rows, others)]


def _choose_increment(log_l: np.ndarray, max_increment: float) -> float:
    """Return the rise in inverse temperature that leaves `EFFECTIVE_FRACTION` of the points."""
    from scipy.optimize import brentq

    def compute_surplus(log_increment: float) -> float:
        weights = np.exp(np.exp(log_increment) * log_l)
        return compute_effective_size(weights) / len(weights) - EFFECTIVE_FRACTION

    if compute_surplus(np.log(max_increment)) > 0:
        return max_increment
    return float(np.exp(brentq(compute_surplus, -740, np.log(max_increment), xtol=0.05)))


def _refit(
    proposal: MappedMixture, points: Points, weights: np.ndarray, beta: float, rate: float
) -> MappedMixture:
    counts, rows = DUPLICATE_DISCOUNT * compute_effective_size(weights) * weights, weights > 1e-12
    log_target = beta * points.log_l[rows] + log_standard_normal(points.z[rows])
    min_misfit = -np.log(rate + 0.01) if rate < GOOD_ACCEPTANCE else 0.0
    return proposal.grow(WeightedSample(points.z[rows], counts[rows], log_target), 1, min_misfit)
