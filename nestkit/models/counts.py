"""Poisson counts of events, and multinomial counts in categories."""

from typing import Any, ClassVar

import numpy as np
import scipy
from scipy.special import gammaln, xlogy

from ..inputs import data
from ..model.data_id import fingerprint
from ..priors import Dirichlet
from ..priors.distribution import Distribution
from ..priors.univariate import FamilyDistribution
from .plugin import Draws, Plugin


class Poisson(Plugin):
    """counts ~ Poisson(rate × exposure). A gamma or exponential `prior` has a closed form."""

    ranges: ClassVar = {"rate": (0, np.inf)}
    follows_priors = True

    def __init__(self, counts: Any, prior: Any, exposure: Any = 1.0) -> None:
        self.counts = data.convert_counts("counts", counts)
        self.exposure = data.convert_broadcast("exposure", exposure, "counts", len(self.counts))
        self.log_factorials = gammaln(self.counts + 1)
        super().__init__({"rate": prior}, self.counts)
        self.check_shapes((), "rate")

    def log_terms(self, p: Draws) -> np.ndarray:
        mean = p["rate"][:, None] * self.exposure
        return xlogy(self.counts, mean) - mean - self.log_factorials

    def predictive(self, p: Draws, exposure: Any = 1.0, *_: Any) -> Any:
        """Return the distribution of the count in a new `exposure`."""
        exposure, rate = data.align_with_draws(
            data.convert_setting("exposure", exposure), p["rate"]
        )
        return scipy.stats.poisson(exposure * rate)

    def conjugate_posterior(self) -> dict[str, Any] | None:
        gamma = self.get_family_prior("rate", "gamma") or self.get_family_prior("rate", "expon")
        if gamma is None or gamma.loc != 0:
            return super().conjugate_posterior()
        shape = (gamma.shapes[0] if gamma.shapes else 1) + self.counts.sum()
        return {"rate": scipy.stats.gamma(shape, scale=1 / (1 / gamma.scale + self.exposure.sum()))}


class Multinomial(Plugin):
    """counts ~ Multinomial(shares): one count per category, or a table of such rows.

    `prior` is a `Dirichlet`, flat by default, or an array of fixed shares (a point null).
    """

    ranges: ClassVar = {"shares": (0, 1)}
    follows_priors = True

    def __init__(self, counts: Any, prior: Any = None) -> None:
        counts = np.atleast_2d(data.convert_counts("counts", counts, max_axes=2))
        counts = self.counts = counts.T if counts.shape[1] == 1 else counts
        category_count = counts.shape[1]
        # The same data as a Poisson model and, with two categories, a binomial one has them.
        parts = {"table": counts, "observed": counts.ravel()}
        if category_count == 2:
            parts["trials"] = counts.cumsum(1)
        prior = Dirichlet(np.ones(category_count)) if prior is None else prior
        super().__init__({"shares": prior}, counts, data_id=fingerprint(**parts))
        self.check_shapes((category_count,), "shares")
        total = self.draw_prior(8, seed=0)["shares"].sum(1)
        data.check_elements(
            "The sum of the prior's shares", total, abs(total - 1) < 1e-6, "is not 1"
        )

    def log_terms(self, p: Draws) -> np.ndarray:
        return MultinomialCounts(self.counts.sum(1), p["shares"][:, None]).compute_log_density(
            self.counts
        )

    def predictive(self, p: Draws, trials: Any = 1, *_: Any) -> Any:
        """Return the distribution of the counts in each category, in further `trials`."""
        trials = data.convert_setting("trials", trials, data.convert_counts)
        return MultinomialCounts(*data.align_with_draws(trials, p["shares"]))

    def conjugate_posterior(self) -> dict[str, Any] | None:
        if isinstance(prior := self.get_distribution("shares"), Dirichlet):
            return {"shares": Dirichlet(prior.alpha + self.counts.sum(0))}
        return super().conjugate_posterior()


class MultinomialCounts(Distribution):
    """The multinomial distribution, as a sequence of conditional binomials."""

    discrete = True

    def __init__(self, trials: np.ndarray, probabilities: np.ndarray) -> None:
        self.trials, self.probabilities = trials, probabilities
        self.parameter_shape = np.broadcast_shapes(trials.shape, probabilities.shape[:-1])
        self.event_shape, self.width = probabilities.shape[-1:], probabilities.shape[-1] - 1

    def transform(self, z: np.ndarray) -> np.ndarray:
        tail_sums = np.cumsum(self.probabilities[..., ::-1], -1)[..., ::-1]
        conditional = self.probabilities / np.where(tail_sums > 0, tail_sums, 1)
        remaining, counts = np.broadcast_to(self.trials, z.shape[:-1]), []
        for index in range(self.width):
            binomial = FamilyDistribution(
                scipy.stats.binom, (remaining, conditional[..., index]), {}
            )
            counts.append(binomial.compute_quantiles(z[..., index]))
            remaining = remaining - counts[-1]
        return np.stack([*counts, remaining], -1)

    def compute_log_density(self, x: np.ndarray) -> np.ndarray:
        density = gammaln(self.trials + 1) - gammaln(x + 1).sum(-1)
        is_possible = (x.sum(-1) == self.trials) & ((x >= 0) & (x % 1 == 0)).all(-1)
        return np.where(is_possible, density + xlogy(x, self.probabilities).sum(-1), -np.inf)
