"""Criteria that penalise the maximum likelihood.

Each takes a run to start from, or a finished `maximum_likelihood` fit, or makes its own.
"""

import numpy as np

from ..errors import NestkitError
from ..estimators.context import check_model
from ..inputs.arguments import check_count
from ..model import Model
from ..numerics.finite_differences import compute_gradient
from ..results.run import Run
from .criterion import Criterion, check_pointwise
from .fits import Fit, check_smooth, get_fit


def aic(model: Model, run: Run | Fit | None = None) -> Criterion:
    """Akaike's criterion, -2 ln L + 2k."""
    fit = get_fit(model, run)
    return _build_criterion("AIC", fit, 2 * fit.n_free, fit.n_free)


def aicc(model: Model, run: Run | Fit | None = None, *, n: int | None = None) -> Criterion:
    """AIC corrected for `n` observations, -2 ln L + 2kn / (n - k - 1)."""
    n, k = count_observations(model, n, "AICc"), int(model.free.sum())
    if n <= k + 1:
        raise NestkitError(f"AICc needs more than {k + 1} observations here, and there are {n}.")
    return _build_criterion("AICc", get_fit(model, run), 2 * k * n / (n - k - 1), k)


def bic(model: Model, run: Run | Fit | None = None, *, n: int | None = None) -> Criterion:
    """Schwarz's criterion, -2 ln L + k ln n. A pointwise likelihood gives `n` by default."""
    n, fit = count_observations(model, n, "BIC"), get_fit(model, run)
    return _build_criterion("BIC", fit, fit.n_free * np.log(n), fit.n_free)


def tic(model: Model, run: Run | Fit | None = None) -> Criterion:
    """Takeuchi's criterion, -2 ln L + 2 tr(J⁻¹K), which does not assume that the model is true."""
    check_pointwise(check_model(model, "tic"), "TIC")
    fit, trace = get_fit(model, run), 0.0
    check_smooth(fit, "TIC")
    if model.ndim:
        # In whitened coordinates J is the identity, so the trace is the sum of the squared scores.
        scores = compute_gradient(
            lambda z: model.compute_pointwise_terms(model.prior.transform(z)),
            fit.maximum.x,
            fit.maximum.factor,
        )
        trace = float(np.square(scores).sum())
    return _build_criterion("TIC", fit, 2 * trace, trace)


def count_observations(model: Model, n: int | None, name: str) -> int:
    check_model(model, name)
    if n is not None:
        return check_count("n", n, 1)
    if not model.pointwise:
        raise NestkitError(
            f"{name} needs the number of observations. Pass n=, or give the model a pointwise "
            "likelihood."
        )
    point = model.draw_prior(1, seed=0).values()
    return model.compute_pointwise_terms(np.hstack([[], *map(np.ravel, point)])[None]).shape[1]


def _build_criterion(name: str, fit: Fit, penalty: float, parameters: float) -> Criterion:
    return Criterion(name, float(penalty - 2 * fit.log_likelihood), parameters, fit.warnings)
