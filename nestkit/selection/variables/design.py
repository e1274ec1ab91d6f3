"""The design matrix: named columns checked, factors coded, and everything standardised."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from ...errors import NestkitError
from ...inputs import data

MAX_COLUMNS, MAX_CELLS = 5_000, 200_000_000  # the Gram matrix is 200 MB; the design, 1.6 GB
INTERCEPT, NOISE_SD = "(intercept)", "(noise sd)"
MISSING_LABELS = frozenset({"", "na", "n/a", "#n/a", "nan", "nat", "<na>", "null", "?", "."})
CONSTANT_TOLERANCE = 4 * np.finfo(float).eps  # a smaller relative range is rounding error


@dataclass(frozen=True)
class Term:
    """Columns that enter a model together. A factor's first level is its reference."""

    name: Hashable
    width: int
    levels: tuple[Hashable, ...] = ()

    @property
    def column_names(self) -> list[str]:
        if self.width == 1 and not self.levels:
            return [str(self.name)]
        return [f"{self.name}[{label}]" for label in self.levels[1:] or range(self.width)]

    def encode_values(self, values: Any) -> np.ndarray:
        """Return the term's columns, as (rows, width)."""
        if not self.levels:
            columns = data.convert_numbers(f"Column {self.name!r}", values, max_axes=2)
            columns = columns.reshape(len(columns), -1)
            if columns.shape[1] != self.width:
                raise NestkitError(
                    f"Column {self.name!r} has width {columns.shape[1]}; expected {self.width}."
                )
            return columns
        indices = {level: index for index, level in enumerate(self.levels)}
        try:
            codes = np.array([indices[label] for label in _read_labels(self.name, values)])
        except KeyError as error:
            raise NestkitError(
                f"Column {self.name!r} has the unknown level {error.args[0]!r}. Its levels are "
                f"{list(self.levels)!r:.200}."
            ) from None
        return (codes[:, None] == np.arange(1, len(self.levels))).astype(float)


class Design:
    """`columns` holds the predictors in rows, centred and of unit norm under the row weights.

    A last row of zeros pads batches of models that differ in size. A model is a boolean vector
    over `terms`.
    """

    def __init__(self, table: Any, factors: Iterable[Hashable], row_weights: np.ndarray) -> None:
        values, self.row_count = _read_columns(table), len(row_weights)
        self.names = list(values)
        is_factor = self.build_model(factors, "factors")
        self.terms = [
            _build_term(name, values[name], flag) for name, flag in zip(self.names, is_factor)
        ]
        self.widths = np.array([term.width for term in self.terms])
        self.column_terms = np.repeat(np.arange(len(self.terms)), self.widths)
        self.column_count = len(self.column_terms)
        if self.column_count > min(MAX_COLUMNS, MAX_CELLS / self.row_count):
            raise NestkitError(
                f"The design has {self.column_count:,} columns and {self.row_count:,} rows. The "
                f"limits are {MAX_COLUMNS:,} columns and {MAX_CELLS:,} cells."
            )
        self.column_names = [name for term in self.terms for name in term.column_names]
        _check_unique([INTERCEPT, NOISE_SD, *self.column_names])
        self.row_weights = row_weights
        self.columns = np.zeros((self.column_count + 1, self.row_count))
        np.concatenate(self._encode_terms(values, "y", self.row_count), out=self.columns[:-1])
        self.means, self.norms = np.transpose(
            [
                standardise_values(f"Column {name!r}", column, row_weights)
                for name, column in zip(self.column_names, self.columns)
            ]
        )

    @cached_property
    def gram(self) -> np.ndarray:
        """The weighted correlation matrix of `columns`."""
        weighted = self.columns * np.sqrt(self.row_weights)
        return weighted @ weighted.T

    @cached_property
    def terms_by_width(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each width, the indices of its terms and of their columns, as (terms, width)."""
        starts = self.widths.cumsum() - self.widths
        groups = {width: np.flatnonzero(self.widths == width) for width in np.unique(self.widths)}
        return [(terms, starts[terms, None] + np.arange(width)) for width, terms in groups.items()]

    def build_model(self, names: Any, argument: str) -> np.ndarray:
        """Return the model with the terms in `names`, which is one name or several."""
        is_single = isinstance(names, str) or not isinstance(names, Iterable)
        model = np.zeros(len(self.names), bool)
        for name in [names] if is_single else names:
            if name not in self.names:
                raise NestkitError(
                    f"{argument} has {name!r}, which is not among the columns {self.names!r:.300}."
                )
            model[self.names.index(name)] = True
        return model

    def get_names(self, model: np.ndarray) -> tuple[Hashable, ...]:
        return tuple(self.names[index] for index in np.flatnonzero(model))

    def index_columns(self, models: np.ndarray) -> np.ndarray:
        """Return each model's rows of `columns` in rising order, padded with the row of zeros."""
        is_included = models[:, self.column_terms]
        sizes = is_included.sum(1)
        indices = np.full((len(models), max(sizes.max(), 1)), self.column_count)
        indices[np.arange(indices.shape[1]) < sizes[:, None]] = np.nonzero(is_included)[1]
        return indices

    def gather_gram(self, indices: np.ndarray, ridge: float = 0.0) -> np.ndarray:
        """Return each model's Gram matrix, with ones on the diagonal for the padding."""
        blocks = self.gram[indices[:, :, None], indices[:, None, :]]
        diagonal = np.arange(indices.shape[1])
        blocks[:, diagonal, diagonal] = 1 + ridge
        return blocks

    def scatter_values(self, indices: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Return `values` at their `indices` in rows of zeros as long as `columns`."""
        dense = np.zeros((len(indices), self.column_count + 1))
        dense[np.arange(len(indices))[:, None], indices] = values
        return dense

    def restore_units(self, intercepts: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        """Return the intercept and slopes of the user's columns, from those of `columns`."""
        slopes = slopes[:, :-1] / self.norms
        return np.column_stack([intercepts - slopes @ self.means, slopes])

    def encode_rows(self, table: Any) -> np.ndarray:
        """Return new rows as (columns, rows), in the user's units."""
        values = _read_columns(table)
        if missing := [name for name in self.names if name not in values]:
            raise NestkitError(f"The new rows lack the columns {missing!r:.300}.")
        row_count = len(np.atleast_1d(values[self.names[0]]))
        return np.concatenate(self._encode_terms(values, repr(self.names[0]), row_count))

    def _encode_terms(self, values: dict, owner: str, row_count: int) -> list[np.ndarray]:
        blocks = [term.encode_values(values[term.name]) for term in self.terms]
        for name, block in zip(self.names, blocks):
            data.check_length(f"Column {name!r}", block, owner, row_count)
        return [block.T for block in blocks]


def standardise_values(name: str, values: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """Centre `values` and scale them to unit norm, in place. Return their mean and norm."""
    origin, spread = values[0], np.ptp(values)
    if spread <= CONSTANT_TOLERANCE * abs(origin):
        raise NestkitError(
            f"{name} is constant ({origin:g}), so the intercept, which every model has, already "
            "accounts for it."
        )
    values -= origin  # exact for values such as Julian dates, whose spread is relatively small
    values /= spread
    mean = weights @ values / weights.sum()
    values -= mean
    norm = np.sqrt(weights @ values**2)
    values /= norm
    return origin + spread * mean, spread * norm


def _read_columns(table: Any) -> dict[Hashable, Any]:
    if not hasattr(table, "keys") or not len(names := list(table.keys())):
        raise NestkitError(
            f"design must be a dict of named columns or a DataFrame, with at least one column; got "
            f"{table!r:.60}."
        )
    _check_unique(names)
    return {name: table[name] for name in names}


def _check_unique(names: list) -> None:
    if len(set(names)) < len(names):
        repeated = next(name for name in names if names.count(name) > 1)
        raise NestkitError(f"The name {repeated!r} is used twice. Rename that column.")


def _build_term(name: Hashable, values: Any, is_factor: bool) -> Term:
    """Text and pandas' categoricals are factors, and so are the columns named in `factors`."""
    categories = getattr(getattr(values, "dtype", None), "categories", None)
    if not is_factor and categories is None:
        array = np.asarray(values) if hasattr(values, "dtype") else np.array(values, object)
        if array.dtype.kind in "mM":
            raise NestkitError(f"Column {name!r} holds dates or times. Convert it to numbers.")
        if array.dtype.kind not in "OUST" or not any(
            isinstance(v, str | bytes) for v in array.flat
        ):
            return Term(name, array.shape[1] if array.ndim == 2 else 1)
        _check_not_numeric(name, array.ravel().tolist())
    labels = _read_labels(name, values)
    distinct = set(labels)
    if categories is None:
        levels = sorted(distinct, key=lambda v: (0, v) if isinstance(v, Real) else (1, str(v)))
    else:
        levels = [level for level in categories.tolist() if level in distinct]
    if len(levels) == 1:
        raise NestkitError(f"Column {name!r} is constant ({levels[0]!r}). Leave it out.")
    if len(levels) >= len(labels) - 1:
        raise NestkitError(
            f"Column {name!r} has {len(levels)} levels in {len(labels)} rows, so it is an "
            "identifier and not a factor. Leave it out."
        )
    return Term(name, len(levels) - 1, tuple(levels))


def _read_labels(name: Hashable, values: Any) -> list[Hashable]:
    array = np.array(values, object, ndmin=1)
    if array.ndim > 1 or np.ma.is_masked(values):
        raise NestkitError(f"Column {name!r} is a factor, so it must hold one label in each row.")
    labels = [v.item() if isinstance(v, np.generic) else v for v in array]
    for index, label in enumerate(labels):
        if label is None or str(label).strip().casefold() in MISSING_LABELS:
            raise NestkitError(f"Column {name!r}[{index}] = {label!r} is missing.")
    return labels


def _check_not_numeric(name: Hashable, labels: list) -> None:
    """One non-numeric cell must not turn a column of measurements into a factor."""
    is_numeric = np.array([_is_numeric(label) for label in labels])
    if is_numeric.mean() > 0.5:
        index = int(is_numeric.argmin())
        raise NestkitError(
            f"Column {name!r} holds numbers and text, such as {labels[index]!r} at index {index}. "
            "Convert it to numbers, or name it in factors."
        )


def _is_numeric(label: Any) -> bool:
    try:
        return bool(np.isfinite(float(str(label).replace(",", ""))))
    except ValueError:
        return False
