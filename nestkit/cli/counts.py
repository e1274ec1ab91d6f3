"""A table read as the successes and trials of several groups."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import NestkitError
from .csv_layout import normalise_name
from .csv_table import CsvTable, open_table

KNOWN_NAMES = {
    "successes": ("successes", "success", "events", "cases", "positives", "conversions", "y", "k"),
    "trials": ("trials", "n", "total", "attempts", "sample size"),
    "failures": ("failures", "failure"),
}
MAX_COUNT = 10**12


@dataclass(frozen=True)
class Counts:
    successes: np.ndarray
    trials: np.ndarray
    description: str


def read_counts(path: Path, **options: Any) -> Counts:
    """`successes=`, and `trials=` or `failures=`, choose columns. The rest go to `open_table`."""
    chosen = {role: options.pop(role) for role in KNOWN_NAMES if role in options}
    if "trials" in chosen and "failures" in chosen:
        raise NestkitError("Give --trials or --failures, not both.")
    second_roles = [role for role in chosen if role != "successes"] or ["trials", "failures"]
    alternatives = [
        {role: chosen.get(role, KNOWN_NAMES[role]) for role in ("successes", second_role)}
        for second_role in second_roles
    ]
    with open_table(path, *alternatives, **options) as table:
        if len(chosen) < 2:
            _check_single_pair(table)
        table.remove_totals(list(table.columns.values()))
        counts = {role: read_count_column(table, column) for role, column in table.columns.items()}
        successes = counts["successes"]
        trials = counts["trials"] if "trials" in counts else successes + counts["failures"]
        for index in np.flatnonzero(successes > trials)[:1]:
            raise NestkitError(
                f"Line {table.rows[index].line} has {successes[index]} successes in "
                f"{trials[index]} trials. Are the columns swapped, or is the second --failures?"
            )
    description = (
        f"Read {len(trials):,} groups, with {table.describe_roles()}: {successes.sum():,} of "
    )
    return Counts(successes, trials, f"{description}{trials.sum():,}.{table.describe_unused()}")


def read_count_column(table: CsvTable, column: int) -> np.ndarray:
    values = table.read_numbers(column)
    is_count = (values >= 0) & (values <= MAX_COUNT) & (values == values.round())
    table.check_values(column, is_count, f"a whole number from 0 to {MAX_COUNT:.0e}")
    return values.astype(int)


def _check_single_pair(table: CsvTable) -> None:
    """Refuse a table whose other columns hold successes and trials too, such as a control arm."""
    others = {
        name: f" {normalise_name(name).rstrip('0123456789')} "
        for column, name in enumerate(table.header)
        if column not in table.columns.values() and table.is_numeric(column)
    }
    successes, trials, failures = (
        [name for name, key in others.items() if any(f" {word} " in key for word in words)]
        for words in KNOWN_NAMES.values()
    )
    if successes and (partners := [name for name in trials + failures if name != successes[0]]):
        raise NestkitError(
            f"{successes[0]!r} and {partners[0]!r} look like a second pair of counts, and a run "
            "takes one. Choose it with --successes and either --trials or --failures."
        )
