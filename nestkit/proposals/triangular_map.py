"""A triangular transport map that Gaussianises curved ridges, funnels and skewed marginals.

Each coordinate is centred and scaled by a sparse polynomial in the coordinates before it, and the
residual is mapped to its normal scores.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from .fitting import compute_mean_and_sd
from .unit_cube import UnitCubeMap

MIN_T_SQUARED = 14.0  # admits a term; p = 2e-4, since dozens are tested
MAX_TERMS = 8  # per polynomial; more extrapolate badly
EXTRAPOLATION_MARGIN = 1.0  # standard deviations past the points, where polynomials turn constant
LOG_SCALE_BOUNDS = (-30, 10)  # keeps exp finite, and allows any funnel that float64 resolves
ORDERING_SAMPLE_SIZE = 1500  # enough to rank the orderings, each of which costs a whole fit
MAX_SCALED_RESIDUAL = 8  # limits an outlier's effect on the fitted scale
KNOT_SCORES = np.array([-2.7, -2.2, -1.7, -1.2, -0.6, 0, 0.6, 1.2, 1.7, 2.2, 2.7])
MIN_TAIL_POINTS = 8  # beyond a knot, for its quantile to be stable
CUBE_MAP = UnitCubeMap(tail_start=2.5)  # linear in the outer 0.6%, so that every draw inverts


@dataclass(frozen=True, eq=False)
class MapComponent:
    """One coordinate's map. A term indexes three rows of the padded points, to be multiplied."""

    axis: int
    mean_terms: np.ndarray
    mean_coefficients: np.ndarray
    scale_terms: np.ndarray
    scale_coefficients: np.ndarray
    knots: np.ndarray  # residuals in the first row, their normal scores in the second

    def compute_mean_and_log_scale(self, padded: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return (
            self.mean_coefficients @ _build_features(padded, self.mean_terms),
            _compute_log_scale(self.scale_coefficients, _build_features(padded, self.scale_terms)),
        )


@dataclass(frozen=True, eq=False)
class TriangularMap:
    """`CUBE_MAP` if `in_cube`, then standardisation, then `components`, constant past `bounds`."""

    mean: np.ndarray
    sd: np.ndarray
    bounds: np.ndarray
    components: tuple[MapComponent, ...]
    in_cube: bool = False

    @classmethod
    def create_cube_map(cls, ndim: int) -> TriangularMap:
        return cls(np.zeros(ndim), np.ones(ndim), np.zeros((2, ndim)), (), in_cube=True)

    def map_points(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        x, log_jacobian = CUBE_MAP.map_points(z) if self.in_cube else (z, np.zeros(len(z)))
        x = (x - self.mean) / self.sd
        padded = _pad_with_ones(np.clip(x, *self.bounds))
        log_jacobian -= np.log(self.sd).sum()
        for component in self.components:
            mean, log_scale = component.compute_mean_and_log_scale(padded)
            residual = (x[:, component.axis] - mean) * np.exp(-log_scale)
            x[:, component.axis], log_slope = _interpolate_knots(residual, *component.knots)
            log_jacobian += log_slope - log_scale
        return x, log_jacobian

    def invert_points(self, y: np.ndarray) -> np.ndarray:
        x, padded = y.copy(), _pad_with_ones(y)
        for component in self.components:
            axis, (mean, log_scale) = component.axis, component.compute_mean_and_log_scale(padded)
            residual = _interpolate_knots(y[:, axis], *component.knots[::-1])[0]
            x[:, axis] = mean + residual * np.exp(log_scale)
            padded[axis] = np.clip(x[:, axis], *self.bounds[:, axis])
        x = self.mean + self.sd * x
        return CUBE_MAP.invert_points(x) if self.in_cube else x


def fit_triangular_map(z: np.ndarray, weights: np.ndarray) -> TriangularMap:
    """Fit the best of a few orderings of the coordinates, in the latent space or the cube."""
    rows = slice(None, None, 1 + len(z) // ORDERING_SAMPLE_SIZE)

    def score_fit(ordering: tuple[int, ...], in_cube: bool) -> float:
        y, log_jacobian = _fit_map(z[rows], weights[rows], ordering, in_cube).map_points(z[rows])
        covariance = np.cov(y, rowvar=False, aweights=weights[rows]) + 1e-12 * np.eye(z.shape[1])
        log_volume = np.linalg.slogdet(covariance)[1] / 2
        return float(np.average(log_jacobian, weights=weights[rows]) - log_volume)

    scores = {ordering: score_fit(ordering, False) for ordering in _list_orderings(z, weights)}
    best = max(scores, key=scores.__getitem__)
    return _fit_map(z, weights, best, score_fit(best, True) > scores[best])


def _fit_map(
    z: np.ndarray, weights: np.ndarray, ordering: tuple[int, ...], in_cube: bool
) -> TriangularMap:
    x = CUBE_MAP.map_points(z)[0] if in_cube else z
    mean, sd = compute_mean_and_sd(x, weights)
    x = (x - mean) / sd
    bounds = np.array([x.min(0) - EXTRAPOLATION_MARGIN, x.max(0) + EXTRAPOLATION_MARGIN])
    padded = _pad_with_ones(x)
    components = [_fit_component(padded, weights, k, ordering[:i]) for i, k in enumerate(ordering)]
    return TriangularMap(mean, sd, bounds, tuple(components), in_cube)


def _list_orderings(z: np.ndarray, weights: np.ndarray) -> list[tuple[int, ...]]:
    """As given, with the coordinates that set the others' scale first, and reversed."""
    mean, sd = compute_mean_and_sd(z, weights)
    x, weights = (z - mean) / sd, weights / weights.sum()
    log_sizes = np.log(np.abs(x) + 0.1)
    covariances = (x.T * weights) @ (log_sizes - weights @ log_sizes)
    np.fill_diagonal(covariances, 0)
    influence, given = (covariances**2).sum(1), tuple(range(x.shape[1]))
    scales_first = np.argsort(-influence * (influence > 3 * np.median(influence)), kind="stable")
    return list(dict.fromkeys([given, tuple(scales_first.tolist()), given[::-1]]))


def _pad_with_ones(x: np.ndarray) -> np.ndarray:
    """Return the coordinates in rows, and a last row of ones."""
    return np.vstack([x.T, np.ones(len(x))])


def _build_features(padded: np.ndarray, terms: np.ndarray) -> np.ndarray:
    return padded[terms[:, 0]] * padded[terms[:, 1]] * padded[terms[:, 2]]


def _compute_log_scale(coefficients: np.ndarray, features: np.ndarray) -> np.ndarray:
    return np.clip(coefficients @ features, *LOG_SCALE_BOUNDS)


def _interpolate_knots(
    x: np.ndarray, source: np.ndarray, image: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return a piecewise linear map that extends its end segments, and ln of its slope."""
    slopes, segment = np.diff(image) / np.diff(source), np.searchsorted(source[1:-1], x)
    return image[segment] + slopes[segment] * (x - source[segment]), np.log(slopes)[segment]


def _fit_component(
    padded: np.ndarray, weights: np.ndarray, axis: int, parents: tuple[int, ...]
) -> MapComponent:
    """Select terms for the mean and the ln scale by forward stepwise regression."""
    response, parent_rows = padded[axis], padded[list(parents)]
    mean_terms = scale_terms = np.full((1, 3), -1)
    scale_coefficients = np.zeros(1)
    for iteration in range(MAX_TERMS + 1):
        scale_features = _build_features(padded, scale_terms)
        precision = np.exp(-_compute_log_scale(scale_coefficients, scale_features))
        mean_features = _build_features(padded, mean_terms) * precision
        mean_coefficients = _solve_least_squares(mean_features, response * precision, weights)
        raw = response - mean_coefficients @ mean_features / precision
        scale_coefficients = _fit_log_scale(scale_features, scale_coefficients, raw, weights)
        residual = raw * np.exp(-_compute_log_scale(scale_coefficients, scale_features))
        if not parents or iteration == MAX_TERMS:
            break
        scale_score = np.abs(residual) - weights @ np.abs(residual) / weights.sum()
        scores = np.stack([residual * precision / precision.mean(), scale_score]) * weights
        terms = _list_terms(parent_rows, parents, scores, np.vstack([mean_terms, scale_terms]))
        features = _build_features(padded, terms)
        mean_term = _select_term(features * precision, mean_features, raw * precision, weights)
        scale_term = _select_term(features, scale_features, scale_score, weights)
        if mean_term is None and scale_term is None:
            break
        if mean_term is not None:
            mean_terms = np.vstack([mean_terms, terms[mean_term]])
        if scale_term is not None:
            scale_terms = np.vstack([scale_terms, terms[scale_term]])
            scale_coefficients = np.append(scale_coefficients, 0)
    knots = _fit_knots(residual, weights)
    return MapComponent(axis, mean_terms, mean_coefficients, scale_terms, scale_coefficients, knots)


def _list_terms(
    parent_rows: np.ndarray, parents: tuple[int, ...], scores: np.ndarray, selected: np.ndarray
) -> np.ndarray:
    """Return powers and products of the few coordinates that correlate with the `scores`."""
    correlations = np.abs(scores @ parent_rows.T) + np.abs(scores @ (parent_rows * parent_rows).T)
    related = {parents[i] for i in correlations.argmax(1)}
    axes = sorted({*related, *selected.ravel().tolist(), parents[-1]})
    pairs = [(a, b, -1) for a in axes for b in axes if a >= max(b, 0)]
    return np.array([*pairs, *((a, a, a) for a in axes if a >= 0)])


def _solve_least_squares(features: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    weighted = features * weights
    gram = weighted @ features.T
    return np.linalg.solve(gram + 1e-12 * np.diag(gram.diagonal()), weighted @ y.T)


def _select_term(
    candidates: np.ndarray, selected: np.ndarray, residual: np.ndarray, weights: np.ndarray
) -> int | None:
    """Return the index of the candidate that best explains `residual`, if it is significant."""
    orthogonal = candidates - _solve_least_squares(selected, candidates, weights).T @ selected
    score, square = orthogonal @ (weights * residual), orthogonal * orthogonal
    significant = square @ weights > 1e-8 * (candidates * candidates) @ weights
    significant &= score * score > MIN_T_SQUARED * square @ (weights * residual * residual)
    if not significant.any():
        return None
    return int(np.argmax(significant * score * score / (square @ weights + 1e-300)))


def _fit_log_scale(
    features: np.ndarray, coefficients: np.ndarray, residual: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Fisher scoring on absolute residuals, which are more robust than squares."""
    for _ in range(3):
        size = np.abs(residual) * np.exp(-_compute_log_scale(coefficients, features)) + 1e-12
        mean_size = weights @ size / weights.sum()
        score = np.minimum(size / mean_size, MAX_SCALED_RESIDUAL) - 1
        coefficients = coefficients + _solve_least_squares(features, score, weights)
        coefficients[0] += np.log(mean_size * np.sqrt(np.pi / 2))
    return coefficients


def _fit_knots(residual: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return knots that Gaussianise `residual`, or the identity if it is normal or bimodal."""
    total, weights = weights.sum(), weights / weights.sum()
    centred = residual - weights @ residual
    square = centred * centred
    variance = weights @ square + 1e-300
    skewness = weights @ (square * centred) / variance**1.5
    kurtosis = weights @ (square * square) / variance**2
    jarque_bera = total * (skewness**2 / 6 + (kurtosis - 3) ** 2 / 24)
    scores = KNOT_SCORES[total * ndtr(-np.abs(KNOT_SCORES)) >= MIN_TAIL_POINTS]
    if jarque_bera > 2 * MIN_T_SQUARED and kurtosis > 2 and len(scores) > 1:
        knots = np.quantile(residual, ndtr(scores), weights=weights, method="inverted_cdf")
        if (np.diff(knots) > 0).all():
            return np.array([knots, scores])
    return np.array([[0.0, 1.0], [0.0, 1.0]])
