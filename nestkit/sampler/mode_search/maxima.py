"""Local maxima of the latent posterior density, with their Laplace approximations."""

from dataclasses import dataclass, fields

import numpy as np

from ...numerics.weights import normalise
from ...proposals.mixture import Mixture, compute_typical_distance

MAX_VARIANCE_RATIO = 16  # a much narrower maximum inside a known one is a spike, not a duplicate


@dataclass(frozen=True, eq=False)
class LocalMaxima:
    """Gaussians at local maxima, with the unnormalised ln posterior density at each.

    `log_masses` is the evidence that each holds.
    """

    centres: np.ndarray
    factors: np.ndarray
    log_densities: np.ndarray
    log_masses: np.ndarray

    @classmethod
    def create_empty(cls, ndim: int) -> LocalMaxima:
        return cls(np.empty((0, ndim)), np.empty((0, ndim, ndim)), np.empty(0), np.empty(0))

    def __len__(self) -> int:
        return len(self.log_densities)

    def __getitem__(self, rows: np.ndarray) -> LocalMaxima:
        return LocalMaxima(*(getattr(self, field.name)[rows] for field in fields(self)))

    def __add__(self, other: LocalMaxima) -> LocalMaxima:
        pairs = ((getattr(self, f.name), getattr(other, f.name)) for f in fields(self))
        return LocalMaxima(*map(np.concatenate, pairs))

    def to_mixture(self) -> Mixture:
        return Mixture(normalise(self.log_masses) + 1e-300, self.centres, self.factors)

    def contains(self, z: np.ndarray, sigmas: float) -> np.ndarray:
        """Which points lie no further from some maximum than draws from its Gaussian do."""
        distances = np.concatenate(
            [block.min(0) for block in self.to_mixture().iterate_distances(z)]
        )
        return distances < compute_typical_distance(z.shape[1], sigmas)

    def find_duplicates(self, known: LocalMaxima) -> np.ndarray:
        """Which maxima lie near a higher or a `known` one, in the frames of both."""
        both, ndim = known + self, self.centres.shape[1]
        distances = np.maximum(
            both.to_mixture().compute_distances(self.centres),
            self.to_mixture().compute_distances(both.centres).T / MAX_VARIANCE_RATIO,
        )
        ranks = np.argsort(np.argsort(-self.log_densities))
        precedes = np.append(np.full(len(known), -1), ranks)[:, None] < ranks
        return (precedes & (distances < 1 + ndim / 2)).any(0)
