"""Fitting a `Transport` to draws and their scores, the gradients of their log density.

Scores serve as control variates throughout: every estimate is exact for a normal density, however
few or correlated the draws, and its noise grows only with the departure from normality.
"""

from dataclasses import replace

import numpy as np
from scipy import linalg

from .features import DEGREES, compute_features, fit_skew
from .partition import find_partition
from .probes import Probes
from .transport import Transport, create_affine_transport

RIDGE = 1e-9  # keeps the covariances of standardised draws positive definite
OUTLIER_SCORE = 1e3  # times the median squared norm: the draw of a chain that has not arrived
SELECTION_DRAWS, CANDIDATE_COUNT = 1024, 8  # bound the cost of choosing hyperparameters
# In the variance of the log ratio, beyond noise, for a further hyperparameter.
MIN_GAIN, MIN_RELATIVE_GAIN = 0.03, 0.15
NOISE_MARGIN = 4.0  # successive draws of a chain are correlated, so noise exceeds its nominal size
SWEEP_COUNT, SCALE_ITERATIONS = 3, 3  # enough for nearly independent coordinates
PENALTY_DRAWS = 1.0  # the weight of a ridge that keeps the features' extrapolation moderate
# Marginal over conditional variance, of nearly independent coordinates.
MAX_VARIANCE_INFLATION = 1.5
UNMIXING_DAMPING = 0.2  # axes whose scales vary alike leave the step undetermined
CHEAP_DIMENSIONS = 128  # up to it, correlated coordinates get twice the sweeps to find their axes
SCALE_STEP = 1.2  # about the inverse slope of the imbalance in the log scale


def fit_posterior_transport(
    z: np.ndarray, scores: np.ndarray, chain_count: int, probes: Probes | None
) -> Transport:
    """Fit the full map: the modes' offsets, and then the shape that they share."""
    if partition := find_partition(z, chain_count):
        z, probes = z - partition.locate_points(z) @ partition.offsets, None
    return replace(
        fit_transport(z, scores, is_conditional=True, probes=probes), partition=partition
    )


def fit_transport(
    z: np.ndarray, scores: np.ndarray, is_conditional: bool = False, probes: Probes | None = None
) -> Transport:
    norms = ((scores / (np.median(np.abs(scores[:256]), 0) + RIDGE)) ** 2).sum(1)
    is_typical = norms <= OUTLIER_SCORE * np.median(norms)
    z, scores = z[is_typical], scores[is_typical]
    axes, inverse_axes, log_determinant = _fit_axes(z, scores)
    mean, whitened_scores = z.mean(0), scores @ axes.T
    mean = mean + whitened_scores.mean(0) / np.maximum(whitened_scores.var(0), 1) @ axes
    if is_conditional:
        rows = slice(None, None, -(-len(z) // SELECTION_DRAWS))
        whitened = (z[rows] - mean) @ inverse_axes
        if columns := _select_hyperparameters(z[rows], whitened, whitened_scores[rows]):
            return _fit_conditional(z, scores, columns, probes)
    return create_affine_transport(mean, axes, inverse_axes, log_determinant)


def _fit_axes(x: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Return the principal axes as rows, scaled by their spread; their inverse and determinant.

    G, the geometric mean of Cov(x) and Cov(scores)^-1, is exact for a normal density but too narrow
    for any other. By Stein's identity Cov(x) = G + Cov(x + G scores) / 2, which adds the rest.
    """
    x, scores = x - x.mean(0), scores - scores.mean(0)
    scale = np.sqrt((x.std(0) + RIDGE**2) / (scores.std(0) + RIDGE**2))
    x, scores, count = x / scale, scores * scale, len(x)
    ridge = RIDGE * np.diag(1 + x.var(0))
    factor = linalg.cholesky(x.T @ x / count + ridge, lower=True)
    values, vectors = np.linalg.eigh(factor.T @ (scores.T @ scores / count + ridge) @ factor)
    root = factor @ vectors * np.maximum(values, RIDGE) ** -0.25
    geometric_mean = root @ root.T
    residuals = x + scores @ geometric_mean
    covariance = (geometric_mean + residuals.T @ residuals / (2 * count)) * np.outer(scale, scale)
    # A singular value decomposition would keep tiny variances better, at three times the cost.
    variances, vectors = np.linalg.eigh(covariance)
    deviations = np.sqrt(np.maximum(variances, np.finfo(float).eps * variances[-1]))
    return (vectors * deviations).T, vectors / deviations, float(np.log(deviations).sum())


def _compute_imbalance(x: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """A bounded measure of how much wider than its column's average each draw's density is."""
    x, scores = x * x, scores * scores
    x, scores = x / (x.mean(0) + RIDGE**4), scores / (scores.mean(0) + RIDGE**4)
    imbalance = (x - scores) / (x + scores + 0.25)
    return imbalance - imbalance.mean(0)


def _select_hyperparameters(z: np.ndarray, whitened: np.ndarray, scores: np.ndarray) -> list[int]:
    """Greedily choose the columns of `z` that best predict the others' scales and means."""
    count, ndim = z.shape
    standard = (z - z.mean(0)) / (z.std(0) + RIDGE**2)
    shift = whitened + scores / np.maximum(scores.var(0), 1)
    responses = np.hstack([_compute_imbalance(whitened, scores), (shift - shift.mean(0)) / 2])
    squares = np.minimum(standard**2, 9) - 1
    relevance = ((standard.T @ responses) ** 2 + (squares.T @ responses) ** 2 / 2).sum(1)
    candidates = np.argsort(-relevance)[:CANDIDATE_COUNT].tolist()
    noise = NOISE_MARGIN * responses.var(0).sum() / count

    def compute_gain(basis: np.ndarray, chosen: list[int], column: int) -> float:
        added = standard[:, [column]] * np.column_stack(
            [np.ones(count), standard[:, [*chosen, column]]]
        )
        added = np.linalg.qr(added - basis @ (basis.T @ added))[0]
        return float(((added.T @ responses) ** 2).sum() / count - noise * added.shape[1])

    chosen: list[int] = []
    total = 0.0
    while len(chosen) < min(max(DEGREES), ndim - 1):
        # All the features of those chosen, or a dependent coordinate would stand in for the rest.
        basis = np.linalg.qr(compute_features(standard[:, chosen]))[0]
        gain, column = max(
            (compute_gain(basis, chosen, c), c) for c in candidates if c not in chosen
        )
        if gain < MIN_RELATIVE_GAIN * total + MIN_GAIN:
            break
        chosen, total = [*chosen, column], total + gain
    return chosen


def _compute_penalty(features: np.ndarray) -> np.ndarray:
    return PENALTY_DRAWS * np.diag([0, *features[:, 1:].var(0)])


def _refine_log_scales(
    features: np.ndarray,
    projection: np.ndarray,
    x: np.ndarray,
    scores: np.ndarray,
    coefficients: np.ndarray,
) -> np.ndarray:
    """Improve the regression of log scales on `features`; its mean over the draws stays zero."""
    for _ in range(SCALE_ITERATIONS):
        scales = np.exp(features @ coefficients)
        imbalance = _compute_imbalance(x / scales, scores * scales)
        coefficients = coefficients + SCALE_STEP * projection @ imbalance
    return coefficients


def _regress_weighted(features: np.ndarray, x: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Least squares for each column of `x`, with its own column of `weights`."""
    size = features.shape[1]
    products = (features[:, :, None] * features[:, None]).reshape(len(features), -1)
    matrices = (weights.T @ products).reshape(-1, size, size)
    matrices += np.median(weights[:256], 0)[:, None, None] * _compute_penalty(features)
    return np.linalg.solve(matrices, ((weights * x).T @ features)[..., None])[..., 0].T


def _compute_unmixing(u: np.ndarray, errors: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """One Newton step towards axes that stay uncorrelated as their scales vary (Pham 2001)."""
    left, right = errors / scales, u * scales
    gradient = left.T @ right / len(u)
    # Over ndim^2 entries, noise would outweigh the signal, so each is shrunk by its own.
    noise = NOISE_MARGIN * (left**2).T @ right**2 / len(u) ** 2
    gradient *= np.maximum(1 - noise / (gradient**2 + RIDGE**4), 0)
    hessian = (scales**-2).T @ scales**2 / len(u) * (1 + UNMIXING_DAMPING)
    step = (hessian.T * gradient - gradient.T) / (hessian * hessian.T - 1)
    np.fill_diagonal(step, 0)
    return np.eye(len(step)) - step.T


def _fit_conditional(
    z: np.ndarray, scores: np.ndarray, columns: list[int], probes: Probes | None
) -> Transport:
    ndim, count = z.shape[1], len(columns)
    others = np.setdiff1d(np.arange(ndim), columns)
    # From the draws alone, so that the base is as wide as the tilted chains.
    mean = z[:, columns].mean(0)
    factor = np.linalg.qr((z[:, columns] - mean) / np.sqrt(len(z)), mode="r")
    skew = fit_skew((z[:, columns] - mean) @ np.linalg.inv(factor))
    if probes:
        z, scores = np.vstack([z, probes.z]), np.vstack([scores, probes.scores])
    features = compute_features((z[:, columns] - mean) @ np.linalg.inv(factor))
    x, scores = z[:, others], scores[:, others]
    projection = np.linalg.solve(features.T @ features + _compute_penalty(features), features.T)
    means = projection @ x
    log_scales, log_axis_scales = np.zeros_like(means), np.zeros_like(means)
    residuals = x - features @ means
    axes, inverse_axes, _ = _fit_axes(residuals, scores)
    # Scales for single coordinates would break up strong correlations between them.
    if np.median((axes**2).sum(0) * (inverse_axes**2).sum(1)) < MAX_VARIANCE_INFLATION:
        log_scales = _refine_log_scales(features, projection, residuals, scores, log_scales)
        scales = np.exp(features @ log_scales)
        axes, inverse_axes, _ = _fit_axes(residuals / scales, scores * scales)
    scales = np.exp(features @ log_scales)
    sweep_count = SWEEP_COUNT * (2 if ndim <= CHEAP_DIMENSIONS and not log_scales.any() else 1)
    for sweep in range(sweep_count):
        u, u_scores = (x - features @ means) / scales @ inverse_axes, scores * scales @ axes.T
        log_axis_scales = _refine_log_scales(features, projection, u, u_scores, log_axis_scales)
        axis_scales = np.exp(features @ log_axis_scales)
        u, u_scores = u / axis_scales, u_scores * axis_scales
        # Cov(x) = G + Cov(x + G scores) / 2 again, for each axis on its own.
        geometric_mean = u.std(0) / u_scores.std(0)
        deviations = np.sqrt(geometric_mean + (u + geometric_mean * u_scores).var(0) / 2)
        log_axis_scales[0] += np.log(deviations)
        axis_scales, u, u_scores = axis_scales * deviations, u / deviations, u_scores * deviations
        errors = u + u_scores / u_scores.var(0)
        shifts = (errors * axis_scales) @ axes * scales
        weights = (axis_scales * scales.mean(1, keepdims=True)) ** -2
        means += _regress_weighted(features, shifts @ inverse_axes, weights) @ axes
        if sweep + 1 < sweep_count:
            inverse_axes = inverse_axes @ _compute_unmixing(u, errors, axis_scales)
            axes = np.linalg.inv(inverse_axes)

    coefficients = np.zeros((features.shape[1], 3, ndim))
    coefficients[0, 0, columns] = mean
    coefficients[:, 0, others] = means
    coefficients[:, 1, others] = log_scales
    coefficients[:, 2, count:] = log_axis_scales
    order = np.argsort([*columns, *others])
    return Transport(
        coefficients.reshape(-1, 3 * ndim),
        linalg.block_diag(factor, axes)[:, order],
        linalg.block_diag(np.linalg.inv(factor), inverse_axes)[order],
        float(np.linalg.slogdet(factor)[1] + np.linalg.slogdet(axes)[1]),
        skew,
    )
