"""The interfaces of maps and densities. Points are rows, in the latent space unless stated."""

from typing import Protocol

import numpy as np

EXTRA_UNIFORM_COUNT = 2  # beyond one per dimension: for the component, and for its tail


class Transform(Protocol):
    """A bijection."""

    def map_points(self, z: np.ndarray, /) -> tuple[np.ndarray, np.ndarray]:
        """Return the mapped points and ln of the Jacobian determinant at each."""

    def invert_points(self, y: np.ndarray, /) -> np.ndarray: ...


class Proposal(Protocol):
    """A normalised density that can be sampled by quasi-Monte Carlo."""

    def map_uniforms(self, uniforms: np.ndarray, /) -> np.ndarray:
        """Turn rows of `ndim + EXTRA_UNIFORM_COUNT` uniform numbers into draws."""

    def compute_log_density(self, z: np.ndarray, /) -> np.ndarray: ...


def apply_transform(
    transform: Transform | None, z: np.ndarray
) -> tuple[np.ndarray, np.ndarray | float]:
    """Return `transform.map_points(z)`, where None is the identity."""
    return transform.map_points(z) if transform else (z, 0.0)
