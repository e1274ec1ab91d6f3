"""Regression with any mean function and normal noise."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np
import scipy

from ..errors import NestkitError
from ..inputs import data
from ..inputs.user_functions import convert_to_floats
from .normal import compute_normal_log_density
from .plugin import POSITIVE, Draws, Plugin
from .predictors import Predictors


class Regression(Plugin):
    """y ~ N(mean(x, p), sd²). The noise is `sd`, or else a parameter "sd" among the `priors`.

    Each value in `p` has shape (batch, 1), to broadcast against x: `lambda x, p: p["a"] * x`.
    Element i of a vector is `p["c"][..., i]`. Other options go to `Model`.
    """

    ranges: ClassVar = {"sd": POSITIVE}

    def __init__(
        self,
        x: Any,
        y: Any,
        mean: Callable[[np.ndarray, Draws], Any],
        priors: Mapping[str, Any],
        sd: Any = None,
        **options: Any,
    ) -> None:
        self.y, self.mean = data.convert_numbers("y", y), mean
        self.predictors = Predictors("x", x, self.y)
        self.x = self.predictors.values
        if not callable(mean):
            raise NestkitError(f"mean must be a function of (x, p), not {mean!r:.60}.")
        # With no parameters, one fixed value tells the likelihood the batch size.
        super().__init__(priors or {"nothing": 0.0}, self.y, **options)
        if (sd is None) != ("sd" in self.priors):
            raise NestkitError("Give the noise once: as sd=, or as a prior named 'sd'.")
        self.sd = None if sd is None else data.convert_broadcast("sd", sd, "y", len(self.y))
        if sd is None:
            self.check_shapes((), "sd")

    def curve(self, p: Draws, x: Any) -> np.ndarray:
        """Return the mean function at each of the draws `p`, as (draws, points)."""
        x = data.convert_numbers("x", self.predictors.convert(x), max_axes=self.x.ndim)
        return self._compute_mean(p, np.atleast_2d(x) if self.x.ndim == 2 else x)

    def log_terms(self, p: Draws) -> np.ndarray:
        sd = p["sd"][:, None] if self.sd is None else self.sd
        return compute_normal_log_density(self.y, self._compute_mean(p, self.x.copy()), sd)

    def predictive(self, p: Draws, x: Any = None, sd: Any = None, *_: Any) -> Any:
        """Return the distribution of y at `x`; by default the fitted x."""
        mean = self.curve(p, self.x if x is None else x)
        if sd is None and self.sd is None:
            sd = p["sd"][:, None]
        elif sd is None and x is None:
            sd = self.sd
        else:
            sd = data.convert_new_sd(sd, self.sd, mean.shape[1])
        return scipy.stats.norm(mean, sd)

    def _compute_mean(self, p: Draws, x: np.ndarray) -> np.ndarray:
        draw_count = len(next(iter(p.values())))
        values = convert_to_floats(
            self.mean(x, {k: v[:, None] for k, v in p.items()}), "mean function"
        )
        if values.shape not in ((), (len(x),), (draw_count, 1), (draw_count, len(x))):
            raise NestkitError(
                f"For {draw_count} draws and {len(x)} points the mean function returned shape "
                f"{values.shape}. Each parameter has shape (draws, 1), and the result must "
                "broadcast to (draws, points)."
            )
        return np.broadcast_to(values, (draw_count, len(x)))
