"""Atomic writes, file locks, and the rule for which existing files an output may replace."""

import errno
import glob
import os
import shutil
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from ..errors import NestkitError

SIGNATURE = "Written by nestkit"  # marks an output that a later output may replace
SIGNATURE_SEARCH_BYTES = 4096
LOCKS_UNSUPPORTED = (errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOSYS)  # as on NFS and Lustre mounts

type PathLike = str | os.PathLike[str]


class WriteError(NestkitError):
    """A write failed, and the existing file is unchanged."""


def resolve_path(path: PathLike) -> Path:
    """Return the absolute path with links resolved, which a later `chdir` does not affect."""
    if not isinstance(path, str | os.PathLike) or not os.fspath(path) or "\0" in os.fsdecode(path):
        raise NestkitError(f"path must be a file name; got {path!r:.60}.")
    resolved = os.path.realpath(os.path.expanduser(os.fsdecode(path)))
    if os.path.exists(resolved) and not os.path.isfile(resolved):
        file_type = "a directory" if os.path.isdir(resolved) else "not a regular file"
        raise NestkitError(f"{resolved} is {file_type}. Give a file name.")
    return Path(resolved)


def is_missing_or_empty(path: Path) -> bool:
    """An empty file, as `tempfile` creates, can be replaced without loss."""
    return not os.path.exists(path) or not path.stat().st_size


def has_signature(path: Path) -> bool:
    """Return True if `SIGNATURE` is near the start of the file."""
    with path.open("rb") as file:
        return SIGNATURE.encode() in file.read(SIGNATURE_SEARCH_BYTES)


def write_outputs(
    contents: Mapping[PathLike, str | bytes],
    is_earlier_output: Callable[[Path], bool] = has_signature,
    *,
    overwrite: bool = False,
) -> None:
    """Write the files of one export, figure or report. Text is encoded as UTF-8.

    An existing file is replaced only if it is empty, has the same content, or satisfies
    `is_earlier_output`, or with `overwrite`. No file is replaced until all have been written.
    """
    encoded = {
        resolve_path(path): content.encode() if isinstance(content, str) else content
        for path, content in contents.items()
    }
    for path, content in encoded.items():
        check_output(path, is_earlier_output, overwrite=overwrite, content=content)
    with ExitStack() as stack:
        # The stack unwinds in reverse, so the first file is renamed first.
        for path, content in reversed(encoded.items()):
            stack.enter_context(replace_atomically(path)).write_bytes(content)


def check_output(
    path: Path,
    is_earlier_output: Callable[[Path], bool] = has_signature,
    *,
    overwrite: bool = False,
    content: bytes = b"",
) -> None:
    """Raise the error that `write_outputs` would raise for `path`, without writing."""
    with translate_write_errors(path):
        _check_permissions(path)
        if overwrite or is_missing_or_empty(path) or is_earlier_output(path):
            return
        if path.stat().st_size != len(content) or path.read_bytes() != content:
            raise NestkitError(
                f"{path} exists and is not an earlier version of this output, so it was not "
                "replaced. Choose another name, delete the file, or pass overwrite=True (--force)."
            )


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, and rename it to `path` if the block succeeds.

    Every file that nestkit writes, except the append-only call journal, goes through here.
    """
    with translate_write_errors(path), _create_temporary_file(path) as temporary_path:
        if path.exists():
            with suppress(OSError):  # some file systems have no permission bits
                shutil.copymode(path, temporary_path)
        yield temporary_path
        _sync(temporary_path, os.O_RDWR)
        os.replace(temporary_path, path)
    with suppress(OSError):  # Windows and some network file systems cannot sync a directory
        _sync(path.parent, os.O_RDONLY)


@contextmanager
def lock_file(path: Path) -> Iterator[None]:
    """Hold the exclusive right to write `path`. The kernel releases it if the process dies.

    On a file system without `flock`, the block runs unlocked.
    """
    import filelock

    lock_path = path.with_name(f".{path.name}.lock")
    # A soft lock would outlive a job that was killed on another node, and block its resume.
    lock = filelock.FileLock(lock_path, fallback_to_soft=False)
    with translate_write_errors(path):
        _check_permissions(path)
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            raise build_in_use_error(path) from None
        except OSError as error:
            if error.errno not in LOCKS_UNSUPPORTED:
                raise
    try:
        if lock.is_locked:
            for stale in path.parent.glob(f".{glob.escape(path.name)}.{'[0-9a-f]' * 8}.partial"):
                with suppress(OSError):
                    stale.unlink()
        yield
    finally:
        with suppress(OSError):
            lock_path.unlink()
        lock.release()


def build_in_use_error(path: Path) -> NestkitError:
    return NestkitError(f"{path} is in use by another run. Wait for it, or give another path.")


def check_writable(path: Path) -> None:
    """Fail before a long computation if no file can be written in the directory of `path`."""
    with translate_write_errors(path), _create_temporary_file(path) as temporary_path:
        temporary_path.write_bytes(bytes(4096))


@contextmanager
def translate_write_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise WriteError(f"Cannot write {path}: {error.strerror or error}.") from error


def _check_permissions(path: Path) -> None:
    if not path.parent.is_dir():
        raise WriteError(f"Cannot write {path}: the directory {path.parent} does not exist.")
    if path.exists() and not os.access(path, os.W_OK):
        raise WriteError(f"Cannot write {path}: it is read-only.")


@contextmanager
def _create_temporary_file(path: Path) -> Iterator[Path]:
    temporary_path = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    temporary_path.touch(exist_ok=False)
    try:
        yield temporary_path
    finally:
        temporary_path.unlink(missing_ok=True)


def _sync(path: Path, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
