"""Smooth functions of the standardised hyperparameters, on which the other coordinates depend."""

import math
from functools import cache
from itertools import combinations_with_replacement

import numpy as np

from ..kernels.hamiltonian import Array

# By the number of hyperparameters: at most 35 features, which a thousand draws can determine.
DEGREES = {1: 4, 2: 4, 3: 3, 4: 3}
MAX_ASYMMETRY = 0.85  # one tail is then 12 times as wide as the other; 1 would bound the support
SATURATION = 4.0  # standard deviations; further out the polynomial features level off


def saturate(leading: Array) -> tuple[Array, Array]:
    """Return a bounded copy of `leading`, and its slope."""
    damping = (1 + (leading / SATURATION) ** 2) ** -0.5
    return leading * damping, damping**3


@cache
def _list_factors(count: int) -> np.ndarray:
    """For each position in a monomial, a matrix that selects its factor from (1, *bounded)."""
    monomials = combinations_with_replacement(range(count + 1), DEGREES[count])
    return np.eye(count + 1)[np.array([*monomials][count + 1 :]).T].transpose(0, 2, 1).copy()


def _select_factors(leading: Array) -> Array:
    xp = leading.__array_namespace__()
    bounded = xp.concatenate([xp.ones((len(leading), 1)), saturate(leading)[0]], 1)
    return bounded @ _list_factors(leading.shape[1])


def compute_features(leading: Array) -> Array:
    """Return 1, the hyperparameters, and the monomials of their bounded copies from degree 2."""
    xp = leading.__array_namespace__()
    monomials = [_select_factors(leading).prod(0)] if leading.shape[1] else []
    return xp.concatenate([xp.ones((len(leading), 1)), leading, *monomials], 1)


def pull_back_features(leading: Array, gradient: Array) -> Array:
    """Convert a gradient with respect to the features to one with respect to `leading`."""
    count, factors = leading.shape[1], list(_select_factors(leading))
    total = sum(
        math.prod(factors[:index] + factors[index + 1 :], start=gradient[:, 1 + count :]) @ matrix.T
        for index, matrix in enumerate(_list_factors(count)[:, 1:])
    )
    return gradient[:, 1 : 1 + count] + saturate(leading)[1] * total


def apply_skew(u: Array, skew: Array) -> tuple[Array, Array, Array]:
    """Return shift + scale (u + asymmetry sqrt(1 + u^2)), its slope, and the slope of ln slope."""
    (shift, scale, asymmetry), root = skew, (1 + u * u) ** 0.5
    slope = 1 + asymmetry * u / root
    return shift + scale * (u + asymmetry * root), scale * slope, asymmetry / (root**3 * slope)


def invert_skew(leading: np.ndarray, skew: np.ndarray) -> np.ndarray:
    shift, scale, asymmetry = skew
    y, complement = (leading - shift) / scale, 1 - asymmetry**2
    return (y - asymmetry * np.sqrt(y * y + complement)) / complement


def fit_skew(leading: np.ndarray) -> np.ndarray:
    """Match the median of each column, and its quantiles at two standard deviations."""
    low, median, high = np.quantile(leading, [0.023, 0.5, 0.977], 0)
    scale = (high - low) / 4 + 1e-3
    asymmetry = np.clip(
        (high + low - 2 * median) / (2 * (5**0.5 - 1) * scale), -MAX_ASYMMETRY, MAX_ASYMMETRY
    )
    return np.array([median - scale * asymmetry, scale, asymmetry])
