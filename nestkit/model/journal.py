"""The likelihood values computed since a sampler state, which a resume replays for free."""

import threading
import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Entry:
    """ln L for consecutive rows of a batch, from row `start`.

    A batch is identified by the run's call count before it and by the checksum of its parameters.
    """

    first_call: int
    checksum: int
    start: int
    log_l: np.ndarray


# Receives each new entry with its rows of parameters and the seconds that they took.
type Listener = Callable[[Entry, np.ndarray, float], None]


class Journal:
    """Entries by batch. Steps are deterministic, so a repeated step requests the same batches.

    Executor threads add entries too; holding `lock` blocks them.
    """

    def __init__(self, entries: Iterable[Entry] = (), listener: Listener | None = None) -> None:
        self.lock, self.listener = threading.RLock(), listener
        self.batches: dict[tuple[int, int], dict[int, Entry]] = {}
        for entry in entries:
            self.batches.setdefault((entry.first_call, entry.checksum), {})[entry.start] = entry

    @property
    def entries(self) -> tuple[Entry, ...]:
        with self.lock:
            return tuple(entry for batch in self.batches.values() for entry in batch.values())

    def discard_before(self, call_count: int) -> None:
        """Drop the batches that a state with `call_count` calls already includes."""
        with self.lock:
            self.batches = {key: own for key, own in self.batches.items() if key[0] >= call_count}


class Batch:
    """Rows of parameters, whose ln L arrives in chunks in any order."""

    def __init__(self, theta: np.ndarray, first_call: int = 0, journal: Journal | None = None):
        self.theta, self.first_call, self.journal = theta, first_call, journal or Journal()
        self.checksum = zlib.crc32(theta.tobytes()) if journal else 0
        self.log_l, self.is_pending = np.empty(len(theta)), np.ones(len(theta), bool)
        self.pending_count = len(theta)
        with self.journal.lock:
            self.entries = self.journal.batches.setdefault((first_call, self.checksum), {})
            for entry in self.entries.values():
                self._fill(entry)

    def record(self, start: int, log_l: np.ndarray, seconds: float) -> None:
        """Store a chunk, unless it is already known."""
        with self.journal.lock:
            if self.is_pending[start]:
                entry = self.entries[start] = Entry(self.first_call, self.checksum, start, log_l)
                self._fill(entry)
                if self.journal.listener:
                    self.journal.listener(entry, self.theta[start : start + len(log_l)], seconds)

    def find_pending_ranges(self) -> list[tuple[int, int]]:
        if self.pending_count == len(self.theta):
            return [(0, len(self.theta))]
        edges = np.flatnonzero(np.diff(self.is_pending, prepend=False, append=False)).tolist()
        return list(zip(edges[::2], edges[1::2]))

    def _fill(self, entry: Entry) -> None:
        rows = slice(entry.start, entry.start + len(entry.log_l))
        self.log_l[rows], self.is_pending[rows] = entry.log_l, False
        self.pending_count = int(np.count_nonzero(self.is_pending))
