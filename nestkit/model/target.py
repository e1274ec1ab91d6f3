"""The posterior in the latent space, and its evaluation within bounds that prevent overflow."""

from typing import Protocol

import numpy as np

from ..numerics.points import LOG_ZERO, Points
from ..numerics.weights import log_standard_normal

SAFE_LATENT_BOUND = 5.0  # prior standard deviations; prior draws come close to it anyway


class Target(Protocol):
    """Evaluates rows of latent points, and counts the likelihood calls."""

    @property
    def n_calls(self) -> int: ...

    def __call__(self, z: np.ndarray, /) -> Points: ...


def compute_safe_bounds(z: np.ndarray, margin: float = 1.0) -> np.ndarray:
    """Return the two corners of a box around `z` and the bulk of the prior."""
    low, high = z.min(0) - margin, z.max(0) + margin
    return np.array([np.minimum(low, -SAFE_LATENT_BOUND), np.maximum(high, SAFE_LATENT_BOUND)])


def evaluate_clipped(target: Target, z: np.ndarray, bounds: np.ndarray) -> Points:
    """Evaluate the nearest points within `bounds`. The tails outside carry no posterior mass."""
    return target(np.clip(z, *bounds))


def evaluate_truncated(target: Target, z: np.ndarray, bounds: np.ndarray) -> Points:
    """As `evaluate_clipped`, but with zero likelihood outside `bounds`, for an MCMC kernel."""
    points = evaluate_clipped(target, z, bounds)
    log_l = np.where((points.z == z).all(1), points.log_l, LOG_ZERO)
    return Points(points.z, points.theta, log_l, points.birth)


def compute_log_posterior(points: Points) -> np.ndarray:
    """Return the unnormalised ln posterior density of evaluated points."""
    return points.log_l + log_standard_normal(points.z)


def evaluate_log_posterior(target: Target, z: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Return the unnormalised ln posterior density at `z`; `LOG_ZERO` where ln L is -inf."""
    return evaluate_clipped(target, z, bounds).log_l + log_standard_normal(z)
