"""A mixture around the live points, in whichever coordinates make their contour simplest."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from ..numerics.weights import log_standard_normal
from .mixture import Mixture
from .protocol import apply_transform
from .triangular_map import TriangularMap
from .unit_cube import UnitCubeMap


@dataclass(frozen=True, eq=False)
class TransformedMixture:
    """Coordinates `x` are the unit cube's or the latent ones. `mixture` fits `transport_map(x)`.

    `age` counts the updates since the last full fit, whose bound had the cost `initial_cost`.
    """

    mixture: Mixture
    in_cube: bool = False
    transport_map: TriangularMap | None = None
    age: int = 0
    initial_cost: float = 0.0

    def to_coordinates(self, z: np.ndarray) -> np.ndarray:
        return ndtr(z) if self.in_cube else z

    def to_latent(self, x: np.ndarray) -> np.ndarray:
        return UnitCubeMap().invert_points(x) if self.in_cube else x

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Return those of `count` draws that lie in the prior's support."""
        x = self.mixture.draw(count, rng)
        x = self.transport_map.invert_points(x) if self.transport_map else x
        return x[(np.abs(x - 0.5) < 0.5).all(1)] if self.in_cube else x

    def transform(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray | float]:
        """Return the points in the mixture's space, and the ln prior density there."""
        y, log_jacobian = apply_transform(self.transport_map, x)
        return y, (0.0 if self.in_cube else log_standard_normal(x)) - log_jacobian

    def compute_log_ratios(self, x: np.ndarray) -> np.ndarray:
        """Return ln(prior / mixture)."""
        y, log_prior = self.transform(x)
        return log_prior - self.mixture.compute_log_density(y)

    def compute_prior_slice(
        self, x: np.ndarray, direction: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the ends of a slice of the prior along each line, in closed form."""
        if self.in_cube:
            inverse = 1 / (direction + 1e-300)
            centres, half_widths = (0.5 - x) * inverse, 0.5 * np.abs(inverse)
            return (centres - half_widths).max(1), (centres + half_widths).min(1)
        squared_norm = np.einsum("ij,ij->i", direction, direction)
        centre = -np.einsum("ij,ij->i", direction, x) / squared_norm
        half_width = np.sqrt(centre * centre + 2 * rng.standard_exponential(len(x)) / squared_norm)
        return centre - half_width, centre + half_width
