"""The results of many independent fits."""

import textwrap
from collections.abc import Mapping
from typing import Any

from .run import Run
from .table import Table, Tabular

MAX_STATUS_LENGTH = 100


class RunCollection(Tabular, dict[Any, Run]):
    """A dict of runs by model name. `failures` has the exception of each fit without a result."""

    def __init__(self, outcomes: Mapping[Any, Run | BaseException]) -> None:
        super().__init__({name: run for name, run in outcomes.items() if isinstance(run, Run)})
        self.failures = {k: error for k, error in outcomes.items() if not isinstance(error, Run)}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ({**self, **self.failures},)

    @property
    def reliable(self) -> bool:
        """Whether every fit has a result, and every result is reliable."""
        return not self.failures and all(run.reliable for run in self.values())

    def table(self) -> Table:
        """One row per model, with the failures last. "sd" is the standard error of ln Z."""
        rows: dict[str, dict[str, Any]] = {}
        for name, run in self.items():
            status = "reliable" if run.reliable else f"NOT RELIABLE: {', '.join(run.warning_codes)}"
            rows[str(name)] = {
                "ln Z": run.log_z,
                "sd": run.log_z_error,
                "calls": run.n_calls,
                "status": status,
            }
        for name, error in self.failures.items():
            status = f"FAILED: {type(error).__name__}: {error}".removesuffix(": ")
            rows[str(name)] = {"status": textwrap.shorten(status, MAX_STATUS_LENGTH)}
        reliable_count = sum(run.reliable for run in self.values())
        footer = (
            f"{reliable_count} reliable, {len(self) - reliable_count} not reliable, "
            f"{len(self.failures)} failed"
        )
        return Table(rows, "model", [footer])
