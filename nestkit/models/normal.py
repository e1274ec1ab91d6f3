"""Observations of one mean with known normal noise."""

from typing import Any

import numpy as np
import scipy

from ..inputs import data
from ..numerics.weights import LOG_2PI
from .plugin import Draws, Plugin


def compute_normal_log_density(y: np.ndarray, mean: np.ndarray, sd: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):  # L = 0, far out in a heavy-tailed prior
        return -0.5 * np.square((y - mean) / sd) - (np.log(sd) + 0.5 * LOG_2PI)


class NormalMean(Plugin):
    """y ~ N(mean, sd²). A normal `prior`, or a number (a point null), has a closed form."""

    follows_priors = True

    def __init__(self, y: Any, sd: Any, prior: Any) -> None:
        self.y = data.convert_numbers("y", y)
        self.sd = data.convert_broadcast("sd", sd, "y", len(self.y))
        super().__init__({"mean": prior}, self.y)
        self.check_shapes((), "mean")

    def log_terms(self, p: Draws) -> np.ndarray:
        return compute_normal_log_density(self.y, p["mean"][:, None], self.sd)

    def predictive(self, p: Draws, sd: Any = None, *_: Any) -> Any:
        """Return the distribution of a new observation with noise `sd`."""
        sd, mean = data.align_with_draws(data.convert_new_sd(sd, self.sd), p["mean"])
        return scipy.stats.norm(mean, sd)

    def conjugate_posterior(self) -> dict[str, Any] | None:
        prior = self.get_family_prior("mean", "norm")
        if prior is None:
            return super().conjugate_posterior()
        values, sd = np.append(self.y, prior.loc), np.append(self.sd, prior.scale)
        weights = (sd.min() / sd) ** 2
        mean = np.average(values, weights=weights)
        return {"mean": scipy.stats.norm(mean, sd.min() / np.sqrt(weights.sum()))}


def point_null(
    y: Any, sd: Any, tau: float, *, xi: float | None = None, null: float = 0.0
) -> dict[str, NormalMean]:
    """Return the models "null", mean = `null`, and "alternative", mean ~ N(xi, tau²).

    `xi` equals `null` by default.
    """
    prior = scipy.stats.norm(null if xi is None else xi, tau)
    return {"null": NormalMean(y, sd, null), "alternative": NormalMean(y, sd, prior)}
