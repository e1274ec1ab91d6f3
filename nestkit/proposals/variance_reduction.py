"""Adjusting a maximum-likelihood mixture to reduce the variance of its importance weights."""

import numpy as np

from ..numerics.weights import compute_effective_size
from .fitting import fit_mixture, run_em
from .mixture import Mixture

TILT_POWER, MAX_LOG_TILT = 0.7, 2  # damped, so that a few points cannot capture a component
UNDERSAMPLED_LOG_RATIO = np.log(6)  # target / proposal over its median; these set the variance
MIN_UNDERSAMPLED_FRACTION = 2e-4  # less mass adds too little variance to repay a component
PATCH_SPLIT_GAIN, PATCH_INFLATION = 0.02, 1.2  # a patch has few points: coarse, and wide
MAX_PATCH_WEIGHT, MAX_OUTLIER_WEIGHT = 0.25, 0.1  # bound the loss if the patches are useless
MIN_OUTLIER_VARIANCE, OUTLIER_WEIGHT, MAX_OUTLIERS = 0.02, 0.01, 16  # it saves twice its weight


def cover_undersampled_points(
    mixture: Mixture, y: np.ndarray, weights: np.ndarray, log_target: np.ndarray
) -> Mixture:
    """Move mass to where the target most exceeds the mixture."""

    def compute_excess() -> np.ndarray:
        return _subtract_median(log_target - mixture.compute_log_density(y), weights)

    for _ in range(2):
        mixture = run_em(mixture, y, _tilt_weights(weights, compute_excess())).mixture
    rows = compute_excess() > UNDERSAMPLED_LOG_RATIO
    fraction = weights[rows].sum() / weights.sum()
    if fraction > MIN_UNDERSAMPLED_FRACTION and rows.sum() >= 3 + y.shape[1]:
        tempered = np.sqrt(weights[rows])
        tempered *= compute_effective_size(tempered) / tempered.sum()
        patch = fit_mixture(y[rows], tempered, PATCH_SPLIT_GAIN).mixture.widen(PATCH_INFLATION)
        mixture = mixture.blend(patch, min(MAX_PATCH_WEIGHT, 0.5 * np.sqrt(fraction)))
    # An outlier may be the only point of a mode, so it gets a copy of the nearest component.
    excess = compute_excess()
    variances = weights / weights.sum() * np.exp(np.minimum(excess, 10))
    variances *= excess > UNDERSAMPLED_LOG_RATIO + 1
    if count := min(MAX_OUTLIERS, int(np.count_nonzero(variances > MIN_OUTLIER_VARIANCE))):
        outliers = y[np.argsort(-variances)[:count]]
        nearest = mixture.compute_log_components(outliers).argmax(0)
        patch = Mixture(np.full(count, 1 / count), outliers, mixture.factors[nearest])
        mixture = mixture.blend(patch, min(MAX_OUTLIER_WEIGHT, OUTLIER_WEIGHT * count))
    return mixture


def _subtract_median(log_ratios: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return log_ratios - np.quantile(log_ratios, 0.5, weights=weights, method="inverted_cdf")


def _tilt_weights(weights: np.ndarray, excess: np.ndarray) -> np.ndarray:
    """Weighting each point by target / proposal makes EM minimise the chi-squared divergence."""
    tilted = weights * np.exp(TILT_POWER * np.clip(excess, -MAX_LOG_TILT, MAX_LOG_TILT))
    return tilted * weights.sum() / tilted.sum()
