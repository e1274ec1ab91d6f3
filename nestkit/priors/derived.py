"""Functions of the parameters that are stored with the draws, and hidden from the likelihood."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from ..errors import NestkitError
from ..inputs.shapes import Shapes, describe_point
from ..inputs.user_functions import call_batch, call_rows
from .base import TRIAL_POINT_COUNT, Prior


class DerivedPrior:
    """A prior with derived columns at the end of theta."""

    def __init__(
        self, inner: Prior, functions: Mapping[str, Callable[[Any], Any]], vectorized: bool
    ) -> None:
        if not isinstance(functions, Mapping) or not all(map(callable, functions.values())):
            raise NestkitError(f"derived must be a dict of functions by name, not {functions!r}.")
        for name in functions:
            if name in inner.shapes or not isinstance(name, str):
                raise NestkitError(f"A derived quantity needs a name of its own, not {name!r}.")
        self.inner, self.functions, self.vectorized = inner, dict(functions), vectorized
        self.ndim, self.periodic, self.inner_width = inner.ndim, inner.periodic, len(inner.free)
        trial = inner.transform(
            np.random.default_rng(0).standard_normal((TRIAL_POINT_COUNT, inner.ndim))
        )
        examples = {name: self._call(name, trial) for name in functions}
        self.shapes: Shapes = {**inner.shapes, **{k: x.shape[1:] for k, x in examples.items()}}
        derived_width = sum(x[0].size for x in examples.values())
        self.free, self.discrete = (
            np.pad(x, (0, derived_width)) for x in (inner.free, inner.discrete)
        )

    def transform(self, z: np.ndarray) -> np.ndarray:
        return self._append_derived(self.inner.transform(z))

    def complete_theta(self, free: np.ndarray) -> np.ndarray:
        return self._append_derived(self.inner.complete_theta(free))

    def compute_log_density(self, theta: np.ndarray) -> np.ndarray:
        return self.inner.compute_log_density(theta[:, : self.inner_width])

    def build_batch_argument(self, theta: np.ndarray) -> Any:
        return self.inner.build_batch_argument(theta[:, : self.inner_width])

    def build_row_arguments(self, theta: np.ndarray) -> Iterable[Any]:
        return self.inner.build_row_arguments(theta[:, : self.inner_width])

    def _append_derived(self, theta: np.ndarray) -> np.ndarray:
        if not len(theta):
            return np.empty((0, len(self.free)))
        columns = (self._call(name, theta).reshape(len(theta), -1) for name in self.functions)
        return np.hstack([theta, *columns])

    def _call(self, name: str, theta: np.ndarray) -> np.ndarray:
        function, role, n = self.functions[name], f"derived quantity {name!r}", len(theta)

        def describe_row(row: int) -> str:
            return describe_point(self.inner.shapes, theta[row])

        if not self.vectorized:
            return call_rows(function, role, self.build_row_arguments(theta), describe_row)
        values = call_batch(
            function, role, lambda rows: self.build_batch_argument(theta[rows]), describe_row, n
        )
        if values.shape[:1] != (n,):
            raise NestkitError(
                f"With vectorized=True the {role} must have a leading batch axis, but for {n} "
                f"points it has shape {values.shape}."
            )
        return values
