"""Binomial counts with one rate."""

import math
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import scipy
from scipy.special import betainc, betaincc, betaln, ndtr, ndtri, xlog1py, xlogy

from ..errors import NestkitError
from ..inputs import data
from ..model.data_id import fingerprint
from ..priors.distribution import Univariate
from ..priors.tabulated import ContinuousTable
from ..priors.univariate import FamilyDistribution
from .plugin import Draws, Plugin

MIN_BETA_CDF = 1e-250  # below this, `betainc` is close to underflow and logarithms are used


class BinomialTrials(Plugin):
    """The base class of the models of successes in trials."""

    def __init__(self, successes: Any, trials: Any, priors: dict[str, Any]) -> None:
        y = self.successes = data.convert_counts("successes", successes)
        n = self.trials = data.convert_broadcast(
            "trials", trials, "successes", len(y), data.convert_counts
        )
        data.check_elements("successes", y, y <= n, "is more than the trials")
        self.log_choose = -np.log1p(n) - betaln(y + 1, n - y + 1)
        super().__init__(priors, y, data_id=fingerprint(observed=y, trials=np.stack([y, n], 1)))

    def compute_binomial_terms(self, rate: np.ndarray) -> np.ndarray:
        y, n = self.successes, self.trials
        return self.log_choose + xlogy(y, rate) + xlog1py(n - y, -rate)


class Binomial(BinomialTrials):
    """successes ~ Binomial(trials, rate). Several groups, given as arrays, share the rate.

    `prior` is uniform by default, or "jeffreys" for Beta(½, ½). A Beta, a uniform on part of
    [0, 1] and a number (a point null) have closed forms; any other prior needs the sampler.
    """

    ranges: ClassVar = {"rate": (0, 1)}
    follows_priors = True

    def __init__(self, successes: Any, trials: Any, prior: Any = "uniform") -> None:
        super().__init__(successes, trials, {"rate": _convert_rate_prior(prior)})
        self.check_shapes((), "rate")

    def log_terms(self, p: Draws) -> np.ndarray:
        return self.compute_binomial_terms(p["rate"][:, None])

    def predictive(self, p: Draws, trials: Any = 1, *_: Any) -> Any:
        """Return the distribution of the successes in further `trials`."""
        trials = data.convert_setting("trials", trials, data.convert_counts)
        return scipy.stats.binom(*data.align_with_draws(trials, p["rate"]))

    def conjugate_posterior(self) -> dict[str, Any] | None:
        if (parameters := self._get_beta_parameters()) is None:
            return super().conjugate_posterior()
        a, b, low, high = parameters
        successes, failures = self.successes.sum(), (self.trials - self.successes).sum()
        return {"rate": _build_beta(a + float(successes), b + float(failures), low, high)}

    def stretch_prior(self, name: str, factor: float) -> dict[str, Any]:
        if (parameters := self._get_beta_parameters()) is None:
            return super().stretch_prior(name, factor)
        a, b, low, high = parameters
        if low == 0 or high == 1:  # a one-sided hypothesis keeps its support
            return {name: _build_beta(a / factor**2, b / factor**2, low, high)}
        low, high = np.clip(super().stretch_prior(name, factor)[name].support(), 0, 1)
        return {name: scipy.stats.uniform(low, high - low)}

    def _get_beta_parameters(self) -> tuple[float, float, float, float] | None:
        """Return a, b, low and high if the prior is Beta(a, b) truncated to [low, high]."""
        if isinstance(prior := self.get_distribution("rate"), TruncatedBeta):
            return *prior.args, prior.low, prior.high
        if (beta := self.get_family_prior("rate", "beta")) and (beta.loc, beta.scale) == (0, 1):
            return float(beta.shapes[0]), float(beta.shapes[1]), 0.0, 1.0
        if uniform := self.get_family_prior("rate", "uniform"):
            low, high = map(float, uniform.support())
            return 1.0, 1.0, low, high
        return None

    @property
    def maximum_likelihood(self) -> float:
        """y / n, or NaN with no trials."""
        return float(self.successes.sum() / self.trials.sum()) if self.trials.any() else math.nan

    @property
    def posterior(self) -> Any:
        """The rate's posterior: a frozen `stats.beta`, a `TruncatedBeta`, or a null's number."""
        posterior = self.conjugate_posterior()
        if posterior is None:
            raise NestkitError("This prior has no posterior in closed form. Use nk.sample(model).")
        return {**self.priors, **posterior}["rate"]

    @property
    def posterior_mode(self) -> float:
        """(y + α - 1) / (n + α + β - 2) or a bound of the support; NaN if it is not unique."""
        posterior = self.posterior
        if self.is_fixed("rate"):
            return float(posterior)
        a, b = posterior.args
        if a == b == 1 or max(a, b) < 1:
            return math.nan
        mode = (a - 1) / (a + b - 2) if min(a, b) > 1 else float(a > b)
        return float(np.clip(mode, *posterior.support()))


def _convert_rate_prior(prior: Any) -> Any:
    if not isinstance(prior, str):
        return prior
    if prior.lower() not in ("uniform", "jeffreys"):
        raise NestkitError(f"The priors known by name are 'uniform' and 'jeffreys', not {prior!r}.")
    return scipy.stats.uniform() if prior.lower() == "uniform" else scipy.stats.beta(0.5, 0.5)


def _build_beta(a: float, b: float, low: float, high: float) -> Any:
    return scipy.stats.beta(a, b) if (low, high) == (0, 1) else TruncatedBeta(a, b, low, high)


class TruncatedBeta(Univariate):
    """Beta(*args) truncated to [low, high], which may lie arbitrarily far into a tail."""

    def __init__(self, a: float, b: float, low: float, high: float) -> None:
        self.args, self.low, self.high = (a, b), low, high
        if low > a / (a + b):  # reflect, so that the difference of the CDFs does not cancel
            a, b, low, high = b, a, 1 - high, 1 - low
        upper, lower = _compute_log_beta_cdf(a, b, high), _compute_log_beta_cdf(a, b, low)
        self.log_normaliser = betaln(a, b) + upper + np.log(-np.expm1(lower - upper))

    def compute_quantiles(self, z: np.ndarray) -> np.ndarray:
        (a, b), mass = self.args, np.exp(self.log_normaliser - betaln(*self.args))
        if mass > MIN_BETA_CDF:
            cdf = betainc(a, b, self.low) + mass * ndtr(z)
            survival = betaincc(a, b, self.high) + mass * ndtr(-z)
            full_z = np.where(cdf < survival, ndtri(cdf), -ndtri(survival))
            x = FamilyDistribution(scipy.stats.beta, self.args, {}).compute_quantiles(full_z)
        else:
            x = self._table(z)
        # The density may be infinite at a bound.
        return np.clip(x, *np.nextafter([self.low, self.high], [1, 0]))

    @cached_property
    def _table(self) -> ContinuousTable:
        return ContinuousTable(self.compute_log_density, self.low, self.high)

    def compute_log_density(self, x: np.ndarray) -> np.ndarray:
        density = xlogy(self.args[0] - 1, x) + xlog1py(self.args[1] - 1, -x) - self.log_normaliser
        return np.where((x >= self.low) & (x <= self.high), density, -np.inf)

    def support(self) -> tuple[np.ndarray, np.ndarray]:
        return np.array(self.low), np.array(self.high)


def _compute_log_beta_cdf(a: float, b: float, x: float) -> float:
    if (cdf := betainc(a, b, x)) > MIN_BETA_CDF:
        return math.log(cdf)
    k = np.arange(100 + 5 * math.sqrt(a + b))  # the hypergeometric series converges fast here
    series = np.cumprod((a + b + k) / (a + 1 + k) * x).sum()
    return float(xlogy(a, x) + xlog1py(b, -x) - math.log(a) - betaln(a, b) + np.log1p(series))
