"""An append-only file of the slow likelihood calls made since the last checkpoint.

It has one line of JSON for its header and one for each chunk, each preceded by its CRC-32, so a
line that a kill has truncated is recognised and dropped.
"""

import json
import os
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from ..model.journal import Entry
from .files import WriteError, replace_atomically

MIN_SECONDS_PER_CALL = 2e-4  # a line takes about 20 µs; cheaper calls wait for the next checkpoint
MIN_SECONDS_TO_SYNC = 1.0  # a chunk this slow is worth an fsync, to survive a power failure too


class JournalFile:
    """`.NAME.journal` beside the checkpoint NAME, created by the first slow call.

    `header` is None or has the run's "seed" and the "checkpoint" that the entries follow. Before
    the first checkpoint the lines include the parameters, by which the model can be verified.
    """

    def __init__(self, checkpoint_path: Path) -> None:
        self.path = checkpoint_path.with_name(f".{checkpoint_path.name}.journal")
        self.header: dict[str, Any] | None = None
        self.records: list[dict[str, Any]] = []
        self.descriptor: int | None = None
        with suppress(OSError, ValueError):
            self.header, *self.records = _decode_lines(self.path.read_bytes())

    @property
    def entries(self) -> list[Entry]:
        return [Entry(**r["key"], log_l=np.array(r["log_l"], float)) for r in self.records]

    def get_evaluations(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the parameters and ln L of a journal that follows no checkpoint."""
        theta, log_l = ([r[key] for r in self.records] for key in ("theta", "log_l"))
        return np.concatenate(theta), np.concatenate(log_l)

    def append_entry(self, entry: Entry, theta: np.ndarray, seconds: float) -> None:
        if self.header is None or seconds < MIN_SECONDS_PER_CALL * len(theta):
            return
        key = {name: value for name, value in vars(entry).items() if name != "log_l"}
        record = {"key": key, "log_l": entry.log_l.tolist()}
        if self.header["checkpoint"] is None:
            record["theta"] = theta.tolist()
        # The next checkpoint reports a full disk; the run goes on.
        with suppress(OSError, WriteError):
            if self.descriptor is None:
                with replace_atomically(self.path) as temporary_path:
                    lines = map(_encode_line, [self.header, *self.records])
                    temporary_path.write_bytes(b"".join(lines))
                self.descriptor = os.open(self.path, os.O_WRONLY | os.O_APPEND)
            os.write(self.descriptor, _encode_line(record))
            if seconds >= MIN_SECONDS_TO_SYNC:
                os.fsync(self.descriptor)

    def reset(self, header: dict[str, Any]) -> None:
        """Delete the entries, once a checkpoint includes them or if they are of another run."""
        self.close()
        self.header, self.records = header, []
        with suppress(OSError):
            self.path.unlink()

    def close(self) -> None:
        """Ignore further entries, which an executor may still deliver."""
        self.header, descriptor, self.descriptor = None, self.descriptor, None
        if descriptor is not None:
            os.close(descriptor)


def _encode_line(value: Any) -> bytes:
    text = json.dumps(value).encode()
    return b"%08x %s\n" % (zlib.crc32(text), text)


def _decode_lines(content: bytes) -> list[Any]:
    lines = [line.partition(b" ") for line in content.splitlines()]
    values = []
    for index, (checksum, _, text) in enumerate(lines):
        if checksum == b"%08x" % zlib.crc32(text) and text:
            values.append(json.loads(text))
        elif not index:
            raise ValueError("The header is damaged.")
    return values
