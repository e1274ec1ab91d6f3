"""The map from the latent space to the unit cube, where a uniform prior bends no contour."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from ..numerics.weights import LOG_2PI, log_standard_normal
from .fitting import fit_gaussian
from .mixture import Mixture

MAX_RESOLVED_LATENT = 8.0  # beyond it, 1 - u rounds to zero
MAX_CUBE_LATENT = 6.0  # beyond it, 1 - u has fewer than seven digits


@dataclass(frozen=True)
class UnitCubeMap:
    """The normal CDF on each axis. Past a finite `tail_start` it is linear, and so unbounded."""

    tail_start: float = np.inf

    def map_points(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        inner = np.clip(z, -self.tail_start, self.tail_start)
        log_slopes = -0.5 * (inner * inner + LOG_2PI)
        return ndtr(inner) + (z - inner) * np.exp(log_slopes), log_slopes.sum(1)

    def invert_points(self, x: np.ndarray) -> np.ndarray:
        if self.tail_start == np.inf:
            return ndtri(np.clip(x, 1e-300, 1 - 1e-16))
        inner = np.clip(x, ndtr(-self.tail_start), ndtr(self.tail_start))
        return ndtri(inner) + (x - inner) * np.exp(0.5 * (self.tail_start**2 + LOG_2PI))


@dataclass(frozen=True)
class PartialCubeMap:
    """The normal CDF on the listed `axes`, which are circles if `is_periodic`."""

    axes: tuple[int, ...]
    is_periodic: bool = False

    def map_points(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        x, selected = z.copy(), z[:, list(self.axes)]
        x[:, list(self.axes)] = ndtr(selected)
        return x, log_standard_normal(np.clip(selected, -MAX_RESOLVED_LATENT, MAX_RESOLVED_LATENT))

    def invert_points(self, x: np.ndarray) -> np.ndarray:
        z, selected = x.copy(), x[:, list(self.axes)]
        wrapped = selected % 1 if self.is_periodic else selected
        z[:, list(self.axes)] = UnitCubeMap().invert_points(wrapped)
        return z

    def compute_slopes(self, z: np.ndarray) -> np.ndarray:
        axes, slopes = list(self.axes), np.ones_like(z)
        slopes[:, axes] = np.exp(-0.5 * (np.minimum(z[:, axes] ** 2, MAX_CUBE_LATENT**2) + LOG_2PI))
        return slopes

    def linearise(self, mixture: Mixture) -> Mixture:
        """Map a latent mixture, to first order."""
        means = self.map_points(mixture.means)[0]
        factors = self.compute_slopes(mixture.means)[:, :, None] * mixture.factors
        return Mixture(mixture.weights, means, factors, periodic=self.axes * self.is_periodic)


def exceeds_cube_precision(z: np.ndarray) -> bool:
    return bool(np.abs(z).max() > MAX_CUBE_LATENT)


def fits_better_in_cube(z: np.ndarray, weights: np.ndarray) -> bool:
    """Return True if a Gaussian truncated to the cube fits better than a latent Gaussian."""
    if exceeds_cube_precision(z):
        return False
    cube, latent = fit_gaussian(ndtr(z), weights), fit_gaussian(z, weights)
    mean, sd = cube.means[0], np.linalg.norm(cube.factors[0], axis=1)
    log_mass_inside = np.log(ndtr((1 - mean) / sd) - ndtr(-mean / sd)).sum()
    gain = cube.log_coefficients - latent.log_coefficients - log_mass_inside
    return bool(gain + np.average(log_standard_normal(z), weights=weights) > 0)
