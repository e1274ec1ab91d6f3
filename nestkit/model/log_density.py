"""An unnormalised density on R^ndim as a model: a reference prior, and the ratio to it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..inputs.arguments import check_count
from ..inputs.shapes import Shapes
from ..numerics.weights import LOG_2PI
from ..priors.base import check_dimension_limit
from .model import Model

REFERENCE_SCALE = 10.0  # wide enough to meet modes that lie apart, without overflowing exp(x)
TAIL_GROWTH = 2.0  # x = sinh(2 z) has tails heavier than most densities, which bounds the ratio


class ReferencePrior:
    """Normal for Hamiltonian moves, which a linear map suits; otherwise heavy-tailed."""

    periodic: tuple[int, ...] = ()

    def __init__(self, ndim: int, is_normal: bool) -> None:
        self.ndim, self.is_normal = ndim, is_normal
        self.shapes: Shapes = {"x": (ndim,)}
        self.free, self.discrete = np.ones(ndim, bool), np.zeros(ndim, bool)

    def transform(self, z: np.ndarray) -> np.ndarray:
        return REFERENCE_SCALE * z if self.is_normal else np.sinh(TAIL_GROWTH * z)

    def complete_theta(self, free: np.ndarray) -> np.ndarray:
        return free

    def compute_log_density(self, theta: np.ndarray) -> np.ndarray:
        if self.is_normal:
            z, slope = theta / REFERENCE_SCALE, np.array(REFERENCE_SCALE)
        else:
            z, slope = np.arcsinh(theta) / TAIL_GROWTH, TAIL_GROWTH * np.hypot(1, theta)
        return (-0.5 * (z * z + LOG_2PI) - np.log(slope)).sum(1)

    def build_batch_argument(self, theta: np.ndarray) -> np.ndarray:
        return theta.copy()

    build_row_arguments = build_batch_argument


class LogDensityModel(Model):
    """The whole density is the likelihood, under Lebesgue measure."""

    prior: ReferencePrior

    def __init__(self, log_density: Callable[[Any], Any], ndim: int, gradient: Any, **options: Any):
        ndim = check_count("ndim", ndim, 1)
        check_dimension_limit(ndim)
        super().__init__(log_density, {}, **options)
        self.prior = ReferencePrior(ndim, is_normal=gradient is not None)
        self.is_latent_prior_matched = False
        self.set_gradient(gradient)

    def compute_log_prior(self, theta: np.ndarray) -> np.ndarray:
        return np.zeros(len(theta))

    def compute_log_prior_ratio(self, z: np.ndarray) -> np.ndarray:
        return -self.prior.compute_log_density(self.prior.transform(z))

    def compute_gradient(self, z: np.ndarray) -> np.ndarray:
        return REFERENCE_SCALE * self.compute_parameter_gradient(self.prior.transform(z)) + z
