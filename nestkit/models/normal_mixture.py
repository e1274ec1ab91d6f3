"""A finite mixture of normal distributions."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
import scipy

from ..errors import NestkitError
from ..inputs import data
from ..inputs.arguments import check_count, check_number
from ..priors import IID, Dirichlet, Mixture, Ordered
from .normal import compute_normal_log_density
from .plugin import POSITIVE, Draws, Plugin

MAX_COMPONENTS = 50  # 149 parameters, within the limit of the nested sampler


class NormalMixture(Plugin):
    """y ~ Σ weights[k] N(mean[k], sd[k]²), with `n_components` terms.

    `mean` is the prior of each mean. The means are sorted, which removes label switching and
    leaves ln Z unchanged. `sd` is the prior of each sd, or a known value; with `shared_sd` all
    components have the same one. The weights are Dirichlet with equal `concentration`.
    """

    ranges: ClassVar = {"sd": POSITIVE, "weights": (0, 1)}

    def __init__(
        self,
        y: Any,
        n_components: int,
        mean: Any,
        sd: Any,
        *,
        shared_sd: bool = False,
        concentration: float = 1.0,
    ) -> None:
        self.y = data.convert_numbers("y", y)
        count = self.n_components = check_count("n_components", n_components, 1, MAX_COMPONENTS)
        concentrations = np.full(count, check_number("concentration", concentration, 1e-3))
        try:
            means = Ordered(mean, count)
        except NestkitError as exception:
            raise NestkitError(f"mean must be a univariate prior. {exception}") from None
        priors = {
            "mean": means,
            "sd": sd if shared_sd else IID(sd, count),
            "weights": Dirichlet(concentrations) if count > 1 else np.ones(1),
        }
        super().__init__(priors, self.y)
        self._check_components()

    def with_priors(self, priors: Mapping[str, Any]) -> Self:
        model = super().with_priors(priors)
        model._check_components()
        return model

    def log_terms(self, p: Draws) -> np.ndarray:
        weights, mean, sd = (values[..., None] for values in self._get_components(p))
        with np.errstate(divide="ignore"):
            terms = compute_normal_log_density(self.y, mean, sd) + np.log(weights)
            # In place, because SciPy's logsumexp takes several times as long.
            largest = np.maximum(terms.max(0), -np.finfo(float).max)
            terms -= largest
            return np.log(np.exp(terms, out=terms).sum(0)) + largest

    def predictive(self, p: Draws, *_: Any) -> Any:
        """Return the distribution of a new observation."""
        weights, mean, sd = self._get_components(p)
        return Mixture([scipy.stats.norm(*pair) for pair in zip(mean, sd)], list(weights))

    def _get_components(self, p: Draws) -> tuple[np.ndarray, ...]:
        """Return the weights, means and sds, each as (components, draws)."""
        return tuple(np.broadcast_arrays(p["weights"].T, p["mean"].T, p["sd"].T))

    def _check_components(self) -> None:
        self.check_shapes((self.n_components,), "mean", "weights")
        self.check_shapes((self.n_components,) if self.shapes["sd"] else (), "sd")
