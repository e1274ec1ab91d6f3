"""Adaptive integration in up to three dimensions."""

from dataclasses import replace
from itertools import product

import numpy as np
import scipy
from scipy.special import ndtri

from ..errors import NestkitError
from ..inputs.arguments import check_count, check_number
from ..model import Model
from ..model.target import compute_log_posterior, compute_safe_bounds
from ..numerics.points import LOG_ZERO, round_batch_size
from ..results.estimate import Diagnostic, Estimate
from ..results.run import Run
from .context import EstimatorContext, fit_latent_gaussian
from .cubature import ORDER, EvaluatedPoints, Function, integrate_cells
from .multistart import STEPS_PER_DIMENSION, maximise_from_prior

MAX_QUADRATURE_DIMENSIONS = 3
VECTORIZED_MAX_CALLS, SCALAR_MAX_CALLS = 3_000_000, 500_000
SCAN_CALLS, SCAN_FRACTION = 20_000, 0.01  # the first cells take these, plus this of max_calls
MAX_SCAN_CELLS, MAX_KNOWN_POINTS = 2048, 50_000
SEARCH_FRACTION = 0.04  # of max_calls, for each of the two searches for narrow modes
MAX_ERROR = 0.02  # with a larger error at max_calls, the error estimate is not asymptotic
BOX_MARGIN = 2.0  # in prior standard deviations beyond the safe bounds; the prior is then 1e-12
MIN_CONDITIONAL_WIDTH = 0.7  # of the marginal width; below it the posterior is a ridge


def quadrature(
    model: Model,
    run: Run | None = None,
    *,
    target_error: float = 1e-3,
    max_calls: int | None = None,
    seed: int | None = 0,
) -> Estimate:
    """Integrate over cells, and bisect the worst until their errors sum to `target_error`.

    The first cells scan the whole prior. A cell is also bisected while it contains a known point
    above all of its nodes. Those points come from a run, and from two searches of its own.

    run: supplies known points. Without one, a run is made and its calls are counted.
    max_calls: ends the bisection, and sets the effort of the scan and the searches. By default it
        is 3,000,000 for a vectorised model, and otherwise 500,000.
    """
    context = EstimatorContext(model, "quadrature", seed)
    if model.ndim > MAX_QUADRATURE_DIMENSIONS:
        raise NestkitError(
            f"Quadrature takes at most {MAX_QUADRATURE_DIMENSIONS} free parameters; the model has "
            f"{model.ndim}. Use nk.sample."
        )
    target_error = check_number("target_error", target_error, 1e-12, 1)
    if max_calls is None:
        max_calls = VECTORIZED_MAX_CALLS if model.vectorized else SCALAR_MAX_CALLS
    max_calls = check_count("max_calls", max_calls, 1)
    if not model.ndim:
        return context.build_exact_estimate()
    run = context.get_pilot_run(run)
    z, log_posterior = _collect_known_points(context, run, int(SEARCH_FRACTION * max_calls))
    centre, factor = _fit_whitening(run)
    box = context.bounds + np.array([[-BOX_MARGIN], [BOX_MARGIN]])

    def compute_log_integrand(t: np.ndarray) -> np.ndarray:
        # Under sinh the posterior has unit size, and the prior is not much larger.
        z = centre + np.sinh(t) @ factor.T
        rows = ((z > box[0]) & (z < box[1])).all(1)
        values = np.full(len(t), -np.inf)
        if rows.any():
            values[rows] = context.compute_log_posterior(z[rows]) + np.log(np.cosh(t[rows])).sum(1)
        return values

    def map_points(z: np.ndarray) -> np.ndarray:
        return np.arcsinh(np.linalg.solve(factor, (z - centre).T).T)

    t = map_points(z)
    log_integral, error = integrate_cells(
        compute_log_integrand,
        _build_initial_cells(box, map_points, SCAN_CALLS + SCAN_FRACTION * max_calls),
        EvaluatedPoints(t, log_posterior + np.log(np.cosh(t)).sum(1)),
        target_error,
        lambda: max_calls - context.evaluate.n_calls,
    )
    result = context.build_estimate(log_integral + np.linalg.slogdet(factor)[1], error, ())
    if error > max(MAX_ERROR, target_error):
        message = (
            f"It had not converged after {result.n_calls:,} calls; discontinuities, thin curved "
            "ridges and many modes are slow to integrate. Raise max_calls, or use nk.sample."
        )
        return replace(result, warnings=(Diagnostic("not_converged", message),))
    if run.log_z - result.log_z > 4 * np.hypot(run.log_z_error, result.log_z_error) + 0.005:
        message = f"Its nodes may have missed a mode: the run found ln Z = {run.log_z:.3f}."
        return replace(result, warnings=(Diagnostic("missed_mode", message),))
    return result


def _collect_known_points(
    context: EstimatorContext, run: Run, search_calls: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return latent points with their log posteriors, and extend `context.bounds` to the best."""
    ndim, explored = context.model.ndim, run.explored_points
    start_count = round_batch_size(search_calls / (STEPS_PER_DIMENSION * ndim))
    ends, end_values = maximise_from_prior(context, start_count)
    best = ends[end_values.argmax()]
    context.bounds = compute_safe_bounds(np.vstack([context.bounds, best]), 0)
    # Dense lines through the best point resolve a likelihood that is rugged in one parameter.
    grid = ndtri((np.arange(count := 1 + search_calls // ndim) + context.rng.random()) / count)
    lines = np.where(np.eye(ndim, dtype=bool)[:, None], grid[:, None], best).reshape(-1, ndim)
    line_values = context.compute_log_posterior(lines)
    maxima = scipy.signal.argrelmax(line_values)[0]
    stride = 1 + len(run.latent) // MAX_KNOWN_POINTS
    z = np.concatenate([ends, lines[maxima], run.latent[::stride], explored.z[::stride]])
    run_values = context.compute_run_log_posterior(run), compute_log_posterior(explored)
    values = np.concatenate([end_values, line_values[maxima], *(v[::stride] for v in run_values)])
    rows = (values > LOG_ZERO) & ((z >= context.bounds[0]) & (z <= context.bounds[1])).all(1)
    return z[rows], values[rows]


def _fit_whitening(run: Run) -> tuple[np.ndarray, np.ndarray]:
    """Return a centre and a factor. It shears only for a ridge, so most steps stay axis-aligned."""
    centre, factor = fit_latent_gaussian(run, slice(None))
    widths = np.linalg.norm(factor, axis=1)
    is_ridge = (factor.diagonal() < MIN_CONDITIONAL_WIDTH * widths).any()
    return centre, factor if is_ridge else np.diag(widths)


def _build_initial_cells(box: np.ndarray, map_points: Function, call_count: float) -> np.ndarray:
    """Return cells that fill the latent `box`, each with about the same prior mass."""
    ndim, points_per_cell = box.shape[1], 8
    side = round((points_per_cell * min(call_count / ORDER**ndim, MAX_SCAN_CELLS)) ** (1 / ndim))
    grid = map_points(np.array(list(product(ndtri((np.arange(side) + 0.5) / side), repeat=ndim))))
    corners = map_points(np.array(list(product(*box.T))))
    cells, stack = [], [(np.array([corners.min(0), corners.max(0)]), grid)]
    while stack:
        cell, points = stack.pop()
        if len(points) <= 1.5 * points_per_cell or np.ptp(points, axis=0).max() < 1e-12:
            cells.append(cell)
            continue
        axis = (cell[1] - cell[0]).argmax()
        lower, upper = cell.copy(), cell.copy()
        lower[1, axis] = upper[0, axis] = midpoint = cell[:, axis].mean()
        is_below = points[:, axis] < midpoint
        stack += [(lower, points[is_below]), (upper, points[~is_below])]
    return np.array(cells)
