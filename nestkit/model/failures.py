"""Likelihood calls that fail, under `Model(on_error="exclude")`."""

from collections.abc import Callable

import numpy as np

from ..errors import NestkitError

ERROR_POLICIES = ("raise", "exclude")
EXCLUDE_ADVICE = 'To count a failed call as L = 0, pass Model(..., on_error="exclude").'


def attempt_rows(
    compute: Callable[[np.ndarray], np.ndarray], theta: np.ndarray, is_vectorized: bool
) -> np.ndarray:
    """Return `compute(theta)`, with NaN for each row at which it raises.

    A `NestkitError` is about the form of a return value and not about one point, so it propagates.
    """
    if not is_vectorized and len(theta) > 1:
        return np.concatenate([attempt_rows(compute, row[None], False) for row in theta])
    try:
        return compute(theta)
    except NestkitError:
        raise
    except Exception:
        if len(theta) <= 1:
            return np.full(len(theta), np.nan)
    return np.concatenate([attempt_rows(compute, half, True) for half in np.array_split(theta, 2)])
