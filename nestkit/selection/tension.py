"""Tension between two data sets: the evidence ratio and the suspiciousness.

The statistics are those of Handley & Lemos (2019), Phys. Rev. D 100, 043504.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import chdtrc, gammaln, ndtri_exp

from ..errors import NestkitError
from ..results.estimate import Diagnostic, Estimate
from ..results.posterior import Posterior
from ..results.table import Table, Tabular

MIN_SIGNIFICANCE = 3  # in standard errors, for the dimensionality or χ² to differ from zero
DIFFERENCE_STEP = 1e-4  # relative to the dimensionality, for the gradient of ln p
MIN_SURVIVAL = 1e-290  # below this, `chdtrc` is close to underflow


@dataclass(frozen=True, repr=False)
class Tension(Tabular):
    """The result of `compute_tension`. Each `..._error` is a Monte Carlo standard error.

    `log_ratio` is ln Z(joint) - ln Z(first) - ln Z(second), which grows with the prior's width.
    `log_suspiciousness` is that less the information ratio, and does not. `dimensionality` is the
    number of shared parameters that both data sets constrain. `p_value` is the probability of a
    greater tension by chance, for Gaussian posteriors, and `sigma` its two-sided normal quantile.
    """

    log_ratio: float
    log_ratio_error: float
    log_suspiciousness: float
    log_suspiciousness_error: float
    dimensionality: float
    dimensionality_error: float
    p_value: float
    p_value_error: float
    sigma: float
    sigma_error: float
    warnings: tuple[str, ...]

    @property
    def reliable(self) -> bool:
        return not self.warnings

    def table(self) -> Table:
        fields = {
            "ln R": "log_ratio",
            "ln S": "log_suspiciousness",
            "dimensionality": "dimensionality",
            "p": "p_value",
            "sigma": "sigma",
        }
        rows = {}
        for label, field in fields.items():
            style = ".3g" if field == "p_value" else "z.3f"
            value, error = getattr(self, field), getattr(self, f"{field}_error")
            rows[label] = {"value": f"{value:{style}} ± {error:{style.replace('3g', '1g')}}"}
        return Table(rows, "tension", [f"Warning: {warning}" for warning in self.warnings])


def compute_tension(joint: Any, first: Any, second: Any) -> Tension:
    """Measure the tension between two data sets, from runs on both together and on each alone.

    The data sets must be independent given the parameters, so that the joint ln L is the sum of
    the other two, and a shared parameter must have the same prior in all three runs.
    """
    results = {"joint": joint, "first": first, "second": second}
    warnings: list[str] = []
    for name, result in results.items():
        _check_result(name, result)
        if not result.reliable:
            message = f"The {name} run is not reliable. {' '.join(result.warnings)}"
            warnings.append(Diagnostic("unreliable_input", message))
    if joint is first or joint is second:
        raise NestkitError("joint must be a third run, on both data sets together.")
    moments, covariances = zip(*map(_compute_moments, results.values()))
    # The information ratio cancels the evidences, which leaves posterior means of ln L.
    log_s = float(moments[0][0] - moments[1][0] - moments[2][0])
    dimensionality = float(2 * (moments[1][1] + moments[2][1] - moments[0][1]))
    covariance = np.sum(covariances, 0) * np.outer([1, -2], [1, -2])  # of ln S and dimensionality

    def propagate(*gradient: float) -> float:
        return math.sqrt(max(np.array(gradient) @ covariance @ gradient, 0))

    if dimensionality <= MIN_SIGNIFICANCE * propagate(0, 1):
        message = (
            f"The dimensionality, {dimensionality:.2f} ± {propagate(0, 1):.2f}, is not clearly "
            "above 0, as the p-value needs. Check that the order is (joint, first, second) and "
            "that both data sets constrain a shared parameter, or raise effective_samples."
        )
        warnings.append(Diagnostic("no_shared_constraint", message))
    # χ² is never negative for Gaussian posteriors, and only slightly so for others.
    elif dimensionality - 2 * log_s < -dimensionality - MIN_SIGNIFICANCE * propagate(-2, 1):
        message = (
            f"ln S = {log_s:.2f} is far above its Gaussian maximum, {dimensionality / 2:.2f}. "
            "Check that the order is (joint, first, second), and that the joint ln L is the "
            "sum of the other two, constants included."
        )
        warnings.append(Diagnostic("inconsistent_likelihoods", message))
    log_p = log_p_error = math.nan
    if dimensionality > 0:
        log_p, step = _compute_log_p_value(log_s, dimensionality), DIFFERENCE_STEP * dimensionality
        log_p_error = propagate(
            (_compute_log_p_value(log_s + step, dimensionality) - log_p) / step,
            (_compute_log_p_value(log_s, dimensionality + step) - log_p) / step,
        )
    sigma = abs(float(ndtri_exp(log_p - math.log(2))))
    return Tension(
        log_ratio=joint.log_z - first.log_z - second.log_z,
        log_ratio_error=math.hypot(*(result.log_z_error for result in results.values())),
        log_suspiciousness=log_s,
        log_suspiciousness_error=propagate(1, 0),
        dimensionality=dimensionality,
        dimensionality_error=propagate(0, 1),
        p_value=math.exp(log_p),
        p_value_error=math.exp(log_p) * log_p_error,
        sigma=sigma,
        sigma_error=log_p_error * math.sqrt(math.pi / 2) * math.exp(log_p + sigma**2 / 2),
        warnings=tuple(warnings),
    )


def _check_result(name: str, result: Any) -> None:
    has_draws = isinstance(result, Estimate) and isinstance(result, Posterior)
    if not has_draws or getattr(result, "log_likelihoods", None) is None:
        raise NestkitError(f"{name} must be a run or a plug-in's exact(), not {result!r:.60}.")
    if not math.isfinite(result.log_z):
        raise NestkitError(f"{name} has ln Z = {result.log_z}, and so no posterior.")


def _compute_moments(result: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the posterior mean and variance of ln L, and their covariance by the delta method."""
    has_weight = result.weights > 0
    log_l, weights = result.log_likelihoods[has_weight], result.weights[has_weight]
    mean = weights @ log_l
    squares = (log_l - mean) ** 2
    influences = weights * np.array([log_l - mean, squares - weights @ squares])
    record = getattr(result, "record", None)
    if record and np.array_equal(record.points.log_l, result.log_likelihoods):
        # In nested sampling each random shrinkage also scales the weights of all later points.
        influences += influences.cumsum(1) / record.live_counts[has_weight]
    return np.array([mean, weights @ squares]), influences @ influences.T


def _compute_log_p_value(log_s: float, dimensionality: float) -> float:
    """Return ln P(χ² > d - 2 ln S) for d = `dimensionality` degrees of freedom."""
    shape, x = dimensionality / 2, max(dimensionality / 2 - log_s, 0)
    if (survival := chdtrc(dimensionality, 2 * x)) > MIN_SURVIVAL:
        return math.log(survival)
    # The first term of the continued fraction of the incomplete gamma function.
    return shape * math.log(x) - x - float(gammaln(shape)) - math.log(x + 1 - shape)
