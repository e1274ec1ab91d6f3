"""Check that the prior transform and the likelihood are deterministic functions of one point."""

import numpy as np

from ..errors import NestkitError
from ..inputs.shapes import describe_point
from ..numerics.points import MIN_BATCH_SIZE, Points
from .model import Model
from .target import Target

NOISE_TOLERANCE = 0.04  # between two values of ln L; noise of sd s biases ln Z by s² / 2
SCALAR_POINT_COUNT = 6  # calls of a scalar likelihood may be expensive
SENTINEL_THRESHOLD = -1e29  # users return values such as -1e30 for ln L = -inf
RANGE_TOLERANCE = 1e-3  # rounding error, as a fraction of the range of the compared values
FLOAT32_TOLERANCE = 1e-6  # relative rounding error of a transform in single precision
BATCH_TOLERANCE = 1e-5  # relative change in a float32 sum whose order depends on the batch
TRANSFORM, LIKELIHOOD = "prior transform", "log-likelihood"


def check_determinism(model: Model, points: Points, evaluate: Target) -> None:
    """Re-evaluate the highest of the sorted `points` in a different batch and order."""
    if model.noisy:
        return
    count = MIN_BATCH_SIZE if model.vectorized else SCALAR_POINT_COUNT
    original = points[-np.minimum(1 + np.arange(count) % (count * 3 // 4), len(points))]
    repeated = evaluate(original.z)
    if model.on_error == "exclude":  # a call may fail at random, which the run reports
        has_succeeded = np.minimum(original.log_l, repeated.log_l) > SENTINEL_THRESHOLD
        original, repeated = original[has_succeeded], repeated[has_succeeded]
        if not len(original):
            return
    # Far from the mode |ln L| is large, and so is its rounding error.
    log_l = original.log_l[original.log_l > SENTINEL_THRESHOLD]
    tolerance = NOISE_TOLERANCE + (RANGE_TOLERANCE * np.ptp(log_l) if len(log_l) else 0)
    if _find_mismatch(original, repeated, tolerance) is None:
        return
    if mismatch := _find_mismatch(repeated, evaluate(original.z), tolerance):
        row, role = mismatch
        if role == TRANSFORM:
            raise NestkitError(
                "The prior transform gave different parameters for the same input. It must be a "
                "deterministic function, such as a quantile function, and draw no random numbers."
            )
        raise NestkitError(
            "The log-likelihood gave different values for the same point, "
            f"{describe_point(model.shapes, repeated.theta[row])}. It is noisy or modifies its "
            "data, which would bias ln Z. Fix its random seed, or reduce its noise below 0.01. "
            "If exp(ln L) is an unbiased estimate of L, pass Model(..., noisy=True)."
        )
    if mismatch := _find_mismatch(original, repeated, tolerance, BATCH_TOLERANCE):
        row, role = mismatch
        advice = (
            "With vectorized=True each row is one point, and must not depend on the other rows: "
            "check the axis of every sum, mean and index."
            if model.vectorized
            else "It must not keep state between calls."
        )
        raise NestkitError(
            f"The {role} gave a different value at "
            f"{describe_point(model.shapes, original.theta[row])} in another batch. {advice}"
        )


def _find_mismatch(
    first: Points, second: Points, absolute_tolerance: float, relative_tolerance: float = 0.0
) -> tuple[int, str] | None:
    """Return a row at which two evaluations differ, and the role of the function that differs."""
    theta, other_theta = (np.where(np.isfinite(p.theta), p.theta, 0) for p in (first, second))
    tolerance = RANGE_TOLERANCE * np.ptp(theta, axis=0) + FLOAT32_TOLERANCE * np.abs(theta).max(0)
    if (differs := (np.abs(theta - other_theta) > tolerance).any(1)).any():
        return int(differs.argmax()), TRANSFORM
    tolerance = absolute_tolerance + relative_tolerance * np.abs(first.log_l)
    differs = np.abs(first.log_l - second.log_l) > tolerance
    return (int(differs.argmax()), LIKELIHOOD) if differs.any() else None
