"""Priors on vectors. Their parameters may have a leading batch axis."""

import copy
from typing import Any, Self

import numpy as np
import scipy
from scipy.special import gammaln, log_ndtr, xlogy

from ..errors import NestkitError
from ..numerics.weights import LOG_2PI
from .covariance import factor_covariance, is_symmetric, triangularise_factor
from .distribution import NO_EVIDENCE, Distribution
from .tabulated import MIN_VALUE
from .univariate import FamilyDistribution


class MultivariateNormal(Distribution):
    """N(mean, cov). A singular covariance gives fewer free parameters than values."""

    def __init__(self, mean: Any, cov: Any) -> None:
        self.mean, cov = np.array(mean, float), np.asarray(cov, float)
        if not is_symmetric(cov) or self.mean.shape[-1:] not in ((), cov.shape[-1:]):
            raise NestkitError(
                "A multivariate normal needs k means and a symmetric k by k covariance; got "
                f"shapes {self.mean.shape} and {cov.shape}."
            )
        self.parameter_shape = np.broadcast_shapes(self.mean.shape[:-1], cov.shape[:-2])
        self.event_shape = cov.shape[-1:]
        self.root, self._free = factor_covariance(cov)
        self.width = int(self._free.sum())

    def with_parameters(self, mean: np.ndarray, root: np.ndarray) -> Self:
        """Return a copy with a new `mean` and the covariance root @ root.T."""
        result = copy.copy(self)
        result.mean, result.root = mean, root
        result.parameter_shape = np.broadcast_shapes(mean.shape[:-1], root.shape[:-2])
        return result

    def with_free_elements(self, free: np.ndarray) -> Self:
        """Return the same distribution, with the elements in the mask `free` as coordinates."""
        result = self.with_parameters(self.mean, triangularise_factor(self.root, free))
        result._free, result.width = free, int(free.sum())
        return result

    @property
    def free(self) -> np.ndarray:
        return self._free

    def transform(self, z: np.ndarray) -> np.ndarray:
        x = z @ self.root.T if self.root.ndim == 2 else (self.root @ z[..., None])[..., 0]
        return np.where(np.isfinite(self.mean), self.mean + x, np.nan)

    def _whiten(self, x: np.ndarray) -> np.ndarray:
        inverse = np.linalg.inv(self.root[..., self._free, :])
        return (inverse @ (x - self.mean)[..., self._free, None])[..., 0]

    @property
    def _log_determinant(self) -> np.ndarray:
        return np.linalg.slogdet(self.root[..., self._free, :])[1]

    def compute_log_density(self, x: np.ndarray) -> np.ndarray:
        return -0.5 * (self._whiten(x) ** 2 + LOG_2PI).sum(-1) - self._log_determinant

    def complete(self, x: np.ndarray) -> np.ndarray:
        if self._free.all():
            return x
        return np.where(self._free, x, MultivariateNormal.transform(self, self._whiten(x)))


class MultivariateT(MultivariateNormal):
    """Student's t, built from its successive conditional distributions."""

    def __init__(self, mean: Any, shape: Any, df: float) -> None:
        super().__init__(mean, shape)
        self.df = df

    def transform(self, z: np.ndarray) -> np.ndarray:
        t, sum_of_squares = np.empty(z.shape), np.full(z.shape[:-1], self.df)
        for i in range(self.width):
            df = self.df + i
            t[..., i] = FamilyDistribution(scipy.stats.t, (df,), {}).compute_quantiles(
                z[..., i]
            ) * np.sqrt(sum_of_squares / df)
            sum_of_squares = sum_of_squares + t[..., i] ** 2
        return super().transform(t)

    def compute_log_density(self, x: np.ndarray) -> np.ndarray:
        standard = scipy.stats.multivariate_t(np.zeros(self.width), df=self.df)
        return np.reshape(standard.logpdf(self._whiten(x)), x.shape[:-1]) - self._log_determinant


class Dirichlet(Distribution):
    """A point on the simplex. The last component is determined by the others."""

    def __init__(self, alpha: Any) -> None:
        self.alpha = np.asarray(alpha, float)
        if self.alpha.ndim == 0 or self.alpha.shape[-1] < 2:
            raise NestkitError(f"Dirichlet needs two or more concentrations, not {alpha!r}.")
        if self.alpha.ndim == 1 and not ((self.alpha > 0) & (self.alpha < np.inf)).all():
            raise NestkitError(f"Dirichlet({alpha!r}) needs positive numbers. {NO_EVIDENCE}")
        self.parameter_shape, self.event_shape = self.alpha.shape[:-1], self.alpha.shape[-1:]
        self.width = self.alpha.shape[-1] - 1

    def transform(self, z: np.ndarray) -> np.ndarray:
        """Stick-breaking, with both fractions of each break at full relative precision."""
        alpha_after = np.cumsum(self.alpha[..., ::-1], -1)[..., -2::-1]
        if (self.alpha == 1).all():
            log_remainder = log_ndtr(-z) / alpha_after
            fraction, remainder = -np.expm1(log_remainder), np.exp(log_remainder)
        else:
            alpha = self.alpha[..., :-1]
            flip = (
                z * np.sqrt(alpha * alpha_after / (alpha + alpha_after + 1))
                > (alpha_after - alpha) / 2
            )
            shapes = np.where(flip, alpha_after, alpha), np.where(flip, alpha, alpha_after)
            smaller = FamilyDistribution(scipy.stats.beta, shapes, {}).compute_quantiles(
                np.where(flip, -z, z)
            )
            fraction, remainder = (
                np.where(flip, 1 - smaller, smaller),
                np.where(flip, smaller, 1 - smaller),
            )
        x = np.ones((*z.shape[:-1], self.width + 1))
        x[..., 1:] = np.cumprod(remainder, -1)
        x[..., :-1] *= fraction
        return np.maximum(x, MIN_VALUE)

    def compute_log_density(self, x: np.ndarray) -> np.ndarray:
        on_simplex = (x >= 0).all(-1) & (np.abs(x.sum(-1) - 1) < 1e-6)
        density = xlogy(self.alpha - 1, x).sum(-1) - log_multivariate_beta(self.alpha)
        return np.where(on_simplex, density, -np.inf)

    @property
    def free(self) -> np.ndarray:
        return np.arange(self.width + 1) < self.width

    def complete(self, x: np.ndarray) -> np.ndarray:
        return np.concatenate([x[..., :-1], 1 - x[..., :-1].sum(-1, keepdims=True)], -1)


def log_multivariate_beta(alpha: np.ndarray) -> np.ndarray:
    return gammaln(alpha).sum(-1) - gammaln(alpha.sum(-1))
