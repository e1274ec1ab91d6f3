"""One precise local maximum and its Hessian, in coordinates whitened by a covariance factor."""

from dataclasses import dataclass

import numpy as np
import scipy

from .finite_differences import (
    GRADIENT_STEP,
    HESSIAN_STEP,
    Function,
    compute_gradient,
    compute_negative_hessian,
)

MAX_RESTARTS = 4  # each one whitens by the last Hessian, so two usually suffice
MAX_CURVATURE_RATIO = 4  # within it, the difference steps suited the true width
MIN_CURVATURE = 1e-6  # a flatter whitened direction has no maximum
MAX_GRADIENT = 0.1  # a steeper whitened point lies on a boundary or a cusp
MAX_DECREASE = 1e4  # replaces -inf, which would end the line search


@dataclass(frozen=True, eq=False)
class Maximum:
    """If `is_smooth`, `factor @ factor.T` is the inverse of the negative Hessian at `x`."""

    x: np.ndarray
    value: float
    factor: np.ndarray
    is_smooth: bool


def find_maximum(
    function: Function, x: np.ndarray, factor: np.ndarray, gradient: Function | None = None
) -> Maximum:
    """Maximise from `x`, and restart with the measured Hessian while `factor` is a poor guess."""
    for _ in range(MAX_RESTARTS):
        x, value = maximise(function, x, factor, gradient)
        if gradient is None:
            matrix = compute_negative_hessian(function, x, factor)
        else:
            matrix = -compute_gradient(gradient, x, factor, HESSIAN_STEP) @ factor
            matrix = (matrix + matrix.T) / 2
        if not np.isfinite(matrix).all():
            break
        curvatures, axes = np.linalg.eigh(matrix)
        if curvatures[0] < MIN_CURVATURE:
            break
        factor = factor @ axes / np.sqrt(curvatures)
        if curvatures[0] > 1 / MAX_CURVATURE_RATIO and curvatures[-1] < MAX_CURVATURE_RATIO:
            # The longer step exceeds the rounding of a float32 likelihood.
            residual = compute_gradient(function, x, factor, HESSIAN_STEP)
            return Maximum(x, value, factor, bool(np.abs(residual).max() < MAX_GRADIENT))
    return Maximum(x, value, factor, False)


def maximise(
    function: Function, x: np.ndarray, factor: np.ndarray, gradient: Function | None = None
) -> tuple[np.ndarray, float]:
    """Return the nearest local maximum and its value, by L-BFGS-B."""
    initial_value, ndim = float(function(x[None])[0]), factor.shape[1]
    steps = np.zeros((1, len(x)))
    if gradient is None:
        steps = GRADIENT_STEP * np.concatenate([steps, factor.T, -factor.T])

    def compute_loss_and_gradient(y: np.ndarray) -> tuple[float, np.ndarray]:
        points = x + factor @ y + steps
        losses = initial_value - function(points)
        if not losses[0] < MAX_DECREASE:
            return MAX_DECREASE, np.zeros(ndim)
        if gradient is not None:
            return losses[0], -np.nan_to_num(gradient(points)[0]) @ factor
        forward, backward = np.where(losses < np.inf, losses, losses[0])[1:].reshape(2, -1)
        return losses[0], (forward - backward) / (2 * GRADIENT_STEP)

    options = {"gtol": 1e-6, "ftol": 1e-14, "maxfun": 200 + 10 * ndim, "maxcor": 30}
    result = scipy.optimize.minimize(
        compute_loss_and_gradient, np.zeros(ndim), jac=True, method="L-BFGS-B", options=options
    )
    return x + factor @ result.x, initial_value - float(result.fun)
