"""Normal estimates of effects that are drawn from one population, as in the eight schools."""

from typing import Any, ClassVar

import numpy as np
import scipy

from ..inputs import data
from ..priors import IID
from ..selection.prediction import Prediction, check_posterior, predict
from .groups import Groups, compute_marginal_moments, draw_hyperparameters, label_groups
from .normal import compute_normal_log_density
from .plugin import Draws, Plugin


class HierarchicalNormal(Plugin):
    """y[j] ~ N(effect[j], sd[j]²), effect[j] ~ N(mu, tau²), with priors for `mu` and `tau`.

    The effects are integrated out, unless `integrate=False`. `tau=0` pools the groups.
    """

    ranges: ClassVar = {"tau": (0, np.inf)}

    def __init__(self, y: Any, sd: Any, mu: Any, tau: Any, *, integrate: bool = True) -> None:
        self.y, self.integrate = data.convert_numbers("y", y), integrate
        self.sd = data.convert_broadcast("sd", sd, "y", len(self.y))
        priors = {"mu": mu, "tau": tau}
        if not integrate:
            priors["effect"] = IID(_build_population, len(self.y))
        super().__init__(priors, self.y)
        self.check_shapes((), "mu", "tau")
        if not integrate:
            self.label_elements("effect", label_groups(self.y))

    def log_terms(self, p: Draws) -> np.ndarray:
        if not self.integrate:
            return compute_normal_log_density(self.y, p["effect"], self.sd)
        total_sd = np.hypot(p["tau"][:, None], self.sd)
        return compute_normal_log_density(self.y, p["mu"][:, None], total_sd)

    def predictive(self, p: Draws, sd: Any = None, *_: Any) -> Any:
        """Return the distribution of the estimate from a new group, whose noise is `sd`."""
        sd, mu, tau = data.align_with_draws(data.convert_new_sd(sd, self.sd), p["mu"], p["tau"])
        return scipy.stats.norm(mu, np.hypot(tau, sd))

    def groups(self, result: Any, *, n: int = 4000, seed: int | None = None) -> Groups:
        """Return each group's effect, from its conditional normal at `n` draws of (mu, tau)."""
        p, rng = draw_hyperparameters(self, result, n, seed)
        mu, tau = p["mu"][:, None], p["tau"][:, None]
        data_weight = (tau / np.hypot(tau, self.sd)) ** 2
        mean, variance = mu + data_weight * (self.y - mu), data_weight * self.sd**2
        return Groups(
            self.y, *compute_marginal_moments(mean, variance), rng.normal(mean, variance**0.5)
        )

    def new_group(self, result: Any, *, n: int = 4000, seed: int | None = None) -> Prediction:
        """Return the distribution of the effect in a new group."""
        return predict(_build_population, check_posterior(result, self), (), n, seed)

    def get_sensitivity_priors(self) -> dict[str, Any]:
        """The population counts as a prior only if no hyperprior sets its width."""
        priors = {name: self.priors[name] for name in ("mu", "tau")}
        if self.is_fixed("tau") and self.priors["tau"] > 0:
            priors["effect"] = _build_population
        return priors

    def stretch_prior(self, name: str, factor: float) -> dict[str, Any]:
        if name == "effect" and self.is_fixed("tau"):
            return {"tau": self.priors["tau"] * factor}
        return super().stretch_prior(name, factor)


def _build_population(p: Draws) -> Any:
    return scipy.stats.norm(p["mu"], np.maximum(p["tau"], 1e-300))
