"""The one reader of CSV tables. It reports every row and column that it does not use."""

import csv
import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import chain
from pathlib import Path

import numpy as np

from ..errors import NestkitError
from ..selection.variables.design import MISSING_LABELS
from .csv_layout import (
    Roles,
    find_layout,
    iterate_rows,
    match_columns,
    normalise_name,
    read_text,
    split_notes,
)
from .csv_numbers import infer_decimal_mark, is_number, parse_number

SUMMARY_LABEL = re.compile(
    r"(grand |sub ?)?totals?|sum|all groups|overall|mean|average|median|sd|pooled|combined"
    r"|((fixed|common|random) effects?|re|fe) model"
)
UNIT = re.compile(r"^[$€£<>~] ?| ?[%*$€£]+$| [^\W\d]{1,3}$")
PLAIN_NUMBERS = re.compile(r"[-+.0-9eE\n]*")
SUM_TOLERANCE = 1e-9  # relative; spreadsheets save ten digits or more
MIN_SUMMED_ROWS = {False: 2, True: 5}  # by whether there is one column, where 1 + 2 = 3 is common
MAX_LISTED, MAX_INSPECTED_CELLS = 10, 1000


@contextmanager
def open_table(
    path: Path, *alternatives: Roles, decimal: str | None = None, keep_totals: bool = False
) -> Iterator[CsvTable]:
    """Yield the table whose header has the roles of one of `alternatives`. Errors name `path`."""
    try:
        yield CsvTable(read_text(path), alternatives, decimal, keep_totals)
    except (NestkitError, csv.Error) as error:
        raise NestkitError(f"{path}: {error}") from None


class CsvTable:
    """`columns` maps each role to its column index, and `rows` are the data rows."""

    def __init__(
        self, text: str, alternatives: Sequence[Roles], decimal: str | None, keep_totals: bool
    ) -> None:
        layout = find_layout(text, alternatives)
        self.header, self.delimiter = layout.header, layout.delimiter
        self.decimal, self.keep_totals = decimal, keep_totals
        self.columns = {role: self._choose_column(role, m) for role, m in layout.matches.items()}
        if len(set(self.columns.values())) < len(self.columns):
            raise NestkitError(f"--{' and --'.join(self.columns)} must be different columns.")
        rows = list(iterate_rows(text, self.delimiter))
        titles = [row for row in rows if row.line < layout.first_line]
        self.rows, notes = split_notes(rows[len(titles) :], self.header)
        self.skipped_rows = titles[: -1 if self.header else None] + notes
        if not self.rows:
            raise NestkitError("There are no data below the header.")
        self.width = len(self.header) or max(
            len(self.rows[0].cells), max(self.columns.values()) + 1
        )
        self.used_columns: set[int] = set()
        self._check_row_shapes()

    def find_column(self, option: str, choice: str) -> int:
        """Return the column that the user chose with `--option`, by name or by number from 1."""
        header = self.header or [""] * self.width
        if not (matches := match_columns(header, choice)):
            raise NestkitError(f"--{option} {choice!r} is not among the columns {header!r:.300}.")
        return self._choose_column(option, matches)

    def get_name(self, column: int) -> str:
        return (self.header and self.header[column]) or f"column {column + 1}"

    def get_cells(self, column: int) -> Sequence[str]:
        return self._cells_by_column[column]

    def is_numeric(self, column: int) -> bool:
        """Whether most of the column's values are numbers, in which case all of them must be."""
        cells = [cell for cell in self.get_cells(column) if cell]
        if PLAIN_NUMBERS.fullmatch("\n".join(cells)) and any(map(is_number, cells)):
            return True
        # A unit or a currency, as in "12 kg", is an error and not a factor's level.
        cells = [
            UNIT.sub("", cell) for cell in cells[:MAX_INSPECTED_CELLS] if not _is_missing(cell)
        ]
        return 2 * sum(map(is_number, cells)) > len(cells)

    def read_numbers(self, column: int, empty: float | None = None) -> np.ndarray:
        """Return the numbers in `column`. An empty cell is an error, unless `empty` replaces it."""
        self.used_columns.add(column)
        cells = self.get_cells(column)
        text, mark = "\n".join(cells), self.decimal or infer_decimal_mark(cells)
        if not mark and ("," in text or ("." in text and self.delimiter != ",")):
            mark = infer_decimal_mark(cell for row in self.rows for cell in row.cells)
        mark = mark or ("." if self.delimiter == "," else None)
        if PLAIN_NUMBERS.fullmatch(text) and (mark == "." or "." not in text):
            with suppress(ValueError):  # the loop below names the cell
                if np.isfinite(values := np.array(cells, float)).all():
                    return values
        values = np.empty(len(cells))
        for index, cell in enumerate(cells):
            try:
                values[index] = parse_number(cell, mark) if cell or empty is None else empty
            except ValueError as error:
                raise self.build_error(index, column, str(error)) from None
        return values

    def read_labels(self, column: int, is_literal: bool = False) -> Sequence[str]:
        """Return the levels of a factor, each in one spelling unless `is_literal`."""
        self.used_columns.add(column)
        cells, spellings = self.get_cells(column), dict[str, str]()
        for cell in dict.fromkeys(cells):
            if _is_missing(cell):
                raise self.build_error(cells.index(cell), column, "the value is missing")
            key = unicodedata.normalize("NFKC", cell).casefold().strip(".*").replace(" ", "")
            if (other := spellings.setdefault(key, cell)) != cell and not is_literal:
                cause = f"{cell!r} is spelled {other!r} above. Spell each level in one way"
                raise self.build_error(cells.index(cell), column, cause)
        return cells

    def check_values(self, column: int, is_valid: np.ndarray, requirement: str) -> None:
        if not is_valid.all():
            index = int(is_valid.argmin())
            cause = f"{self.rows[index].get_cell(column)!r:.60} is not {requirement}"
            raise self.build_error(index, column, cause)

    def build_error(self, index: int, column: int, cause: str) -> NestkitError:
        return NestkitError(f"Line {self.rows[index].line}, {self.get_name(column)!r}: {cause}.")

    def remove_totals(self, columns: Sequence[int]) -> None:
        """Skip a labelled row that sums the others in `columns`, and refuse other summary rows."""
        if self.keep_totals:
            return
        values = np.column_stack([self.read_numbers(column, empty=0) for column in columns])
        labels = self._find_summary_labels()
        for index in np.flatnonzero(_is_sum(values, values.sum(0) - values))[::-1]:
            if index in labels or "all" in map(normalise_name, self.rows[index].cells):
                self.skipped_rows.append(self.rows.pop(index))
                del self._cells_by_column
                return self.remove_totals(columns)
            if len(values) > MIN_SUMMED_ROWS[len(columns) == 1]:
                labels[index] = "equals the sum of the other rows"
        for index in _find_subtotals(values)[:1]:
            labels.setdefault(index, "and others each equal the sum of a block of rows")
        for index, cause in sorted(labels.items())[:1]:
            raise NestkitError(
                f"Line {self.rows[index].line} looks like a total or a summary: it {cause}. Delete "
                "it; or, if it is data, give --keep-totals."
            )

    def describe_roles(self) -> str:
        return " and ".join(f"{role} from {self.get_name(c)!r}" for role, c in self.columns.items())

    def describe_unused(self) -> str:
        """Return sentences, each after a space, that list the skipped rows and unused columns."""
        rows = [
            f"{row.line} ({self.delimiter.join(row.cells):.40})"
            for row in sorted(self.skipped_rows)
        ]
        columns = [
            repr(self.get_name(column))
            for column in range(self.width)
            if column not in self.used_columns and any(self.get_cells(column))
        ]
        return "".join(
            f" {title}: {list_items(items)}."
            for title, items in {"Skipped lines": rows, "Unused columns": columns}.items()
            if items
        )

    def _choose_column(self, option: str, matches: list[int]) -> int:
        if len(matches) > 1:
            names = " and ".join(
                f"{self.header[index]!r} (column {index + 1})" for index in matches
            )
            raise NestkitError(f"{names} could each hold the {option}. Choose with --{option}.")
        return matches[0]

    def _check_row_shapes(self) -> None:
        """Refuse a row whose cells may have shifted, or that an unmatched quote has merged."""
        # Typed rows often omit empty cells at their end; omitting a number is more likely a shift.
        optional = (
            column
            for column in reversed(range(self.width))
            if column not in self.columns.values() and self.is_numeric(column)
        )
        min_width = self.width if self.delimiter == " " else next(optional, -1) + 1
        joined_rows = re.compile(rf"{re.escape(self.delimiter)} *\d.*\n")
        for row in self.rows:
            if len(row.cells) > self.width or (1 < row.width < min_width):
                raise NestkitError(
                    f"Line {row.line} has {row.width} cells, but the table has {self.width} "
                    "columns. Quote a cell that holds the separator, and give every column a name."
                )
            if "\n" in "".join(row.cells) and any(map(joined_rows.search, row.cells)):
                raise NestkitError(f"Line {row.line} opens a quote that runs over the next rows.")
            if (row.cells[0].startswith("# ") and not self.rows[0].cells[0].startswith("# ")) or (
                row.cells[0] == "#" and self.delimiter == " "
            ):
                raise NestkitError(
                    f"Line {row.line} may be data or a comment. Delete it, or its #."
                )

    @cached_property
    def _cells_by_column(self) -> list[tuple[str, ...]]:
        padding = [""] * self.width
        return list(
            zip(*(row.cells[: self.width] + padding[len(row.cells) :] for row in self.rows))
        )

    def _find_summary_labels(self) -> dict[int, str]:
        """Return the rows that are labelled as summaries. A factor's level is not such a label."""
        labels = {}
        for column in range(self.width):
            cells = self.get_cells(column)
            if PLAIN_NUMBERS.fullmatch("\n".join(cells)):
                continue
            for cell in {cell for cell in cells if not cell[-1:].isdecimal()}:
                is_summary = SUMMARY_LABEL.fullmatch(key := normalise_name(cell))
                if is_summary and (cells.count(cell) == 1 or key.startswith("sub")):
                    labels[cells.index(cell)] = f"is labelled {cell!r}"
        return labels


def list_items(items: Sequence[str]) -> str:
    remainder = [f"and {len(items) - MAX_LISTED:,} more"] if len(items) > MAX_LISTED else []
    return ", ".join(chain(items[:MAX_LISTED], remainder))


def _is_missing(cell: str) -> bool:
    return cell.casefold() in MISSING_LABELS


def _is_sum(values: np.ndarray, sums: np.ndarray) -> np.ndarray:
    return np.isclose(values, sums, SUM_TOLERANCE, 0).all(-1) & values.any(-1)


def _find_subtotals(values: np.ndarray) -> list[int]:
    """Return the subtotal rows, if the table is all blocks that each end, or start, with one."""
    if values.shape[1] > 1 and (values >= 0).all():
        for order in (range(len(values)), range(len(values) - 1, -1, -1)):
            # Within a block the running sum only grows, so the search ends at the first excess.
            subtotals, running_sum, size = [], np.zeros(values.shape[1]), 0
            maximum = values.max(0)
            for index in order:
                if size >= 2 and _is_sum(values[index], running_sum):
                    subtotals.append(index)
                    running_sum, size = 0 * running_sum, 0
                else:
                    running_sum, size = running_sum + values[index], size + 1
                    if (running_sum > maximum * (1 + SUM_TOLERANCE)).any():
                        break
            if size == 0 and len(subtotals) > 1:
                return sorted(subtotals)
    return []
