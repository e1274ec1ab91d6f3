"""Convert a user's prior specification to a `Distribution`."""

from typing import Any

import numpy as np
import scipy

from .distribution import NO_EVIDENCE, Distribution, InvalidPriorError, PointMass
from .matrices import InverseWishart, Wishart
from .multivariate import Dirichlet, MultivariateNormal, MultivariateT
from .unfrozen import Unfrozen, is_family
from .univariate import FamilyDistribution, RandomVariable


def convert_distribution(prior: Any, reused: bool = True) -> Distribution:
    """Convert `prior`. One that is `reused` for every batch may tabulate its quantiles."""
    if isinstance(prior, Distribution):
        return prior
    if isinstance(prior, Unfrozen):
        return FamilyDistribution(prior.dist, prior.args, prior.kwds)
    if isinstance(prior, int | float | np.number | np.bool_ | np.ndarray):
        return _convert_constant(prior)
    if isinstance(prior, tuple | list):
        raise InvalidPriorError(
            f"is the {type(prior).__name__} {prior!r:.60}, which is ambiguous. Write "
            "stats.uniform(low, high - low) for a range, or np.array(...) for fixed values."
        )
    if isinstance(prior, type) or (is_family(prior) and prior.numargs):
        name = getattr(prior, "name", None) or prior.__name__
        raise InvalidPriorError(f"is the family {name} without its parameters. Write {name}(...).")
    if is_family(prior):
        return FamilyDistribution(prior, (), {})
    if type(prior).__name__ == "poisson_binomial_frozen":  # its parameter is a vector
        low, high = prior.support()
        values = np.arange(low, high + 1)
        return FamilyDistribution(
            scipy.stats.rv_discrete(values=(values, prior.pmf(values))), (), {}
        )
    if is_family(getattr(prior, "dist", None)):
        return FamilyDistribution(prior.dist, prior.args, prior.kwds)
    if hasattr(prior, "iccdf"):
        return _convert_random_variable(prior, reused)
    match type(prior).__name__:
        case "multivariate_normal_frozen":
            return MultivariateNormal(prior.mean, prior.cov)
        case "multivariate_t_frozen":
            return MultivariateT(prior.loc, prior.shape, prior.df)
        case "dirichlet_frozen":
            return Dirichlet(prior.alpha)
        case "wishart_frozen":
            return Wishart(prior.df, prior.scale)
        case "invwishart_frozen":
            return InverseWishart(prior.df, prior.scale)
    hint = " Is a `return` missing?" if prior is None and not reused else ""
    raise InvalidPriorError(
        f"is {prior!r:.60}. It must be a scipy.stats distribution (univariate, multivariate "
        "normal or t, Dirichlet or Wishart), one of nk.priors, a number, or a function that "
        f"returns one.{hint}" + (f" {NO_EVIDENCE}" if prior is None and reused else "")
    )


def is_function(prior: Any) -> bool:
    """Return True if `prior` is a function of earlier entries."""
    return callable(prior) and not isinstance(prior, type) and not is_family(prior)


def _convert_constant(value: Any) -> PointMass:
    if np.iscomplexobj(value) or np.asarray(value).dtype.kind not in "biuf":
        raise InvalidPriorError(f"must hold real numbers, not {value!r:.60}.")
    return PointMass(np.array(value, float))


def _convert_random_variable(prior: Any, reused: bool) -> Distribution:
    stats = scipy.stats
    if isinstance(prior, stats.Normal):
        return FamilyDistribution(stats.norm, (prior.mu, prior.sigma), {})
    if isinstance(prior, stats.Uniform):
        return FamilyDistribution(stats.uniform, (prior.a, prior.b - prior.a), {})
    return RandomVariable(prior, reused)
