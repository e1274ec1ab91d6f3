"""The emulator's input coordinates, chosen so that ln L is as nearly quadratic as possible.

A regression needs no Jacobian, so any function of a point can serve. A hierarchical prior bends
the latent space but not the parameters; a scale is often best in its logarithm.
"""

from dataclasses import dataclass
from operator import itemgetter

import numpy as np
from scipy.linalg import lapack

BASES = ("latent", "parameters", "log_parameters")
CURVATURE_SCALE = 0.3  # of the Cauchy prior on a curvature, per standard deviation
MAX_CURVATURE = 30.0
MAX_EXPONENT = 30.0
MAX_INPUT = 1e4  # in standard deviations; the kernel raises it to the fourth power
MAX_ITERATIONS = 25
RIDGE = 1e-12  # relative to the diagonal of the normal equations


@dataclass(frozen=True, eq=False)
class Coordinates:
    """A basis, standardised, warped per axis by `expm1(curvature * x) / curvature`, and whitened.

    `log_columns` marks the free parameters that the basis replaces by their logarithms.
    """

    basis: str
    log_columns: np.ndarray
    centre: np.ndarray
    scale: np.ndarray
    curvatures: np.ndarray
    warped_centre: np.ndarray
    whitener: np.ndarray

    def map_points(self, z: np.ndarray, free: np.ndarray) -> np.ndarray:
        """Return the inputs for latent rows `z`, whose free parameters are `free`."""
        x = (_select_basis(self.basis, self.log_columns, z, free) - self.centre) / self.scale
        whitened = (_warp_axes(x, self.curvatures)[0] - self.warped_centre) @ self.whitener
        return np.clip(whitened, -MAX_INPUT, MAX_INPUT)


def count_quadratic_terms(ndim: int) -> int:
    return (ndim + 1) * (ndim + 2) // 2


def fit_coordinates(
    z: np.ndarray,
    free: np.ndarray,
    outputs: np.ndarray,
    weights: np.ndarray,
    is_positive: np.ndarray,
    previous: Coordinates | None,
) -> list[Coordinates]:
    """Return the coordinates in which a quadratic fits best, without and with curvatures.

    `weights` multiply the residuals. `is_positive` marks the parameters that have a logarithm.
    """
    plain: list[tuple[float, Coordinates]] = []
    warped: list[tuple[float, Coordinates]] = []
    for basis in BASES[: 2 + is_positive.any()]:
        log_columns = is_positive & (basis == "log_parameters")
        x = _select_basis(basis, log_columns, z, free)
        centre, scale = _compute_moments(x, weights)
        x = (x - centre) / scale
        starts = [np.zeros(len(scale))]
        if previous and previous.basis == basis:
            starts.append(previous.curvatures * scale / previous.scale)
        fits = _fit_curvatures(x, outputs, weights, starts)
        for candidates, (loss, curvatures) in zip((plain, warped), fits):
            whitening = _fit_whitener(_warp_axes(x, curvatures)[0], weights)
            coordinates = Coordinates(basis, log_columns, centre, scale, curvatures, *whitening)
            candidates.append((loss, coordinates))
    return [min(candidates, key=itemgetter(0))[1] for candidates in (plain, warped) if candidates]


def _select_basis(
    basis: str, log_columns: np.ndarray, z: np.ndarray, free: np.ndarray
) -> np.ndarray:
    if basis == "latent":
        return z
    free = np.clip(np.nan_to_num(free), -1e100, 1e100)
    return np.where(log_columns, np.log(np.maximum(free, 1e-300)), free)


def _warp_axes(x: np.ndarray, curvatures: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the warped coordinates and their derivatives with respect to the curvatures."""
    curvatures = np.where(np.abs(curvatures) < 1e-7, 1e-7, curvatures)
    exponents = np.minimum(curvatures * x, MAX_EXPONENT)
    warped = np.expm1(exponents) / curvatures
    return warped, (exponents * np.exp(exponents) / curvatures - warped) / curvatures


def _compute_moments(x: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    masses = weights**4 / np.sum(weights**4)
    centre = masses @ x
    return centre, np.sqrt(masses @ np.square(x - centre)) + 1e-14 * np.abs(centre) + 1e-150


def _fit_whitener(x: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the centre and the symmetric whitener, which stays closest to the original axes."""
    centre, scale = _compute_moments(x, weights)
    rows = (x - centre) / scale * (weights**2 / np.sqrt(np.sum(weights**4)))[:, None]
    _, spreads, axes = np.linalg.svd(rows, full_matrices=False)
    return centre, (axes.T / np.maximum(spreads, 1e-12)) @ axes / scale[:, None]


def _fit_curvatures(
    x: np.ndarray, outputs: np.ndarray, weights: np.ndarray, starts: list[np.ndarray]
) -> list[tuple[float, np.ndarray]]:
    """Return the loss and curvatures at `starts[0]` and, if the rows suffice, at the optimum.

    The quadratic is solved for at each value of the curvatures (variable projection).
    """
    from scipy.optimize import minimize

    row_count, ndim = x.shape
    first, second = np.triu_indices(ndim + 1)
    spare_count = row_count - len(first)
    if spare_count < 2:
        return [(0.0, starts[0])]

    def compute_loss(curvatures: np.ndarray) -> tuple[float, np.ndarray]:
        warped, slopes = _warp_axes(x, curvatures)
        centre, whitener = _fit_whitener(warped, weights)
        padded = np.column_stack([(warped - centre) @ whitener, np.ones(row_count)])
        design = padded[:, first] * padded[:, second] * weights[:, None]
        gram = design.T @ design
        np.fill_diagonal(gram, gram.diagonal() * (1 + RIDGE) + RIDGE)
        coefficients = lapack.dposv(gram, design.T @ (outputs * weights))[1]
        residuals = outputs * weights - design @ coefficients
        total = residuals @ residuals + 1e-10 * row_count
        form = np.zeros((ndim + 1, ndim + 1))
        form[first, second] = coefficients
        gradients = (padded @ (form + form.T))[:, :-1] @ whitener.T
        penalties = 1 + (curvatures / CURVATURE_SCALE) ** 2
        loss = 0.5 * spare_count * np.log(total) + 2 * np.log(penalties).sum()
        gradient = -spare_count / total * (residuals * weights) @ (gradients * slopes)
        gradient += 4 * curvatures / CURVATURE_SCALE**2 / penalties
        return loss / row_count, gradient / row_count

    fits = [(compute_loss(curvatures)[0], curvatures) for curvatures in starts]
    if spare_count <= ndim:
        return fits[:1]
    start = min(fits, key=itemgetter(0))[1]
    bounds = [(-MAX_CURVATURE, MAX_CURVATURE)] * ndim
    options = {"maxfun": MAX_ITERATIONS, "ftol": 1e-4}
    result = minimize(compute_loss, start, jac=True, bounds=bounds, options=options)
    return [fits[0], (result.fun, result.x)]
