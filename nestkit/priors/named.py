"""A prior stated as a dict of distributions, fixed values and functions of earlier entries."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import repeat
from numbers import Integral
from typing import Any, Self

import numpy as np

from ..errors import NestkitError
from ..inputs.shapes import Shapes, describe_point, get_column_names, unpack
from .base import TRIAL_POINT_COUNT, check_dimension_limit
from .distribution import NO_EVIDENCE, Distribution, InvalidPriorError, PointMass, Univariate
from .entry import Entry, Values
from .univariate import FamilyDistribution, get_stack_key, stack_distributions

MIN_TAIL_LATENT = 6.0  # only the likelihood, and no prior draw, leads a run this far
MAX_TYPICAL_LATENT = 8.0  # in sigma: the prior mass beyond it is 1e-15


class NamedPrior:
    def __init__(
        self,
        priors: Mapping[str, Any],
        periodic: Sequence[int | str] = (),
    ) -> None:
        self.priors = dict(priors)
        self.entries: dict[str, Entry] = {}
        self.latent: dict[str, slice] = {}
        self.shapes: Shapes = {}
        self.ndim = 0
        rng = np.random.default_rng(0)
        trial: dict[str, np.ndarray] = {}
        for name, prior in priors.items():
            if not isinstance(name, str):
                raise NestkitError(f"The names of priors must be strings, not {name!r}.")
            with PriorErrorContext(name), np.errstate(all="ignore"):
                entry = self.entries[name] = Entry(prior, list(priors), trial, TRIAL_POINT_COUNT)
                self.latent[name] = slice(self.ndim, self.ndim + entry.width)
                self.ndim += entry.width
                check_dimension_limit(self.ndim)
                x = entry.transform(trial, rng.standard_normal((TRIAL_POINT_COUNT, entry.width)))
                if np.isnan(x).any():
                    raise self._build_invalid_error(entry, trial, x)
            trial[name] = x
            self.shapes = {**self.shapes, name: entry.shape}
        self.free = self._build_column_mask(lambda distribution: distribution.free)
        self.discrete = self._build_column_mask(
            lambda distribution: distribution.free & distribution.discrete
        )
        self._group_entries()
        angles = [name for name, entry in self.entries.items() if entry.example.periodic]
        self.periodic = tuple(
            sorted({i for key in (*periodic, *angles) for i in self._find_latent_axes(key)})
        )

    def transform(self, z: np.ndarray) -> np.ndarray:
        theta, values = np.empty((len(z), len(self.free))), {}
        if not len(z):
            return theta
        with np.errstate(all="ignore"):
            for columns, axes, distribution in self.stacks:
                theta[:, columns] = distribution.compute_quantiles(z.T[axes]).T
            if self.unstacked:
                values = unpack(self.shapes, theta)
            for name, (entry, earlier_names) in self.unstacked.items():
                earlier = {key: values[key] for key in earlier_names}
                with PriorErrorContext(name):
                    x = values[name][...] = entry.transform(earlier, z[:, self.latent[name]])
                    if not np.isnan(x).any():
                        continue
                    # In a far tail a valid parameter such as exp(log_scale) overflows.
                    has_nan = np.isnan(x).reshape(len(z), -1).any(1, keepdims=True)
                    if not (has_nan & (np.abs(z) > MAX_TYPICAL_LATENT)).any():
                        is_far = (np.abs(z[has_nan[:, 0]]).max(1) > MIN_TAIL_LATENT).all()
                        raise self._build_invalid_error(entry, earlier, x, bool(is_far))
                clipped = np.clip(z, -MAX_TYPICAL_LATENT, MAX_TYPICAL_LATENT)
                return self.transform(np.where(has_nan, clipped, z))
        return theta

    def compute_log_density(self, theta: np.ndarray) -> np.ndarray:
        """Return the log density of the free columns of theta; -inf outside the support."""
        total = np.zeros(len(theta))
        for name, entry in self.entries.items():
            rows = np.flatnonzero(total > -np.inf)  # later priors may be invalid elsewhere
            if entry.width and len(rows):
                values = unpack(self.shapes, theta[rows])
                with PriorErrorContext(name), np.errstate(all="ignore"):
                    total[rows] += entry.compute_log_density(values, values[name])
        return np.where(np.isnan(total), -np.inf, total)

    def complete_theta(self, free: np.ndarray) -> np.ndarray:
        theta = np.zeros((len(free), len(self.free)))
        theta[:, self.free] = free
        self.complete_entries(theta, Distribution)
        return theta

    def complete_entries(self, theta: np.ndarray, kind: type) -> None:
        """Compute, in place, the columns that are not free, for distributions of type `kind`."""
        values = unpack(self.shapes, theta)
        for name, entry in self.entries.items() if len(theta) else ():
            if isinstance(entry.example, kind) and not entry.example.free.all():
                with PriorErrorContext(name), np.errstate(all="ignore"):
                    values[name][...] = entry.complete(values, values[name])

    def copy_without_distributions(self) -> Self:
        """Return a copy that can only format arguments, and unpickles without `scipy.stats`."""
        prior = object.__new__(type(self))
        prior.shapes, prior.ndim = self.shapes, self.ndim
        prior.priors = {k: v if isinstance(v, Integral) else None for k, v in self.priors.items()}
        return prior

    def build_batch_argument(self, theta: np.ndarray) -> dict[str, np.ndarray]:
        return unpack(self.shapes, theta.copy())

    def build_row_arguments(self, theta: np.ndarray) -> Iterable[dict[str, Any]]:
        # Filling copies of one dict by column is three times as fast as dict(zip(...)) by row.
        rows = list(map(dict.copy, repeat(self.priors, len(theta))))
        for name, values in self.build_batch_argument(theta).items():
            if not isinstance(self.priors[name], Integral):  # a fixed count stays an int
                for row, value in zip(rows, values.flat if values.ndim == 1 else values):
                    row[name] = value
        return rows

    def _group_entries(self) -> None:
        """Group independent scalar entries by family, so that each group is one array operation."""
        groups: dict[Hashable, dict[str, Any]] = {}
        self.unstacked: dict[str, tuple[Entry, list[str]]] = {}
        for index, (name, entry) in enumerate(self.entries.items()):
            if entry.function is None and not entry.shape and (key := get_stack_key(entry.example)):
                groups.setdefault(key, {})[name] = entry.example
            else:
                self.unstacked[name] = entry, list(self.entries)[:index] if entry.function else []
        columns = unpack(self.shapes, np.arange(len(self.free))[None])
        self.stacks = [
            (
                np.concatenate([columns[name] for name in group]),
                np.array([self.latent[name].start for name in group]),
                stack_distributions(list(group.values())),
            )
            for group in groups.values()
        ]

    def _build_column_mask(self, get_mask: Any) -> np.ndarray:
        parts = [np.tile(get_mask(e.example), int(np.prod(e.plate))) for e in self.entries.values()]
        return np.concatenate([np.zeros(0, bool), *parts])

    def _find_latent_axes(self, key: int | str) -> range:
        """Return the latent coordinates of an entry, of one element, or of a column index."""
        columns = get_column_names(self.shapes)
        if isinstance(key, Integral) and not isinstance(key, bool) and 0 <= int(key) < len(columns):
            key = columns[int(key)]
        for name, entry in self.entries.items():
            elements, start = get_column_names({name: entry.shape}), self.latent[name].start
            if key != name and key not in elements:
                continue
            if not isinstance(entry.example, Univariate) or entry.example.discrete:
                raise NestkitError(
                    f"periodic lists {key!r}, which has no continuous prior of its own."
                )
            if not np.isfinite(np.array(entry.example.support())).all():
                raise NestkitError(f"periodic lists {key!r}, whose prior is unbounded.")
            if key == name:
                return range(start, start + entry.width)
            start += elements.index(str(key))
            return range(start, start + 1)
        raise NestkitError(f"periodic lists {key!r}, which is neither a name nor an index.")

    def _build_invalid_error(
        self, entry: Entry, values: Values, x: np.ndarray, is_far: bool = False
    ) -> InvalidPriorError:
        location, distribution = "", entry.example
        if entry.function is not None and values:
            row = int(np.isnan(x).reshape(len(x), -1).any(1).argmax())
            point = np.concatenate([np.ravel(v[row]) for v in values.values()])
            location = f" at {describe_point({name: self.shapes[name] for name in values}, point)}"
            distribution = entry.get_distribution(
                {name: v[row : row + 1] for name, v in values.items()}
            )
        if isinstance(distribution, PointMass):
            return InvalidPriorError(f"is NaN{location}.")
        if isinstance(distribution, FamilyDistribution):
            location += f": {distribution}"
        if is_far:
            return InvalidPriorError(
                f"is undefined far in the tail of the other priors{location}. If a scale has "
                "underflowed because the likelihood grows without bound there, the evidence is "
                "infinite: bound that scale away from 0."
            )
        return InvalidPriorError(
            f"is improper or has invalid parameters{location}. {NO_EVIDENCE} Widths must be finite "
            "and positive, and shape parameters within their range."
        )


class PriorErrorContext:
    """Adds the entry's name to any exception raised inside the context."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __enter__(self) -> None:
        pass

    def __exit__(
        self, exception_type: Any, exception: BaseException | None, traceback: Any
    ) -> None:
        if isinstance(exception, InvalidPriorError):
            raise NestkitError(f"The prior of {self.name!r} {exception}") from exception.__cause__
        if isinstance(exception, Exception):
            exception.add_note(f"Raised by the prior of {self.name!r}")
