"""A Metropolis kernel for tempered posteriors that takes its scales from a reference population.

It uses none of the sampler's proposals, so that an estimate built on it is an independent check.
"""

from dataclasses import dataclass

import numpy as np

from ..numerics.weights import log_standard_normal

# Each chain draws one move per step. In order, they are:
# Crank-Nicolson steps about the population's Gaussian, which suit a single mode in any dimension;
CRANK_NICOLSON_STEPS = np.array([1.0, 0.6, 0.3])
# differential evolution (ter Braak 2006), which jumps between modes at scale 1 and stays on thin
# ridges at small scales; the same along one coordinate; and a prior draw of one coordinate.
DIFFERENCE_SCALES = 0.5 ** np.arange(24)
COORDINATE_SCALES = 0.25 ** np.arange(8)
MOVE_GROUP_SIZES = [len(CRANK_NICOLSON_STEPS), len(DIFFERENCE_SCALES), len(COORDINATE_SCALES), 1]
MOVE_SCALES = np.concatenate([CRANK_NICOLSON_STEPS, DIFFERENCE_SCALES, COORDINATE_SCALES, [1]])
MOVE_GROUPS = np.repeat(np.arange(len(MOVE_GROUP_SIZES)), MOVE_GROUP_SIZES)
# The last move is the only one that can find a mode anew, so it keeps a large base probability.
BASE_PROBABILITIES = np.repeat(
    np.array([0.05, 0.15, 0.05, 0.1]) / MOVE_GROUP_SIZES, MOVE_GROUP_SIZES
)


def compute_move_probabilities(mean_squared_jumps: np.ndarray) -> np.ndarray:
    """Divide the probability above the base among the moves, favouring the longest jumps."""
    scores = np.square(mean_squared_jumps) + np.finfo(float).tiny
    return BASE_PROBABILITIES + (1 - BASE_PROBABILITIES.sum()) * scores / scores.sum()


@dataclass(frozen=True, eq=False)
class EnsembleProposal:
    """`population` must not contain the chains that it moves, which would bias them."""

    population: np.ndarray
    mean: np.ndarray
    factor: np.ndarray
    whitener: np.ndarray

    @classmethod
    def fit(cls, population: np.ndarray) -> EnsembleProposal:
        mean = population.mean(0)
        triangle = np.linalg.qr(population - mean, "r") / np.sqrt(len(population))
        _, sds, axes = np.linalg.svd(triangle)
        sds = np.maximum(sds, np.finfo(float).eps)
        return cls(population, mean, sds[:, None] * axes, axes.T / sds)

    def propose_points(
        self, z: np.ndarray, moves: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the proposed points, and the log ratios of reverse to forward proposal density."""
        proposed, log_ratios, groups = z.copy(), np.zeros(len(z)), MOVE_GROUPS[moves]
        scales = MOVE_SCALES[moves]

        rows = np.flatnonzero(groups == 0)
        y, steps = (z[rows] - self.mean) @ self.whitener, scales[rows, None]
        new_y = np.sqrt(1 - steps**2) * y + steps * rng.standard_normal(y.shape)
        proposed[rows] = self.mean + new_y @ self.factor
        log_ratios[rows] = log_standard_normal(y) - log_standard_normal(new_y)

        first, second = rng.integers(len(self.population), size=(2, len(z)))
        rows = np.flatnonzero(groups == 1)
        differences = self.population[first[rows]] - self.population[second[rows]]
        proposed[rows] += scales[rows, None] * differences

        axes = rng.integers(z.shape[1], size=len(z))
        rows = np.flatnonzero(groups == 2)
        ends = self.population[[first[rows], second[rows]], axes[rows]]
        proposed[rows, axes[rows]] += scales[rows] * (ends[0] - ends[1])

        rows = np.flatnonzero(groups == 3)
        values = proposed[rows, axes[rows]] = rng.standard_normal(len(rows))
        log_ratios[rows] = (values**2 - z[rows, axes[rows]] ** 2) / 2
        return proposed, log_ratios
