"""A progress bar: shown on a terminal or in a notebook, quiet in a log file."""

import sys
from typing import Any

import numpy as np

from ..numerics.points import LOG_ZERO
from ..sampler.driver import RunState, estimate_progress

BAR_FORMAT = "{desc}{n:,} calls | {elapsed}, about {remaining} left"


class Progress:
    """One line of text, which needs no widgets in a notebook."""

    def __init__(self, show: bool | None) -> None:
        in_notebook = type(sys.stdout).__module__.startswith("ipykernel")
        self.stream = sys.stdout if in_notebook else sys.stderr
        if show is None:
            show = in_notebook or (self.stream is not None and self.stream.isatty())
        self.show, self.log_z = show, np.nan
        self.bar: Any = None

    def start_step(self, state: RunState, n_calls: int) -> None:
        if not self.show:
            return
        if self.bar is None:
            from tqdm import tqdm

            self.bar = tqdm(
                file=self.stream,
                initial=n_calls,
                bar_format=BAR_FORMAT,
                leave=False,
                delay=0.2,
                miniters=0,
                smoothing=0,
            )
        stage, log_z, remaining_calls = estimate_progress(state)
        if log_z > LOG_ZERO / 2:
            self.log_z = log_z
        estimate = "" if np.isnan(self.log_z) else f"ln Z {round(self.log_z, 2):.10g} | "
        self.bar.set_description_str(f"{stage} | {estimate}", refresh=False)
        self.bar.total = n_calls + int(remaining_calls)
        self.update_calls(n_calls)

    def update_calls(self, n_calls: int) -> None:
        """Also called within a step, which can take hours."""
        if self.bar is not None:
            self.bar.total = max(self.bar.total, n_calls + 1)
            self.bar.update(n_calls - self.bar.n)

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()
