"""Randomised quasi-Monte Carlo points in the unit cube, in independent replicates."""

from functools import cache

import numpy as np


def generate_shifted_lattices(
    size: int, replicates: int, ndim: int, rng: np.random.Generator
) -> np.ndarray:
    """Rows of `replicates` randomly shifted copies of a lattice of `size`, a power of two.

    Every point is uniform, so each copy gives an unbiased mean and their scatter gives its error.
    """
    points = _build_lattice(size, ndim) + rng.random((replicates, 1, ndim))
    points -= points >= 1
    folded = np.abs(
        2 * points.reshape(-1, ndim) - 1
    )  # the tent transform makes any integrand periodic
    return np.clip(folded, 1e-16, 1 - 1e-16)


@cache
def _build_lattice(size: int, ndim: int) -> np.ndarray:
    """A rank-1 lattice, its generator chosen one component at a time (Sloan & Reztsov 2002)."""
    candidates = np.outer(np.arange(1, size // 2, 2), np.arange(size)) % size / size
    kernel = candidates * candidates - candidates + 1 / 6
    product, columns = np.ones(size), []
    for _ in range(ndim):
        best = np.argmin(np.round(kernel @ (product / product.mean()), 9))  # ties go to the first
        product *= 1 + kernel[best] * min(3.0, 12 / ndim)
        columns.append(candidates[best])
    return np.column_stack(columns)
