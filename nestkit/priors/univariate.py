"""SciPy's univariate distributions as priors: fast on batches, and accurate in both tails."""

from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import scipy
from scipy.special import ndtr

from ..numerics.weights import LOG_2PI
from .distribution import Univariate
from .quantiles import CLOSED_FORMS, StandardQuantiles, build_mass_error, get_fixed_quantiles
from .tabulated import (
    MAX_LATENT,
    MIN_VALUE,
    ContinuousTable,
    LatticeTable,
    Map,
    find_lattice_mode,
)

FAMILY_ALIASES = {"vonmises": "vonmises_line", "reciprocal": "loguniform"}


class FamilyDistribution(Univariate):
    """An `rv_continuous` or `rv_discrete` family with its parameters, without freezing it."""

    def __init__(self, family: Any, args: tuple[Any, ...], kwds: dict[str, Any]) -> None:
        shapes, loc, scale = family._parse_args(*args, **kwds)
        self.family, self.name = _get_canonical_family(family)
        self.shapes = [np.asarray(shape) for shape in shapes]
        self.loc, self.scale = np.asarray(loc, float), np.asarray(scale, float)
        self.parameter_shape = np.broadcast(self.loc, self.scale, *self.shapes).shape
        self.discrete = isinstance(family, scipy.stats.rv_discrete)

    def __str__(self) -> str:
        def format_value(value: np.ndarray) -> str:
            return f"{value.item():.6g}" if value.size == 1 else np.array2string(value, threshold=6)

        arguments = [*map(format_value, self.shapes), f"loc={format_value(self.loc)}"]
        if not self.discrete:
            arguments.append(f"scale={format_value(self.scale)}")
        return f"{self.name or self.family.name}({', '.join(arguments)})"

    @cached_property
    def _invalid_mask(self) -> np.ndarray | None:
        """Which parameter sets are invalid or improper, or None if none is."""
        is_valid = np.isfinite(self.loc + self.scale) & (self.scale > 0)
        if self.shapes:
            is_valid = is_valid & self.family._argcheck(*self.shapes)
            # An infinite shape is proper in t(inf) but not in loguniform(1, inf), and SciPy's
            # `_argcheck` accepts both. truncnorm's is exact, and a common dependent prior.
            if self.name != "truncnorm" and np.isinf(sum(map(np.abs, self.shapes))).any():
                lower, upper = (self.family.ppf(q, *self.shapes) for q in (0.25, 0.75))
                is_valid = is_valid & np.isfinite(upper - lower) & (self.discrete | (upper > lower))
        return None if is_valid.all() else ~is_valid

    @cached_property
    def _standard_quantiles(self) -> Map:
        if any(shape.ndim for shape in self.shapes):
            return StandardQuantiles(self.family, self.name, self.shapes)
        return get_fixed_quantiles(self.family, self.name, *(shape.item() for shape in self.shapes))

    def compute_quantiles(self, z: np.ndarray) -> np.ndarray:
        if self._invalid_mask is not None:
            return np.where(self._invalid_mask, np.nan, np.zeros(z.shape))
        if self.name == "uniform":
            return self._compute_uniform(z)
        return self.loc + self.scale * (z if self.name == "norm" else self._standard_quantiles(z))

    @cached_property
    def _uniform_bounds(self) -> tuple[np.ndarray, bool]:
        """The largest float below the upper bound, and whether any upper bound is zero."""
        high = self.loc + self.scale
        return np.nextafter(high, self.loc), not high.all()

    def _compute_uniform(self, z: np.ndarray) -> np.ndarray:
        maximum, ends_at_zero = self._uniform_bounds
        x = self.loc + self.scale * np.maximum(ndtr(z), MIN_VALUE)
        if ends_at_zero:  # floats near zero resolve the far upper tail
            x = np.where(z > 0, self.loc + self.scale - self.scale * ndtr(-z), x)
        return np.minimum(x, maximum)

    def compute_log_density(self, x: np.ndarray) -> np.ndarray:
        if self.name == "norm":  # SciPy's argument handling takes most of its time
            return -0.5 * (np.square((x - self.loc) / self.scale) + LOG_2PI) - np.log(self.scale)
        if self.discrete:
            return self.family.logpmf(x, *self.shapes, loc=self.loc)
        return self.family.logpdf(x, *self.shapes, loc=self.loc, scale=self.scale)

    def support(self) -> tuple[np.ndarray, np.ndarray]:
        low, high = self.family.support(*self.shapes)
        return self.loc + self.scale * low, self.loc + self.scale * high


def stack_distributions(members: Sequence[FamilyDistribution]) -> FamilyDistribution:
    """Combine scalar members of one family into one with parameters of shape (members, 1)."""
    first = members[0]
    loc, scale, *shapes = np.array([[m.loc, m.scale, *m.shapes] for m in members]).T[..., None]
    args = tuple(shapes if first.name in CLOSED_FORMS else first.shapes)
    return FamilyDistribution(first.family, args, {"loc": loc, "scale": scale})


def get_stack_key(member: Any) -> Hashable | None:
    """Return a key that is equal for distributions that can be stacked, or None."""
    if not isinstance(member, FamilyDistribution) or member.parameter_shape or member.discrete:
        return None
    shapes = () if member.name in CLOSED_FORMS else [shape.item() for shape in member.shapes]
    return (member.name, *shapes) if member.name else None


def _get_canonical_family(family: Any) -> tuple[Any, str]:
    """Return SciPy's own instance of a family, which freezing copies, and its name."""
    name = FAMILY_ALIASES.get(family.name, family.name)
    canonical = getattr(scipy.stats, name, None)
    return (canonical, name) if type(canonical) is type(family) else (family, "")


class RandomVariable(Univariate):
    """One of SciPy's new-style random variables, such as `stats.truncate(stats.Normal(), 0)`."""

    def __init__(self, source: Any, reused: bool) -> None:
        self.source, self.reused = source, reused
        self.parameter_shape = np.shape(source.support()[0])
        self.discrete = any(c.__name__ == "DiscreteDistribution" for c in type(source).__mro__)

    @cached_property
    def _table(self) -> Map | None:
        low, high = self.support()
        if not self.reused or self.parameter_shape or not low < high:
            return None
        table: LatticeTable | ContinuousTable
        if self.discrete:
            mode = find_lattice_mode(self.compute_log_density, float(low), float(high))
            table = LatticeTable(self.compute_log_density, mode, float(low), float(high))
        else:
            table = ContinuousTable(self.compute_log_density, float(low), float(high))
        if not self.discrete and table.mass > 1.01:
            raise build_mass_error(table.mass)
        return table if abs(table.mass - 1) < 1e-4 else None

    def compute_quantiles(self, z: np.ndarray) -> np.ndarray:
        if self._table:
            return self._table(z)
        q = ndtr(-np.minimum(np.abs(z), MAX_LATENT))
        return np.where(z < 0, self.source.icdf(q), self.source.iccdf(q))

    def compute_log_density(self, x: np.ndarray) -> np.ndarray:
        return self.source.logpmf(x) if self.discrete else self.source.logpdf(x)

    def support(self) -> tuple[np.ndarray, np.ndarray]:
        return self.source.support()
