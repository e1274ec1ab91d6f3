"""Binomial groups whose rates are equal, independent, or drawn from one population."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
import scipy
from scipy.special import gammaln

from ..errors import NestkitError
from ..inputs import data
from ..inputs.shapes import unpack
from ..priors import IID
from ..priors.distribution import Distribution
from ..priors.univariate import FamilyDistribution
from ..selection.prediction import Prediction, check_posterior, predict
from .binomial import Binomial, BinomialTrials
from .groups import Groups, compute_marginal_moments, draw_hyperparameters, label_groups
from .plugin import POSITIVE, Draws

STIRLING_THRESHOLD = 1e5  # above this, a difference of two gammaln values is mostly rounding error


class PooledBinomial(Binomial):
    """Every group has the same rate."""


class HierarchicalBinomial(BinomialTrials):
    """successes[j] ~ Binomial(trials[j], rate[j]), rate[j] ~ Beta(alpha, beta).

    `hyperprior` is a dict of named priors that gives "alpha" and "beta", directly or from other
    entries. By default mean = α / (α + β) and spread = (α + β)^-½ are uniform on [0, 1]. The
    rates are integrated out, unless `integrate=False`.
    """

    ranges: ClassVar = {"alpha": POSITIVE, "beta": POSITIVE}

    def __init__(
        self,
        successes: Any,
        trials: Any,
        hyperprior: Mapping[str, Any] | None = None,
        *,
        integrate: bool = True,
    ) -> None:
        if hyperprior is None:
            hyperprior = {
                "mean": scipy.stats.uniform(),
                "spread": scipy.stats.uniform(),
                "alpha": lambda p: p["mean"] * np.maximum(p["spread"], 1e-100) ** -2,
                "beta": lambda p: (1 - p["mean"]) * np.maximum(p["spread"], 1e-100) ** -2,
            }
        if not isinstance(hyperprior, Mapping) or not {"alpha", "beta"} <= set(hyperprior):
            raise NestkitError("hyperprior must be a dict of priors that has 'alpha' and 'beta'.")
        priors, self.integrate = dict(hyperprior), integrate
        if not integrate:
            if "rate" in priors:
                raise NestkitError("With integrate=False, hyperprior cannot have an entry 'rate'.")
            group_count = len(data.convert_counts("successes", successes))
            priors["rate"] = IID(_build_population, group_count)
        super().__init__(successes, trials, priors)
        self.check_shapes((), "alpha", "beta")
        y, n = self.successes, self.trials
        if not integrate:
            self.label_elements("rate", label_groups(y, n))
        self._unique_counts = [np.unique_all(counts) for counts in (y, n - y, n)]

    def log_terms(self, p: Draws) -> np.ndarray:
        if not self.integrate:
            return self.compute_binomial_terms(p["rate"])
        factors = self._compute_log_factors(p)
        return self.log_choose + sum(terms[:, unique.inverse_indices] for terms, unique in factors)

    def compute_log_likelihood(self, theta: np.ndarray) -> np.ndarray:
        """The cost grows with the number of distinct counts, not with the number of groups."""
        if not self.integrate:
            return super().compute_log_likelihood(theta)
        factors = self._compute_log_factors(unpack(self.shapes, theta))
        return self.log_choose.sum() + sum((f * unique.counts).sum(1) for f, unique in factors)

    def _compute_log_factors(self, p: Draws) -> list[tuple[np.ndarray, Any]]:
        """Return the three rising factorials of the beta-binomial at each distinct count."""
        a, b = p["alpha"][:, None], p["beta"][:, None]
        return [
            (sign * _compute_log_rising_factorial(x, unique.values), unique)
            for sign, x, unique in zip((1, 1, -1), (a, b, a + b), self._unique_counts)
        ]

    def predictive(self, p: Draws, trials: Any = 1, *_: Any) -> Any:
        """Return the distribution of the successes of a new group in `trials`."""
        trials = data.convert_setting("trials", trials, data.convert_counts)
        return BetaBinomial(*data.align_with_draws(trials, p["alpha"], p["beta"]))

    def groups(self, result: Any, *, n: int = 4000, seed: int | None = None) -> Groups:
        """Return each group's rate, from its conditional Beta at `n` draws of (alpha, beta)."""
        p, rng = draw_hyperparameters(self, result, n, seed)
        counts = [self.successes, self.trials - self.successes]
        (successes, failures), inverse = np.unique(counts, axis=1, return_inverse=True)
        a, b = p["alpha"][:, None] + successes, p["beta"][:, None] + failures
        mean, sd = compute_marginal_moments(a / (a + b), a / (a + b) * b / (a + b) / (a + b + 1))
        observed = self.successes / np.where(self.trials, self.trials, np.nan)
        return Groups(observed, mean[inverse], sd[inverse], rng.beta(a[:, inverse], b[:, inverse]))

    def new_group(self, result: Any, *, n: int = 4000, seed: int | None = None) -> Prediction:
        """Return the distribution of the rate of a new group."""
        return predict(_build_population, check_posterior(result, self), (), n, seed)

    def get_sensitivity_priors(self) -> dict[str, Any]:
        """The population counts as a prior only if no hyperprior sets its width."""
        priors = super().get_sensitivity_priors()
        if self._has_fixed_population():
            priors["rate"] = _build_population(self.draw_prior(1))
        elif not self.integrate:
            del priors["rate"]
        return priors

    def stretch_prior(self, name: str, factor: float) -> dict[str, Any]:
        if name == "rate" and self._has_fixed_population():
            return {key: self.priors[key] / factor**2 for key in ("alpha", "beta")}
        return super().stretch_prior(name, factor)

    def _has_fixed_population(self) -> bool:
        return self.is_fixed("alpha") and self.is_fixed("beta")


class SeparateBinomial(HierarchicalBinomial):
    """Each group has an independent rate ~ Beta(alpha, beta), which is uniform by default."""

    def __init__(
        self,
        successes: Any,
        trials: Any,
        alpha: float = 1.0,
        beta: float = 1.0,
        *,
        integrate: bool = True,
    ) -> None:
        super().__init__(successes, trials, {"alpha": alpha, "beta": beta}, integrate=integrate)


class BetaBinomial(Distribution):
    """Draws a rate and then a count, which is much faster than SciPy's quantile function."""

    width, discrete = 2, True

    def __init__(self, trials: np.ndarray, a: np.ndarray, b: np.ndarray) -> None:
        self.trials, self.a, self.b = trials, a, b
        self.parameter_shape = np.broadcast(trials, a, b).shape

    def transform(self, z: np.ndarray) -> np.ndarray:
        rate = FamilyDistribution(scipy.stats.beta, (self.a, self.b), {}).compute_quantiles(
            z[..., 0]
        )
        return FamilyDistribution(scipy.stats.binom, (self.trials, rate), {}).compute_quantiles(
            z[..., 1]
        )

    def compute_log_density(self, x: np.ndarray) -> np.ndarray:
        n, a, b = self.trials, self.a, self.b
        y = np.clip(np.round(x), 0, n)
        density = gammaln(n + 1) - gammaln(y + 1) - gammaln(n - y + 1)
        density = density + _compute_log_rising_factorial(a, y)
        density += _compute_log_rising_factorial(b, n - y) - _compute_log_rising_factorial(a + b, n)
        return np.where(x == y, density, -np.inf)


def _build_population(p: Draws) -> Any:
    return scipy.stats.beta(p["alpha"], p["beta"])


def _compute_log_rising_factorial(x: np.ndarray, k: np.ndarray) -> np.ndarray:
    """Return ln Γ(x + k) - ln Γ(x), by Stirling's series for large `x`."""
    difference = gammaln(x + k) - gammaln(x)
    if (is_small := x < STIRLING_THRESHOLD).all():
        return difference
    x = np.maximum(x, STIRLING_THRESHOLD)
    stirling = (x + k - 0.5) * np.log1p(k / x) + k * (np.log(x) - 1 - 1 / 12 / x / (x + k))
    return np.where(is_small, difference, stirling)
