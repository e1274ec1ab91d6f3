"""Checks, at no likelihood call, that the pool and the emulator reach all of the posterior."""

from dataclasses import replace

import numpy as np

from ...model.target import compute_log_posterior
from ...numerics.points import Points, join
from ...numerics.weights import resample
from ...proposals.density import Density
from ...proposals.unit_cube import PartialCubeMap
from ..importance.particles import Particles
from ..importance.tempering import run_tempering
from .pool import GOOD_EFFICIENCY, EmulatedPosterior, Pool, build_gaussian_density

MAX_COVERED_WEIGHT = 30.0  # times the mean; a pool seldom has draws where weights are larger
PARTICLE_COUNT = 384
MAX_UNCOVERED_PARTICLES = 2.0  # as many as an adequate density leaves out now and then
MAX_LOG_THINNESS = 1.5  # beyond it, draws and chains seldom pass the known end of a curved ridge
MAX_PEAK_SD = 0.3  # a maximum this uncertain was placed by the trust region, not by the calls


def is_maximum_interior(posterior: EmulatedPosterior, pool: Pool) -> bool:
    """Return False if the emulated density rises up to the edge of the training calls."""
    emulator, z = posterior.emulator, posterior.find_maximum(pool.points, pool.weights)
    emulator = replace(emulator, barriers=emulator.barriers[:0])  # it may border L = 0
    sd = emulator.predict_points(z[None], posterior.target).sd[0]
    return bool(sd < MAX_PEAK_SD + emulator.noise_sd)


def is_thin_ridge(density: Density, pool: Pool) -> bool:
    """Return True if the posterior fills too little of its own Gaussian for any check to hold."""
    z, weights = pool.points.z, pool.weights
    log_gaussian = build_gaussian_density(z, weights).compute_log_density(z)
    return bool(weights @ (density.compute_log_density(z) - log_gaussian) > MAX_LOG_THINNESS)


def find_uncovered_points(
    posterior: EmulatedPosterior, density: Density, pool: Pool, rng: np.random.Generator
) -> Points | None:
    """Temper a population on the emulator, and return it if `density` leaves part of it out.

    Importance weights cannot show the far end of a thin ridge, since no draw lands on it.
    """
    if len(density.untransformed_mixture) == 1 and pool.efficiency > GOOD_EFFICIENCY:
        return None
    start = Particles.create(pool.points[resample(pool.weights, PARTICLE_COUNT, rng)])
    coordinates = PartialCubeMap(tuple(posterior.target.model.prior.periodic), is_periodic=True)
    bounds = posterior.emulator.bounds
    result = run_tempering(
        None, start, pool.log_z, PARTICLE_COUNT, coordinates, posterior, bounds, rng
    )
    points = join([result.training.points, result.held_out.points])
    log_weights = compute_log_posterior(points) - density.compute_log_density(points.z) - pool.log_z
    excess = -np.expm1(np.minimum(np.log(MAX_COVERED_WEIGHT) - log_weights, 0))
    return points if excess.sum() > MAX_UNCOVERED_PARTICLES else None
