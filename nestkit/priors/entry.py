"""One entry of a named prior: its distribution for a batch, and how the two broadcast."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ..errors import NestkitError
from .compound import IID
from .convert import convert_distribution, is_function
from .distribution import Distribution, InvalidPriorError
from .multivariate import MultivariateNormal
from .unfrozen import bypass_freezing

Values = Mapping[str, np.ndarray]


class EarlierValues(Values):
    """The argument of a dependent prior: copies of the entries before it."""

    def __init__(self, values: Values, names: Sequence[str]) -> None:
        self._values, self._names = values, names

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._values:
            reason = "does not come before it" if name in self._names else "is not among the priors"
            raise _UnknownNameError(
                f"refers to {name!r}, which {reason}. It may use only earlier entries."
            )
        return self._values[name].copy()

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)


class _UnknownNameError(InvalidPriorError, KeyError):
    __str__ = InvalidPriorError.__str__


class Entry:
    """Maps `width` latent coordinates to values of `shape`.

    The constructor validates a dependent prior on `trial`, a batch of the earlier entries.
    """

    def __init__(self, prior: Any, names: Sequence[str], trial: Values, count: int) -> None:
        self.names, self.size = names, None
        if isinstance(prior, IID):
            prior, self.size = prior.prior, prior.size
        self.function: Callable[[Any], Any] | None = prior if is_function(prior) else None
        self.skip_freezing = False
        if self.function is None:
            self.example = convert_distribution(prior)
            point_shape = self.example.parameter_shape
        else:
            self.example, point_shape = self._validate_function(trial, count)
        distribution = self.example
        self.plate = point_shape if self.size is None else self.size
        self.repeat_axis_count = len(self.plate) - len(point_shape)
        if self.repeat_axis_count < 0 or any(
            a not in (1, b) for a, b in zip(point_shape, self.plate[self.repeat_axis_count :])
        ):
            raise InvalidPriorError(
                f"has parameters of shape {point_shape} for each point, which do not broadcast to "
                f"size={self.size}. For that many draws with each, use "
                f"size={self.plate + point_shape}."
            )
        self.shape = self.plate + distribution.event_shape
        self.width = math.prod(self.plate) * distribution.width

    def get_distribution(self, values: Values) -> Distribution:
        if self.function is None:
            return self.example
        distribution, example = self._call(values, self.skip_freezing)[0], self.example
        if distribution.event_shape == example.event_shape:
            # The numerical rank and the pivots of a covariance may vary between batches.
            if (
                isinstance(distribution, MultivariateNormal)
                and distribution.width <= example.width
                and (distribution.free != example.free).any()
            ):
                return distribution.with_free_elements(example.free)
            if distribution.width == example.width:
                return distribution
        raise InvalidPriorError(
            "changes its number of parameters from one batch to the next. If it has a nearly "
            "singular covariance, add a small constant to the diagonal."
        )

    def transform(self, values: Values, z: np.ndarray) -> np.ndarray:
        distribution = self.get_distribution(values)
        return self._move_batch_first(
            distribution.transform(
                self._move_batch_inwards(z.reshape(len(z), *self.plate, distribution.width))
            )
        )

    def compute_log_density(self, values: Values, x: np.ndarray) -> np.ndarray:
        return (
            self._move_batch_first(
                self.get_distribution(values).compute_log_density(self._move_batch_inwards(x))
            )
            .reshape(len(x), -1)
            .sum(1)
        )

    def complete(self, values: Values, x: np.ndarray) -> np.ndarray:
        return self._move_batch_first(
            self.get_distribution(values).complete(self._move_batch_inwards(x))
        )

    def _move_batch_inwards(self, array: np.ndarray) -> np.ndarray:
        """Put the axes of repeated draws before the batch's, where parameters broadcast."""
        count = self.repeat_axis_count
        return array.transpose(*range(1, count + 1), 0, *range(count + 1, array.ndim))

    def _move_batch_first(self, array: np.ndarray) -> np.ndarray:
        count = self.repeat_axis_count
        return array.transpose(count, *range(count), *range(count + 1, array.ndim))

    def _call(
        self, values: Values, skip_freezing: bool
    ) -> tuple[Distribution, tuple[int, ...] | None]:
        assert self.function is not None
        prior = (bypass_freezing(self.function) if skip_freezing else self.function)(
            EarlierValues(values, self.names)
        )
        if isinstance(prior, IID):
            return convert_distribution(prior.prior, reused=False), prior.size
        return convert_distribution(prior, reused=False), None

    def _validate_function(self, trial: Values, count: int) -> tuple[Distribution, tuple[int, ...]]:
        """Return the distribution and its parameter shape per point; check rows are independent."""
        rows = np.arange(count - 1, 0, -2)
        subset = {name: values[rows] for name, values in trial.items()}
        try:
            (distribution, size), (repeated, _), (partial, _) = (
                self._call(v, False) for v in (trial, trial, subset)
            )
        except NestkitError:
            raise
        except Exception as exception:
            raise InvalidPriorError(
                f"raised {exception!r}. It is always called with a batch, the first axis of each "
                "value: use numpy functions, np.where for `if`, and p[name][:, None] to combine a "
                "number with a vector."
            ) from exception
        if size is not None:
            self.size = (self.size or ()) + size
        point_shape = distribution.parameter_shape
        if point_shape != partial.parameter_shape:
            if (point_shape[:1], point_shape[1:]) != ((count,), partial.parameter_shape[1:]):
                raise InvalidPriorError(
                    f"has parameters of shape {point_shape}; the batch of {count} must come first."
                )
            point_shape = point_shape[1:]
        z = np.random.default_rng(0).standard_normal((count, *point_shape, distribution.width))
        x = distribution.transform(z)
        if not _are_close(x, repeated.transform(z)):
            raise InvalidPriorError(
                "gave different results for the same values, so it seems to draw random numbers. "
                "Return the distribution itself, not a draw from it."
            )
        if not np.isnan(x).any() and not _are_close(x[rows], partial.transform(z[rows])):
            raise InvalidPriorError(
                "mixes the points of a batch, which is the first axis of each value. Element i "
                "is p[name][:, i], and sums go over the last axis."
            )
        try:
            self.skip_freezing = _are_close(x, self._call(trial, True)[0].transform(z))
        except Exception:  # the function uses more of SciPy than the proxies support
            self.skip_freezing = False
        return distribution, point_shape


def _are_close(a: np.ndarray, b: np.ndarray) -> bool:
    return a.shape == b.shape and np.allclose(a, b, rtol=1e-9, atol=0, equal_nan=True)
