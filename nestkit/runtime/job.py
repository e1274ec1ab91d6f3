"""The loop over a sampler's steps, with progress, checkpoints, budgets and signals."""

import time
from contextlib import suppress
from dataclasses import fields, replace
from typing import Any

from ..errors import NestkitError
from ..model import Model
from ..model.evaluator import BudgetExceeded, Evaluator, Likelihood
from ..model.journal import Journal
from ..results.estimate import Diagnostic
from ..results.identity import compute_fingerprint
from ..results.run import Run, UnfinishedRun
from ..sampler.driver import RunState, advance_run, build_run, describe_stop
from ..sampler.options import Options
from .checkpoint import Checkpoint
from .interrupts import Interrupts
from .progress import Progress

IN_PROGRESS = Diagnostic(
    "in_progress",
    "This is a checkpoint of a run that had not finished. If that run has stopped, the same call "
    "resumes it.",
)


class Job:
    """Advances a state until it finishes, or a budget, a signal or an exception stops it."""

    def __init__(
        self,
        model: Model,
        options: Options,
        likelihood: Likelihood,
        start: RunState,
        checkpoint: Checkpoint | None,
        progress: Progress,
        deadline: float,
    ) -> None:
        self.model, self.options = model, options
        self.checkpoint, self.progress = checkpoint, progress
        self.state = replace(start, met_options=None, journal=())
        self.fingerprint: dict[str, Any] = checkpoint.fingerprint if checkpoint else {}
        self.journal = Journal(
            start.journal, checkpoint.journal_file.append_entry if checkpoint else None
        )
        self.earlier_calls = self.state.n_calls + sum(len(e.log_l) for e in start.journal)
        self.interrupts = Interrupts(sigterm=checkpoint is not None)
        self.evaluate = Evaluator(
            model,
            likelihood,
            n_calls=self.state.n_calls,
            max_calls=options.max_calls,
            deadline=deadline,
            journal=self.journal,
            is_padded=start.sampler_name != "surrogate",
            check_interrupts=self.interrupts.check,
            on_progress=self._report_progress,
        )

    def run(self) -> Run:
        with self.interrupts:
            try:
                self._advance()
                return self.save_result(None)
            except BudgetExceeded as budget:
                if not self.state.n_steps:
                    raise NestkitError(
                        f"{budget} was reached before the first sampler step finished. Increase it."
                    ) from None
                return self.save_result(describe_stop(str(budget), str(budget)))
            except KeyboardInterrupt:
                if not self.state.n_steps or self.interrupts.is_repeated:
                    raise
                return self.save_result(describe_stop("interrupted", "Ctrl-C"))
            except (Exception, SystemExit) as exception:
                if self.state.n_steps:
                    with suppress(Exception):  # report the original exception
                        stop = describe_stop("exception", type(exception).__name__)
                        if exception is self.interrupts.received:
                            stop = describe_stop("terminated", "SIGTERM")
                        run = self.save_result(stop)
                        vars(exception)["partial_run"] = run
                raise
            finally:
                self.progress.close()

    def _advance(self) -> None:
        if not self.state.n_steps:
            self.fingerprint = compute_fingerprint(self.evaluate)
        while not self.state.is_done(self.options):
            self.progress.start_step(self.state, self.evaluate.n_calls)
            self._save_if_due()
            state = advance_run(self.state, self.options, self.evaluate)
            self.interrupts.check()
            self.state = state
            self.journal.discard_before(state.n_calls)

    def _report_progress(self) -> None:
        self.progress.update_calls(self.evaluate.n_calls)
        self._save_if_due()

    def _save_if_due(self) -> None:
        if self.checkpoint and self.checkpoint.is_due and self.state.n_steps:
            self.save_result(IN_PROGRESS)
            self.interrupts.check()

    def save_result(self, stop: Diagnostic | None) -> Run:
        """Return the current result, and save it if there is a checkpoint."""
        with self.interrupts.defer(), self.journal.lock:
            started, model = time.monotonic(), self.model
            is_done = self.state.is_done(self.options)
            n_calls = self.evaluate.n_calls
            run = build_run(
                replace(
                    self.state, n_calls=n_calls if is_done else max(n_calls, self.earlier_calls)
                ),
                self.options,
                model,
                stop,
            )
            options = {**run.options, "model": self.fingerprint, "unfinished": not is_done}
            run = replace(run, options=options)
            snapshot = replace(self.state, journal=self.journal.entries)
            if self.checkpoint:
                self.checkpoint.save(run, snapshot, started)
            values = {field.name: getattr(run, field.name) for field in fields(run)}
            return run if is_done else UnfinishedRun(**values, snapshot=snapshot)
