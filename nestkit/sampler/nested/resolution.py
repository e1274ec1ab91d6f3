"""Detecting live points that float64 no longer resolves while the evidence still grows."""

import numpy as np

from ...errors import NestkitError
from ...inputs.shapes import describe_point
from ...model.evaluator import Evaluator
from ...numerics.finite_differences import compute_gradient
from ...numerics.points import Points
from .state import NestedState

MIN_LATENT_SPAN = 32 * np.finfo(float).eps  # a narrower contour holds duplicates, not a shape
MIN_PARAMETER_SPAN = 2 * np.finfo(float).eps  # relative; the parameter then takes one or two values
NARROW_SPAN = 1e-4  # wider contours are resolved under any usable prior, and skip the Jacobian
MIN_REMAINDER = 0.01  # of Z; an integrable singularity has less left at this depth


def check_resolution(state: NestedState, target: Evaluator) -> None:
    """Raise if the live points have collapsed, or a parameter has underflowed."""
    live, model = state.live, target.model
    if live.log_l[len(live) // 2] + state.log_volume < state.log_z + np.log(MIN_REMAINDER):
        return
    values = np.abs(live.theta[:, model.free])
    has_underflowed = ((values > 0) & (values < np.finfo(float).tiny)).mean(0) > 0.5
    if has_underflowed.any() or _has_collapsed(live, target):
        raise NestkitError(
            "The likelihood still rises at the limit of floating-point resolution, near "
            f"{describe_point(model.shapes, live.theta[-1])}. Either it is unbounded there and the "
            "evidence is infinite, as when a scale can shrink to 0 around equal observations: "
            "bound that scale away from 0. Or the posterior is too narrow for float64: narrow "
            "the prior, or subtract an offset from the parameter."
        )


def _has_collapsed(live: Points, target: Evaluator) -> bool:
    z, spans = live.z[-1], np.ptp(live.z, axis=0)
    if spans.min() > NARROW_SPAN:
        return False
    if (spans < MIN_LATENT_SPAN * np.maximum(np.abs(z), 1)).any():
        return True
    # The spans before rounding; 0 for a parameter that is constant by design.
    with np.errstate(invalid="ignore"):
        jacobian = compute_gradient(target.parameters, z, np.eye(len(z)))
    spans, values = (spans @ np.abs(jacobian))[target.model.free], live.theta[-1, target.model.free]
    return bool(((spans > 0) & (spans < MIN_PARAMETER_SPAN * np.abs(values))).any())
