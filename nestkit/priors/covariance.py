"""Factors of covariance matrices that may be singular, or have leading batch axes."""

from contextlib import suppress

import numpy as np

# On the scale of correlations. Single precision and six printed digits both round to this.
ROUNDING_TOLERANCE = 1e-6
PIVOT_THRESHOLD = 0.01  # the first row with this fraction of the largest residual is the pivot


def is_symmetric(matrix: np.ndarray) -> bool:
    """Return True if the last two axes hold square matrices, symmetric within rounding."""
    if matrix.ndim < 2 or matrix.shape[-1] != matrix.shape[-2]:
        return False
    sd = np.sqrt(np.abs(np.diagonal(matrix, 0, -2, -1)))
    with np.errstate(invalid="ignore"):
        tolerance = ROUNDING_TOLERANCE * sd[..., None] * sd[..., None, :]
        return not (np.abs(matrix - matrix.mT) > tolerance).any()


def factor_covariance(cov: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return `factor` with `rank` columns, and a mask of `rank` linearly independent rows.

    `factor @ factor.T` is `cov`, and the masked rows are lower triangular: at full rank it is the
    Cholesky factor. A matrix that is not positive semidefinite gives NaN.
    """
    size, variances = cov.shape[-1], np.diagonal(cov, 0, -2, -1)
    with np.errstate(all="ignore"):
        with suppress(np.linalg.LinAlgError):
            factor = np.linalg.cholesky(cov)
            if (np.diagonal(factor, 0, -2, -1) ** 2 > ROUNDING_TOLERANCE * variances).all():
                return factor, np.ones(size, bool)
        # Cholesky without pivoting amplifies rounding errors in a singular matrix.
        sd = np.where(variances == 0, 1, np.sqrt(variances))[..., None]
        correlation = cov / sd / sd.mT
    is_valid = np.isfinite(correlation).all((-2, -1))[..., None, None]
    eigenvalues, eigenvectors = np.linalg.eigh(np.where(is_valid, correlation, np.eye(size)))
    smallest, largest = eigenvalues[..., :1], eigenvalues[..., -1:]
    is_valid = is_valid & (smallest >= -ROUNDING_TOLERANCE * largest)[..., None]
    is_signal = eigenvalues > np.maximum(size * np.finfo(float).eps * largest, -2 * smallest)
    rank = int(is_signal.sum(-1).max()) if is_valid.all() else size
    factor = (eigenvectors * np.sqrt(eigenvalues * is_signal)[..., None, :])[..., size - rank :]
    is_pivot = _choose_pivots(eigenvectors[..., size - rank :], rank)
    return np.where(is_valid, triangularise_factor(sd * factor, is_pivot), np.nan), is_pivot


def triangularise_factor(factor: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Rotate `factor`, padded with zero columns, so that the masked `rows` are lower triangular."""
    padding = [(0, 0)] * (factor.ndim - 1) + [(0, int(rows.sum()) - factor.shape[-1])]
    factor = np.pad(factor, padding)
    rotation, triangle = np.linalg.qr(factor[..., rows, :].mT)
    return factor @ rotation * np.where(np.diagonal(triangle, 0, -2, -1) < 0, -1, 1)[..., None, :]


def _choose_pivots(basis: np.ndarray, rank: int) -> np.ndarray:
    """Select well-conditioned rows of `basis` by Gram-Schmidt with threshold pivoting."""
    size = basis.shape[-2]
    is_pivot = np.full(size, rank == size)
    for _ in range(0 if rank == size else rank):
        residuals = np.square(basis).sum(-1).reshape(-1, size).mean(0)
        pivot = np.argmax(residuals >= PIVOT_THRESHOLD * residuals.max())
        row = basis[..., pivot, None, :]
        basis = basis - basis @ row.mT * row / (row @ row.mT + np.finfo(float).tiny)
        is_pivot[pivot] = True
    return is_pivot
