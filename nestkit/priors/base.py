"""The `Prior` protocol."""

from collections.abc import Iterable
from typing import Any, Protocol

import numpy as np

from ..errors import NestkitError
from ..inputs.shapes import Shapes

MAX_DIMENSIONS = 10_000  # of a model; each sampler has its own, lower limit
TRIAL_POINT_COUNT = 23  # a prime, so that the batch axis is unlikely to match a parameter's size


class Prior(Protocol):
    """A map from z ~ N(0, I) in `ndim` dimensions to rows of flat parameters, theta.

    `shapes` names theta's columns, fixed and derived values included. `periodic` lists the latent
    coordinates that wrap around. `free` marks the columns that are coordinates of the prior's
    density, and `discrete` those of them that have point masses.
    """

    ndim: int
    shapes: Shapes
    periodic: tuple[int, ...]
    free: np.ndarray
    discrete: np.ndarray

    def transform(self, z: np.ndarray) -> np.ndarray: ...

    def complete_theta(self, free: np.ndarray) -> np.ndarray:
        """Return full rows of theta from their free columns."""

    def compute_log_density(self, theta: np.ndarray) -> np.ndarray:
        """Return the log density of theta's free columns."""

    def build_batch_argument(self, theta: np.ndarray) -> Any:
        """Return a copy of theta as the argument of a vectorised user function."""

    def build_row_arguments(self, theta: np.ndarray) -> Iterable[Any]:
        """Return a copy of each row as the argument of a scalar user function."""


def check_dimension_limit(ndim: int) -> None:
    if ndim > MAX_DIMENSIONS:
        raise NestkitError(
            f"The model has at least {ndim:,} free parameters and nestkit supports at most "
            f"{MAX_DIMENSIONS:,}. Marginalise some of them analytically."
        )
