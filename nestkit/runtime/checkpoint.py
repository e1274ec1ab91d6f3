"""The files of one run: resuming from them, and updating them as the run proceeds."""

import time
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from ..errors import NestkitError
from ..model.evaluator import Evaluator
from ..results.identity import find_changed_value, find_model_difference
from ..results.run import Run
from ..sampler.driver import RunState
from ..sampler.options import Options
from ..sampler.registry import SAMPLERS, load_sampler
from ..storage import files, hdf5
from ..storage.journal_file import JournalFile
from ..storage.results import read_result, write_result, write_snapshot
from ..storage.trees import SchemaMismatch, read_tree

SAVE_INTERVAL_SECONDS = 30.0
MAX_SAVE_TIME_FRACTION = 0.015  # a large state or a slow disk lengthens the interval
ADJUSTABLE_OPTIONS = ("target_error", "effective_samples", "max_calls")
JOURNAL_CHECK_COUNT = 4  # the best calls of a first step are repeated to verify the model


class Checkpoint:
    """`run` is the result that the file held at the start, and `snapshot` its sampler's state."""

    def __init__(self, path: files.PathLike) -> None:
        self.path = files.resolve_path(path)
        self.run: Run | None = None
        self.snapshot: RunState | None = None
        self.fingerprint: dict[str, Any] = {}
        self.next_save_time = 0.0
        self.file_signature = self._read_file_signature()
        if not files.is_missing_or_empty(self.path):
            try:
                self._read_file()
            except NestkitError as error:
                raise _build_refusal(str(error)) from error.__cause__
        self.journal_file = JournalFile(self.path)

    def get_setting(self, name: str, given: Any) -> Any:
        """Return the value that the user gave or, if None, the stored run's."""
        if given is not None:
            return given
        if self.run is not None:
            return self.run.seed if name == "seed" else self.run.options.get(name)
        header = self.journal_file.header
        return header.get(name) if header and header["checkpoint"] is None else None

    def check_compatible(self, evaluate: Evaluator, seed: int, options: Options) -> None:
        """Refuse a file of another model or other settings."""
        if self.run is None:
            return
        stored = {"seed": self.run.seed, **self.run.options}
        for name, value in {"seed": seed, **asdict(options)}.items():
            if name in ADJUSTABLE_OPTIONS or name not in stored:
                continue
            if not np.array_equal(np.ravel(stored[name]), np.ravel(value)):
                raise _build_refusal(
                    f"{self.path} holds a run with {name}={stored[name]!r:.60}, not {value!r:.60}."
                )
        if difference := find_model_difference(self.run, evaluate, options.target_error):
            raise _build_refusal(f"{self.path} holds a run of a different model: {difference}.")

    def get_finished_run(self, options: Options) -> Run | None:
        """Return the stored run if it satisfies `options`, or None if sampling can continue."""
        if self.run is None:
            return None
        if self.snapshot:
            return self.run if self.snapshot.is_done(options) else None
        met = replace(options, **{name: self.run.options[name] for name in ADJUSTABLE_OPTIONS})
        if not self.run.options.get("unfinished") and met.satisfies(options):
            return self.run
        raise _build_refusal(
            f"{self.path} holds a result but no state to resume from: it was written by `save`, "
            "or by another version of nestkit. `nk.load` still opens it."
        )

    @contextmanager
    def resume(self, initial_state: RunState, evaluate: Evaluator) -> Iterator[RunState]:
        """Lock the file, and yield the state to start from, with every journalled call."""
        with files.lock_file(self.path), closing(self.journal_file) as journal_file:
            if self._read_file_signature() != self.file_signature:
                raise files.build_in_use_error(self.path)
            files.check_writable(self.path)
            state = self.snapshot or initial_state
            header = _build_journal_header(state.seed, self.run)
            if journal_file.header != header or not self._is_journal_of(evaluate):
                journal_file.reset(header)
            self.run = self.snapshot = None  # frees their memory
            yield replace(state, journal=(*state.journal, *journal_file.entries))

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self.next_save_time

    def save(self, run: Run, snapshot: RunState, started: float) -> None:
        """Write the file. A failure is only a warning, so that the run in memory is not lost.

        `started` is the time at which work on this save began.
        """
        try:
            if self._read_file_signature() not in (self.file_signature, None):
                raise files.WriteError(f"Another program has written to {self.path}.")
            with hdf5.create_file(self.path) as file:
                write_result(file, run)
                write_snapshot(file, snapshot)
            self.file_signature = self._read_file_signature()
            self.journal_file.reset(_build_journal_header(snapshot.seed, run))
        except files.WriteError as error:
            warnings.warn(
                f"{error} The file is unchanged, and the run is safe in memory: keep it with "
                "run.save(), to another path or once there is free disk space.",
                RuntimeWarning,
                stacklevel=1,
            )
        now = time.monotonic()
        duration = now - started if self.next_save_time else 0.0  # the first save imports h5py
        self.next_save_time = now + max(SAVE_INTERVAL_SECONDS, duration / MAX_SAVE_TIME_FRACTION)

    def _read_file(self) -> None:
        with hdf5.open_file(self.path) as file:
            run = read_result(file)
            if not isinstance(run, Run) or "target_error" not in run.options:
                raise NestkitError(f"{self.path} holds a result that `sample` did not produce.")
            self.run, self.fingerprint = run, run.options.get("model", {})
            if "resume" in file and run.options.get("sampler") in SAMPLERS:
                sampler = load_sampler(run.options["sampler"])
                if run.options.get("algorithm_version") == sampler.algorithm_version:
                    with suppress(SchemaMismatch):
                        self.snapshot = read_tree(file["resume"], RunState, sampler.state_type)

    def _is_journal_of(self, evaluate: Evaluator) -> bool:
        """Verify the model against a journal that has no checkpoint to vouch for it."""
        if self.run is not None or not self.journal_file.records:
            return True
        theta, log_l = self.journal_file.get_evaluations()
        if theta.shape[1] != len(evaluate.model.names):
            return False
        rows = np.argsort(-log_l)[:JOURNAL_CHECK_COUNT]
        theta, log_l = theta[rows], log_l[rows]
        with suppress(Exception):  # another model need not be defined at these points
            return not find_changed_value(
                log_l, lambda: evaluate.compute_log_likelihood(theta), evaluate.model
            )
        return False

    def _read_file_signature(self) -> tuple[int, int] | None:
        try:
            status = self.path.stat()
        except OSError:
            return None
        return status.st_mtime_ns, status.st_size


def _build_journal_header(seed: int, run: Run | None) -> dict[str, Any]:
    return {"seed": seed, "checkpoint": run and f"{run.n_calls} calls, ln Z {float(run.log_z)!r}"}


def _build_refusal(reason: str) -> NestkitError:
    return NestkitError(
        f"{reason} The file is unchanged. To start a new run, give another path or delete it."
    )
