"""Weighted points to fit a density to, pooled from several sources."""

from dataclasses import dataclass

import numpy as np

from ..numerics.weights import compute_effective_size, normalise

MIN_TRUNCATION = 1e-3  # of the largest weight; a lower cap would promote irrelevant points
MIN_WEIGHT = 1e-4  # lighter points cost time and do not move a fit


@dataclass(frozen=True, eq=False)
class WeightedSample:
    """Points, their `weights` (see `fitting`), and the unnormalised ln target density at each."""

    z: np.ndarray
    weights: np.ndarray
    log_target: np.ndarray

    @classmethod
    def from_log_weights(
        cls, z: np.ndarray, log_weights: np.ndarray, log_target: np.ndarray
    ) -> WeightedSample:
        """Truncate the largest weights, so that a few points cannot decide the fit."""
        weights = normalise(log_weights)
        rank = min(len(weights) - 1, int(np.sqrt(len(weights)) / 4) + z.shape[1])
        cap = np.partition(weights, -rank - 1)[-rank - 1]
        weights = np.minimum(weights, max(cap, MIN_TRUNCATION * weights.max()))
        weights = weights * compute_effective_size(weights) / weights.sum()
        rows = weights > MIN_WEIGHT
        return cls(z[rows], weights[rows], log_target[rows])

    def __add__(self, other: WeightedSample) -> WeightedSample:
        return WeightedSample(*map(np.concatenate, zip(vars(self).values(), vars(other).values())))

    def thin(self, max_size: int, rng: np.random.Generator) -> WeightedSample:
        """Keep about `max_size` points, each with probability proportional to sqrt(weight)."""
        if len(self.weights) <= max_size:
            return self
        probabilities = np.sqrt(self.weights)
        probabilities = np.minimum(probabilities * max_size / probabilities.sum(), 1)
        rows = rng.random(len(probabilities)) < probabilities
        weights = self.weights[rows] / probabilities[rows]
        weights *= min(1, compute_effective_size(weights) / weights.sum())
        return WeightedSample(self.z[rows], weights, self.log_target[rows])
