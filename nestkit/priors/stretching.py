"""Multiplying the width of a prior by a factor, on a scale that suits its support."""

import copy
from numbers import Real
from typing import Any

import numpy as np
import scipy
from scipy.special import expit, logit

from ..errors import NestkitError
from .compound import IID, Mixture, Ordered
from .convert import convert_distribution, is_function
from .distribution import Distribution, InvalidPriorError, Univariate
from .matrices import LKJCorrelation, Wishart
from .multivariate import Dirichlet, MultivariateNormal
from .tabulated import MAX_VALUE, MIN_VALUE
from .univariate import FamilyDistribution

FLATNESS_QUANTILES = (-5.0, -4.0)  # in sigma: two points very close to the lower bound
FLATNESS_TOLERANCE = 0.01  # on the difference of the log density at those points
BOUND_TOLERANCE = 1e-12  # SciPy computes a bound as loc + scale × a, with rounding


def can_stretch(distribution: Distribution) -> bool:
    if isinstance(distribution, Univariate):
        return not (distribution.discrete or distribution.periodic)
    if isinstance(distribution, Ordered):
        return can_stretch(distribution.parent)
    if isinstance(distribution, Mixture):
        return any(map(can_stretch, distribution.components))
    return isinstance(distribution, MultivariateNormal | Dirichlet | LKJCorrelation | Wishart)


def stretch(prior: Any, factor: float) -> Any:
    """Return `prior` with its width multiplied by `factor`. A prior of one sign keeps it."""
    if not isinstance(factor, Real) or not 0 < float(factor) < np.inf:
        raise NestkitError(f"A prior's width needs a positive factor, not {factor!r}.")
    try:
        return _stretch_prior(prior, factor, reused=True)
    except InvalidPriorError as exception:
        raise NestkitError(f"The prior to be widened or narrowed {exception}") from None


def stretch_conjugate(prior: Any, factor: float) -> Any:
    """Like `stretch`, but a beta, gamma or inverse gamma stays in its family.

    Its pseudo-counts are divided by `factor`², which keeps the mode of its log-odds or logarithm
    and divides the curvature there by `factor`², as for a normal prior.
    """
    stretched = stretch(prior, factor)
    source = stretched.source if isinstance(stretched, Stretched) else None
    if isinstance(source, FamilyDistribution) and (source.loc == 0).all():
        shapes = [shape / factor**2 for shape in source.shapes]
        if source.name == "uniform" and (source.scale == 1).all():
            return scipy.stats.beta(factor**-2, factor**-2)
        if (power := {"beta": 0, "gamma": 2, "invgamma": -2}.get(source.name)) is not None:
            return source.family(*shapes, scale=source.scale * factor**power)
    return stretched


def _stretch_prior(prior: Any, factor: float, reused: bool) -> Any:
    if isinstance(prior, IID):
        return IID(_stretch_prior(prior.prior, factor, reused), prior.size)
    if hasattr(prior, "stretch"):
        return prior.stretch(factor)
    if is_function(prior):
        return lambda p: _stretch_prior(prior(p), factor, reused=False)
    distribution = convert_distribution(prior, reused)
    if not can_stretch(distribution):
        raise InvalidPriorError("is fixed, discrete or periodic, so it has no width to change.")
    return _stretch_distribution(distribution, factor)


def _stretch_distribution(prior: Distribution, factor: float) -> Distribution:
    match prior:
        case FamilyDistribution(name="norm"):
            return FamilyDistribution(prior.family, (prior.loc, prior.scale * factor), {})
        case Univariate() if can_stretch(prior):
            return Stretched(prior, factor).simplify()
        case MultivariateNormal():
            return prior.with_parameters(prior.mean, prior.root * factor)
        case Ordered():
            return Ordered(_stretch_distribution(prior.parent, factor), prior.width)
        case Mixture():
            mixture = copy.copy(prior)
            mixture.components = [_stretch_distribution(c, factor) for c in prior.components]
            return mixture
        case Dirichlet():
            return Dirichlet(prior.alpha / factor**2)
        case LKJCorrelation():
            return LKJCorrelation(prior.size, prior.concentration / factor**2)
        case Wishart():
            df = prior.size - 1 + (prior.df - prior.size + 1) / factor**2
            ratio = df / prior.df if prior.is_inverse else prior.df / df
            return type(prior)(df, prior.scale * ratio[..., None, None])
    return prior  # a point mass or a discrete component of a mixture


class Stretched(Univariate):
    """`source` scaled about a centre: a probability in log-odds, a positive value in ln.

    The centre is the median. If the density is flat at a bound of zero, or at its only bound, the
    distance from that bound is scaled instead. A prior that is bounded only above, or is negative,
    is treated as its mirror image. Each element of an array of priors is classified separately.
    """

    def __init__(self, source: Univariate, factor: float) -> None:
        self.source, self.factor, self.parameter_shape = source, factor, source.parameter_shape
        median = source.compute_quantiles(np.zeros(self.parameter_shape))
        low, high = (
            np.where(abs(bound) < BOUND_TOLERANCE * abs(median), 0, bound)
            for bound in source.support()
        )
        self.sign = np.where((high <= 0) | (np.isinf(low) & np.isfinite(high)), -1.0, 1.0)
        low, high = np.sort([self.sign * low, self.sign * high], 0)
        x = source.compute_quantiles(np.multiply.outer(FLATNESS_QUANTILES, self.sign))
        with np.errstate(invalid="ignore"):
            is_flat = abs(np.subtract(*source.compute_log_density(x))) < FLATNESS_TOLERANCE
        is_flat &= x[0] != x[1]  # both quantiles of a vague gamma underflow to the same value
        self.is_uniform = np.bool_(
            isinstance(source, FamilyDistribution) and source.name == "uniform"
        )
        is_half_line = np.isfinite(low) & np.isinf(high)
        self.is_positive = low >= 0

        ends_at_one = self.is_positive & (abs(high - 1) < BOUND_TOLERANCE)
        self.is_logit = ends_at_one & (self.is_uniform | (low == 0))
        keeps_bound = ~self.is_logit & is_flat & (is_half_line | (low == 0))
        suits_log = is_half_line | (self.is_positive & ~self.is_uniform)
        self.is_log = ~self.is_logit & ~keeps_bound & suits_log
        self.origin = np.where(self.is_logit | (self.is_log & is_half_line), low, 0.0)
        centre = np.where(keeps_bound, low, self.sign * median)
        if factor > 1:  # a positive uniform that would cross zero starts there instead
            may_cross_zero = self.is_uniform & self.is_positive & ~self.is_logit
            centre = np.where(may_cross_zero, np.fmin(centre, low * factor / (factor - 1)), centre)
        self.centre = self._map_to_scale(self.sign * centre)[0]

    def simplify(self) -> Univariate:
        """Return a member of the source's own family if the stretch is linear, else `self`."""
        source = self.source
        if not isinstance(source, FamilyDistribution) or (self.is_log | self.is_logit).any():
            return self
        if self.is_uniform:
            low, high = self.support()
            return FamilyDistribution(source.family, (low, high - low), {})
        centre = self.sign * self.centre
        loc, scale = centre + self.factor * (source.loc - centre), self.factor * source.scale
        return FamilyDistribution(source.family, tuple(source.shapes), {"loc": loc, "scale": scale})

    def _map_to_scale(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return `x` on the scale that is stretched, and the log Jacobian of that map."""
        x = self.sign * x
        distance = x - self.origin
        with np.errstate(all="ignore"):
            fraction, log_distance = distance / (1 - self.origin), np.log(distance)
            scales = [self.is_logit, self.is_log]
            return (
                np.select(scales, [logit(fraction), log_distance], x),
                np.select(scales, [-np.log(fraction) - np.log1p(-x), -log_distance], 0.0),
            )

    def _scale_values(self, x: np.ndarray, factor: float) -> np.ndarray:
        with np.errstate(all="ignore"):
            t = self.centre + factor * (self._map_to_scale(x)[0] - self.centre)
            fraction = np.clip(expit(t), MIN_VALUE, 1 - 2e-16)
            distances = [(1 - self.origin) * fraction, np.clip(np.exp(t), MIN_VALUE, MAX_VALUE)]
            return self.sign * (self.origin + np.select([self.is_logit, self.is_log], distances, t))

    def _clip_sign(self, x: np.ndarray) -> np.ndarray:
        return np.where(self.is_positive & (self.sign * x < 0), 0.0, x)

    def compute_quantiles(self, z: np.ndarray) -> np.ndarray:
        return self._clip_sign(self._scale_values(self.source.compute_quantiles(z), self.factor))

    def compute_log_density(self, x: np.ndarray) -> np.ndarray:
        source_x = self._scale_values(x, 1 / self.factor)
        log_jacobian = self._map_to_scale(x)[1] - self._map_to_scale(source_x)[1]
        return self.source.compute_log_density(source_x) + log_jacobian - np.log(self.factor)

    def support(self) -> tuple[np.ndarray, np.ndarray]:
        low, high = (self._scale_values(bound, self.factor) for bound in self.source.support())
        return self._clip_sign(low), self._clip_sign(high)
