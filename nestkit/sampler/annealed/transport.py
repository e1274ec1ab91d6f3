"""The map from u ~ N(0, I) to the latent space that defines the annealing's base distribution.

A few coordinates, the hyperparameters, are jointly normal but for a skew. Given those, the rest are
normal with a mean, coordinate scales and principal-axis scales that depend on them. That
straightens the funnels and ridges of hierarchical models, whether or not the data favour centring.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..kernels.hamiltonian import Array, Particles
from .features import apply_skew, compute_features, invert_skew, pull_back_features, saturate
from .partition import Partition


@dataclass(frozen=True, eq=False)
class Transport:
    """z = f M + exp(f A) ((exp(f B) u) V), for features f of the leading coordinates of u.

    `coefficients` holds M, A and B side by side, and `axes` is V. The leading rows of V alone set
    the hyperparameters, which have no scales in A or B, so the map is triangular by blocks. With a
    `partition`, z is further offset by its cells. `skew` first reshapes the leading coordinates.
    """

    coefficients: np.ndarray
    axes: np.ndarray
    inverse_axes: np.ndarray
    log_determinant: float
    skew: np.ndarray
    partition: Partition | None = None

    @property
    def hyperparameter_count(self) -> int:
        return self.skew.shape[1]

    def invert_points(self, z: np.ndarray) -> np.ndarray:
        if self.partition:
            z = z - self.partition.locate_points(z) @ self.partition.offsets
        leading_axes = self.inverse_axes[:, : self.hyperparameter_count]
        leading = (z - self.coefficients[0, : z.shape[1]]) @ leading_axes
        mean, log_scales, log_axis_scales = np.hsplit(
            compute_features(leading) @ self.coefficients, 3
        )
        u = (z - mean) * np.exp(-log_scales) @ self.inverse_axes * np.exp(-log_axis_scales)
        u[:, : self.hyperparameter_count] = invert_skew(leading, self.skew)
        return u


def create_affine_transport(
    mean: np.ndarray, axes: np.ndarray, inverse_axes: np.ndarray, log_determinant: float
) -> Transport:
    return Transport(
        np.pad(mean, (0, 2 * len(mean)))[None],
        axes,
        inverse_axes,
        log_determinant,
        np.zeros((3, 0)),
    )


class Cells(NamedTuple):
    """A `Partition`, with the offset, sides and log probability of each particle's cells."""

    directions: Array
    thresholds: Array
    offsets: Array
    signs: Array
    log_probabilities: Array


class TemperedDensity(NamedTuple):
    """The prior times L^power, seen through a transport, as arrays for a compiled kernel.

    `tilts`, one for each hyperparameter, multiply the density by exp(tilt u^2 / 2), up to a bound.
    """

    coefficients: Array
    axes: Array
    log_determinant: float
    power: float
    skew: Array
    tilts: Array
    cells: Cells | None


def compute_log_tilt(u: Array, tilts: Array) -> Array:
    return 0.5 * saturate(u[:, : len(tilts)])[0] ** 2 @ tilts


def evaluate_particles(
    evaluate_gradient: Callable[[Array], tuple[Array, Array]], density: TemperedDensity, u: Array
) -> Particles:
    """Map `u`, and return the log ratio of `density` to the base, with its gradient."""
    xp, (coefficients, axes, log_ratio, power, skew, tilts, cells) = (
        u.__array_namespace__(),
        density,
    )
    if count := len(tilts):
        leading, slopes, slope_gradient = apply_skew(u[:, :count], skew)
        skewed = xp.concatenate([leading, u[:, count:]], 1)
        features = compute_features(leading)
        mean, log_scales, log_axis_scales = (features @ c for c in xp.split(coefficients, 3, 1))
        scales, axis_scales = xp.exp(log_scales), xp.exp(log_axis_scales)
        offset = (skewed * axis_scales) @ axes * scales
        log_ratio = log_ratio + features @ coefficients[:, u.shape[1] :].sum(1)
        log_ratio = log_ratio + xp.log(slopes).sum(1) + compute_log_tilt(u, tilts)
    else:
        mean, offset = coefficients[0, : u.shape[1]], u @ axes
    z = mean + offset
    if cells:
        z = z + cells.offsets
        is_inside = (cells.signs * (z @ cells.directions - cells.thresholds) >= 0).all(1)
        log_ratio = xp.where(is_inside, log_ratio - cells.log_probabilities, -xp.inf)
    log_l, log_l_gradient = evaluate_gradient(z)
    # Any finite force gives a valid move, so a gradient that overflowed is dropped.
    log_l_gradient = xp.where(xp.isfinite(log_l_gradient), log_l_gradient, 0)
    log_ratio = log_ratio + power * log_l + 0.5 * (xp.vecdot(u, u) - xp.vecdot(z, z))
    score = power * log_l_gradient - z
    if count:
        force = (score * scales) @ axes.T * axis_scales
        parts = zip((score, score * offset + 1, force * skewed + 1), xp.split(coefficients, 3, 1))
        indirect = pull_back_features(leading, sum(gradient @ c.T for gradient, c in parts))
        indirect = (force[:, :count] + indirect) * slopes + slope_gradient
        force = xp.concatenate(
            [indirect + tilts * math.prod(saturate(u[:, :count])), force[:, count:]], 1
        )
    else:
        force = score @ axes.T
    log_ratio, log_l = (xp.where(xp.isfinite(log_ratio), x, -xp.inf) for x in (log_ratio, log_l))
    return Particles(u, log_ratio, force + u, z, log_l, log_l_gradient)
