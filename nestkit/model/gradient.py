"""Gradients in the latent space: the chain rule through the prior, and the check of a user's."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ..errors import NestkitError
from ..inputs.shapes import Shapes
from ..priors.base import Prior

DIFFERENCE_STEP = 1e-5  # in z; central differences are then accurate to about 1e-10
MAX_CHUNK_VALUES = 2**20  # of the points that are evaluated in one batch


def differentiate_numerically(
    function: Callable[[np.ndarray], np.ndarray], z: np.ndarray, step: float = DIFFERENCE_STEP
) -> np.ndarray:
    """Return the gradient of a batched scalar function at each row, by central differences."""
    offsets = step * np.vstack([np.eye(z.shape[1]), -np.eye(z.shape[1])])
    chunks = np.array_split(z, min(len(z), -(-len(z) * offsets.size // MAX_CHUNK_VALUES)))
    values = [function((rows[:, None] + offsets).reshape(-1, z.shape[1])) for rows in chunks]
    above, below = np.hsplit(np.concatenate(values).reshape(len(z), -1), 2)
    with np.errstate(all="ignore"):
        return (above - below) / (2 * step)


class PriorJacobian:
    """Products with the Jacobian of `prior.transform`, by differences along groups of coordinates.

    Coordinates that move disjoint parameters share a difference (Curtis, Powell & Reid 1974), so
    independent priors take two transforms in any dimension.
    """

    def __init__(self, prior: Prior) -> None:
        self.prior = prior
        self.groups: list[np.ndarray] = []  # the coordinate that moves each parameter, or -1
        is_moved = np.zeros((prior.ndim, len(prior.free)), bool)
        for z in np.random.default_rng(0).standard_normal((2, prior.ndim)):
            theta = prior.transform(np.vstack([z + 0.1 * np.eye(prior.ndim), z]))
            is_moved |= theta[:-1] != theta[-1]
        for coordinate, moved in enumerate(is_moved):
            group = next((group for group in self.groups if (group[moved] < 0).all()), None)
            if group is None:
                self.groups.append(group := np.full(len(moved), -1))
            group[moved] = coordinate

    def pull_back(self, z: np.ndarray, theta_gradient: np.ndarray) -> np.ndarray:
        gradient = np.zeros_like(z)
        for group in self.groups:
            columns = np.flatnonzero(group >= 0)
            offset = DIFFERENCE_STEP * np.isin(np.arange(z.shape[1]), group)
            with np.errstate(all="ignore"):
                change = self.prior.transform(z + offset) - self.prior.transform(z - offset)
                terms = np.where(theta_gradient != 0, theta_gradient * change, 0)[:, columns]
            np.add.at(gradient.T, group[columns], terms.T)
        return gradient / (2 * DIFFERENCE_STEP)


def flatten_gradient(gradient: Any, argument: Any, shapes: Shapes) -> np.ndarray:
    """Convert the gradient at one point or a batch to columns. A dict may omit zero entries."""
    if not isinstance(argument, Mapping):
        if np.shape(gradient) != argument.shape:
            raise NestkitError(
                f"gradient was given shape {argument.shape} and must return the same, not "
                f"{np.shape(gradient)}."
            )
        return gradient
    if not isinstance(gradient, Mapping) or not gradient.keys() <= shapes.keys():
        raise NestkitError(
            f"With named priors, gradient must return a dict with keys among {list(shapes)}, "
            f"not {gradient!r:.80}."
        )
    columns = []
    for name, shape in shapes.items():
        full_shape = np.shape(argument[name])
        if name in gradient and np.shape(gradient[name]) != full_shape:
            raise NestkitError(
                f"gradient[{name!r}] must have shape {full_shape}, not {np.shape(gradient[name])}."
            )
        batch_shape = full_shape[: len(full_shape) - len(shape)]
        columns.append(np.broadcast_to(gradient.get(name, 0), full_shape).reshape(*batch_shape, -1))
    return np.concatenate(columns, -1)
