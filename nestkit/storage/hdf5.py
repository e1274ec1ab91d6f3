"""Opening and creating nestkit's HDF5 files."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import NestkitError
from .files import replace_atomically

FORMAT, VERSION = "nestkit", 2  # the newest readable; a file states the oldest that describes it
HDF5_LAYOUT = ("v110", "v110")  # has checksums on its metadata
HDF5_MAGIC = b"\x89HDF\r\n\x1a\n"
SUPERBLOCK_BYTES = 96

type Group = Any  # h5py's, which is imported on first use


@contextmanager
def open_file(path: Path) -> Iterator[Group]:
    """Open a nestkit file for reading. An exception in the block is reported as file damage."""
    import h5py

    try:
        with path.open("rb") as raw:
            magic = raw.read(len(HDF5_MAGIC))
    except OSError as error:
        raise NestkitError(f"Cannot read {path}: {error.strerror}.") from None
    if magic != HDF5_MAGIC and HDF5_MAGIC.startswith(magic):
        raise NestkitError(f"{path} is empty or truncated.")
    if not h5py.is_hdf5(path):
        raise NestkitError(f"{path} is not a nestkit file, or its first bytes are damaged.")
    try:
        # Files are replaced atomically, so a reader needs no lock.
        with h5py.File(path, "r", locking=False) as file:
            if str(np.asarray(file.attrs.get("format")).astype(str)) != FORMAT:
                raise NestkitError(f"{path} is an HDF5 file, but not a nestkit file.")
            if (version := int(file.attrs["format_version"])) > VERSION:
                raise NestkitError(
                    f"{path} has format version {version}, from a newer nestkit; this one reads "
                    f"up to {VERSION}. Upgrade nestkit."
                )
            yield file
    except (OSError, RuntimeError, LookupError, ValueError, TypeError, AttributeError) as error:
        is_truncated = "truncated" in str(error) or path.stat().st_size < SUPERBLOCK_BYTES
        state = "truncated" if is_truncated else "damaged"
        raise NestkitError(f"{path} is {state}: {error}") from error


@contextmanager
def create_file(path: Path) -> Iterator[Group]:
    """Yield a new nestkit file, which replaces `path` atomically if the block succeeds."""
    import h5py

    with (
        replace_atomically(path) as temporary_path,
        _DeferredErrorFile(temporary_path, "w+") as raw,
    ):
        try:
            with h5py.File(raw, "w", libver=HDF5_LAYOUT) as file:
                file.attrs.update(format=np.bytes_(FORMAT), format_version=1)
                yield file
        finally:
            if raw.error:
                raise raw.error


class _DeferredErrorFile(io.FileIO):
    """Records a write error instead of raising it: HDF5 can crash the process on a full disk."""

    error: BaseException | None = None

    def write(self, data: Any) -> int:
        try:
            remaining = memoryview(data)
            while remaining and not self.error:
                remaining = remaining[super().write(remaining) :]
        except BaseException as error:
            self.error = error.with_traceback(None)
        return len(data)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except BaseException as error:
            self.error = self.error or error
            return 0
