"""Validation of numeric arguments."""

import os
import sys
from contextlib import suppress
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import NestkitError


def check_number(name: str, value: Any, minimum: float, maximum: float = np.inf) -> float:
    """Return `value` as a float, or raise if it is not a real number within the bounds."""
    if (
        not isinstance(value, bool)
        and isinstance(value, Real)
        and minimum <= float(value) <= maximum
    ):
        return float(value)
    bounds = (
        f"of at least {minimum:,g}"
        if maximum == np.inf
        else f"from {minimum:,g} to {maximum:,.10g}"
    )
    raise NestkitError(f"{name} must be a number {bounds}; got {value!r}.")


def check_count(name: str, value: Any, minimum: int, maximum: float = np.inf) -> int:
    """Return `value` as an int, or raise if it is not an integer within the bounds."""
    if not check_number(name, value, minimum, maximum).is_integer():
        raise NestkitError(f"{name} must be a whole number; got {value!r}.")
    return int(value)


def check_memory(request: str, byte_count: float) -> None:
    """Raise if `request`, such as "n=1,000", needs more memory than this process can ever have."""
    if byte_count > (limit := _get_memory_limit()):
        raise NestkitError(
            f"{request} needs about {byte_count / 1e9:,.1f} GB of memory, and this process can "
            f"have at most {limit / 1e9:,.1f} GB. Request fewer."
        )


def _get_memory_limit() -> float:
    """Return the least of the physical memory, the container's limit and `ulimit -v`."""
    if sys.platform == "win32":
        return np.inf
    import resource

    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    limits.append(resource.getrlimit(resource.RLIMIT_AS)[0])
    with suppress(OSError, ValueError):  # no cgroup, or "max"
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(limit for limit in limits if limit > 0)


def choose_seed(seed: Any) -> int:
    """Return `seed` as an int; for None or a Generator, draw one that a result can report."""
    if seed is None or isinstance(seed, np.random.Generator):
        return int(np.random.default_rng(seed).integers(2**53))
    if isinstance(seed, bool) or not isinstance(seed, Integral) or int(seed) < 0:
        raise NestkitError(f"seed must be a whole number of at least 0; got {seed!r}.")
    return int(seed)
