"""Quantiles of SciPy's families at loc 0 and scale 1, as functions of a standard normal z.

They call a family's `_ppf` and `_isf`, the hooks that SciPy documents for subclasses, because the
public wrappers cost more than a batch of quantiles does.
"""

import warnings
from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import scipy
from scipy import special
from scipy.special import ndtr

from ..numerics.weights import LOG_2PI
from .distribution import NO_EVIDENCE, InvalidPriorError
from .tabulated import (
    MAX_LATENT,
    MAX_VALUE,
    MIN_VALUE,
    ContinuousTable,
    LatticeTable,
    Map,
    QuantileSpline,
    bisect_upwards,
    find_lattice_mode,
)

TAIL_THRESHOLD = 5.0  # in sigma: up to here 1 - q keeps nine digits of q
MASS_TOLERANCE = 1e-3  # a table whose total differs more from 1 has missed a feature
JACOBIAN_TOLERANCE = 2e-3  # of a finite difference of quantiles, against the density
MAX_ENUMERATED_SUPPORT = 2048  # times the batch size, the memory of a direct sum of the pmf
# Beyond these shapes SciPy's beta quantile is slow and then fails; its limits are exact there.
BETA_NORMAL_LIMIT, BETA_GAMMA_LIMIT = 1e8, 1e14


def _compute_halfnorm(z: np.ndarray) -> np.ndarray:
    q = ndtr(-np.abs(z))
    x = -special.ndtri(np.where(z > 0, q, 1 - q) / 2)
    return np.where(z < -TAIL_THRESHOLD, q * np.sqrt(np.pi / 2), x)


def _compute_halfcauchy(z: np.ndarray) -> np.ndarray:
    x = np.tan(np.pi / 2 * ndtr(-np.abs(z)))
    return np.where(z > 0, 1 / x, x)


def _compute_beta(z: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    z, a, b = np.broadcast_arrays(z, a, b)
    x, q, upper = np.empty(z.shape), ndtr(-np.abs(z)), z > 0
    normal = np.minimum(a, b) > BETA_NORMAL_LIMIT
    gamma = ~normal & (np.maximum(a, b) > BETA_GAMMA_LIMIT)
    exact = ~(normal | gamma)
    for rows, invert in (
        (exact & upper, special.betainccinv),
        (exact & ~upper, special.betaincinv),
    ):
        x[rows] = invert(a[rows], b[rows], q[rows])
    if not exact.all():
        x[normal] = special.expit(np.log(a) - np.log(b) + z * np.sqrt(1 / a + 1 / b))[normal]
        z, a, b, q = z[gamma], a[gamma], b[gamma], q[gamma]
        shape = np.minimum(a, b)
        y = np.where(
            (z > 0) == (a < b), special.gammainccinv(shape, q), special.gammaincinv(shape, q)
        )
        x[gamma] = np.where(a < b, y / (y + b), a / (a + y))
    return x


def _compute_zipf(z: np.ndarray, a: np.ndarray) -> np.ndarray:
    """SciPy sums the pmf term by term; the Hurwitz zeta function is the tail sum."""
    tail_sum = ndtr(-z) * special.zeta(a)
    x = bisect_upwards(lambda k: special.zeta(a, k + 1) > tail_sum, np.zeros(z.shape), True)
    return np.minimum(x, MAX_VALUE)


CLOSED_FORMS: dict[str, Callable[..., np.ndarray]] = {
    "lognorm": lambda z, s: np.exp(s * z),
    "loguniform": lambda z, a, b: np.exp(np.log(a) + ndtr(z) * (np.log(b) - np.log(a))),
    "expon": lambda z: -special.log_ndtr(-z),
    "halfnorm": _compute_halfnorm,
    "halfcauchy": _compute_halfcauchy,
}


class StandardQuantiles:
    """Quantiles for arrays of shape parameters. `name` is empty for a user's own subclass."""

    def __init__(self, family: Any, name: str, shapes: list[np.ndarray]) -> None:
        self.family, self.name, self.shapes = family, name, shapes
        self.discrete = isinstance(family, scipy.stats.rv_discrete)
        base = scipy.stats.rv_discrete if self.discrete else scipy.stats.rv_continuous
        self.has_ppf, self.has_isf, self.has_sf = (
            getattr(type(family), hook) is not getattr(base, hook)
            for hook in ("_ppf", "_isf", "_sf")
        )
        self.low, self.high = family._get_support(*shapes)
        above_low = np.maximum(np.nextafter(self.low, np.inf), -MAX_VALUE)
        self.minimum = np.where(self.low == 0, MIN_VALUE, above_low)
        self.maximum = np.minimum(np.nextafter(self.high, -np.inf), MAX_VALUE)

    def __call__(self, z: np.ndarray) -> np.ndarray:
        x = self.compute_unclipped(np.minimum(np.maximum(z, -MAX_LATENT), MAX_LATENT))
        return x if self.discrete else np.minimum(np.maximum(x, self.minimum), self.maximum)

    def compute_unclipped(self, z: np.ndarray) -> np.ndarray:
        if self.name in CLOSED_FORMS:
            return CLOSED_FORMS[self.name](z, *self.shapes)
        if self.discrete and not self.has_ppf:
            return self._invert_lattice(z)
        x = self.call_family(z)
        is_lost = np.isnan(x) | (not self.has_isf and np.isinf(self.high))
        if (rows := (z > TAIL_THRESHOLD) & is_lost).any():
            shapes, q = self._select_shapes(rows), ndtr(-z[rows])
            start = self.family._ppf(np.full(len(q), 0.5), *shapes) - self.discrete
            x[rows] = bisect_upwards(lambda x: self.family.sf(x, *shapes) > q, start, self.discrete)
        # SciPy's root finder can fail within rounding of a bound.
        at_bound = np.isnan(x) & (np.abs(z) > TAIL_THRESHOLD)
        return np.where(at_bound, np.where(z < 0, self.low, self.high), x) if at_bound.any() else x

    def call_family(self, z: np.ndarray) -> np.ndarray:
        """Invert from the nearer tail with the family's `_ppf` and `_isf`."""
        if self.name == "beta":
            return _compute_beta(z, *self.shapes)
        x, upper = np.empty(z.shape), z > 0
        if (lower := ~upper).any():
            x[lower] = self.family._ppf(ndtr(z[lower]), *self._select_shapes(lower))
        if upper.any():
            q = np.maximum(ndtr(-z[upper]), 0 if self.has_isf else np.finfo(float).eps)
            x[upper] = self.family._isf(q, *self._select_shapes(upper))
        return x

    def _invert_lattice(self, z: np.ndarray) -> np.ndarray:
        """Replace SciPy's generic `_ppf`, whose memory grows with the quantile."""
        if self.name == "zipf":
            return _compute_zipf(z, *self.shapes)
        if (size := np.max(self.high - self.low) + 1) <= MAX_ENUMERATED_SUPPORT:
            values = self.low + np.arange(size, 0, -1).reshape(-1, *[1] * z.ndim)
            sf = np.cumsum(self.family.pmf(values, *self.shapes), 0)
            return self.low + (sf > ndtr(-z)).sum(0, float)
        if self.has_sf and np.isfinite(self.low).all():
            q, start = ndtr(-z), np.broadcast_to(self.low - 1.0, z.shape)
            return bisect_upwards(lambda k: self.family.sf(k, *self.shapes) > q, start, True)
        return np.vectorize(
            lambda z, *shapes: get_fixed_quantiles(self.family, self.name, *shapes)(np.asarray(z)),
            [float],
        )(z, *self.shapes)

    def _select_shapes(self, mask: np.ndarray) -> list[np.ndarray]:
        return [np.broadcast_to(shape, mask.shape)[mask] for shape in self.shapes]


class FixedShapeQuantiles(StandardQuantiles):
    """Quantiles for one set of shape parameters, for which a table repays its cost."""

    def compute_unclipped(self, z: np.ndarray) -> np.ndarray:
        if self.name in CLOSED_FORMS or hasattr(self.family, "xk"):
            return super().compute_unclipped(z)
        if (self.discrete or not self.has_ppf) and self._table:
            return self._table(z)
        return super().compute_unclipped(z) if self.discrete else self._spline(z)

    @cached_property
    def _spline(self) -> Map:
        return QuantileSpline(self._compute_exact) if self.has_ppf else self._compute_exact

    def _compute_exact(self, z: np.ndarray) -> np.ndarray:
        in_tail = np.abs(z) > TAIL_THRESHOLD
        if not in_tail.any() or self._has_accurate_tails or not self._table:
            return super().compute_unclipped(z)
        return np.where(in_tail, self._table(z), self.call_family(np.where(in_tail, 0, z)))

    @cached_property
    def _table(self) -> Map | None:
        table: LatticeTable | ContinuousTable
        low, high = float(self.low), float(self.high)
        if not self.discrete:
            table = ContinuousTable(self._compute_log_density, low, high)
        elif self.has_ppf:
            median = float(self.family.ppf(0.5, *self.shapes))
            table = LatticeTable(self._compute_log_density, median, low, high)
        else:
            mode = find_lattice_mode(self._compute_log_density, low, high)
            table = LatticeTable(self._compute_log_density, mode, low, high)
        if abs(table.mass - 1) < MASS_TOLERANCE:
            return table
        if self.has_ppf or (self.name and (self.has_sf or not self.discrete)):
            return None
        raise build_mass_error(table.mass)

    def _compute_log_density(self, x: np.ndarray) -> np.ndarray:
        return (self.family.logpmf if self.discrete else self.family.logpdf)(x, *self.shapes)

    @cached_property
    def _has_accurate_tails(self) -> bool:
        """Whether the derivative of the family's quantiles matches its density in both tails."""
        z, step = np.array([-20, -13, -9, -7, 7, 9, 13, 20.0]), 1e-3
        with warnings.catch_warnings(action="ignore"):  # a failed root search is a valid outcome
            before, x, after = (self.call_family(z + shift) for shift in (-step, 0, step))
        log_jacobian = np.log((after - before) / (2 * step))
        errors = log_jacobian + self._compute_log_density(x) + (z * z + LOG_2PI) / 2
        bound = np.where(z < 0, self.low, self.high)
        at_bound = np.isfinite(bound) & (np.abs(x - bound) < 1e-9 * np.abs(bound))
        return bool((at_bound | (np.abs(errors) < JACOBIAN_TOLERANCE)).all())


@lru_cache(maxsize=64)
def get_fixed_quantiles(family: Any, name: str, *shapes: float) -> FixedShapeQuantiles:
    return FixedShapeQuantiles(family, name, [np.asarray(shape) for shape in shapes])


def build_mass_error(mass: float) -> InvalidPriorError:
    return InvalidPriorError(f"has a density that integrates to {mass:.4g}, not 1. {NO_EVIDENCE}")
