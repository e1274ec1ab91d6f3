"""Weighted, autocorrelated posterior draws, and the variance of a mean over them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ..results.run import Run

BATCH_COUNT = 16  # for batch means: more would be too short for slowly mixing chains
MIN_WEIGHT = 1e-12  # lighter draws cannot affect a mean


@dataclass(frozen=True, eq=False)
class WeightedDraws:
    """The `rows` of an array of draws, with their weights, chains and `times` from 0 to 1."""

    rows: np.ndarray
    weights: np.ndarray
    chains: np.ndarray
    times: np.ndarray
    variance_inflation: float = 1.0

    @classmethod
    def from_run(cls, run: Run, rng: np.random.Generator) -> Self:
        weights = run.weights
        rows = np.flatnonzero(weights > MIN_WEIGHT)
        # Nested samples come sorted, and the noise of their volumes doubles a mean's variance.
        is_nested = bool((np.diff(run.log_likelihoods) >= 0).all())
        rows = rng.permutation(rows) if is_nested else rows
        times = np.arange(len(rows)) / len(rows)
        return cls(rows, weights[rows], np.zeros(len(rows), int), times, 1.0 + is_nested)

    @classmethod
    def from_chains(cls, keys: np.ndarray, rng: np.random.Generator) -> Self:
        """`keys` has shape (chains, steps). Draws with one key merge, at any one's position."""
        order = rng.permutation(keys.size)
        _, firsts, counts = np.unique(keys.ravel()[order], return_index=True, return_counts=True)
        chains, steps = np.divmod(order[firsts], keys.shape[1])
        return cls(order[firsts], counts.astype(float), chains, steps / keys.shape[1])

    def __getitem__(self, mask: np.ndarray) -> Self:
        columns = ("rows", "weights", "chains", "times")
        return replace(self, **{name: getattr(self, name)[mask] for name in columns})

    def split_halves(self) -> tuple[Self, Self]:
        return self[self.times < 0.5], self[self.times >= 0.5]

    def compute_mean(self, values: np.ndarray) -> float:
        return float(self.weights @ values / self.weights.sum())

    def estimate_variance_of_mean(self, values: np.ndarray) -> float:
        """Return the largest of the independent-draw estimate and three batch-means estimates.

        Batches are intervals of time, whole chains, and segments of chains. The first span all
        chains, so they hold for ensemble members that interact or are interleaved.
        """
        terms = self.weights * (values - self.compute_mean(values)) / self.weights.sum()
        times = (self.times - self.times.min()) / (np.ptp(self.times) + 1e-9)
        segment_count = -(-BATCH_COUNT // (self.chains.max() + 1))
        segments = self.chains * segment_count + (times * segment_count).astype(int)
        variances = [self.variance_inflation * terms @ terms]
        for batches in ((times * BATCH_COUNT).astype(int), self.chains, segments):
            sums = np.bincount(batches, terms)
            variances.append(sums @ sums * len(sums) / max(len(sums) - 1, 1))
        return float(max(variances))

    def estimate_effective_size(self, values: np.ndarray) -> float:
        variance = self.compute_mean(np.square(values - self.compute_mean(values)))
        return variance / self.estimate_variance_of_mean(values) if variance else 1.0
