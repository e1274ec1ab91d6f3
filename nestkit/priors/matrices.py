"""Priors on correlation and covariance matrices. Their parameters may have a leading batch axis."""

from typing import Any

import numpy as np
import scipy
from scipy.special import betaln, gammaln

from ..errors import NestkitError
from .covariance import factor_covariance, is_symmetric
from .distribution import NO_EVIDENCE, Distribution, check_size
from .univariate import FamilyDistribution

# Correlations shrink by this times the size, so that in a far tail `np.linalg.cholesky` and
# `stats.multivariate_normal` (which needs an eigenvalue ratio of 2.2e-10) accept the matrix.
SHRINKAGE = 3e-10


class SymmetricMatrixDistribution(Distribution):
    """The density is over the lower triangle, from the diagonal `offset` downwards."""

    def __init__(self, size: int, offset: int) -> None:
        self.size, self.offset, self.event_shape = size, offset, (size, size)
        self.width = (size + offset) * (size + offset + 1) // 2

    @property
    def free(self) -> np.ndarray:
        return np.tri(self.size, k=self.offset, dtype=bool).ravel()

    def complete(self, x: np.ndarray) -> np.ndarray:
        lower = np.tril(x, -1)
        return lower + lower.mT + np.eye(self.size) * (1 if self.offset else x)

    def _multiply_factors(self, factor: np.ndarray) -> np.ndarray:
        matrix = factor @ factor.mT
        return self.complete(matrix * (1 - SHRINKAGE * self.size * np.tri(self.size, k=-1)))

    def _compute_log_determinant(self, x: np.ndarray) -> np.ndarray:
        """Return ln det x, or NaN where x is not positive definite."""
        variances = np.diagonal(x, 0, -2, -1)
        sd = np.sqrt(variances)[..., None]
        eigenvalues = np.linalg.eigvalsh(np.nan_to_num(x / sd / sd.mT, posinf=2, neginf=-2))
        return np.log(np.where(eigenvalues > 0, eigenvalues * variances, np.nan)).sum(-1)


class LKJCorrelation(SymmetricMatrixDistribution):
    """A `size` by `size` correlation matrix R, with density proportional to det(R)^(η - 1).

    A `concentration` η of 1 is uniform, and larger values favour weak correlations. It is built
    from the partial correlations of a C-vine (Lewandowski, Kurowicka & Joe 2009).
    """

    def __init__(self, size: int, concentration: Any = 1) -> None:
        super().__init__(check_size(size, "LKJCorrelation", 2), offset=-1)
        self.concentration = _check_above(concentration, 0, "LKJCorrelation", "concentration")
        self.parameter_shape = self.concentration.shape

    def _get_beta_shape(self, column: int) -> np.ndarray:
        """Partial correlations in `column` are 2 Beta(b, b) - 1. Return b."""
        return self.concentration + (self.size - 2 - column) / 2

    def transform(self, z: np.ndarray) -> np.ndarray:
        factor = np.zeros((*z.shape[:-1], *self.event_shape))
        residual_norms = np.ones((self.size, *z.shape[:-1]))
        column_ends = np.cumsum(np.arange(self.size - 1, 1, -1))
        for column, latent in enumerate(np.split(np.moveaxis(z, -1, 0), column_ends)):
            shape = self._get_beta_shape(column)
            # The lower tail gives 1 - |r| without cancellation.
            tail = FamilyDistribution(scipy.stats.beta, (shape, shape), {}).compute_quantiles(
                -np.abs(latent)
            )
            entries = np.sign(latent) * (1 - 2 * tail) * residual_norms[column + 1 :]
            factor[..., column + 1 :, column] = np.moveaxis(entries, 0, -1)
            residual_norms[column + 1 :] *= 2 * np.sqrt(tail * (1 - tail))
        diagonal = np.eye(self.size) * np.moveaxis(residual_norms, 0, -1)[..., None]
        return self._multiply_factors(factor + diagonal)

    def compute_log_density(self, x: np.ndarray) -> np.ndarray:
        density = (self.concentration - 1) * self._compute_log_determinant(x)
        for column in range(self.size - 1):
            shape = self._get_beta_shape(column)
            log_normaliser = (2 * shape - 1) * np.log(2) + betaln(shape, shape)
            density = density - (self.size - 1 - column) * log_normaliser
        return np.where(np.isnan(density), -np.inf, density)


class Wishart(SymmetricMatrixDistribution):
    """A positive definite matrix with mean `df * scale`, by the Bartlett decomposition."""

    is_inverse = False

    def __init__(self, df: Any, scale: Any) -> None:
        name, self.scale = type(self).__name__, np.asarray(scale, float)
        if not is_symmetric(self.scale):
            raise NestkitError(
                f"The scale of {name} must be a symmetric matrix; got shape {self.scale.shape}."
            )
        super().__init__(self.scale.shape[-1], offset=0)
        self.df = _check_above(df, self.size - 1, name, "df")
        self.scale_factor, is_pivot = factor_covariance(self.scale)
        if not is_pivot.all() or (self.scale.ndim == 2 and np.isnan(self.scale_factor).any()):
            raise NestkitError(f"The scale of {name} must be positive definite. {NO_EVIDENCE}")
        self.parameter_shape = np.broadcast_shapes(self.df.shape, self.scale.shape[:-2])

    def transform(self, z: np.ndarray) -> np.ndarray:
        factor = np.zeros((*z.shape[:-1], *self.event_shape))
        factor[..., np.tri(self.size, dtype=bool)] = z
        for i in range(self.size):
            chi = FamilyDistribution(scipy.stats.chi, (self.df - i,), {})
            factor[..., i, i] = np.maximum(chi.compute_quantiles(factor[..., i, i]), 1e-100)
        if self.is_inverse:
            factor = np.linalg.inv(factor.mT)
        return self._multiply_factors(self.scale_factor @ factor)

    def compute_log_density(self, x: np.ndarray) -> np.ndarray:
        size, log_determinant = self.size, self._compute_log_determinant(x)
        x = np.where(np.isnan(log_determinant)[..., None, None], np.eye(size), x)
        ratio = (
            np.linalg.solve(x, self.scale) if self.is_inverse else np.linalg.solve(self.scale, x)
        )
        log_ratio = log_determinant - self._compute_log_determinant(self.scale)
        log_gammas = gammaln((self.df[..., None] - np.arange(size)) / 2).sum(-1)
        density = (
            self.df / 2 * ((-log_ratio if self.is_inverse else log_ratio) - size * np.log(2))
            - ((size + 1) * log_determinant + np.trace(ratio, 0, -2, -1)) / 2
            - (log_gammas + size * (size - 1) / 4 * np.log(np.pi))
        )
        return np.where(np.isnan(density), -np.inf, density)


class InverseWishart(Wishart):
    """The inverse of a `Wishart(df, inv(scale))` matrix. Its mean is `scale / (df - size - 1)`."""

    is_inverse = True


def _check_above(value: Any, bound: float, owner: str, name: str) -> np.ndarray:
    """Raise for a scalar that is not finite and above `bound`; set such array elements to NaN."""
    values = np.asarray(value)
    if values.dtype.kind in "iuf":
        is_valid = (values > bound) & (values < np.inf)
        if values.ndim or is_valid:
            return np.where(is_valid, values, np.nan)
    raise NestkitError(f"{owner} needs a finite {name} above {bound}, not {value!r}. {NO_EVIDENCE}")
