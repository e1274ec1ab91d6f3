"""Metropolis moves of a large population under prior × L^beta, restricted to ln L > threshold.

Each move costs one call per chain and no chain waits for another, unlike slice sampling.
"""

import numpy as np
from scipy.special import ndtr, ndtri

from ...model.target import Target, evaluate_truncated
from ...numerics.points import LOG_ZERO, Points
from ...numerics.weights import log_standard_normal
from ...proposals.composite import MappedMixture
from ...proposals.mixture import MIN_EXPONENT, Mixture, multiply_by_label
from ...proposals.protocol import EXTRA_UNIFORM_COUNT, Proposal
from ...proposals.unit_cube import MAX_CUBE_LATENT

# Step sizes are random, since a chain that the proposal misses needs another size than the rest.
LOG_AXIS_STEP_RANGE = 6.0  # down to 0.002 prior standard deviations
LOG_STEP_MEAN, SHORT_LOG_STEP_MEAN, SHORT_STEP_FRACTION = 0.6, 3.0, 0.2
# Over sqrt(ndim): the largest steps, about 1.5 times the optimum for a Gaussian.
RANDOM_WALK_STEP, DIFFERENTIAL_STEP = 3.5, 1.7
FULL_JUMP_FRACTION = 0.3  # of the differential moves; a whole difference leads to another mode


class Population:
    """Chains that are moved in place. `points` holds their current positions."""

    def __init__(
        self,
        points: Points,
        target: Target,
        bounds: np.ndarray,
        rng: np.random.Generator,
        beta: float = 1.0,
        threshold: float = LOG_ZERO,
    ) -> None:
        self.points, self.target, self.bounds = points[np.arange(len(points))], target, bounds
        self.rng, self.beta, self.threshold = rng, beta, threshold

    def _evaluate(self, z: np.ndarray, log_ratio: np.ndarray | float) -> tuple[Points, np.ndarray]:
        """Return the proposed points, and a margin that is positive where they are accepted."""
        proposed = evaluate_truncated(self.target, np.nan_to_num(z), self.bounds)
        margins = self.beta * (proposed.log_l - self.points.log_l) + log_ratio
        margins += self.rng.standard_exponential(len(z))
        return proposed, np.where(proposed.log_l > self.threshold, margins, -np.inf)

    def _accept(self, proposed: Points, rows: np.ndarray) -> None:
        self.points.z[rows], self.points.theta[rows] = proposed.z[rows], proposed.theta[rows]
        self.points.log_l[rows] = proposed.log_l[rows]

    def move_without_proposal(self, reference: np.ndarray) -> None:
        """Take a move that preserves the prior and knows no fitted density, nor its blind spots.

        Half of the chains move along one axis. The others add the difference of two `reference`
        points (ter Braak 2006) around the unit torus, which crosses the ends of any angle.
        """
        z, rng = self.points.z, self.rng
        (count, ndim), rows = z.shape, np.arange(len(z))
        axes, moved = rng.integers(ndim, size=count), z.copy()
        steps = np.exp(-LOG_AXIS_STEP_RANGE * rng.random(count) ** 2)
        moved[rows, axes] *= np.sqrt(1 - steps * steps)
        moved[rows, axes] += steps * rng.standard_normal(count)
        rows = rows[rng.random(count) < 0.5]
        first, second = ndtr(reference[rng.integers(len(reference), size=(2, len(rows)))])
        steps = DIFFERENTIAL_STEP / np.sqrt(ndim) * np.exp(-rng.standard_exponential(len(rows)))
        steps[rng.random(len(rows)) < FULL_JUMP_FRACTION] = 1
        jumped = ndtri((ndtr(z[rows]) + steps[:, None] * (first - second)) % 1)
        is_resolved = np.maximum(np.abs(z[rows]), np.abs(jumped)) < MAX_CUBE_LATENT
        moved[rows] = np.where(is_resolved, jumped, z[rows])
        proposed, margins = self._evaluate(moved, 0.0)
        self._accept(proposed, margins > 0)

    def move_independently(self, proposal: Proposal, step_count: int) -> float:
        """Propose fresh draws (Tierney 1994), and return the acceptance rate."""
        count, ndim = self.points.z.shape

        def compute_log_ratios(z: np.ndarray) -> np.ndarray:
            return log_standard_normal(z) - proposal.compute_log_density(z)

        current, rate = compute_log_ratios(self.points.z), 0.0
        for _ in range(step_count):
            z = proposal.map_uniforms(
                self.rng.uniform(1e-16, 1, (count, ndim + EXTRA_UNIFORM_COUNT))
            )
            log_ratios = compute_log_ratios(z)
            proposed, margins = self._evaluate(z, log_ratios - current)
            self._accept(proposed, margins > 0)
            current = np.where(margins > 0, log_ratios, current)
            rate += float(np.mean(margins > 0)) / step_count
        return rate

    def move_locally(
        self, proposal: MappedMixture, step_count: int, max_distance: float = np.inf
    ) -> None:
        """Take random-walk and Crank-Nicolson steps, each chain in the frame of one component.

        The component is drawn by its responsibility, which is then a factor of the chain's target.
        The moves stop once their mean squared whitened length, per axis, sums to `max_distance`.
        """
        mixture, transform, rng = proposal.mixture, proposal.transform, self.rng
        (count, ndim), distance = self.points.z.shape, 0.0
        y, log_jacobian = transform.map_points(self.points.z)
        labels, log_totals = _draw_components(mixture, y, rng)
        x = multiply_by_label(mixture.inverse_factors, labels, mixture.compute_offsets(y, labels))
        log_terms = mixture.log_coefficients[labels, 0] - log_standard_normal(np.zeros((1, ndim)))
        log_responsibilities = log_terms + log_standard_normal(x) - log_totals
        for _ in range(step_count):
            is_short, is_reverting = rng.random((2, count)) < [[SHORT_STEP_FRACTION], [0.5]]
            log_means = np.where(is_short, SHORT_LOG_STEP_MEAN, LOG_STEP_MEAN)
            steps = np.exp(-log_means * rng.standard_exponential(count))
            new_x = np.where(is_reverting, np.sqrt(1 - steps * steps), 1)[:, None] * x
            steps[~is_reverting] *= RANDOM_WALK_STEP / np.sqrt(ndim)
            new_x += steps[:, None] * rng.standard_normal((count, ndim))
            offsets = multiply_by_label(mixture.factors, labels, new_x)
            y = mixture.means[labels] + offsets
            z = transform.invert_points(y)
            new_jacobian = transform.map_points(z)[1]
            log_ratios = log_standard_normal(z) - log_standard_normal(self.points.z)
            log_ratios += is_reverting * (log_standard_normal(x) - log_standard_normal(new_x))
            log_ratios += log_jacobian - new_jacobian - log_responsibilities
            log_ratios[(np.abs(offsets[:, list(mixture.periodic)]) >= 0.5).any(1)] = -np.inf
            proposed, margins = self._evaluate(z, log_ratios)
            # A responsibility is at most 1, so it is needed only where the rest would accept.
            rows = np.flatnonzero(margins > 0)
            new_logs = log_terms[rows] + log_standard_normal(new_x[rows])
            new_logs -= _draw_components(mixture, y[rows], None)[1]
            is_accepted = margins[rows] + new_logs > 0
            rows = rows[is_accepted]
            self._accept(proposed, rows)
            distance += np.square(new_x[rows] - x[rows]).sum() / x.size
            x[rows], log_jacobian[rows] = new_x[rows], new_jacobian[rows]
            log_responsibilities[rows] = new_logs[is_accepted]
            if distance > max_distance:
                break


def _draw_components(
    mixture: Mixture, y: np.ndarray, rng: np.random.Generator | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return a component for each point, if `rng` is given, and ln of the Gaussian terms' sum."""
    labels, log_totals = [np.zeros(0, int)], []
    for terms in mixture.iterate_log_components(y):
        largest = terms.max(0)
        terms -= largest
        terms = np.exp(np.maximum(terms, MIN_EXPONENT).astype(np.float32))
        totals = terms.sum(0)
        log_totals.append(largest + np.log(totals))
        if rng:
            labels.append((np.cumsum(terms[:-1], 0) < totals * rng.random(len(totals))).sum(0))
    return np.concatenate(labels), np.concatenate(log_totals)
