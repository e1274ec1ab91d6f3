"""The part of `Workers` that runs in the worker processes or threads."""

import os
import pickle
import signal
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import NestkitError
from ..inputs.arguments import check_count
from ..model import Model

MAX_PROCESSES = 1024
MAX_CACHED_MODELS = 4
PARENT_POLL_SECONDS = 0.2
BLAS_THREAD_VARIABLES = ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
# Process-wide options that change a likelihood's value, and that pickling does not carry.
JAX_OPTIONS = ("jax_enable_x64", "jax_default_matmul_precision", "jax_default_prng_impl")

local_models: dict[str, Model] = {}  # by key, for threads of the coordinator's own process
_received_models: dict[str, Model | bytes] = {}


class WorkerTraceback(Exception):
    """The traceback of an exception in a worker, shown as its cause."""


@dataclass(frozen=True)
class RemoteError:
    """An exception in a form that every executor can return."""

    traceback: str
    pickled: bytes

    @classmethod
    def capture(cls, error: BaseException) -> RemoteError:
        import cloudpickle

        try:
            pickled = cloudpickle.dumps(error)
        except Exception:
            pickled = b""
        return cls("".join(traceback.format_exception(error)), pickled)

    def rebuild(self) -> BaseException:
        try:
            error = pickle.loads(self.pickled)
        except Exception:  # not every exception survives pickling
            error = NestkitError(f"The log-likelihood failed in a worker:\n{self.traceback}")
        error.__cause__ = WorkerTraceback(f"\n{self.traceback}")
        return error


@dataclass(frozen=True)
class Reply:
    """With neither `log_l` nor `error`, it is a request for the model."""

    worker: tuple[str, int, int]  # host, process and thread
    log_l: np.ndarray | None = None
    seconds: float = 0.0
    error: RemoteError | None = None


def count_processes(workers: Any) -> int:
    """Validate the `workers` argument, and return its number of processes; 0 for an executor."""
    if callable(getattr(workers, "submit", None)):
        return 0
    if isinstance(workers, int | float | np.number):
        return check_count("workers", workers, 1, MAX_PROCESSES)
    raise NestkitError(
        "workers must be a number of processes or a concurrent.futures.Executor, not "
        f"{type(workers).__name__}."
    )


def serialise_model(model: Model) -> bytes:
    """Pickle the model, together with the options that must be set before it is unpickled."""
    import cloudpickle

    jax = sys.modules.get("jax")
    options = {name: getattr(jax.config, name) for name in JAX_OPTIONS} if jax else {}
    try:
        return pickle.dumps((options, cloudpickle.dumps(model)))
    except Exception as error:
        raise NestkitError(
            f"The model cannot be sent to workers: {error}. Open files, locks and connections "
            "inside the function that uses them, or pass a ThreadPoolExecutor."
        ) from error


def deserialise_model(payload: bytes) -> Model:
    options, pickled = pickle.loads(payload)
    for name, value in options.items():
        if "jax" in sys.modules:
            sys.modules["jax"].config.update(name, value)
        elif value is not None:  # JAX reads the variable if the model imports it
            os.environ[name.upper()] = str(value)
    model = pickle.loads(pickled)
    if any(os.environ.get(name) != "1" for name in BLAS_THREAD_VARIABLES):  # a user's executor
        import threadpoolctl

        threadpoolctl.threadpool_limits(1, "blas")
    return model


def start_processes(count: int, payloads: dict[str, bytes]) -> Executor:
    """Start local workers, which hold the serialised models in `payloads` by key."""
    import loky

    env = dict.fromkeys(BLAS_THREAD_VARIABLES, "1")
    env["OMP_NUM_THREADS"] = os.environ.get("OMP_NUM_THREADS", "1")
    # loky starts a worker once the previous one has read its arguments. As bytes they are read
    # before the worker's imports, which then run in parallel.
    initializer = pickle.dumps(_DeferredCall(_initialise_process, (payloads, os.getpid())))
    return loky.ProcessPoolExecutor(
        count, initializer=pickle.loads, initargs=(initializer,), env=env
    )


def evaluate_task(key: str, theta: np.ndarray, payload: bytes | None, task_id: str) -> Reply:
    """`task_id` is unique, because Dask would answer a repeated task from its cache."""
    worker = (socket.gethostname(), os.getpid(), threading.get_ident())
    try:
        if (model := local_models.get(key) or _load_model(key, payload)) is None:
            return Reply(worker)
        started = time.perf_counter()
        return Reply(worker, model.attempt_log_likelihood(theta), time.perf_counter() - started)
    except (Exception, SystemExit) as error:
        return Reply(worker, error=RemoteError.capture(error))


@dataclass(frozen=True)
class _DeferredCall:
    """Unpickling it calls the function."""

    function: Callable[..., None]
    arguments: tuple[Any, ...]

    def __reduce__(self) -> tuple[Any, ...]:
        return self.function, self.arguments


def _initialise_process(payloads: dict[str, bytes], parent_pid: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the coordinator
    threading.Thread(target=_exit_with_parent, args=(parent_pid,), daemon=True).start()
    _received_models.update(payloads)


def _exit_with_parent(parent_pid: int) -> None:
    """A coordinator that gets SIGKILL cannot stop its workers."""
    while os.getppid() == parent_pid:
        time.sleep(PARENT_POLL_SECONDS)
    os._exit(1)


def _load_model(key: str, payload: bytes | None) -> Model | None:
    model = _received_models.get(key, payload)
    if isinstance(model, bytes):
        model = _received_models[key] = deserialise_model(model)
        for old_key in list(_received_models)[:-MAX_CACHED_MODELS]:
            _received_models.pop(old_key, None)
    return model
