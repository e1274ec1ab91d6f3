"""A table for terminals and notebooks."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from html import escape
from typing import Any

from tabulate import tabulate

from .formatting import format_number


@dataclass(frozen=True, repr=False)
class Table:
    """Rows by name, each a mapping from column to value: `table["mu"]["mean"]`.

    In a row with an "sd", every float is printed with the digits that resolve it.
    """

    rows: Mapping[str, Mapping[str, Any]]
    title: str = ""
    footer: Sequence[str] = ()

    def __getitem__(self, name: str) -> Mapping[str, Any]:
        return self.rows[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.rows)

    def format_cells(self) -> tuple[list[list[str]], list[str]]:
        """Return the text of the header and of each row, and the alignment of each column."""
        rows = self.rows.values()
        columns = list(dict.fromkeys(column for row in rows for column in row))
        cells = [[self.title, *columns]]
        for name, row in self.rows.items():
            width = _get_width(row)
            cells.append([name, *(_format_cell(row.get(column), width) for column in columns)])
        text_columns = {column for row in rows for column in row if isinstance(row[column], str)}
        return cells, ["left", *("left" if c in text_columns else "right" for c in columns)]

    def _render(self, style: str) -> str:
        if not self.rows:
            return ""
        (header, *cells), alignments = self.format_cells()
        # Without disable_numparse a name such as "1e5" would be rewritten as a number.
        return tabulate(cells, header, style, disable_numparse=True, colalign=alignments)

    def __repr__(self) -> str:
        return "\n".join([self._render("simple"), *self.footer]).strip("\n")

    def _repr_html_(self) -> str:
        body = self._render("html") + "".join(f"<p>{escape(line)}</p>" for line in self.footer)
        # These classes keep MathJax from reading a name with $ in it as a formula.
        return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'


class Tabular(ABC):
    """A result that is displayed as its `table()`."""

    @abstractmethod
    def table(self) -> Table: ...

    def __repr__(self) -> str:
        return repr(self.table())

    def _repr_html_(self) -> str:
        return self.table()._repr_html_()


def _get_width(row: Mapping[str, Any]) -> float:
    """Return the row's sd or, where a heavy tail inflates that, the width of its interval."""
    sd, low, high = (row.get(column) for column in ("sd", "2.5%", "97.5%"))
    width = sd if isinstance(sd, float) and sd >= 0 else math.inf
    if isinstance(low, float) and isinstance(high, float) and low < high:
        return min(width, high - low)
    return width


def _format_cell(value: Any, width: float) -> str:
    if value is None:
        return ""
    if isinstance(value, float):
        return format_number(value, width)
    return f"{value:,}" if type(value) is int else str(value)
