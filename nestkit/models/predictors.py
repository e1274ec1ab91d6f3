"""The predictors of a regression, whose columns are matched by name where they have names."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..errors import NestkitError
from ..inputs import data
from ..model.data_id import ElementLabel, compute_pair_digests


class Predictors:
    """`values` is the argument called `name` as an array, and `labels` identify its columns."""

    def __init__(self, name: str, table: Any, y: np.ndarray) -> None:
        self.name, self.column_names = name, _get_column_names(table)
        self.values = self.convert(table)
        data.check_length(name, self.values, "y", len(y))
        columns = self.values.reshape(len(y), -1).T
        series_name = getattr(table, "name", None)
        names: Sequence[str | None]
        names = self.column_names or [series_name if isinstance(series_name, str) else None]
        self.labels = [
            ElementLabel(digest, names[index % len(names)])
            for index, digest in enumerate(compute_pair_digests(y, columns))
        ]

    def is_matched_by_name(self, table: Any) -> bool:
        """Return True if `table` is a named table, or one row indexed by the column names."""
        if self.column_names is None:
            return False
        is_row = hasattr(table, "keys") and set(self.column_names) <= set(table.keys())
        return is_row or _get_column_names(table) is not None

    def convert(self, table: Any) -> np.ndarray:
        """Return `table` as an array whose columns are in the order of the fitted ones."""
        if not self.is_matched_by_name(table):
            return data.convert_numbers(self.name, table, max_axes=2)
        columns = {}
        for name in self.column_names or ():
            if name not in table:
                raise NestkitError(f"{self.name} has no column {name!r}; add it, or pass an array.")
            columns[name] = data.convert_numbers(f"{self.name}[{name!r}]", table[name])
        longest = max(columns, key=lambda name: len(columns[name]))
        for name, column in columns.items():
            if np.ndim(table[name]):  # a scalar, such as an intercept's 1, fills its column
                data.check_length(repr(name), column, repr(longest), len(columns[longest]))
        return np.column_stack(np.broadcast_arrays(*columns.values()))

    def sort_by_name(self, values: Any) -> Any:
        """Put per-column `values`, such as prior means, in column order if they have the names."""
        names = self.column_names
        if names is None or not hasattr(values, "keys") or set(values.keys()) != set(names):
            return values
        return [self.sort_by_name(values[name]) for name in names]


def _get_column_names(table: Any) -> list[str] | None:
    """Return the keys of a dict or the columns of a data frame, if they are distinct strings."""
    names = list(table if isinstance(table, Mapping) else getattr(table, "columns", ()))
    is_named = all(isinstance(name, str) for name in names) and 0 < len(set(names)) == len(names)
    return names if is_named else None
