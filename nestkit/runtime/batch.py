"""`sample_many`: many independent fits, with one model per task."""

import inspect
import queue
import time
import uuid
import warnings
from collections import deque
from collections.abc import Generator, Mapping
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..errors import NestkitError
from ..inputs.arguments import choose_seed
from ..model import Model
from ..results.run import Run
from ..results.run_collection import RunCollection
from ..storage.files import PathLike, translate_write_errors
from ..storage.names import build_file_stems, hash_name
from ..storage.results import ensure_saved
from . import worker_process
from .interrupts import SIGTERM_EXIT_CODE
from .sampling import sample
from .worker_process import RemoteError
from .workers import MIN_STALL_SECONDS, STALL_BACKOFF, STALL_FACTOR, describe_failure

SEED_DIGITS = 13  # hexadecimal; 52 bits are exact in JSON


@dataclass(frozen=True)
class Fit:
    """The arguments of one `sample` call. For another process, `model` is serialised."""

    model: Model | bytes
    options: dict[str, Any]


type Outcomes = Generator[tuple[Any, Run | BaseException]]


def sample_many(
    models: Mapping[Any, Model],
    *,
    seed: int | None = None,
    workers: int | Executor | None = None,
    output_directory: PathLike | None = None,
    progress: bool | None = None,
    **options: Any,
) -> RunCollection:
    """Sample every model of a dict, and return a dict of runs that prints as a table.

    A fit that fails does not stop the others: its exception is in the result's `failures`.

    seed: each fit's seed is derived from this and its name, so no result depends on the other
        models, their order or the workers.
    workers: a number of local processes, or any `concurrent.futures.Executor`, for whole fits.
    output_directory: each fit is saved in NAME.h5 there as it goes. The same call resumes.
    options: passed to `sample` for every model.
    """
    import threadpoolctl
    from tqdm import tqdm

    fits = _plan_fits(models, seed, output_directory, options)
    outcomes: dict[Any, Run | BaseException] = {}
    completed = _run_serially(fits) if workers is None else _run_on_workers(fits, workers)
    disable = None if progress is None else not progress
    # Workers have one BLAS thread, and other thread counts would round differently.
    with (
        threadpoolctl.threadpool_limits(1, "blas"),
        suppress(KeyboardInterrupt),
        closing(completed),
    ):
        for name, outcome in tqdm(completed, total=len(fits), disable=disable, leave=False):
            outcomes[name] = outcome
    runs = RunCollection({name: outcomes.get(name, KeyboardInterrupt()) for name in fits})
    if runs.failures:
        name, error = next(iter(runs.failures.items()))
        if not runs:
            error.add_note(f"Every fit failed; this is the exception of {name!r}.")
            raise error
        warnings.warn(
            f"{len(runs.failures)} of {len(fits)} fits have no result; see `failures`. The first "
            f"is {name!r}: {error!r:.200}",
            RuntimeWarning,
            stacklevel=2,
        )
    return runs


def _plan_fits(
    models: Any, seed: int | None, output_directory: PathLike | None, options: dict[str, Any]
) -> dict[Any, Fit]:
    if not isinstance(models, Mapping):
        raise NestkitError(f"sample_many takes a dict of models, not {type(models).__name__}.")
    for name, model in models.items():
        if not isinstance(model, Model):
            raise NestkitError(f"{name!r} must be an nk.Model, not {type(model).__name__}.")
    if len(stems := build_file_stems(map(str, models))) < len(models):
        raise NestkitError("Two models' names are the same as text, such as 1 and '1'.")
    if unknown := options.keys() - (
        inspect.signature(sample).parameters.keys() - {"model", "path"}
    ):
        raise NestkitError(f"sample_many has no option {min(unknown)}=.")
    root_seed = None if seed is None else choose_seed(seed)
    directory = None if output_directory is None else Path(output_directory).expanduser().absolute()
    if directory:
        with translate_write_errors(directory):
            directory.mkdir(parents=True, exist_ok=True)
    fits = {}
    for name, model in models.items():
        own_options: dict[str, Any] = {
            "progress": False,
            "path": directory and directory / f"{stems[str(name)]}.h5",
        }
        if root_seed is not None:
            own_options["seed"] = int(hash_name(f"{root_seed} {name}")[:SEED_DIGITS], 16)
        fits[name] = Fit(model, options | own_options)
    return fits


def _run_serially(fits: dict[Any, Fit]) -> Outcomes:
    for name, fit in fits.items():
        try:
            run = _run_fit(fit)
        except (Exception, SystemExit) as error:
            if isinstance(error, SystemExit) and error.code == SIGTERM_EXIT_CODE:
                raise
            yield name, error
        else:
            yield name, run
            if "interrupted" in run.warning_codes:
                return


def _run_on_workers(fits: dict[Any, Fit], workers: Any) -> Outcomes:
    """Each local process has its own executor, so a crash fails only the fit that caused it."""
    process_count, waiting = worker_process.count_processes(workers), deque(fits)
    idle: list[Any] = []
    running: dict[Future[Run | RemoteError], tuple[Any, Any]] = {}
    finished: queue.SimpleQueue[Future[Run | RemoteError]] = queue.SimpleQueue()
    timeout, has_result = MIN_STALL_SECONDS, False
    try:
        while waiting or running:
            while waiting and (not process_count or len(running) < process_count):
                executor = workers
                if process_count:
                    executor = idle.pop() if idle else worker_process.start_processes(1, {})
                name = waiting.popleft()
                future = _submit_fit(executor, fits[name])
                running[future] = name, executor
                future.add_done_callback(finished.put)
            started = time.monotonic()
            try:
                future = finished.get(timeout=timeout if has_result else None)
            except queue.Empty:
                names = [name for name, _ in running.values()]
                message = f"No fit has finished for {timeout:.0f} s; waiting for {names!r:.200}."
                warnings.warn(message, RuntimeWarning, stacklevel=1)
                timeout *= STALL_BACKOFF
                continue
            timeout = max(timeout, STALL_FACTOR * (time.monotonic() - started))
            (name, executor), has_result = running.pop(future), True
            try:
                reply = future.result()
            except Exception as error:
                if process_count:
                    executor.shutdown(wait=False, kill_workers=True)
                yield name, describe_failure(error)
            else:
                idle += [executor] if process_count else []
                yield name, reply.rebuild() if isinstance(reply, RemoteError) else reply
    finally:
        for future, (_, executor) in running.items():
            if process_count:
                executor.shutdown(kill_workers=True)
            else:
                future.cancel()
        for executor in idle:
            executor.shutdown(wait=False)


def _submit_fit(executor: Executor, fit: Fit) -> Future[Run | RemoteError]:
    future: Future[Run | RemoteError] = Future()
    try:
        if isinstance(fit.model, Model) and not isinstance(executor, ThreadPoolExecutor):
            fit = replace(fit, model=worker_process.serialise_model(fit.model))
        return executor.submit(_run_fit_in_worker, fit, uuid.uuid4().hex)
    except NestkitError as error:
        future.set_result(RemoteError.capture(error))
    except Exception as error:
        future.set_exception(error)
    return future


def _run_fit_in_worker(fit: Fit, task_id: str) -> Run | RemoteError:
    """`task_id` is unique, because Dask would answer a repeated task from its cache."""
    try:
        return _run_fit(fit)
    except (Exception, SystemExit) as error:
        return RemoteError.capture(error)


def _run_fit(fit: Fit) -> Run:
    model = fit.model
    if isinstance(model, bytes):
        model = worker_process.deserialise_model(model)
    run = sample(model, **fit.options)
    if fit.options["path"]:
        ensure_saved(run, fit.options["path"])
    return run
