"""Start points whose slope no known mode explains.

From a point in the basin of a known mode, ln L rises towards that mode: for a Gaussian, the step
gains twice its fraction of the deficit from the maximum. In a small basin of another mode the
slope is steep and has either sign, however low ln L is there. One call per point tests this.
"""

import numpy as np
from scipy.special import gammaln, ndtr

from ...model.target import Target
from ...numerics.points import Points
from ...proposals.mixture import Mixture, multiply_by_label
from ...proposals.unit_cube import MAX_CUBE_LATENT, PartialCubeMap

STEP_FRACTION = 1e-3  # of the way to the mode: within any detectable basin, and above rounding
MIN_RESIDUAL = 0.3  # of the slope, where a Gaussian has 2; smaller ones come from a rough fit
EXPLAINED_RESIDUAL = 0.05  # such a point need not be compared with modes found later
DETECTION_COUNT = 3  # a region that expects this many detections gets one 95% of the time
LINEARITY_SAMPLE_SIZE = 512


def choose_linear_coordinates(prior_draws: Points, posterior_z: np.ndarray) -> PartialCubeMap:
    """Use the unit cube on the axes where the parameters follow it more closely than z."""
    z = prior_draws.z[:LINEARITY_SAMPLE_SIZE]

    def standardise(x: np.ndarray) -> np.ndarray:
        x = np.nan_to_num(np.clip(x, -1e100, 1e100))
        x = x - x.mean(0)
        return x / (np.linalg.norm(x, axis=0) + 1e-300)

    theta = standardise(prior_draws.theta[:LINEARITY_SAMPLE_SIZE])
    in_cube, in_latent = (np.abs(standardise(x).T @ theta).max(1) for x in (ndtr(z), z))
    is_resolved = np.abs(posterior_z).max(0) < MAX_CUBE_LATENT
    return PartialCubeMap(tuple(np.flatnonzero((in_cube > in_latent) & is_resolved).tolist()))


class SlopeTest:
    """Tests `points`, of which the first `prior_count` are prior draws, against `anchors`."""

    def __init__(
        self,
        points: Points,
        prior_count: int,
        anchors: Mixture,
        coordinates: PartialCubeMap,
        max_log_l: float,
        target: Target,
    ) -> None:
        self.z, self.log_l, self.prior_count = points.z, points.log_l, prior_count
        self.x, self.coordinates = coordinates.map_points(points.z)[0], coordinates
        anchors = coordinates.linearise(anchors)
        labels = anchors.find_components(self.x)
        self.directions = anchors.means[labels] - self.x
        moved = target(coordinates.invert_points(self.x + STEP_FRACTION * self.directions))
        self.is_unused = np.minimum(self.log_l, moved.log_l) > -1e29
        self.derivatives = np.where(self.is_unused, moved.log_l - self.log_l, 0) / STEP_FRACTION
        self.anchor_slopes = self._predict_slopes(anchors, labels, slice(None))
        self.sampled_count = 0
        self.update(max_log_l, None)

    def _predict_slopes(
        self, modes: Mixture, labels: np.ndarray, rows: np.ndarray | slice
    ) -> np.ndarray:
        offsets, directions = (
            multiply_by_label(modes.inverse_factors, labels, vectors)
            for vectors in (self.x[rows] - modes.means[labels], self.directions[rows])
        )
        deficits = 0.5 * np.einsum("ij,ij->i", offsets, offsets)
        return -np.einsum("ij,ij->i", offsets, directions) / (deficits + modes.ndim)

    def update(self, max_log_l: float, modes: Mixture | None) -> None:
        """Recompute the residuals, allowing each point to belong to one of `modes` instead."""
        deficits = np.maximum(max_log_l - self.log_l, 0)
        self.slopes = self.derivatives / (deficits + self.z.shape[1])
        self.residuals = self.slopes - self.anchor_slopes
        rows = np.flatnonzero(self.is_unused & (np.abs(self.residuals) > EXPLAINED_RESIDUAL))
        if modes and len(rows):
            modes = self.coordinates.linearise(modes)
            labels = modes.find_components(self.x[rows])
            residuals = self.slopes[rows] - self._predict_slopes(modes, labels, rows)
            is_better = np.abs(residuals) < np.abs(self.residuals[rows])
            self.residuals[rows[is_better]] = residuals[is_better]

    def take_starts(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Return the extreme residuals, and random points that go downhill towards their mode."""
        random_scores = self._find_downhill() * rng.uniform(1, 2, len(self.z))
        is_dead_point = np.arange(len(random_scores)) >= self.prior_count
        size, chosen = min(max(count // 4, 1), len(random_scores) - 1), []
        for scores in (
            self.residuals,
            -self.residuals,
            random_scores,
            random_scores * is_dead_point,
        ):
            scores = scores * self.is_unused
            rows = np.argpartition(-scores, size)[:size]
            chosen.append(rows[scores[rows] > MIN_RESIDUAL])
            self.is_unused[chosen[-1]] = False
        self.sampled_count += int(np.count_nonzero(chosen[2] < self.prior_count))
        return self.z[np.concatenate(chosen)]

    def _find_downhill(self) -> np.ndarray:
        return self.is_unused & (self.slopes < 0) & (self.residuals < -MIN_RESIDUAL)

    def estimate_smallest_basin(self) -> float:
        """Return the prior volume of the smallest basin that is detected 95% of the time.

        In a spherical basin of radius r at distance s, the slope is about normal with standard
        deviation 2 s / (r sqrt(d)). It is detected if its residual exceeds all that were not used.
        """
        ndim, residuals = self.z.shape[1], self.residuals[self.is_unused]
        low, high = residuals.min(initial=-MIN_RESIDUAL), residuals.max(initial=MIN_RESIDUAL)
        volumes = np.geomspace(DETECTION_COUNT / self.prior_count, 1, 200)
        radii = np.exp((np.log(volumes) + gammaln(ndim / 2 + 1)) / ndim) / np.sqrt(np.pi)
        deviations = 2 * np.sqrt(1 / 12) / radii  # s² is at least d / 12 on average
        power = ndtr((2 + low) / deviations) + ndtr(-(2 + high) / deviations)
        is_detected = self.prior_count * volumes * power >= DETECTION_COUNT
        # Half of any basin goes downhill, so the random starts among those points also bound it.
        prior = slice(self.prior_count)
        downhill_count = np.count_nonzero(self._find_downhill()[prior]) + self.sampled_count
        sampled = (
            2 * DETECTION_COUNT * downhill_count / max(self.sampled_count, 1) / self.prior_count
        )
        by_sampling = max(sampled, 2 * DETECTION_COUNT / self.prior_count)
        return float(min(volumes[is_detected].min(initial=1), by_sampling))
