"""Derivatives along the columns of a covariance factor, from one batch of function values."""

from collections.abc import Callable

import numpy as np

type Function = Callable[[np.ndarray], np.ndarray]

# In standard deviations. Second differences amplify rounding, so they take the longer step.
GRADIENT_STEP, HESSIAN_STEP = 1e-3, 0.03


def compute_gradient(
    function: Function, x: np.ndarray, factor: np.ndarray, step: float = GRADIENT_STEP
) -> np.ndarray:
    """Return central differences, with the directions on the first axis."""
    steps = step * factor.T
    forward, backward = np.split(function(np.concatenate([x + steps, x - steps])), 2)
    return (forward - backward) / (2 * step)


def compute_negative_hessian(function: Function, x: np.ndarray, factor: np.ndarray) -> np.ndarray:
    """Return central second differences, from d² + d + 1 values."""
    i, j = np.tril_indices(len(x), -1)
    steps = HESSIAN_STEP * np.concatenate([factor.T, factor.T[i] + factor.T[j]])
    values = function(np.concatenate([[x], x + steps, x - steps]))
    with np.errstate(invalid="ignore"):
        curvatures = -(values[1:] - values[0]).reshape(2, -1).sum(0) / HESSIAN_STEP**2
        matrix = np.diag(curvatures[: len(x)])
        matrix[i, j] = matrix[j, i] = (curvatures[len(x) :] - curvatures[i] - curvatures[j]) / 2
    return matrix


def fit_quadratics(
    increment: Function, factors: np.ndarray, step: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return gradients and negative Hessians at many points, from d (d + 3) / 2 values for each.

    `increment` maps offsets of shape (points, offsets, d) to the change in the function.
    """
    count, ndim = factors.shape[:2]
    i, j = np.triu_indices(ndim, 1)
    axes = step * factors.mT
    increments = increment(np.concatenate([axes, -axes, axes[:, i] + axes[:, j]], 1))
    forward, backward, mixed = np.split(increments, [ndim, 2 * ndim], 1)
    matrices = np.empty((count, ndim, ndim))
    matrices[:, i, j] = matrices[:, j, i] = forward[:, i] + forward[:, j] - mixed
    matrices[:, range(ndim), range(ndim)] = -forward - backward
    return (forward - backward) / (2 * step), matrices / step**2
