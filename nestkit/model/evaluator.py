"""Evaluating batches of latent points within a budget."""

import time
from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

import numpy as np

from ..numerics.points import LOG_ZERO, MIN_BATCH_SIZE, Points
from .journal import Batch, Journal
from .model import Model

MAX_TRANSFORM_ROWS = 4096
MAX_BATCH_SIZE = 1024  # for a vectorised likelihood: about a tenth of a short run
# A chunk of one-point calls: the work between two chances to stop or save, and the most that a kill
# loses. A call of at least half this duration is a chunk of its own.
CHUNK_SECONDS, MAX_CHUNK_ROWS = 0.01, 256


class Chunk(NamedTuple):
    """The arguments of `Batch.record`."""

    start: int
    log_l: np.ndarray
    seconds: float


class Likelihood(Protocol):
    """Where ln L is computed: in this process, or on workers."""

    is_asynchronous: bool

    def submit_batch(self, batch: Batch) -> None:
        """Start on the pending rows in the background, if asynchronous."""

    def complete_batch(self, batch: Batch) -> Iterator[Chunk | None]:
        """Yield until no row is pending: a chunk to record, or None as a chance to stop or save."""


class BudgetExceeded(Exception):
    """The next batch would exceed the option that the message names."""


class Evaluator:
    """Counts calls and enforces the budgets.

    The prior is always applied here, in shapes that depend on the batch alone, so it rounds the
    same way wherever the `likelihood` runs. `deadline` is on the clock `time.monotonic`.
    `check_interrupts` is called before each chunk is recorded, and `on_progress` after it.
    `is_padded` fills vectorised batches to few shapes, which spares a compiler but costs calls.
    """

    def __init__(
        self,
        model: Model,
        likelihood: Likelihood | None = None,
        *,
        n_calls: int = 0,
        max_calls: int | None = None,
        deadline: float = np.inf,
        journal: Journal | None = None,
        is_padded: bool = True,
        check_interrupts: Callable[[], None] = lambda: None,
        on_progress: Callable[[], None] = lambda: None,
    ) -> None:
        self.model, self.likelihood = model, likelihood or LocalLikelihood(model)
        self.batch_multiple = MIN_BATCH_SIZE if model.vectorized and is_padded else 1
        self.n_calls, self.max_calls, self.deadline = n_calls, max_calls, deadline
        self.journal = journal
        self.check_interrupts, self.on_progress = check_interrupts, on_progress
        self.failed_batches: list[Points] = []  # until a sampler's step collects them
        self.prefetched: dict[bytes, Batch] = {}
        self.latest_seconds_per_call = self.seconds_per_call = 0.0

    def __call__(self, z: np.ndarray) -> Points:
        if program := self.model.as_program():  # compiled and multithreaded, so never on workers
            self.charge_calls(len(z))
            theta, _, log_l, _ = program.evaluate_program(z)
            return Points(z, theta, np.maximum(log_l, LOG_ZERO), np.full(len(z), -np.inf))
        count, z = len(z), self._pad(z)
        if not self._is_within_max_calls(len(z)):
            raise BudgetExceeded("max_calls")
        theta = self.parameters(z)
        if self.model.constraint is None:
            log_l = self.compute_log_likelihood(theta)
        else:
            allowed, log_l = self.is_allowed(theta), np.full(len(z), -np.inf)
            if allowed.any():
                log_l[allowed] = self.compute_log_likelihood(theta[allowed])
        has_failed = np.isnan(log_l)
        log_l = np.fmax(log_l + self.model.compute_log_prior_ratio(z), LOG_ZERO)
        points = Points(z, theta, log_l, np.full(len(z), -np.inf))
        if has_failed.any():
            self.failed_batches.append(points[has_failed])
        return points[:count]

    def prefetch(self, z: np.ndarray) -> None:
        """Start `self(z)` on the workers, so that they stay busy between batches.

        It changes no result. Request prefetched batches in the same order.
        """
        if not self.likelihood.is_asynchronous or not len(z):
            return
        theta = self.parameters(self._pad(z))
        theta = self._pad(theta[self.is_allowed(theta)])
        queued_count = sum(len(batch.theta) for batch in self.prefetched.values())
        is_new = len(theta) and theta.tobytes() not in self.prefetched
        if is_new and self._is_within_max_calls(queued_count + len(theta)):
            batch = Batch(theta, self.n_calls + queued_count, self.journal)
            self.prefetched[theta.tobytes()] = batch
            self.likelihood.submit_batch(batch)

    def charge_calls(self, count: int, expected_seconds: float = 0.0) -> None:
        """Count calls that a sampler is about to make by other means, if the budgets allow them."""
        if not self._is_within_max_calls(count):
            raise BudgetExceeded("max_calls")
        self._check_deadline(expected_seconds)
        self.n_calls += count

    def parameters(self, z: np.ndarray) -> np.ndarray:
        return _apply_in_chunks(self.model.prior.transform, z)

    def is_allowed(self, theta: np.ndarray) -> np.ndarray:
        return _apply_in_chunks(self.model.is_allowed, theta)

    def compute_log_likelihood(self, theta: np.ndarray) -> np.ndarray:
        """Return ln L for rows of parameters that satisfy the constraint; NaN if a call failed."""
        count, theta = len(theta), self._pad(theta)
        batch = self.prefetched.pop(theta.tobytes(), None) if self.prefetched else None
        final_count = self.n_calls + len(theta)
        if batch is None:
            batch = Batch(theta, self.n_calls, self.journal)
            self.n_calls = final_count - batch.pending_count
            if batch.pending_count:
                rows = min(batch.pending_count, MAX_BATCH_SIZE) if self.model.vectorized else 1
                self._check_deadline(rows * self.seconds_per_call)
                self.likelihood.submit_batch(batch)
        self._complete_batch(batch, final_count)
        return batch.log_l[:count]

    def _complete_batch(self, batch: Batch, final_count: int) -> None:
        started, previous_estimate = time.monotonic(), self.latest_seconds_per_call
        requested_count = batch.pending_count
        for chunk in self.likelihood.complete_batch(batch):
            self.check_interrupts()  # a likelihood that swallowed a signal returned nonsense
            if chunk:
                batch.record(*chunk)
            self.n_calls = final_count - (pending_count := batch.pending_count)
            if chunk and (done_count := requested_count - pending_count):
                self.latest_seconds_per_call = (time.monotonic() - started) / done_count
                # One slow batch may only have paid for compiling, or for starting workers.
                self.seconds_per_call = min(previous_estimate, self.latest_seconds_per_call)
            if pending_count:
                next_rows = min(pending_count, len(chunk.log_l)) if chunk else 0
                self._check_deadline(next_rows * self.seconds_per_call)
            self.on_progress()
        self.n_calls = final_count

    def _pad(self, rows: np.ndarray) -> np.ndarray:
        padding = -len(rows) % self.batch_multiple
        return rows[np.arange(len(rows) + padding) % len(rows)] if padding else rows

    def _is_within_max_calls(self, count: int) -> bool:
        return self.max_calls is None or self.n_calls + count <= self.max_calls

    def _check_deadline(self, expected_seconds: float) -> None:
        if time.monotonic() + expected_seconds > self.deadline:
            raise BudgetExceeded("max_time")


class LocalLikelihood:
    """The `Likelihood` of a run without workers."""

    is_asynchronous = False

    def __init__(self, model: Model) -> None:
        self.model, self.chunk_rows = model, 1

    def submit_batch(self, batch: Batch) -> None:
        pass

    def complete_batch(self, batch: Batch) -> Iterator[Chunk]:
        for start, stop in batch.find_pending_ranges():
            while start < stop:
                # A one-point value does not depend on its chunk, so a clock may set the size.
                size = min(stop - start, self.chunk_rows)
                if self.model.vectorized:
                    size = _choose_fixed_size(stop - start, MAX_BATCH_SIZE)
                started = time.monotonic()
                log_l = self.model.attempt_log_likelihood(batch.theta[start : start + size])
                seconds = time.monotonic() - started
                affordable = int(CHUNK_SECONDS * size / (seconds + 1e-9))
                self.chunk_rows = max(1, min(affordable, 4 * self.chunk_rows, MAX_CHUNK_ROWS))
                yield Chunk(start, log_l, seconds)
                start += size


def _choose_fixed_size(row_count: int, max_size: int) -> int:
    """Return a power of two where possible, so that a compiled function sees few shapes."""
    if row_count <= MIN_BATCH_SIZE:
        return row_count
    return min(2 ** (row_count.bit_length() - 1), max_size)


def _apply_in_chunks(function: Callable[[np.ndarray], np.ndarray], rows: np.ndarray) -> np.ndarray:
    results = []
    while len(rows):
        size = _choose_fixed_size(len(rows), MAX_TRANSFORM_ROWS)
        results.append(function(rows[:size]))
        rows = rows[size:]
    return np.concatenate(results) if len(results) > 1 else results[0]
