"""The mapping between named scalar or array parameters and the columns of a flat array."""

import math
from collections.abc import Mapping

import numpy as np

Shapes = Mapping[str, tuple[int, ...]]


def get_column_names(shapes: Shapes) -> list[str]:
    """Return one name per column: `mu`, `effect[0]`, `effect[1]`."""
    return [
        f"{name}[{','.join(map(str, index))}]" if index else name
        for name, shape in shapes.items()
        for index in np.ndindex(shape)
    ]


def unpack(shapes: Shapes, theta: np.ndarray) -> dict[str, np.ndarray]:
    """Split rows of theta into arrays by name, each with a leading batch axis."""
    values, start = {}, 0
    for name, shape in shapes.items():
        stop = start + math.prod(shape)
        values[name] = theta[:, start:stop].reshape(len(theta), *shape)
        start = stop
    return values


def describe_point(shapes: Shapes, point: np.ndarray) -> str:
    """Format one point for an error message, at full precision so that it can be reproduced."""
    return ", ".join(f"{n}={float(v)!r}" for n, v in zip(get_column_names(shapes), point))
