"""A Gaussian fitted to fewer draws than its covariance has entries."""

from dataclasses import dataclass

import numpy as np
import scipy

from ..numerics.weights import log_standard_normal

VALIDATION_FRACTION = 0.2  # small, so that the validated eigenvectors resemble the final ones


@dataclass(frozen=True, eq=False)
class Gaussian:
    """The correlation matrix is `axes @ diag(axis_sds²) @ axes.T`, and `sds` scale it."""

    mean: np.ndarray
    sds: np.ndarray
    axes: np.ndarray
    axis_sds: np.ndarray

    def compute_log_density(self, z: np.ndarray) -> np.ndarray:
        whitened = (z - self.mean) / self.sds @ self.axes / self.axis_sds
        return log_standard_normal(whitened) - np.log(self.sds * self.axis_sds).sum()

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        normals = rng.standard_normal((count, len(self.mean)))
        return self.mean + self.sds * (normals * self.axis_sds @ self.axes.T)


def fit_shrunk_gaussian(y: np.ndarray, weights: np.ndarray, times: np.ndarray) -> Gaussian:
    """Replace the sample eigenvalues by cross-validated, monotone ones (Bartz 2016).

    Sample eigenvalues are too dispersed, and zero if there are fewer draws than dimensions.
    """
    weights = weights / weights.sum()
    mean = weights @ y
    sds = np.sqrt(weights @ np.square(y - mean))
    scaled = (y - mean) / sds * np.sqrt(weights)[:, None]
    is_late = times > np.quantile(times, 1 - VALIDATION_FRACTION)
    early, late = scaled[~is_late], scaled[is_late]
    variances = np.square(late @ np.linalg.eigh(early.T @ early)[1]).sum(0) / weights[is_late].sum()
    variances = scipy.optimize.isotonic_regression(variances).x
    return Gaussian(mean, sds, np.linalg.eigh(scaled.T @ scaled)[1], np.sqrt(variances))
