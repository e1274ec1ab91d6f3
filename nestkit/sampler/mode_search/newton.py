"""Batched Newton maximisation of the latent posterior density, from many start points."""

import numpy as np

from ...model.target import Target, compute_safe_bounds, evaluate_log_posterior
from ...numerics.finite_differences import fit_quadratics
from ...numerics.points import LOG_ZERO
from ...numerics.weights import LOG_2PI
from .maxima import LocalMaxima

MAX_STEPS = 40  # a start that needs more is following a ridge, which the coverage check handles
INITIAL_WIDTH = 1e-5  # too small only costs a step; too large would step over a narrow mode
DIFFERENCE_STEP = 0.4  # in standard deviations, so that a little noise does no harm
BOUNDARY_DECREASE = 2.0  # stands for the drop to an excluded point
MAX_GROWTH, MAX_SHRINKAGE = 30.0, 100.0  # of a covariance factor in one step
MIN_CURVATURE = 0.05  # in units of the prior's, so that a flat direction has a finite width
LINE_SEARCH_STEPS = np.array([2.2, 1.0, 0.3, 0.05])
DAMPING_RECOVERY, DAMPING_CUT, MIN_DAMPING = 3, 50, 1e-3  # after a gain; after none; the limit
CONVERGED_GAIN, CONVERGED_DECREMENT = 0.1, 0.5  # in ln density: reached; predicted
SETTLING_STEPS = 8  # at a cusp or a wall the widths never settle
LOOKAHEAD_STEPS = 30  # a start is abandoned if this many steps like its last would not matter
OVERLAP_DRAWS = 16
# In conditional standard deviations. Only the highest maxima are profiled, to bound the calls.
PROFILE_NODES = np.array([-256.0, -64, -16, -6, -3, -1.5, 0, 1.5, 3, 6, 16, 64, 256])
MAX_PROFILED_MAXIMA, MIN_PROFILE_RATIO, IRREGULAR_MASS_RATIO = 32, 0.05, 3


def count_calls_per_step(ndim: int) -> int:
    return ndim * (ndim + 3) // 2 + len(LINE_SEARCH_STEPS)


def _set_factors(maxima: LocalMaxima, rows: np.ndarray, roots: np.ndarray) -> None:
    """Store the triangular factors of `roots @ roots.mT`, and the Laplace masses."""
    factors = np.linalg.qr(roots.mT, "r").mT
    diagonals, ndim = factors.diagonal(0, 1, 2), roots.shape[1]
    maxima.factors[rows] = factors * np.sign(diagonals)[:, None] + 1e-15 * np.eye(ndim)
    log_volumes = np.log(np.abs(diagonals) + 1e-15).sum(1) + ndim / 2 * LOG_2PI
    maxima.log_masses[rows] = maxima.log_densities[rows] + log_volumes


class NewtonOptimiser:
    """Finite differences are taken in each start's current covariance frame, so no scale is set."""

    def __init__(self, target: Target, bounds: np.ndarray) -> None:
        self.target, self.bounds = target, bounds

    def _evaluate(self, z: np.ndarray) -> np.ndarray:
        values = evaluate_log_posterior(self.target, z.reshape(-1, z.shape[-1]), self.bounds)
        return values.reshape(z.shape[:-1])

    def find_maxima(
        self, z: np.ndarray, known: LocalMaxima, min_log_mass: float
    ) -> tuple[LocalMaxima, np.ndarray]:
        """Return the distinct maxima that are not `known`, and the row of `z` that led to each.

        A start is abandoned in a `known` mode, or if it cannot reach `min_log_mass`.
        """
        count, ndim = z.shape
        factors = np.tile(INITIAL_WIDTH * np.eye(ndim), (count, 1, 1))
        maxima = LocalMaxima(z.copy(), factors, self._evaluate(z), np.zeros(count))
        is_kept, damping = maxima.log_densities > LOG_ZERO / 2, np.ones(count)
        rows, known_mixture = np.flatnonzero(is_kept), known.to_mixture() if known else None
        for step in range(MAX_STEPS):
            if not len(rows):
                break
            was_damped = damping[rows] < MIN_DAMPING
            gains, decrements, has_settled = self._take_step(maxima, damping, rows)
            is_flat = (gains > 0) | was_damped | (decrements < CONVERGED_DECREMENT)
            has_settled |= step > SETTLING_STEPS
            has_converged = is_flat & (gains < CONVERGED_GAIN) & has_settled
            potential = maxima.log_masses[rows] + LOOKAHEAD_STEPS * np.maximum(gains, decrements)
            is_kept[rows] = has_converged | ~has_settled | (potential > min_log_mass)
            if known_mixture and step:
                centres = maxima.centres[rows]
                distances = known_mixture.compute_distances(centres)
                log_densities = known.log_densities[distances.argmin(0)] + 5 * CONVERGED_GAIN
                is_inside = (distances.min(0) < 2 + ndim) & (
                    maxima.log_densities[rows] < log_densities
                )
                is_kept[rows[is_inside & (decrements < 10 * ndim)]] = False
            rows = rows[is_kept[rows] & ~has_converged]
        rows = np.flatnonzero(is_kept)
        if len(rows):
            rows = rows[~maxima[rows].find_duplicates(known)]
        return maxima[rows], rows

    def fit_irregular_maxima(self, maxima: LocalMaxima, rows: np.ndarray) -> None:
        """Refit, in place, the maxima whose profile along an axis far exceeds their Gaussian.

        At a discontinuity, as on a discrete axis, finite differences give too small a width.
        """
        rows = rows[np.argsort(-maxima.log_densities[rows])[:MAX_PROFILED_MAXIMA]]
        centres, identity = maxima.centres[rows], np.eye(maxima.centres.shape[1])
        conditional_sds = 1 / np.linalg.norm(np.linalg.inv(maxima.factors[rows]), axis=1)
        offsets = conditional_sds[:, :, None] * PROFILE_NODES
        nodes = centres[:, None, None] + offsets[..., None] * identity[:, None]
        values = self._evaluate(np.clip(nodes, *compute_safe_bounds(centres)))
        ratios = np.exp(np.minimum(values - maxima.log_densities[rows, None, None], 50))
        # Only the nodes connected to the centre count, so that another mode does not.
        middle = len(PROFILE_NODES) // 2
        for side in (ratios[..., middle::-1], ratios[..., middle:]):
            side *= np.minimum.accumulate(side > MIN_PROFILE_RATIO, axis=-1)
        weights = ratios * np.gradient(PROFILE_NODES) + 1e-300
        is_irregular = weights.sum(2) > IRREGULAR_MASS_RATIO * np.sqrt(2 * np.pi)
        means = is_irregular * np.average(offsets, 2, weights)
        variances = is_irregular * np.average((offsets - means[..., None]) ** 2, 2, weights)
        changed = is_irregular.any(1)
        if changed.any():
            rows, extra = rows[changed], np.sqrt(variances[changed, None]) * identity
            maxima.centres[rows] += means[changed]
            values = self._evaluate(maxima.centres[rows])
            maxima.log_densities[rows] = np.maximum(values, maxima.log_densities[rows])
            _set_factors(maxima, rows, np.concatenate([maxima.factors[rows], extra], 2))

    def measure_masses(self, maxima: LocalMaxima, rng: np.random.Generator) -> np.ndarray:
        """Return ln of the mass that each Gaussian shares with the posterior, less on a ridge."""
        offsets = rng.standard_normal((len(maxima), OVERLAP_DRAWS, maxima.centres.shape[1]))
        values = self._evaluate(maxima.centres[:, None] + offsets @ maxima.factors.mT)
        log_ratios = values - maxima.log_densities[:, None] + 0.5 * (offsets * offsets).sum(2)
        return maxima.log_masses + np.log(np.exp(np.clip(log_ratios, -5, 1)).mean(1))

    def _take_step(
        self, maxima: LocalMaxima, damping: np.ndarray, rows: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Update `rows` in place. Return the gains, the predicted gains, and which widths held."""
        centres, factors, log_densities = (
            maxima.centres[rows],
            maxima.factors[rows],
            maxima.log_densities[rows],
        )

        def compute_increments(offsets: np.ndarray) -> np.ndarray:
            increments = self._evaluate(centres[:, None] + offsets) - log_densities[:, None]
            return np.where(increments < -1e29, -BOUNDARY_DECREASE, np.minimum(increments, 1e29))

        gradients, hessians = fit_quadratics(compute_increments, factors, DIFFERENCE_STEP)
        values, vectors = np.linalg.eigh(hessians)
        axes = factors @ vectors
        lengths = np.linalg.norm(axes, axis=1)
        # Saddle-free Newton (Dauphin et al. 2014), by at most one prior width along each axis.
        values = np.abs(values) + MIN_CURVATURE * lengths**2
        slopes = (gradients[:, None] @ vectors)[:, 0]
        steps = np.clip(slopes / values, -1 / lengths, 1 / lengths)
        moves = damping[rows, None] * (axes @ steps[:, :, None])[:, :, 0]
        trials = centres[:, None] + LINE_SEARCH_STEPS[:, None] * moves[:, None]
        reached = self._evaluate(trials)
        best, gains = reached.argmax(1), np.maximum(reached.max(1) - log_densities, 0)
        moved = np.flatnonzero(gains)
        maxima.centres[rows[moved]] = trials[moved, best[moved]]
        maxima.log_densities[rows[moved]] = reached[moved, best[moved]]
        changes = np.where(gains > 0, DAMPING_RECOVERY * LINE_SEARCH_STEPS[best], 1 / DAMPING_CUT)
        damping[rows] = np.minimum(damping[rows] * changes, 1)

        widths = np.clip(values**-0.5, 1 / MAX_SHRINKAGE, MAX_GROWTH)
        _set_factors(maxima, rows, axes * widths[:, None])
        return gains, 0.5 * (slopes * steps).sum(1), np.abs(np.log(widths)).max(1) < 1
