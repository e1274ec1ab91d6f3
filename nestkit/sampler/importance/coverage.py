"""MCMC at the edge of the proposal, which finds the posterior mass that the draws cannot show.

This is a weighted ensemble (Huber & Kim 1996). The mass that the proposal covers is known, and is
the source for every sweep. The chains carry the rest, and are split where the proposal is thin, so
that a few hundred of them resolve 0.1% of the posterior.
"""

import numpy as np

from ...model.target import Target
from ...numerics.weights import resample
from ..kernels.metropolis import Population
from .draws import Draws
from .particles import Particles, concatenate_particles, merge_particles

COVERED_RATIO = 3.0  # an importance weight, over the mean, up to which the draws are trusted
SWEEP_COUNT, BURN_IN_SWEEPS = 6, 2
REFERENCE_SIZE = 512  # points whose differences are proposed as jumps


def explore_uncovered_mass(
    particles: Particles,
    draws: Draws,
    log_z: float,
    chain_count: int,
    target: Target,
    rng: np.random.Generator,
) -> Particles:
    """Return `particles` with their uncovered part replaced by the chains' estimate of it."""
    proposal, ndim = draws.proposal, particles.points.z.shape[1]
    reference = particles.points.z[resample(particles.masses, REFERENCE_SIZE, rng)]
    covered = particles.scale(np.exp(np.minimum(np.log(COVERED_RATIO) - particles.log_ratios, 0)))
    # The sweeps take their frames from each main part of the proposal in turn.
    largest_weight = proposal.weights.max()
    frames = [part for weight, part in proposal.used_parts if weight > largest_weight / 3]
    uncovered = []
    for sweep in range(SWEEP_COUNT):
        chains = particles.split(chain_count, rng)
        population = Population(chains.points, target, draws.bounds, rng)
        population.move_without_proposal(reference)
        population.move_locally(frames[-1 - sweep % len(frames)], 3 + ndim // 2)
        log_ratios = draws.compute_log_weights(population.points) - log_z
        excess = Particles(population.points, chains.masses, log_ratios).compute_excess(
            COVERED_RATIO
        )
        uncovered.append(Particles(population.points, excess, log_ratios)[excess > 0])
        particles = concatenate_particles([covered, uncovered[-1]])
    kept = concatenate_particles(uncovered[BURN_IN_SWEEPS:])
    return merge_particles([covered, kept.scale(1 / (SWEEP_COUNT - BURN_IN_SWEEPS))])
