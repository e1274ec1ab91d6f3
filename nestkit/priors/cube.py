"""A prior stated as a transform of the unit cube."""

from collections.abc import Callable, Iterable, Sequence
from numbers import Integral
from typing import Any

import numpy as np
from scipy.special import ndtr

from ..errors import NestkitError
from ..inputs.shapes import Shapes
from ..inputs.user_functions import call_batch, call_rows, check_function
from .base import check_dimension_limit
from .distribution import NO_EVIDENCE

ROLE = "prior transform"
OPEN_CUBE = (np.finfo(float).tiny, np.nextafter(1.0, 0.0))


class CubePrior:
    """Wraps `prior_transform(u)` as dynesty and UltraNest users write it."""

    def __init__(
        self,
        function: Callable[[Any], Any],
        ndim: int | None,
        names: Sequence[str] | None,
        periodic: Sequence[int | str],
        vectorized: bool,
    ) -> None:
        check_function(function, ROLE)
        if isinstance(names, str):
            raise NestkitError(f"names must be a list of strings, not the one string {names!r}.")
        if ndim is None and names is not None:
            ndim = len(names)
        if not isinstance(ndim, Integral) or isinstance(ndim, bool) or ndim < 0:
            raise NestkitError(
                f"A prior transform needs ndim, the number of parameters; got {ndim!r}."
            )
        check_dimension_limit(int(ndim))
        names = [f"x{i}" for i in range(ndim)] if names is None else list(names)
        if not all(isinstance(name, str) for name in names) or len(set(names)) != len(names):
            raise NestkitError(f"names must be distinct strings; got {names!r}.")
        if len(names) != ndim:
            raise NestkitError(f"There are {len(names)} names for ndim={ndim} parameters.")
        self.function: Callable[[Any], Any] = function
        self.vectorized: bool = vectorized
        self.ndim: int = int(ndim)
        self.shapes: Shapes = dict.fromkeys(names, ())
        self.periodic = tuple(_find_periodic_index(entry, names) for entry in periodic)
        self.free, self.discrete = np.ones(self.ndim, bool), np.zeros(self.ndim, bool)

    def transform(self, z: np.ndarray) -> np.ndarray:
        if not self.ndim:
            return z

        def map_to_cube(rows: slice) -> np.ndarray:
            return np.clip(ndtr(z[rows]), *OPEN_CUBE)

        def describe_row(row: int) -> str:
            return f"u={map_to_cube(slice(row, row + 1))[0].tolist()}"

        if self.vectorized:
            theta = call_batch(self.function, ROLE, map_to_cube, describe_row, len(z))
        else:
            theta = call_rows(
                self.function, ROLE, map_to_cube(slice(None)), describe_row, self.ndim
            )
        if theta.shape != z.shape and (theta.size != z.size or theta.shape[:1] != z.shape[:1]):
            first_axis = 0 if self.vectorized else 1
            raise NestkitError(
                f"The {ROLE} was given shape {z.shape[first_axis:]} and returned shape "
                f"{theta.shape[first_axis:]}. It must return ndim={self.ndim} values for each "
                "point, on the last axis. Store extra quantities with Model(..., derived=)."
            )
        theta = theta.reshape(z.shape)
        if np.isfinite(theta).all():
            return theta
        if np.isnan(theta).any():
            row = int(np.isnan(theta).any(1).argmax())
            raise NestkitError(
                f"The {ROLE} returned NaN at {describe_row(row)}. Is a scale or a shape "
                "parameter out of its range?"
            )
        # A very heavy tail may overflow, but the median of a proper prior does not.
        if z.any():
            self.transform(np.zeros((1, self.ndim)))
            return theta
        name = list(self.shapes)[np.isinf(theta[0]).argmax()]
        raise NestkitError(f"The {ROLE} makes {name!r} infinite at u=0.5. {NO_EVIDENCE}")

    def complete_theta(self, free: np.ndarray) -> np.ndarray:
        return free

    def compute_log_density(self, theta: np.ndarray) -> np.ndarray:
        raise NestkitError(
            "This needs the prior's density, which a transform does not give. Pass "
            "Model(..., log_prior=) the normalised ln density that matches it, or use named priors."
        )

    def build_batch_argument(self, theta: np.ndarray) -> np.ndarray:
        return theta.copy()

    def build_row_arguments(self, theta: np.ndarray) -> Iterable[np.ndarray]:
        return theta.copy()


def _find_periodic_index(entry: int | str, names: list[str]) -> int:
    if entry in names:
        return names.index(str(entry))
    if isinstance(entry, Integral) and not isinstance(entry, bool) and 0 <= int(entry) < len(names):
        return int(entry)
    raise NestkitError(f"periodic lists {entry!r}, which is neither a name nor an index.")
