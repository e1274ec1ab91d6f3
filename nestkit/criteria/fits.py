"""Maximum-likelihood and maximum a posteriori fits."""

from dataclasses import dataclass, replace

import numpy as np

from ..errors import NestkitError
from ..estimators.context import EstimatorContext, fit_latent_gaussian, select_main_mode
from ..inputs.shapes import unpack
from ..model import Model
from ..numerics.optimisation import Maximum, find_maximum, maximise
from ..numerics.points import LOG_ZERO, Points
from ..results.estimate import Diagnostic
from ..results.run import Run

MAX_STARTS = 8  # the modes with the highest draws are optimised
MAX_LATENT = 30.0  # in prior standard deviations; the prior does not limit a maximum likelihood


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Fit:
    """The best `parameters` by name, and the same as one row, `theta`, in the order of `names`.

    `n_free` leaves out fixed and derived values and the last component of a simplex. `maximum` and
    `point` are in the latent space.
    """

    method: str
    parameters: dict[str, np.ndarray]
    theta: np.ndarray
    log_likelihood: float
    n_free: int
    n_calls: int
    warnings: tuple[str, ...]
    maximum: Maximum
    point: Points

    def __repr__(self) -> str:
        values = ", ".join(
            f"{name}={np.array2string(np.asarray(value), precision=6)}"
            for name, value in self.parameters.items()
        )
        headline = f"{self.method}: ln L = {self.log_likelihood:.3f} at {values}"
        return "\n".join([headline, *(f"Warning: {warning}" for warning in self.warnings)])


def maximum_likelihood(model: Model, run: Run | None = None, *, seed: int | None = 0) -> Fit:
    """The highest likelihood within the prior's support, from the best points of each mode.

    run: without one, a coarse run is made and its calls are counted.
    """
    return _find_fit(EstimatorContext(model, "maximum_likelihood", seed), run, with_prior=False)


def maximum_a_posteriori(model: Model, run: Run | None = None, *, seed: int | None = 0) -> Fit:
    """The highest posterior density, in the parameters as the model states them.

    It needs the prior's density, from named priors or `log_prior`.
    """
    return _find_fit(EstimatorContext(model, "maximum_a_posteriori", seed), run, with_prior=True)


def get_fit(model: Model, source: Run | Fit | None) -> Fit:
    """Return `source` if it is a maximum-likelihood fit of this model, or else a new fit."""
    if not isinstance(source, Fit):
        return maximum_likelihood(model, source)
    if source.method != "maximum_likelihood":
        raise NestkitError(f"This criterion needs a maximum_likelihood fit, not {source.method}.")
    EstimatorContext(model, source.method, 0).check_points(source.point, "fit")
    return source


def check_smooth(fit: Fit, name: str) -> None:
    if not fit.maximum.is_smooth:
        raise NestkitError(
            f"{name} needs a smooth maximum of the likelihood inside the prior, in continuous "
            "parameters that the data all constrain. This model has none."
        )


def _find_fit(context: EstimatorContext, run: Run | None, with_prior: bool) -> Fit:
    model = context.model

    def compute_log_likelihood(points: Points) -> np.ndarray:
        log_l = points.log_l - np.maximum(model.compute_log_prior_ratio(points.z), LOG_ZERO)
        return np.where(points.log_l > LOG_ZERO, log_l, -np.inf)

    def add_log_prior(log_l: np.ndarray, theta: np.ndarray) -> np.ndarray:
        return (
            log_l + np.minimum(model.compute_log_prior(theta), -LOG_ZERO) if with_prior else log_l
        )

    def compute_objective(z: np.ndarray) -> np.ndarray:
        points = context.evaluate(np.clip(z, -MAX_LATENT, MAX_LATENT))
        return add_log_prior(compute_log_likelihood(points), points.theta)

    maximum = Maximum(np.empty(0), 0.0, np.empty((0, 0)), True)
    if model.ndim:
        compute_objective(np.zeros((1, model.ndim)))  # a missing log_prior raises before the run
        run = context.get_pilot_run(run, is_coarse=True)
        order = np.argsort(-add_log_prior(run.log_likelihoods, run.samples))
        best_by_mode = order[np.sort(np.unique(run.mode_labels[order], return_index=True)[1])]
        starts = [*run.latent[best_by_mode[:MAX_STARTS]], run.explored_points.z[-1]]
        factor = fit_latent_gaussian(run, select_main_mode(run))[1]
        ends = [maximise(compute_objective, z, factor) for z in starts]
        maximum = find_maximum(compute_objective, max(ends, key=lambda end: end[1])[0], factor)
    best = context.evaluate(np.clip(maximum.x[None], -MAX_LATENT, MAX_LATENT))
    n_free, warnings = int(model.free.sum()), []
    if not maximum.is_smooth and n_free == model.ndim and not model.discrete.any():
        message = (
            "The maximum is on the edge of the prior, unbounded, or flat in some direction. Widen "
            "the prior if it excludes the best fit; otherwise the usual penalties do not hold."
        )
        warnings.append(Diagnostic("irregular_maximum", message))
    return Fit(
        method=context.method,
        parameters={name: x[0] for name, x in unpack(model.shapes, best.theta).items()},
        theta=best.theta[0],
        log_likelihood=float(compute_log_likelihood(best)[0]),
        n_free=n_free,
        n_calls=context.evaluate.n_calls,
        warnings=tuple(warnings),
        maximum=replace(maximum, x=best.z[0]),
        point=best,
    )
