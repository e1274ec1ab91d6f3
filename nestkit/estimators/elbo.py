"""A variational lower bound, from a Gaussian fitted without gradients."""

from typing import NamedTuple

import numpy as np

from ..errors import NestkitError
from ..model import Model
from ..numerics.points import round_batch_size
from ..numerics.weights import log_standard_normal
from ..results.estimate import Diagnostic, Estimate
from ..results.run import Run
from .context import EstimatorContext, find_best_draw, fit_latent_gaussian, select_main_mode

MAX_ELBO_DIMENSIONS = 200  # each step takes 4 ndim² calls
MAX_STEPS, FINAL_DRAWS = 40, 8192
MIN_SUPPORTED_DRAWS = 100  # with fewer, the error of the bound is unreliable
VARIANCE_TOLERANCE = 1e-4  # of ln(p / q); the bound is then within half of that
TRUNCATION_SIGMAS = 10.0  # q is truncated this many robust sds below the median of ln(p / q)
RESTART_GAP, RESTART_SCALE = 0.2, 1 / 16  # a looser bound is refitted from a narrow Gaussian
MIN_STEP_SIZE, STEP_GROWTH, STEP_DECAY = 0.1, 1.5, 0.7
PRECISION_CHANGE_LIMITS = 0.5, 4  # a trust region for one step


class _Fit(NamedTuple):
    bound: float
    mean: np.ndarray
    factor: np.ndarray
    threshold: float


def elbo(model: Model, run: Run | None = None, *, seed: int | None = None) -> Estimate:
    """The evidence lower bound of a full-covariance Gaussian q on the mode with the most mass.

    q is defined where the prior is standard normal, and truncated where the posterior is zero or
    negligible. The error is that of the bound, and does not include its gap to ln Z.

    run: gives the first q. Without one, a coarse run is made and its calls are counted.
    """
    context = EstimatorContext(model, "elbo", seed)
    if not model.ndim:
        return context.build_exact_estimate()
    if model.ndim > MAX_ELBO_DIMENSIONS:
        raise NestkitError(
            f"elbo takes at most {MAX_ELBO_DIMENSIONS} free parameters; the model has {model.ndim}."
        )
    run = context.get_pilot_run(run, is_coarse=True)
    rows = select_main_mode(run)
    mean, factor = fit_latent_gaussian(run, rows)
    fit = _maximise_bound(context, mean, factor)
    if fit.bound < run.modes[0].log_z - RESTART_GAP:
        # A ring, or a mode across a periodic boundary, has little density at its mean.
        refit = _maximise_bound(context, find_best_draw(context, run, rows), RESTART_SCALE * factor)
        fit = max(fit, refit, key=lambda fit: fit.bound)
    normals = context.rng.standard_normal((FINAL_DRAWS, model.ndim))
    ratios = _compute_log_ratios(context, fit.mean, fit.factor, normals)
    warnings = []
    if np.count_nonzero(ratios > fit.threshold) < MIN_SUPPORTED_DRAWS:
        message = "The Gaussian barely overlaps the posterior. Use nk.sample."
        warnings.append(Diagnostic("low_overlap", message))
    return context.build_estimate(*_estimate_bound(ratios, fit.threshold), warnings, "lower bound")


def _maximise_bound(context: EstimatorContext, mean: np.ndarray, factor: np.ndarray) -> _Fit:
    """Natural-gradient ascent. Stein's identity gives the gradients from values of ln(p / q).

    Their noise shrinks with the residuals, so a normal posterior is reached exactly.
    """
    ndim, step_size = len(mean), 1.0
    fits: list[_Fit] = []
    pair_count = round_batch_size(256 + 2 * ndim**2)
    while len(fits) < MAX_STEPS and step_size > MIN_STEP_SIZE:
        normals = context.rng.standard_normal((pair_count, ndim))
        normals = np.concatenate([normals, -normals])
        ratios = _compute_log_ratios(context, mean, factor, normals)
        finite = ratios[ratios > -np.inf]
        if len(finite) < 2:
            break
        median, upper = np.quantile(finite, [0.5, 0.84])
        threshold = median - TRUNCATION_SIGMAS * (1 + upper - median)
        bound, error = _estimate_bound(ratios, threshold)
        has_improved = not fits or bound > max(fit.bound for fit in fits) + error
        step_size = min(1, step_size * (STEP_GROWTH if has_improved else STEP_DECAY))
        fits.append(_Fit(bound, mean, factor, threshold))
        # A truncated draw costs the bound about one nat.
        residuals = np.where(ratios > threshold, ratios - ratios[ratios > threshold].mean(), -1.0)
        residuals -= residuals.mean()
        if residuals.var() < VARIANCE_TOLERANCE:
            return fits[-1]
        curvatures, axes = np.linalg.eigh((normals.T * residuals) @ normals / len(normals))
        update = axes / np.sqrt(np.clip(1 - step_size * curvatures, *PRECISION_CHANGE_LIMITS))
        shift = step_size * update @ update.T @ (residuals @ normals) / len(normals)
        mean, factor = mean + factor @ shift / max(1, np.linalg.norm(shift)), factor @ update
    return max(fits, key=lambda fit: fit.bound, default=_Fit(-np.inf, mean, factor, -np.inf))


def _compute_log_ratios(
    context: EstimatorContext, mean: np.ndarray, factor: np.ndarray, normals: np.ndarray
) -> np.ndarray:
    log_q = log_standard_normal(normals) - np.linalg.slogdet(factor)[1]
    return context.compute_log_posterior(mean + normals @ factor.T) - log_q


def _estimate_bound(ratios: np.ndarray, threshold: float) -> tuple[float, float]:
    """For any set A, ln Z ≥ ln q(A) + E[ln(p / q) | A]. Return that and its error."""
    kept = ratios[ratios > threshold]
    if not len(kept):
        return -np.inf, np.inf
    fraction = len(kept) / len(ratios)
    return kept.mean() + np.log(fraction), np.sqrt((kept.var() + 1 - fraction) / len(kept))
