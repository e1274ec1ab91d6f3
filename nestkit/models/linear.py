"""Linear regression with a conjugate prior."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import scipy

from ..errors import NestkitError
from ..inputs import data
from ..priors import MultivariateNormal, stretch
from ..priors.distribution import Distribution
from .normal import compute_normal_log_density
from .plugin import POSITIVE, Draws, Plugin
from .predictors import Predictors


class LinearRegression(Plugin):
    """y ~ N(design @ coefficients, noise). Put a column of ones in `design` for an intercept.

    With a known `sd`, coefficients ~ N(mean, cov). With a prior for the noise `variance` instead,
    coefficients ~ N(mean, variance × cov), and `stats.invgamma` has a closed form. `cov` is one
    variance, one for each column, or a matrix. The columns of a dict or a data frame are matched
    by name in predictions and averages.
    """

    ranges: ClassVar = {"variance": POSITIVE}
    follows_priors = True

    def __init__(
        self,
        design: Any,
        y: Any,
        *,
        cov: Any,
        mean: Any = 0.0,
        sd: Any = None,
        variance: Any = None,
    ) -> None:
        self.y = data.convert_numbers("y", y)
        self.predictors = Predictors("design", design, self.y)
        self.design = self.predictors.values.reshape(len(self.y), -1)
        if (sd is None) == (variance is None):
            raise NestkitError("Give either sd, the known noise, or variance, a prior for it.")
        column_count, sort_by_name = self.design.shape[1], self.predictors.sort_by_name
        mean = data.convert_broadcast(
            "mean", sort_by_name(mean), "a row of design", column_count, data.convert_numbers
        )
        if np.ndim(cov := sort_by_name(cov)) < 2:
            cov = np.diag(data.convert_broadcast("cov", cov, "a row of design", column_count))
        prior = MultivariateNormal(mean, cov)
        self.sd = data.convert_broadcast("sd", 1.0 if sd is None else sd, "y", len(self.y))
        if variance is None:
            super().__init__({"coefficients": prior}, self.y)
        else:
            priors = {"variance": variance, "coefficients": VarianceScaledPrior(prior)}
            super().__init__(priors, self.y)
            self.check_shapes((), "variance")
        self.label_elements("coefficients", self.predictors.labels)

    def log_terms(self, p: Draws) -> np.ndarray:
        sd = np.sqrt(p["variance"])[:, None] if "variance" in p else self.sd
        return compute_normal_log_density(self.y, p["coefficients"] @ self.design.T, sd)

    def predictive(self, p: Draws, design: Any = None, sd: Any = None, *_: Any) -> Any:
        """Return the distribution of y at the rows of `design`; by default the fitted rows."""
        column_count = self.design.shape[1]
        rows = self.design if design is None else self.predictors.convert(design)
        rows = rows.reshape(-1, 1) if column_count == rows.ndim == 1 else np.atleast_2d(rows)
        if rows.shape[1] != column_count:
            raise NestkitError(f"The new design has {rows.shape[1]} columns, not {column_count}.")
        if "variance" in p:
            sd = np.sqrt(p["variance"])[:, None]
        elif design is None and sd is None:
            sd = self.sd
        else:
            sd = data.convert_new_sd(sd, self.sd, len(rows))
        return scipy.stats.norm(p["coefficients"] @ rows.T, sd)

    def conjugate_posterior(self) -> dict[str, Any] | None:
        if "variance" not in self.priors:
            if type(prior := self.get_distribution("coefficients")) is MultivariateNormal:
                return {"coefficients": self._update_prior(prior)[0]}
        elif isinstance(scaled_prior := self.priors["coefficients"], VarianceScaledPrior):
            unit_posterior, residual_sum = self._update_prior(scaled_prior.unit_normal)
            posterior: dict[str, Any] = {"coefficients": VarianceScaledPrior(unit_posterior)}
            if self.is_fixed("variance"):
                return posterior
            if (noise := self.get_family_prior("variance", "invgamma")) and noise.loc == 0:
                shape, scale = noise.shapes[0] + len(self.y) / 2, noise.scale + residual_sum / 2
                return {**posterior, "variance": scipy.stats.invgamma(shape, scale=scale)}
        return super().conjugate_posterior()

    def _update_prior(self, prior: MultivariateNormal) -> tuple[MultivariateNormal, float]:
        """Return the posterior and the penalised residual sum of squares.

        QR avoids the squared condition number of XᵀX.
        """
        k = prior.width
        rows = np.column_stack([self.design @ prior.root, self.y - self.design @ prior.mean])
        r = np.linalg.qr(np.vstack([rows / self.sd[:, None], np.eye(k, k + 1)]), "r")
        root = prior.root @ scipy.linalg.solve_triangular(r[:k, :k], np.eye(k))
        return prior.with_parameters(prior.mean + root @ r[:k, k], root), float(r[k, k] ** 2)


@dataclass(frozen=True)
class VarianceScaledPrior:
    """The dependent prior `unit_normal`, with its covariance multiplied by the noise variance."""

    unit_normal: MultivariateNormal

    def __call__(self, p: Draws) -> ScaledNormal:
        return ScaledNormal(self.unit_normal, np.sqrt(p["variance"]))

    def stretch(self, factor: float) -> VarianceScaledPrior:
        return VarianceScaledPrior(stretch(self.unit_normal, factor))


class ScaledNormal(Distribution):
    """A multivariate normal at a batch of scales, which share one covariance factor."""

    def __init__(self, normal: MultivariateNormal, scale: np.ndarray) -> None:
        self.mean, self.scale, self.parameter_shape = normal.mean, scale[:, None], scale.shape
        self.centred = normal.with_parameters(np.zeros_like(normal.mean), normal.root)
        self.event_shape, self.width = normal.event_shape, normal.width

    @property
    def free(self) -> np.ndarray:
        return self.centred.free

    def transform(self, z: np.ndarray) -> np.ndarray:
        return self.mean + self.scale * self.centred.transform(z)

    def compute_log_density(self, x: np.ndarray) -> np.ndarray:
        log_jacobian = self.width * np.log(self.scale[:, 0])
        return self.centred.compute_log_density((x - self.mean) / self.scale) - log_jacobian

    def complete(self, x: np.ndarray) -> np.ndarray:
        return np.where(self.free, x, self.mean + self.centred.complete(x - self.mean))
