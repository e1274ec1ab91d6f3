"""Conversion of the user's data to arrays, with errors that name the invalid element."""

from typing import Any

import numpy as np

from ..errors import NestkitError


def convert_numbers(name: str, values: Any, max_axes: int = 1) -> np.ndarray:
    """Return a finite float copy of `values` with 1 to `max_axes` axes."""
    if np.ma.is_masked(values):
        raise NestkitError(f"{name} has masked values. Remove those observations.")
    try:
        if np.iscomplexobj(values):
            raise TypeError("complex values")
        array = np.array(values, float, ndmin=1)
    except (TypeError, ValueError) as exception:
        raise NestkitError(
            f"{name} must hold real numbers, with none missing: {exception}"
        ) from None
    if array.shape[max_axes:] == (1,):  # a table of one column
        array = array[..., 0]
    if array.ndim > max_axes or not array.size:
        raise NestkitError(f"{name} must hold one entry per observation, not shape {array.shape}.")
    check_elements(name, array, np.isfinite(array), "is missing or not finite")
    return array


def convert_positive(name: str, values: Any) -> np.ndarray:
    array = convert_numbers(name, values)
    check_elements(name, array, array > 0, "must be positive")
    return array


def convert_counts(name: str, values: Any, max_axes: int = 1) -> np.ndarray:
    array = convert_numbers(name, values, max_axes)
    check_elements(name, array, (array >= 0) & (array == np.round(array)), "is not a count")
    return array


def convert_broadcast(
    name: str, values: Any, reference_name: str, length: int, convert: Any = convert_positive
) -> np.ndarray:
    """Convert `values`, a scalar or a sequence as long as `reference_name`, to `length` floats."""
    array = convert(name, values)
    if np.ndim(values) == 0:
        return np.full(length, array[0])
    check_length(name, array, reference_name, length)
    return array


def convert_setting(name: str, values: Any, convert: Any = convert_positive) -> np.ndarray:
    """Convert an argument of `predict`, which stays a scalar if it is one."""
    return convert(name, values).reshape(np.shape(values)[:1])


def convert_new_sd(sd: Any, observed_sd: Any, point_count: int = 1) -> np.ndarray:
    """Return the noise of new observations: `sd`, or else the value that all the data share."""
    if sd is not None:
        sd = convert_setting("sd", sd)
        if min(sd.size, point_count) > 1:
            check_length("sd", sd, "the list of new points", point_count)
        return sd
    if np.ptp(observed_sd):
        raise NestkitError("The data have unequal noise, so give the sd of the new points too.")
    return observed_sd[0]


def align_with_draws(setting: np.ndarray, *draws: np.ndarray) -> tuple[np.ndarray, ...]:
    """Reshape the arguments to broadcast to (draws, settings), or (draws,) for a scalar."""
    return setting, *(values[:, None] if setting.ndim else values for values in draws)


def check_length(name: str, values: np.ndarray, reference_name: str, length: int) -> None:
    if len(values) != length:
        raise NestkitError(
            f"{name} has length {len(values)}, but {reference_name} has length {length}."
        )


def check_elements(name: str, array: np.ndarray, is_valid: np.ndarray, problem: str) -> None:
    if not is_valid.all():
        index = np.argwhere(~is_valid)[0]
        raise NestkitError(f"{name}{index.tolist()} = {array[tuple(index)]:.15g} {problem}.")
