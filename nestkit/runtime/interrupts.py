"""Ctrl-C and SIGTERM as exceptions that a save can defer and a likelihood cannot swallow."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

SIGTERM_EXIT_CODE = 128 + signal.SIGTERM
DEFAULT_HANDLERS: dict[int, Any] = {
    signal.SIGINT: signal.default_int_handler,
    signal.SIGTERM: signal.SIG_DFL,
}


class Interrupts:
    """Leaves the user's own handlers in place, and SIGTERM's too if there is nothing to save."""

    def __init__(self, sigterm: bool) -> None:
        is_main_thread = threading.current_thread() is threading.main_thread()
        candidates = [signal.SIGINT, signal.SIGTERM] if sigterm else [signal.SIGINT]
        self.signal_numbers = [
            n for n in candidates if is_main_thread and signal.getsignal(n) == DEFAULT_HANDLERS[n]
        ]
        self.received: BaseException | None = None
        self.is_deferring = self.is_repeated = False
        self.pid = os.getpid()

    def __enter__(self) -> Self:
        for number in self.signal_numbers:
            signal.signal(number, self._handle)
        return self

    def __exit__(self, error_type: Any, *_: Any) -> None:
        for number in self.signal_numbers:
            signal.signal(number, DEFAULT_HANDLERS[number])
        if error_type is None and isinstance(self.received, SystemExit):
            raise self.received

    def _handle(self, number: int, _: Any) -> None:
        if os.getpid() != self.pid:  # a forked child, which has nothing to save
            signal.signal(number, DEFAULT_HANDLERS[number])
            signal.raise_signal(number)
        self.is_repeated = number == signal.SIGINT and self.received is not None
        self.received = (
            KeyboardInterrupt() if number == signal.SIGINT else SystemExit(SIGTERM_EXIT_CODE)
        )
        if self.is_repeated or not self.is_deferring:
            self.is_deferring = True  # for the final save
            raise self.received

    def check(self) -> None:
        if self.received is not None:
            raise self.received

    @contextmanager
    def defer(self) -> Iterator[None]:
        """Defer signals until the next `check`, except for a second Ctrl-C."""
        was_deferring, self.is_deferring = self.is_deferring, True
        try:
            yield
        finally:
            self.is_deferring = was_deferring
