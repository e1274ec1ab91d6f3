"""Laplace's approximation, with its error measured."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from ..model import Model
from ..model.target import compute_safe_bounds
from ..numerics.finite_differences import Function
from ..numerics.optimisation import Maximum, find_maximum, maximise
from ..numerics.weights import LOG_2PI, log_standard_normal, normalise
from ..results.estimate import Diagnostic, Estimate
from ..results.run import Run
from .context import (
    EstimatorContext,
    find_best_draw,
    fit_latent_gaussian,
    get_inherited_warnings,
    select_main_mode,
)
from .draws import WeightedDraws
from .ratios import LogRatios

CHECK_DRAWS = 2048
MAX_BIAS, MIN_OVERLAP = 0.1, 0.7
MIN_MODE_FRACTION = 0.01  # smaller modes are left to the stated error
MAX_OUTSIDE_FRACTION = 0.01  # of the Gaussian, where the posterior is zero
BOUND_CLEARANCE = 4.0  # posterior widths between a maximum and the bounds of a uniform prior
MAX_PILOT_DIMENSIONS = 30  # above it a run costs 10 to 100 times as much as the approximation
START_COUNT = 16  # optimisations from prior draws that replace the run
MAX_BOUND_EXTENSIONS, BOUND_EXTENSION = 10, 3.0  # reaches 35 prior standard deviations
MIN_MODE_EXCESS = 5.0  # in ln density above the Gaussian, at the end of another optimisation


def laplace(model: Model, run: Run | None = None, *, seed: int | None = 0) -> Estimate:
    """ln Z ≈ ln(L π) + ½ ln|2π H⁻¹| at the maximum of the mode with the most mass.

    The coordinates are those in which the prior is standard normal, so its bounds lie at infinity;
    a uniform parameter whose maximum is clear of both bounds is left as it is. The error is the
    approximation's own bias, measured by bridging from its Gaussian to the posterior.

    run: locates the modes. Without one, a run is made and its calls are counted; above 30
        parameters, optimisations from 16 prior draws replace it.
    """
    context = EstimatorContext(model, "laplace", seed)
    if not model.ndim:
        return context.build_exact_estimate()
    if run is not None or model.ndim <= MAX_PILOT_DIMENSIONS:
        run = context.get_pilot_run(run)
        rows = select_main_mode(run)
        start, factor = find_best_draw(context, run, rows), fit_latent_gaussian(run, rows)[1]
    else:
        start, factor = _find_first_maximum(context)
    space = _Space(context, _find_uniform_axes(model, start, factor))
    maximum = space.find_maximum(start, factor)
    log_z = maximum.value + 0.5 * model.ndim * LOG_2PI + np.linalg.slogdet(maximum.factor)[1]

    at_fresh = _sample_log_ratios(space, maximum)
    if run is None:
        # Importance-weighted draws from the Gaussian suffice where the overlap test passes.
        at_draws = np.maximum(_sample_log_ratios(space, maximum), -np.finfo(np.float32).max)
        indices = np.arange(CHECK_DRAWS)
        draws = WeightedDraws(indices, normalise(at_draws), 0 * indices, indices / CHECK_DRAWS)
    else:
        draws = WeightedDraws.from_run(run, context.rng)
        x, log_jacobian = space.map_points(run.latent[draws.rows])
        values = context.compute_run_log_posterior(run)[draws.rows] - log_jacobian
        at_draws = _subtract_gaussian(maximum, values, x)
    ratios = LogRatios(at_draws, at_fresh, draws)
    correction, error = ratios.solve_bridge()
    overlap = ratios.compute_overlap(correction)
    warnings = _check_shape(maximum, at_fresh, correction, overlap)
    if run is None:
        warnings = warnings or _search_other_modes(space, maximum)
    else:
        warnings = (_check_modes(run, overlap) or warnings) + get_inherited_warnings(run)
    return context.build_estimate(log_z, np.hypot(correction, error), warnings)


@dataclass(frozen=True, eq=False)
class _Space:
    """The latent space, with the axes marked `is_uniform` mapped back to the unit interval."""

    context: EstimatorContext
    is_uniform: np.ndarray

    def map_points(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.where(self.is_uniform, ndtr(z), z), log_standard_normal(z[:, self.is_uniform])

    def _invert_points(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        is_outside = self.is_uniform & ((x <= 0) | (x >= 1))
        return np.where(self.is_uniform, ndtri(np.where(is_outside, 0.5, x)), x), is_outside.any(1)

    def _compute_derivatives(self, z: np.ndarray) -> np.ndarray:
        return np.where(self.is_uniform, np.exp(-0.5 * (z**2 + LOG_2PI)), 1)

    def compute_log_posterior(self, x: np.ndarray) -> np.ndarray:
        z, is_outside = self._invert_points(x)
        values = self.context.compute_log_posterior(z) - log_standard_normal(z[:, self.is_uniform])
        return np.where(is_outside, -np.inf, values)

    def _compute_gradient(self, x: np.ndarray) -> np.ndarray:
        z = self._invert_points(x)[0]
        clipped = np.clip(z, *self.context.bounds)
        self.context.evaluate.charge_calls(len(z))
        gradient = np.where(clipped == z, self.context.model.compute_gradient(clipped), 0)
        return (gradient - z * ~self.is_uniform) / self._compute_derivatives(z)

    @property
    def gradient(self) -> Function | None:
        return None if self.context.model.gradient is None else self._compute_gradient

    def maximise(self, z: np.ndarray, factor: np.ndarray) -> tuple[np.ndarray, float]:
        """Maximise from a latent point. `factor` and the result are in this space."""
        x = self.map_points(z[None])[0][0]
        return maximise(self.compute_log_posterior, x, factor, self.gradient)

    def find_maximum(self, z: np.ndarray, latent_factor: np.ndarray) -> Maximum:
        x, factor = (
            self.map_points(z[None])[0][0],
            self._compute_derivatives(z)[:, None] * latent_factor,
        )
        return find_maximum(self.compute_log_posterior, x, factor, self.gradient)


def _find_first_maximum(context: EstimatorContext) -> tuple[np.ndarray, np.ndarray]:
    """Return a latent maximum, found from the prior's median, and its covariance factor."""
    ndim = context.model.ndim
    space, z = _Space(context, np.zeros(ndim, bool)), np.zeros(ndim)
    for _ in range(MAX_BOUND_EXTENSIONS):
        z, bounds = space.maximise(z, np.eye(ndim))[0], context.bounds
        context.bounds = compute_safe_bounds(z[None], BOUND_EXTENSION)
        if ((z > bounds[0] + 1) & (z < bounds[1] - 1)).all():
            break
    maximum = space.find_maximum(z, np.eye(ndim))
    return maximum.x, maximum.factor


def _find_uniform_axes(model: Model, z: np.ndarray, factor: np.ndarray) -> np.ndarray:
    """Mask the axes on which the transform is linear in u, and z is clear of both bounds."""
    u = ndtr(z)
    margins = np.minimum(u, 1 - u)
    widths = np.linalg.norm(factor, axis=1) * np.exp(-0.5 * (z**2 + LOG_2PI))
    points = (np.where(np.eye(len(z)), ndtri(u + shift * margins), z) for shift in (-0.9, 0.3, 0.9))
    low, between, high = (model.prior.transform(p)[:, model.free] for p in points)
    with np.errstate(invalid="ignore"):
        is_linear = np.abs(low + 2 * high - 3 * between) <= 1e-5 * np.abs(high - low)
    return is_linear.all(1) & (margins > BOUND_CLEARANCE * widths)


def _sample_log_ratios(space: _Space, maximum: Maximum) -> np.ndarray:
    """Return ln(posterior / Laplace's approximation) at fresh draws from the Gaussian."""
    normals = space.context.rng.standard_normal((CHECK_DRAWS, len(maximum.x)))
    values = space.compute_log_posterior(maximum.x + normals @ maximum.factor.T)
    return values - maximum.value + 0.5 * np.square(normals).sum(1)


def _subtract_gaussian(maximum: Maximum, log_posterior: np.ndarray, x: np.ndarray) -> np.ndarray:
    distances = np.square(np.linalg.solve(maximum.factor, (x - maximum.x).T)).sum(0)
    return log_posterior - maximum.value + 0.5 * distances


def _build_warning(code: str, cause: str) -> list[Diagnostic]:
    return [Diagnostic(code, f"{cause} Use nk.sample.")]


def _check_modes(run: Run, overlap: float) -> list[Diagnostic]:
    fraction = run.modes[0].fraction
    # A separate mode removes half its mass from the overlap; a mislabelled part of one does not.
    if fraction >= 1 - MIN_MODE_FRACTION or 1 - overlap <= (1 - fraction) / 4:
        return []
    cause = f"The posterior has {len(run.modes)} modes, and this one holds {fraction:.0%} of it."
    return _build_warning("multimodal", cause)


def _search_other_modes(space: _Space, maximum: Maximum) -> list[Diagnostic]:
    ndim = len(maximum.x)
    for start in space.context.rng.standard_normal((START_COUNT, ndim)):
        x, value = space.maximise(start, maximum.factor)
        # A mode that is up to e times wider on every axis may still hold as much mass.
        is_high = value > maximum.value - ndim
        if is_high and _subtract_gaussian(maximum, np.array(value), x[None])[0] > MIN_MODE_EXCESS:
            return _build_warning("multimodal", "The posterior has several modes.")
    return []


def _check_shape(
    maximum: Maximum, at_fresh: np.ndarray, correction: float, overlap: float
) -> list[Diagnostic]:
    """Report the first cause found, since the later ones follow from it."""
    if np.mean(at_fresh == -np.inf) > MAX_OUTSIDE_FRACTION:
        cause = "The maximum lies on or near a boundary, past which the posterior is zero."
        return _build_warning("boundary", cause)
    if not maximum.is_smooth:
        cause = "The Hessian is singular or unstable: the maximum is flat, stepped or has a cusp."
        return _build_warning("singular_hessian", cause)
    if abs(correction) > MAX_BIAS or overlap < MIN_OVERLAP:
        cause = (
            f"The posterior is not normal: it overlaps the Gaussian by {overlap:.0%}, and ln Z is "
            f"off by about {-correction:+.2f}."
        )
        return _build_warning("not_normal", cause)
    return []
