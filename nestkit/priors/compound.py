"""Priors built from other priors."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy
from scipy.special import gammaln, log_ndtr, logsumexp, ndtri, ndtri_exp

from ..errors import NestkitError
from .convert import convert_distribution, is_function
from .distribution import (
    NO_EVIDENCE,
    Distribution,
    InvalidPriorError,
    PointMass,
    Univariate,
    check_size,
)
from .univariate import FamilyDistribution


class IID:
    """Independent draws from one prior, which may be a function of earlier entries.

    As in numpy, `size` is the shape of the result, and array parameters broadcast against it.
    """

    def __init__(self, prior: Any, size: int | Sequence[int]) -> None:
        shape = tuple(size) if isinstance(size, Sequence) else (size,)
        self.size: tuple[int, ...] = tuple(check_size(n, "IID") for n in shape)
        self.prior = prior
        if isinstance(prior, IID):
            self.prior, self.size = prior.prior, self.size + prior.size


class Angle(FamilyDistribution):
    """Uniform on a circle: from `start` to `start + period`, with the two ends joined."""

    periodic = True

    def __init__(self, start: Any = 0.0, period: Any = 2 * np.pi) -> None:
        super().__init__(scipy.stats.uniform, (start, period), {})


class Ordered(Distribution):
    """`size` independent draws from a univariate prior, sorted in ascending order.

    Discrete values may tie. A sequence whose distinct values occur m₁, m₂, … times then has
    size! / (m₁! m₂! …) times the probability of one unsorted sequence.
    """

    def __init__(self, prior: Any, size: int) -> None:
        parent = _convert_component(prior, "Ordered")
        if not isinstance(parent, Univariate):
            raise NestkitError("Ordered needs a univariate distribution.")
        self.parent, self.width, self.discrete = (
            parent,
            check_size(size, "Ordered"),
            parent.discrete,
        )
        self.parameter_shape, self.event_shape = parent.parameter_shape, (self.width,)

    def transform(self, z: np.ndarray) -> np.ndarray:
        # Rényi's representation: each value is the minimum of the remaining ones.
        log_sf = np.cumsum(log_ndtr(-z) / np.arange(self.width, 0, -1), -1)
        sorted_z = -ndtri_exp(np.minimum(log_sf, -1e-300))
        x = np.moveaxis(self.parent.compute_quantiles(np.moveaxis(sorted_z, -1, 0)), 0, -1)
        return np.maximum.accumulate(x, -1)  # rounding must not reverse a near tie

    def compute_log_density(self, x: np.ndarray) -> np.ndarray:
        density = self.parent.compute_log_density(np.moveaxis(x, -1, 0)).sum(0) + gammaln(
            self.width + 1
        )
        if self.discrete:
            tie_ranks = np.tril(x[..., None] == x[..., None, :]).sum(-1)
            density = density - np.log(np.maximum(tie_ranks, 1)).sum(-1)
        return np.where((np.diff(x) >= 0).all(-1), density, -np.inf)


class Mixture(Distribution):
    """One of several priors, chosen with probabilities in proportion to `weights`.

    A number among them is a point mass, as in a spike and slab. An extra latent coordinate selects
    the component, so that one of tiny weight keeps both of its tails.
    """

    def __init__(self, priors: Sequence[Any], weights: Any = None) -> None:
        if not isinstance(priors, Sequence) or not priors:
            raise NestkitError("Mixture needs a list of priors, then their weights.")
        self.components = [_convert_component(prior, "Mixture") for prior in priors]
        columns = [1.0] * len(priors) if weights is None else weights
        if np.ndim(columns[0] if isinstance(columns, Sequence) and columns else columns) == 0:
            columns = np.atleast_1d(columns)
        if len(columns) != len(priors):
            raise NestkitError(f"Mixture has {len(priors)} priors and {len(columns)} weights.")
        stacked = np.stack(np.broadcast_arrays(*columns), -1).astype(float)
        is_valid = (stacked >= 0).all(-1) & (stacked.sum(-1) > 0) & np.isfinite(stacked.sum(-1))
        if stacked.ndim == 1 and not is_valid:
            raise NestkitError(f"Mixture has the weights {weights!r}. {NO_EVIDENCE}")
        self.weights = stacked / np.where(is_valid, stacked.sum(-1), np.nan)[..., None]
        self.event_shape = self.components[0].event_shape
        if any(component.event_shape != self.event_shape for component in self.components):
            raise NestkitError("The priors in a Mixture must have values of the same shape.")
        shapes = (component.parameter_shape for component in self.components)
        self.parameter_shape = np.broadcast_shapes(stacked.shape[:-1], *shapes)
        self.width = 1 + max(component.width for component in self.components)
        self.discrete = any(map(_has_point_masses, self.components))

    def transform(self, z: np.ndarray) -> np.ndarray:
        cdf = np.cumsum(self.weights, -1)[..., :-1]
        sf = np.cumsum(self.weights[..., ::-1], -1)[..., -2::-1]
        choice = (z[..., :1] > np.where(cdf < sf, ndtri(cdf), -ndtri(sf))).sum(-1)
        event = (..., *[None] * len(self.event_shape))
        x = nan_mask = 0 * self.weights[..., 0][event]
        for i, component in enumerate(self.components):
            values = component.transform(z[..., 1 : 1 + component.width])
            x, nan_mask = np.where((choice == i)[event], values, x), nan_mask + 0 * values
        return x + nan_mask  # NaN from any invalid component, selected or not

    def compute_log_density(self, x: np.ndarray) -> np.ndarray:
        """Return the log probability at a point mass, and the log density elsewhere."""
        terms = np.stack(
            [
                np.log(x == component.value)
                if isinstance(component, PointMass)
                else component.compute_log_density(x)
                for component in self.components
            ],
            -1,
        ) + np.log(self.weights)
        log_mass = logsumexp(
            np.where(list(map(_has_point_masses, self.components)), terms, -np.inf), -1
        )
        return np.where(log_mass > -np.inf, log_mass, logsumexp(terms, -1))

    @property
    def free(self) -> np.ndarray:
        return np.any(
            [component.free | _has_point_masses(component) for component in self.components], 0
        )

    def complete(self, x: np.ndarray) -> np.ndarray:
        return x if self.free.all() else self.components[0].complete(x)


def _has_point_masses(component: Distribution) -> bool:
    return component.discrete or isinstance(component, PointMass)


def _convert_component(prior: Any, owner: str) -> Distribution:
    if is_function(prior):
        raise NestkitError(f"Put the function outside: lambda p: {owner}(...).")
    try:
        return convert_distribution(prior, reused=False)
    except InvalidPriorError as exception:
        raise NestkitError(f"A prior in {owner} {exception}") from None
