"""Test problems with several modes and a known evidence."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy
from scipy.special import gammaln, logsumexp, ndtr

from ..errors import NestkitError
from ..inputs import data
from ..model import Model
from ..results.estimate import Estimate
from .normal import compute_normal_log_density


class BenchmarkModel(Model):
    """A likelihood on the cube from `low` to `high`, with its `exact_log_z` and `n_modes`."""

    def __init__(
        self,
        log_likelihood: Callable[[np.ndarray], np.ndarray],
        ndim: int,
        low: float,
        high: float,
        log_integral: float,
        n_modes: int,
    ) -> None:
        log_density = -ndim * np.log(high - low)
        super().__init__(
            log_likelihood,
            lambda u: low + (high - low) * u,
            ndim,
            vectorized=True,
            log_prior=lambda x: np.where(((x >= low) & (x <= high)).all(-1), log_density, -np.inf),
        )
        self.exact_log_z, self.n_modes = float(log_integral + log_density), n_modes

    def exact(self) -> Estimate:
        return Estimate(log_z=self.exact_log_z, log_z_error=0.0, method="closed form", kind="exact")


def eggbox() -> BenchmarkModel:
    """18 equal modes in 2-D, some truncated by the prior (Feroz, Hobson & Bridges 2009)."""
    side, node_count = 10 * np.pi, 200
    # The square is made of mirror images of one cell, on which the midpoint rule is exact.
    cosines = np.cos((np.arange(node_count) + 0.5) * np.pi / node_count)
    log_integral = logsumexp((2 + np.outer(cosines, cosines)) ** 5) + 2 * np.log(side / node_count)
    return BenchmarkModel(lambda x: (2 + np.cos(x / 2).prod(-1)) ** 5, 2, 0, side, log_integral, 18)


def shells(ndim: int = 2) -> BenchmarkModel:
    """Two thin spherical shells (Feroz, Hobson & Bridges 2009), in 2 to 30 dimensions."""
    if ndim not in range(2, 31):
        raise NestkitError(f"The shells take 2 to 30 dimensions, not {ndim!r}.")
    radius, width, centre = np.array(2.0), np.array(0.1), 3.5 * np.eye(ndim)[0]

    def log_likelihood(x: np.ndarray) -> np.ndarray:
        left, right = (np.linalg.norm(x - c, axis=-1) for c in (-centre, centre))
        return np.logaddexp(
            compute_normal_log_density(left, radius, width),
            compute_normal_log_density(right, radius, width),
        )

    log_area = np.log(2) + ndim / 2 * np.log(np.pi) - gammaln(ndim / 2)
    moment = scipy.stats.norm(radius, width).moment(ndim - 1)
    return BenchmarkModel(log_likelihood, ndim, -7, 7, np.log(2 * moment) + log_area, 2)


def gaussian_mixture(
    centres: Any, sd: Any, weights: Any = 1.0, half_width: float = 10.0
) -> BenchmarkModel:
    """Isotropic Gaussians at the rows of `centres`, on the cube from -half_width to half_width."""
    centres = data.convert_numbers("centres", centres, max_axes=2)
    centres = centres.reshape(len(centres), -1)
    sd = data.convert_broadcast("sd", sd, "centres", len(centres))[:, None]
    weights = data.convert_broadcast("weights", weights, "centres", len(centres))
    bound = float(data.convert_positive("half_width", half_width)[0])
    data.check_elements("centres", centres, np.abs(centres) <= bound, "lies outside the prior")
    log_weights = np.log(weights / weights.sum())

    def log_likelihood(x: np.ndarray) -> np.ndarray:
        terms = log_weights + compute_normal_log_density(x[:, None], centres, sd).sum(-1)
        return np.logaddexp.reduce(terms, -1)

    mass_inside = ndtr((bound - centres) / sd) - ndtr((-bound - centres) / sd)
    log_integral = logsumexp(log_weights + np.log(mass_inside).sum(-1))
    return BenchmarkModel(
        log_likelihood, centres.shape[1], -bound, bound, log_integral, len(centres)
    )
