"""The likelihoods of binomial and Poisson responses, as functions of the linear predictor."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import scipy

from ...errors import NestkitError
from ...inputs import data

MAX_EXPONENT = 300.0  # keeps squares finite


class Response(ABC):
    """An exponential family with its canonical link. `sizes` are the trials or exposures.

    The `null_` values are of the intercept-only model: its fit, each row's Fisher information
    there, and the integral of its likelihood over the intercept.
    """

    y: np.ndarray
    sizes: np.ndarray
    sample_size: float
    null_intercept: float
    null_weights: np.ndarray
    null_log_z: float

    def compute_log_likelihoods(self, predictor: np.ndarray) -> np.ndarray:
        """Return ln L less a constant, for a `predictor` with the rows on its last axis."""
        return predictor @ self.y - self.compute_cumulants(predictor) @ self.sizes

    @abstractmethod
    def compute_cumulants(self, predictor: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def compute_moments(self, predictor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the means and variances of `y`."""

    @abstractmethod
    def build_predictive(self, predictor: np.ndarray, sizes: Any) -> Any: ...


class BinomialResponse(Response):
    """Successes in `trials`, with the logit link."""

    def __init__(self, y: np.ndarray, trials: Any) -> None:
        self.y = data.convert_counts("y", y)
        trials = 1 if trials is None else trials
        self.sizes = data.convert_broadcast("trials", trials, "y", len(y), data.convert_counts)
        data.check_elements("trials", self.sizes, self.sizes > 0, "must be positive")
        data.check_elements("y", self.y, self.y <= self.sizes, "is more than trials, 1 by default")
        self.sample_size = self.sizes.sum()
        rate = self.y.sum() / self.sample_size
        if rate in (0, 1):
            raise NestkitError(f"y has no {'failures' if rate else 'successes'} to explain.")
        self.null_intercept = np.log(rate / (1 - rate))
        self.null_weights = self.sizes * rate * (1 - rate)
        self.null_log_z = scipy.special.betaln(self.y.sum(), self.sample_size - self.y.sum())

    def compute_cumulants(self, predictor: np.ndarray) -> np.ndarray:
        return np.maximum(predictor, 0) + np.log1p(np.exp(-np.abs(predictor)))

    def compute_moments(self, predictor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        odds_against = np.exp(np.minimum(-predictor, MAX_EXPONENT))
        rates = 1 / (1 + odds_against)
        means = self.sizes * rates
        return means, means * rates * odds_against

    def build_predictive(self, predictor: np.ndarray, sizes: Any) -> Any:
        return scipy.stats.binom(data.convert_counts("size", sizes), scipy.special.expit(predictor))


class PoissonResponse(Response):
    """Counts whose mean is proportional to `exposure`, with the log link."""

    def __init__(self, y: np.ndarray, exposure: Any) -> None:
        self.y, self.sample_size = data.convert_counts("y", y), len(y)
        exposure = 1 if exposure is None else exposure
        self.sizes = data.convert_broadcast("exposure", exposure, "y", len(y))
        if not self.y.any():
            raise NestkitError("y has no counts above zero to explain.")
        self.null_intercept = np.log(self.y.sum() / self.sizes.sum())
        self.null_weights = self.sizes * np.exp(self.null_intercept)
        self.null_log_z = scipy.special.gammaln(self.y.sum()) - self.y.sum() * np.log(
            self.sizes.sum()
        )

    def compute_cumulants(self, predictor: np.ndarray) -> np.ndarray:
        return np.exp(np.minimum(predictor, MAX_EXPONENT))

    def compute_moments(self, predictor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        means = self.sizes * self.compute_cumulants(predictor)
        return means, means

    def build_predictive(self, predictor: np.ndarray, sizes: Any) -> Any:
        return scipy.stats.poisson(data.convert_positive("size", sizes) * np.exp(predictor))
