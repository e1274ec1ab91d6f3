"""Checking a user's gradient against finite differences."""

import numpy as np

from ..errors import NestkitError
from ..numerics.points import LOG_ZERO
from .gradient import differentiate_numerically
from .model import Model
from .target import Target

CHECK_STEP = 1e-3  # larger, so that a likelihood in float32 can be checked
CHECK_TOLERANCE = 0.01  # relative; a missing term or factor gives more than this
CHECK_POINT_COUNT = 3


def check_gradient(model: Model, target: Target, z: np.ndarray) -> None:
    """Raise if the user's gradient disagrees with finite differences at most leading rows of z."""
    if not callable(model.gradient):
        return

    def compute_log_l(rows: np.ndarray) -> np.ndarray:
        log_l = target(rows).log_l
        return np.where(log_l > LOG_ZERO, log_l, np.nan)

    z = z[:CHECK_POINT_COUNT]
    gradient, names = model.compute_gradient(z), np.array(model.names)[model.free]
    fine, coarse = (differentiate_numerically(compute_log_l, z, k * CHECK_STEP) for k in (1, 2))
    with np.errstate(all="ignore"):
        rounding = np.finfo(np.float32).eps * np.abs(compute_log_l(z))[:, None] / CHECK_STEP
        tolerance = CHECK_TOLERANCE * np.abs(fine) + 4 * np.abs(fine - coarse) + rounding + 1e-6
        is_wrong = ~(np.abs(gradient - fine) <= tolerance) & np.isfinite(tolerance)
    if (wrong_coordinates := np.flatnonzero(is_wrong.mean(0) > 0.5)).size:
        column = wrong_coordinates[0]
        row = is_wrong[:, column].argmax()
        raise NestkitError(
            f"gradient disagrees with finite differences along {names[column]}: "
            f"{gradient[row, column]:.6g} against {fine[row, column]:.6g}, per prior standard "
            "deviation. It must be the gradient of the log-likelihood alone (of log_density, for "
            "from_log_density) with respect to the parameters."
        )
