"""Fresh draws from a frozen proposal, and the importance-sampling estimate of ln Z."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from ...model.target import Target, evaluate_clipped
from ...numerics.points import Points, join
from ...numerics.weights import compute_effective_size, log_standard_normal, log_sum_exp, normalise
from ...proposals.composite import CompositeProposal
from ...proposals.lattice import generate_shifted_lattices
from ...proposals.protocol import EXTRA_UNIFORM_COUNT

PRIOR_FRACTION = 1 / 64  # a defensive mixture (Hesterberg 1995): no weight exceeds 64 max L


@dataclass(frozen=True, eq=False)
class Draws:
    """Replicates of `lattice_size` points each, evaluated within `bounds`."""

    proposal: CompositeProposal
    bounds: np.ndarray
    lattice_size: int
    requested_count: int
    batches: tuple[Points, ...] = ()
    batch_log_weights: tuple[np.ndarray, ...] = ()

    @property
    def count(self) -> int:
        return sum(map(len, self.batches))

    @cached_property
    def points(self) -> Points:
        return join(self.batches)

    @cached_property
    def log_weights(self) -> np.ndarray:
        return np.concatenate(self.batch_log_weights)

    @cached_property
    def weights(self) -> np.ndarray:
        return normalise(self.log_weights)

    @cached_property
    def log_z(self) -> float:
        return log_sum_exp(self.log_weights) - float(np.log(self.count))

    def compute_relative_error(self, weights: np.ndarray) -> float:
        """Return the relative standard error of the mean of `weights`, from the replicates."""
        sums = weights.reshape(-1, self.lattice_size).sum(1)
        return (
            float(sums.std(ddof=1) / sums.mean() / np.sqrt(len(sums))) if len(sums) > 1 else np.inf
        )

    @property
    def effective_size(self) -> float:
        return compute_effective_size(self.weights)

    def compute_log_weights(self, points: Points) -> np.ndarray:
        log_prior = log_standard_normal(points.z)
        log_proposal = np.logaddexp(
            np.log1p(-PRIOR_FRACTION) + self.proposal.compute_log_density(points.z),
            np.log(PRIOR_FRACTION) + log_prior,
        )
        return points.log_l + (log_prior - log_proposal)

    def add_batch(self, max_size: int, target: Target, rng: np.random.Generator) -> Draws:
        """Add whole replicates: at least one, and otherwise at most `max_size` points."""
        replicates = max(1, min(max_size, self.requested_count - self.count) // self.lattice_size)
        column_count = self.bounds.shape[1] + EXTRA_UNIFORM_COUNT
        uniforms = generate_shifted_lattices(self.lattice_size, replicates, column_count, rng)
        from_prior = uniforms[:, 0] < PRIOR_FRACTION
        uniforms[:, 0] = (uniforms[:, 0] - PRIOR_FRACTION) / (1 - PRIOR_FRACTION)
        z = self.proposal.map_uniforms(uniforms)
        z[from_prior] = ndtri(uniforms[from_prior, 1:-1])
        points = evaluate_clipped(target, z, self.bounds)
        log_weights = self.compute_log_weights(replace(points, z=z))
        return replace(
            self,
            batches=(*self.batches, points),
            batch_log_weights=(*self.batch_log_weights, log_weights),
        )
