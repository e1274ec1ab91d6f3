"""Call a user's function on a batch of points, and validate its return values."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from types import FunctionType
from typing import Any, SupportsFloat

import numpy as np

from ..errors import NestkitError

FLOAT64 = np.dtype(float)
MUTABLE_TYPES = (np.ndarray, list)
DERIVED_ADVICE = "To store extra quantities, pass Model(..., derived=) instead of returning them."


def call_batch(
    function: Callable[[Any], Any],
    role: str,
    get_argument: Callable[[slice], Any],
    describe_row: Callable[[int], str],
    row_count: int,
) -> np.ndarray:
    """Call `function` once on all rows. An exception is annotated with the row that causes it."""
    try:
        result = function(get_argument(slice(None)))
    except Exception as exception:
        if not isinstance(exception, NestkitError):
            exception.add_note(
                _locate_exception(
                    function, role, get_argument, describe_row, row_count, type(exception)
                )
            )
        raise
    return convert_to_floats(result, role)


def call_rows(
    function: Callable[[Any], Any],
    role: str,
    arguments: Iterable[Any],
    describe_row: Callable[[int], str],
    length: int = 0,
) -> np.ndarray:
    """Call `function` once per row. An exception is annotated with the row that caused it.

    A function may return the same buffer from every call, so each result is copied at once.
    Vectors of the expected `length` are copied as bytes, which takes half the time.
    """
    results: list[Any] = []
    shape, packed_count = (length,), 0
    try:
        for argument in arguments:
            result = function(argument)
            if isinstance(result, float):
                results.append(result)
            elif type(result) is np.ndarray and result.shape == shape and result.dtype is FLOAT64:
                results.append(result.tobytes())
                packed_count += 1
            else:
                results.append(result.copy() if isinstance(result, MUTABLE_TYPES) else result)
    except Exception as exception:
        exception.add_note(f"Raised by the {role} at {describe_row(len(results))}")
        raise
    if packed_count == len(results):
        return np.frombuffer(bytearray().join(results)).reshape(packed_count, length)
    if packed_count:
        results = [np.frombuffer(item) if type(item) is bytes else item for item in results]
    return convert_to_floats(results, role)


def convert_to_floats(result: Any, role: str) -> np.ndarray:
    """Return a float64 copy of a user's return value. Masked values become NaN."""
    if isinstance(result, np.ndarray) and hasattr(result, "mask"):
        result = np.where(result.mask, np.nan, result)
    try:
        values = np.array(result)
    except ValueError:
        values = _broadcast_results(result, role)
    if values.dtype.kind in "biuf":
        return values.astype(float, copy=False)
    # NumPy converts a mixed tuple to one dtype, so look for the cause in the original objects.
    for value, container in _find_non_numbers(result):
        if isinstance(container, tuple):
            raise NestkitError(
                f"The {role} must return real numbers, but returned a tuple that contains the "
                f"{type(value).__name__} {value!r:.80}. {DERIVED_ADVICE}"
            )
        if value is None:
            raise NestkitError(f"The {role} returned None. Is a `return` missing?")
        raise NestkitError(f"The {role} must return real numbers, not {value!r:.80}.")
    return values.astype(float)


def _find_non_numbers(value: Any, container: Any = None) -> Iterator[tuple[Any, Any]]:
    """Yield each leaf of nested sequences that is not a real number, with its container."""
    if hasattr(value, "__array__"):
        value = np.asarray(value).tolist()
    if isinstance(value, list | tuple):
        for item in value:
            yield from _find_non_numbers(item, value)
    elif not isinstance(value, SupportsFloat):
        yield value, container


def check_function(function: Any, role: str) -> None:
    """Raise unless `function` can be called with one positional argument."""
    if not callable(function):
        raise NestkitError(f"The {role} must be a function, not {function!r:.60}.")
    if isinstance(function, FunctionType):
        signature = inspect.signature(function, follow_wrapped=False)
        try:
            signature.bind(None)
        except TypeError:
            raise NestkitError(
                f"The {role} takes {signature}, but it gets one argument: an array of all the "
                "parameters, or a dict of them with named priors. Bind data with functools.partial."
            ) from None


def _broadcast_results(results: Any, role: str) -> np.ndarray:
    """Stack arrays that are mixed with scalars, as when one branch is `return -np.inf`."""
    try:
        items = [np.ravel(item) for item in results]
        size = max(map(len, items))
        if all(len(item) == size or item.tolist() == [-np.inf] for item in items):
            return np.array(np.broadcast_arrays(*items))
    except ValueError:
        pass
    raise NestkitError(
        f"The {role} returned values of different lengths. It must return numbers of one shape. "
        f"{DERIVED_ADVICE}"
    )


def _locate_exception(
    function: Callable[[Any], Any],
    role: str,
    get_argument: Callable[[slice], Any],
    describe_row: Callable[[int], str],
    row_count: int,
    exception_type: type[Exception],
) -> str:
    """Return a note that names the failing row. Bisection costs at most one more batch."""
    start, stop = 0, row_count
    while stop - start > 1:
        middle = (start + stop) // 2
        try:
            function(get_argument(slice(start, middle)))
            start = middle
        except Exception:
            stop = middle
    try:
        function(get_argument(slice(start, stop)))
    except exception_type:
        if start:  # a function that is not vectorised fails on row 0
            return (
                f"Raised by the {role} on a batch of {row_count} points, at {describe_row(start)}"
            )
    except Exception:
        pass
    return (
        f"Raised by the {role} on a batch of {row_count} points that starts at {describe_row(0)}. "
        "With vectorized=True it gets a leading batch axis."
    )
