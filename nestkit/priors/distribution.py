"""One distribution of a named prior, as a map from standard normal variates."""

import math
from abc import ABC, abstractmethod
from numbers import Integral
from typing import Any

import numpy as np

from ..errors import NestkitError

NO_EVIDENCE = "Without a proper prior the evidence does not exist."


class InvalidPriorError(NestkitError):
    """An invalid prior. The message continues a sentence that begins "The prior of 'x'"."""


class Distribution(ABC):
    """A distribution, or an array of them with `parameter_shape`.

    One value has `event_shape` and takes `width` latent coordinates. Parameters broadcast against
    the leading axes of the arguments. Invalid parameters give NaN.
    """

    parameter_shape: tuple[int, ...] = ()
    event_shape: tuple[int, ...] = ()
    width = 1
    discrete = False
    periodic = False

    @abstractmethod
    def transform(self, z: np.ndarray) -> np.ndarray:
        """Map (..., width) latent coordinates to (..., *event_shape) values."""

    @abstractmethod
    def compute_log_density(self, x: np.ndarray) -> np.ndarray:
        """Return the log density of the free elements of (..., *event_shape) values."""

    @property
    def free(self) -> np.ndarray:
        """Mask of the elements of a value that are coordinates of the density."""
        return np.ones(math.prod(self.event_shape), bool)

    def complete(self, x: np.ndarray) -> np.ndarray:
        """Compute the elements that are not free from those that are."""
        return x


class Univariate(Distribution):
    """A scalar distribution, whose value increases with its latent coordinate."""

    @abstractmethod
    def compute_quantiles(self, z: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def support(self) -> tuple[np.ndarray, np.ndarray]: ...

    def transform(self, z: np.ndarray) -> np.ndarray:
        return self.compute_quantiles(z[..., 0])


class PointMass(Distribution):
    """A value that is fixed, or derived from earlier ones."""

    width = 0

    def __init__(self, value: np.ndarray) -> None:
        self.value, self.parameter_shape = value, value.shape

    def transform(self, z: np.ndarray) -> np.ndarray:
        return np.broadcast_to(self.value, z.shape[:-1])

    def compute_log_density(self, x: np.ndarray) -> np.ndarray:
        return np.zeros(x.shape)

    @property
    def free(self) -> np.ndarray:
        return np.zeros(1, bool)

    def complete(self, x: np.ndarray) -> np.ndarray:
        return np.broadcast_to(self.value, x.shape)


def check_size(size: Any, owner: str, minimum: int = 1) -> int:
    if not isinstance(size, Integral) or isinstance(size, bool) or int(size) < minimum:
        raise NestkitError(
            f"The size of {owner} must be an integer of at least {minimum}, not {size!r}."
        )
    return int(size)
