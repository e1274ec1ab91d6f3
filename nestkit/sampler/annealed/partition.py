"""Cells of the latent space that separate its modes, so that the base can be a mixture.

A particle keeps its cell while it is annealed. The cells cover the whole space and each has a
positive probability, so no choice of them biases the estimate.
"""

from dataclasses import dataclass, replace

import numpy as np

from ...numerics.weights import normalise
from ...proposals.valleys import find_coordinate_cuts, find_nested_cuts

MAX_PATTERN_FRACTION = 0.4  # of the chains; if more differ in their modes, those are a product
UNIFORM_FRACTION = 0.05  # of a factor's probability, in case the pilot misjudged a cell
BACKFITTING_SWEEPS = 4


@dataclass(frozen=True, eq=False)
class Partition:
    """Cell c lies on side `signs[c, k]` of the cut z @ directions[:, k] = thresholds[k]; 0 is both.

    A point lies in one cell of each factor. Factors are independent under the base, and `offsets`
    of a point's cells add up. One factor lists separate modes; k factors of two cells give 2^k.
    """

    directions: np.ndarray
    thresholds: np.ndarray
    signs: np.ndarray
    factors: np.ndarray
    offsets: np.ndarray
    log_probabilities: np.ndarray

    def list_factor_cells(self) -> list[np.ndarray]:
        return [np.flatnonzero(self.factors == factor) for factor in np.unique(self.factors)]

    def locate_points(self, z: np.ndarray) -> np.ndarray:
        """Return the membership matrix, of points by cells."""
        sides = np.where(z @ self.directions > self.thresholds, 1.0, -1.0)
        return (sides @ self.signs.T == np.abs(self.signs).sum(1)).astype(float)

    def draw_memberships(self, count: int, rng: np.random.Generator) -> np.ndarray:
        memberships = np.zeros((count, len(self.factors)))
        for cells in self.list_factor_cells():
            chosen = rng.choice(cells, count, p=np.exp(self.log_probabilities[cells]))
            memberships[np.arange(count), chosen] = 1
        return memberships

    def reweight_cells(
        self, z: np.ndarray, log_weights: np.ndarray
    ) -> tuple[Partition, np.ndarray]:
        """Match the probabilities to a pilot's weights. Also returns the residual weights."""
        z, residuals = z[log_weights > -np.inf], log_weights[log_weights > -np.inf]
        memberships, log_masses = self.locate_points(z) > 0, self.log_probabilities.copy()
        for _ in range(BACKFITTING_SWEEPS):
            for cell in np.flatnonzero(memberships.any(0)):
                effect = np.median(residuals[memberships[:, cell]]) - np.median(residuals)
                residuals = residuals - effect * memberships[:, cell]
                log_masses[cell] += effect
        for cells in self.list_factor_cells():
            masses = normalise(log_masses[cells])
            log_masses[cells] = np.log(
                (1 - UNIFORM_FRACTION) * masses + UNIFORM_FRACTION / len(cells)
            )
        return replace(self, log_probabilities=log_masses), residuals


def find_partition(z: np.ndarray, chain_count: int) -> Partition | None:
    """Partition the draws of `chain_count` chains, if they lie in separate modes."""
    z = z[np.sort(np.unique(z[:, 0], return_index=True)[1])]  # a rejected move repeats its draw
    directions, thresholds = find_coordinate_cuts(z)
    patterns = np.unique(z[:chain_count] @ directions > thresholds, axis=0)
    if len(patterns) > MAX_PATTERN_FRACTION * chain_count:
        signs = np.kron(np.eye(len(thresholds)), [[-1], [1]])
        factors = np.repeat(np.arange(len(thresholds)), 2)
    else:
        directions, thresholds, signs = find_nested_cuts(z)
        factors = np.zeros(len(signs), int)
    if not len(thresholds):
        return None
    log_probabilities = -np.log(np.bincount(factors)[factors])
    partition = Partition(directions, thresholds, signs, factors, np.zeros(0), log_probabilities)
    return replace(partition, offsets=np.linalg.lstsq(partition.locate_points(z), z)[0])
