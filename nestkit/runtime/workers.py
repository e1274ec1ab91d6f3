"""Distributing batches of likelihood calls over processes or machines."""

import copy
import math
import queue
import uuid
import warnings
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor, Executor, Future
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from ..errors import NestkitError
from ..inputs.shapes import describe_point
from ..model import Model
from ..model.evaluator import CHUNK_SECONDS, Chunk
from ..model.journal import Batch
from ..numerics.points import MIN_BATCH_SIZE
from ..priors.derived import DerivedPrior
from ..priors.named import NamedPrior
from ..results.identity import find_changed_value
from . import worker_process
from .worker_process import Reply, evaluate_task

MAX_RESTARTS = 2  # for one task
POLL_SECONDS = 0.1
MIN_TASK_SECONDS = 0.005  # ten times the cost of a round trip to a worker
VECTORISED_TASKS = 64  # the most per batch
RATE_DECAY = 0.95  # per task, in the moving average of calls per second
# Workers have stalled after this long without a reply, or this multiple of the longest task so far.
MIN_STALL_SECONDS, STALL_FACTOR = 30.0, 20
STALL_BACKOFF = 4  # the timeout grows by this factor at each stall, in case the call is only slow


class WorkerFailure(NestkitError):
    """A worker died or stopped responding, or the executor stopped taking work."""


@dataclass(frozen=True, eq=False)
class Task:
    batch: Batch
    start: int
    stop: int

    @property
    def theta(self) -> np.ndarray:
        return self.batch.theta[self.start : self.stop]


class Workers:
    """A `Likelihood` computed by local processes, or by an executor that the user owns.

    With `is_slow`, the rows of a vectorised likelihood are distributed singly.
    """

    is_asynchronous = True

    def __init__(self, model: Model, workers: int | Executor, is_slow: bool = False) -> None:
        self.process_count = worker_process.count_processes(workers)
        self.executor: Any = None if self.process_count else workers
        self.model, self.is_slow, self.key = model, is_slow, uuid.uuid4().hex
        # The coordinator of an executor may lack the likelihood's data or hardware.
        self.is_verified = not self.process_count
        self.running: dict[Future[Reply], Task] = {}
        self.finished: queue.SimpleQueue[Future[Reply]] = queue.SimpleQueue()
        self.model_requests: dict[Task, tuple[str, int]] = {}  # the task carries the model there
        self.postponed: list[Task] = []  # until the requested models have arrived
        self.known_workers: set[tuple[str, int, int]] = set()
        self.recent_seconds = self.recent_calls = self.longest_task = self.longest_wait = 0.0
        self.restart_counts: Counter[Task] = Counter()
        self.stall_count = 0

    def __enter__(self) -> Self:
        worker_process.local_models[self.key] = self.model
        return self

    def __exit__(self, *_: Any) -> None:
        del worker_process.local_models[self.key]
        self._cancel_tasks()

    @cached_property
    def payload(self) -> bytes:
        return worker_process.serialise_model(_strip_distributions(self.model))

    def submit_batch(self, batch: Batch) -> None:
        for start, stop in batch.find_pending_ranges():
            while start < stop:
                size = min(self._choose_task_size(len(batch.theta), start), stop - start)
                self._submit_task(Task(batch, start, start + size))
                start += size

    def complete_batch(self, batch: Batch) -> Iterator[Chunk | None]:
        idle_seconds = 0.0  # counted in polls, so that a suspended job does not time out
        while batch.pending_count or not self.finished.empty():
            chunk = None
            try:
                if future := self._poll():
                    chunk = self._receive_reply(future, batch)
                    self.longest_wait, idle_seconds = max(self.longest_wait, idle_seconds), 0.0
                elif (idle_seconds := idle_seconds + POLL_SECONDS) > self._get_stall_timeout():
                    self._handle_stall(idle_seconds)
            except WorkerFailure:
                idle_seconds = 0.0
                if not self._restart_workers():
                    raise
            yield chunk
        self.stall_count = 0

    def _choose_task_size(self, row_count: int, start: int) -> int:
        if self.model.vectorized:
            # BLAS rounds by shape, so the size must not depend on the workers or on a clock.
            min_size = 1 if self.is_slow else MIN_BATCH_SIZE
            return max(min_size, 2 ** row_count.bit_length() // VECTORISED_TASKS)
        # Guided self-scheduling (Polychronopoulos & Kuck 1987): uneven calls end together.
        worker_count = self.process_count or len(self.known_workers) or 1
        rate = self.recent_calls / self.recent_seconds if self.recent_seconds else 0.0
        min_size = min(int(MIN_TASK_SECONDS * rate), math.ceil(row_count / worker_count))
        guided_size = min((row_count - start) // (3 * worker_count), int(CHUNK_SECONDS * rate))
        return max(1, min_size, guided_size)

    def _submit_task(self, task: Task) -> None:
        if self.executor is None:
            payloads = {self.key: self.payload}
            self.executor = worker_process.start_processes(self.process_count, payloads)
        payload = self.payload if task in self.model_requests else None
        try:
            future = self.executor.submit(
                evaluate_task, self.key, task.theta, payload, uuid.uuid4().hex
            )
        except Exception as error:  # handled with the failures of running tasks
            future = Future()
            future.set_exception(error)
        self.running[future] = task
        future.add_done_callback(partial(self._on_done, task))

    def _on_done(self, task: Task, future: Future[Reply]) -> None:
        """Runs in the executor's thread, so values are journalled while the sampler is busy."""
        with suppress(Exception):  # `_receive_reply` reports it
            if self.is_verified and (reply := future.result()).log_l is not None:
                task.batch.record(task.start, reply.log_l, reply.seconds)
        self.finished.put(future)

    def _poll(self) -> Future[Reply] | None:
        with suppress(queue.Empty):
            while (future := self.finished.get(timeout=POLL_SECONDS)) not in self.running:
                pass  # it was cancelled by a restart
            return future
        return None

    def _receive_reply(self, future: Future[Reply], awaited: Batch) -> Chunk | None:
        try:
            reply = future.result()
        except Exception as error:
            raise describe_failure(error) from error
        task = self.running.pop(future)
        if reply.error:
            raise reply.error.rebuild()
        self.known_workers.add(reply.worker)
        if reply.log_l is None:
            self._send_model(task, reply.worker[:2])
            return None
        if self.model_requests.pop(task, None) and not self.model_requests:
            while self.postponed:
                self._submit_task(self.postponed.pop(0))
        if not self.is_verified:
            self._verify_values(task.theta, reply.log_l)
        self.recent_seconds = RATE_DECAY * self.recent_seconds + reply.seconds
        self.recent_calls = RATE_DECAY * self.recent_calls + len(reply.log_l)
        self.longest_task = max(self.longest_task, reply.seconds)
        chunk = Chunk(task.start, reply.log_l, reply.seconds)
        task.batch.record(*chunk)
        return chunk if task.batch is awaited else None

    def _send_model(self, task: Task, process: tuple[str, int]) -> None:
        """An executor picks the worker, so the model follows each process's first request."""
        if process in self.model_requests.values() and task not in self.model_requests:
            self.postponed.append(task)
        else:
            self.model_requests[task] = process
            self._submit_task(task)

    def _verify_values(self, theta: np.ndarray, log_l: np.ndarray) -> None:
        """Repeat the first task here: process-wide state does not reach the workers."""
        changed, is_replayed = None, False
        with suppress(Exception):  # a likelihood may be written to run only in a worker
            recompute = partial(self.model.attempt_log_likelihood, theta)
            if self.model.noisy:
                # A copy of a random generator repeats the worker's values once, and only once.
                is_replayed = np.array_equal(recompute(), log_l) and (recompute() != log_l).any()
            else:
                changed = find_changed_value(log_l, recompute, self.model)
        if is_replayed:
            raise NestkitError(
                "The noisy log-likelihood drew the same random numbers in a worker as in this "
                "process: each has a copy of one generator, so the calls are not independent. "
                "Create the generator inside the function, with np.random.default_rng()."
            )
        if changed:
            row, remote, local = changed
            raise NestkitError(
                f"The log-likelihood is {local:.10g} in this process but {remote:.10g} in a "
                f"worker, at {describe_point(self.model.shapes, theta[row]):.200}. Workers import "
                "modules anew, so they lack module variables and library options that were set "
                "at run time. Set those inside the function or on import, or use a closure."
            )
        self.is_verified = True

    def _get_stall_timeout(self) -> float:
        # The longest wait allows for starting the workers, or for an executor's queue.
        timeout = max(MIN_STALL_SECONDS, STALL_FACTOR * self.longest_task) + self.longest_wait
        return timeout * STALL_BACKOFF**self.stall_count

    def _handle_stall(self, idle_seconds: float) -> None:
        """Restart local workers. An executor may be queueing, and a first call may be slow."""
        self.stall_count += 1
        task = next(iter(self.running.values()))
        location = "at" if len(task.theta) == 1 else f"among {len(task.theta)} points starting at"
        message = (
            f"No worker has responded for {idle_seconds:.0f} s. The oldest unfinished likelihood "
            f"call is {location} {describe_point(self.model.shapes, task.theta[0]):.200}."
        )
        if not (self.process_count and self.recent_calls):
            warnings.warn(f"{message} Still waiting.", RuntimeWarning, stacklevel=1)
            return
        if self.restart_counts[task] < MAX_RESTARTS:
            warnings.warn(f"{message} Restarting the workers.", RuntimeWarning, stacklevel=1)
        raise WorkerFailure(
            f"{message} It did not return after {MAX_RESTARTS} restarts either. Give the "
            "likelihood's solver an iteration limit, or narrow the prior. To wait indefinitely, "
            "pass your own executor as workers=."
        )

    def _restart_workers(self) -> bool:
        """Return False if the workers are the user's, or the oldest task has failed too often."""
        tasks = self._cancel_tasks()
        self.restart_counts.update(tasks[:1])
        if not self.process_count or (tasks and self.restart_counts[tasks[0]] > MAX_RESTARTS):
            return False
        for task in tasks:
            self._submit_task(task)
        return True

    def _cancel_tasks(self) -> list[Task]:
        """Stop all work, and return the unfinished tasks."""
        running, self.running = self.running, {}
        if not self.process_count:
            for future in running:
                future.cancel()
        elif self.executor is not None:
            self.executor.shutdown(kill_workers=not all(future.done() for future in running))
            self.executor = None
        return [task for task in running.values() if task.batch.is_pending[task.start]]


def _strip_distributions(model: Model) -> Model:
    """Workers apply no prior, and importing `scipy.stats` would double their start-up time."""
    if type(model) is not Model or model.gradient is not None or not model.priors:
        return model
    model = copy.copy(model)
    model.priors, model.prior = {}, copy.copy(model.prior)
    if isinstance(model.prior, NamedPrior):
        model.prior = model.prior.copy_without_distributions()
    elif isinstance(model.prior, DerivedPrior) and isinstance(model.prior.inner, NamedPrior):
        model.prior.inner = model.prior.inner.copy_without_distributions()
    return model


def describe_failure(error: Exception) -> WorkerFailure:
    event = "A worker died" if isinstance(error, BrokenExecutor) else "The executor failed"
    return WorkerFailure(
        f"{event}. A likelihood that crashes or runs out of memory causes this; try it without "
        f"workers. {type(error).__name__}: {error}"
    )
