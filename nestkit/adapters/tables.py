"""Draws as a table: in pandas, or in a CSV file."""

import csv
import io
import re
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from ..errors import NestkitError
from ..storage.files import PathLike, write_outputs
from .exporting import check_posterior, import_optional

SAMPLED_ROW_COUNT = 100  # rows read to recognise an earlier export
FULL_PRECISION_LENGTH = 15  # characters; a typed or measured number has fewer


def to_pandas(
    result: Any, n: int | None = None, *, weighted: bool = False, seed: int | None = None
) -> Any:
    """A DataFrame of `n` equal-weight draws, or of all the draws with a "weight" column."""
    names, rows = _build_table(result, n, weighted, seed)
    return import_optional("pandas").DataFrame(rows, columns=names)


def to_csv(
    result: Any,
    path: PathLike | TextIO,
    n: int | None = None,
    *,
    weighted: bool = False,
    seed: int | None = None,
    overwrite: bool = False,
) -> None:
    """The table of `to_pandas`, written to a path or an open text file."""
    names, rows = _build_table(result, n, weighted, seed)
    # The apostrophe keeps a spreadsheet from running a name as a formula.
    header = [re.sub(r"^(?=[=+\-@\t\r])", "'", name) for name in names]
    stream: Any = path if hasattr(path, "write") else io.StringIO()
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(header)
    writer.writerows(row.tolist() for row in rows)
    if stream is not path:
        stream.seek(0)
        layout = _describe_layout(stream)
        contents: Any = {path: stream.getvalue()}
        write_outputs(contents, lambda old: _read_layout(old) == layout, overwrite=overwrite)


def _build_table(
    result: Any, n: int | None, weighted: bool, seed: int | None
) -> tuple[list[str], np.ndarray]:
    posterior = check_posterior(result)
    names = posterior.names
    if not weighted:
        return names, posterior.samples[posterior.draw_rows(n, seed=seed)]
    if n is not None:
        raise NestkitError("A weighted table holds every draw, so it takes no number of draws.")
    column, weights = "weight", posterior.weights
    while column in names:
        column += "_"
    return [*names, column], np.column_stack([posterior.samples, weights])[weights > 0]


def _read_layout(path: Path) -> tuple[list[str], bool] | None:
    with path.open(encoding="utf-8", newline="") as file:
        return _describe_layout(file)


def _describe_layout(lines: Iterable[str]) -> tuple[list[str], bool] | None:
    """Return the parameter columns and whether they have full precision, or None for other text.

    CSV has no comments for a signature. An export is recognised by these two properties, and by
    every cell being exactly the `repr` of a float.
    """
    try:
        header, *rows = islice(csv.reader(lines), SAMPLED_ROW_COUNT)
        if any(repr(float(cell)) != cell for row in rows for cell in row):
            return None
    except ValueError, csv.Error:
        return None
    while header and re.fullmatch("weight_*", header[-1]):
        header.pop()
    lengths = [len(cell) for row in rows for cell in row[: len(header) or None]]
    return header, max(lengths, default=0) >= FULL_PRECISION_LENGTH
