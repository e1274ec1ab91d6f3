"""A `concurrent.futures.Executor` over a pool that has only `map`, as bilby's `pool=` may."""

import queue
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future
from contextlib import suppress
from functools import partial
from operator import call
from typing import Any

GATHER_SECONDS = 0.002  # a pause this long between submissions ends a batch


class MapExecutor(Executor):
    """Gathers the submitted tasks, and passes them to `pool.map` from a background thread."""

    def __init__(self, pool: Any) -> None:
        self.pool = pool
        self.tasks: queue.SimpleQueue[Any] = queue.SimpleQueue()
        threading.Thread(target=self._dispatch_batches, daemon=True).start()

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()
        self.tasks.put((future, partial(function, *args, **kwargs)))
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Stop the background thread. The pool belongs to the user and stays open."""
        self.tasks.put(None)

    def _dispatch_batches(self) -> None:
        while True:
            batch = [self.tasks.get()]
            with suppress(queue.Empty):
                while batch[-1] is not None:
                    batch.append(self.tasks.get(timeout=GATHER_SECONDS))
            if batch[-1] is None:
                return
            tasks = {f: task for f, task in batch if f.set_running_or_notify_cancel()}
            try:
                results = list(self.pool.map(call, list(tasks.values())))
            except Exception as error:
                for future in tasks:
                    future.set_exception(error)
            else:
                for future, result in zip(tasks, results):
                    future.set_result(result)
