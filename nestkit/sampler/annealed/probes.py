"""Draws from the base beyond the chains, where the neck of a funnel can hide mass.

Chains cannot pass the point where the transport stops fitting, and a fit to chains alone stops
where they do. A probe fixes the hyperparameters further out, and draws the other coordinates from a
local Laplace approximation, which extends the fit.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from ...numerics.weights import normalise
from ..kernels.hamiltonian import Particles
from .moves import Mover

PROBE_COUNT, MAX_PARENT_COUNT = 512, 1024
MAX_STRETCH, JITTER = 2.2, 0.4  # of the standardised hyperparameters of a chain's draw
NEWTON_STEP_COUNT = 2
MIN_SCALE_CHANGE, MAX_SCALE_CHANGE = 0.03, 3.0  # per step, since a curvature may be negative
MAX_SCORE_ERROR = 3.0  # mean square, per coordinate; above it the Newton steps did not converge
MAX_DEPTH = 8.0  # in log density; the mass of deeper probes is negligible
MAX_GAIN = 1.5  # of the Newton steps, in log density; chains hardly enter where it is larger
NEIGHBOUR_COUNT = 4  # few, since the outermost probes matter most


class Probes(NamedTuple):
    """`misfit_mass` is the fraction of the posterior that lies where the transport does not fit."""

    z: np.ndarray
    scores: np.ndarray
    misfit_mass: float


def _correct_probes(mover: Mover, u: np.ndarray) -> tuple[Particles, np.ndarray, np.ndarray]:
    """Return the probes, the hyperparameters' log marginal density, and the gain over the base."""
    count = mover.transport.hyperparameter_count
    is_free = np.arange(u.shape[1]) >= count
    centres, scales = u * ~is_free, np.ones_like(u)
    for _ in range(NEWTON_STEP_COUNT):
        # A pair of opposite points separates the error of the mean from that of the scale.
        steps = scales * is_free * mover.context.rng.choice([-1, 1], u.shape)
        above, below = (
            np.asarray(mover.start_from(x).force) - x for x in (centres + steps, centres - steps)
        )
        changes = np.fmax((below - above) * steps / 2, MAX_SCALE_CHANGE**-2) ** -0.5
        scales = np.where(is_free, scales * np.fmax(changes, MIN_SCALE_CHANGE), 1)
        centres = centres + is_free * scales**2 * (above + below) / 2
    probes = Particles(*map(np.asarray, mover.start_from(centres + scales * u * is_free)))
    log_ratio = probes.log_ratio + (np.log(scales) + 0.5 * (u**2 - probes.u**2)).sum(1)
    gains = log_ratio - np.asarray(mover.start_from(u).log_ratio)
    errors = (((probes.force - probes.u) * scales + u)[:, count:] ** 2).mean(1)
    log_ratio[~(errors < MAX_SCORE_ERROR)] = -np.inf
    return probes, np.fmax(log_ratio - 0.5 * (u[:, :count] ** 2).sum(1), -1e300), gains


def draw_probes(mover: Mover, z: np.ndarray, batch_size: int) -> Probes | None:
    """Return None if the other coordinates are too far from normal for a Laplace approximation."""
    rng, count, batches = mover.context.rng, mover.transport.hyperparameter_count, []
    parents = mover.transport.invert_points(z[:: -(-len(z) // MAX_PARENT_COUNT)])[:, :count]
    preferences = normalise(np.minimum(np.linalg.norm(parents, axis=1), 4))  # for the outer ones
    for _ in range(-(-PROBE_COUNT // batch_size)):
        leading = rng.choice(parents, batch_size, p=preferences)
        stretches = rng.uniform(1, MAX_STRETCH, (batch_size, 1))
        u = rng.standard_normal((batch_size, z.shape[1]))
        u[:, :count] = stretches * leading + JITTER * u[:, :count]
        with np.errstate(all="ignore"):
            probes, log_densities, gains = _correct_probes(mover, u)
        batches.append(
            (probes.z, probes.log_l_gradient - probes.z, log_densities, gains, u[:, :count])
        )
    z, scores, log_densities, gains, leading = map(np.concatenate, zip(*batches))
    depths = np.quantile(log_densities, 0.9) - log_densities
    # Importance weights, with the probes' own density from the distances to their neighbours.
    distances = np.sort(cdist(leading, leading), 1)[:, NEIGHBOUR_COUNT]
    masses = normalise(count * np.log(distances) - np.maximum(depths, -1))
    typical_gain = np.median(np.abs(gains[depths < 2]))
    is_misfit = ~(gains < MAX_GAIN + 3 * typical_gain)
    if not typical_gain < MAX_GAIN:
        return None
    return Probes(z[depths < MAX_DEPTH], scores[depths < MAX_DEPTH], float(masses @ is_misfit))
