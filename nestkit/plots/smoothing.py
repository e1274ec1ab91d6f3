"""Kernel density estimates from weighted histograms in one or two dimensions."""

from collections.abc import Sequence

import numpy as np
import scipy

BANDWIDTHS = np.geomspace(0.9, 20, 14)  # in bins
BANDWIDTH_FACTOR = 1.3  # cross-validation tends to undersmooth


def smooth_histogram(counts: np.ndarray, squared_weight_sum: float) -> np.ndarray:
    """Convolve `counts` with the Gaussian kernel of least cross-validated squared error.

    `squared_weight_sum` sets the sampling variance of the bins. The cosine transform reflects the
    kernel at the edges, so the density is not biased low at a boundary of the prior.
    """
    coefficients = scipy.fft.dctn(np.atleast_2d(counts), norm="ortho")
    frequencies = (np.pi * np.arange(size) / size for size in coefficients.shape)
    y_gain, x_gain = (np.exp(-0.5 * np.outer(BANDWIDTHS, axis) ** 2) for axis in frequencies)
    power = coefficients**2
    signal_power = power - squared_weight_sum / counts.size
    risk = y_gain**2 @ power @ x_gain.T**2 - 2 * y_gain @ signal_power @ x_gain.T
    i, j = np.unravel_index(risk.argmin(), risk.shape)
    gain = np.outer(y_gain[i] ** BANDWIDTH_FACTOR**2, x_gain[j] ** BANDWIDTH_FACTOR**2)
    return np.maximum(scipy.fft.idctn(coefficients * gain, norm="ortho"), 0).reshape(counts.shape)


def compute_contour_levels(
    density: np.ndarray, counts: np.ndarray, masses: Sequence[float]
) -> np.ndarray:
    """Return the levels of `density` whose contours enclose `masses` of the unsmoothed `counts`."""
    is_occupied = counts > 0
    densities, weights = density[is_occupied], counts[is_occupied]
    order = np.argsort(-densities)
    enclosed = weights[order].cumsum()
    return densities[order[np.searchsorted(enclosed, np.minimum(masses, enclosed[-1]))]]
