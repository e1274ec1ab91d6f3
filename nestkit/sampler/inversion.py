"""From parameter values to latent points, for any prior transform and with no likelihood call."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.special import ndtri

from ..model import Model

TOLERANCE = 1e-4  # in the prior's standard deviations, for a row to count as inverted
CONVERGENCE = 1e-11  # the iterations go on to rounding level, since a mode can be that narrow
TABLE_ROWS, TABLE_SCALE = 4096, 2.0  # the table of starting points is wider than the prior
KNOT_LEVELS = np.linspace(0.002, 0.998, 65)
DISCRETE_WEIGHT = 1e6  # a step function has no slope, so the starting point must match it
SUBSET_FRACTION, SUBSET_PENALTY = 1 / 16, 1e3  # incomplete rows start from different table rows
MAX_ITERATIONS, MIN_STEP_FRACTION, MAX_STEP = 100, 1e-3, 2.0
DIFFERENCE_STEP = 1e-6
MAX_JACOBIAN_VALUES = 2**22  # beyond it the rows share the Jacobian at their mean

type ScoreFunction = Callable[[np.ndarray], np.ndarray]


def invert_parameters(
    model: Model, free: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return latent points for rows of the free parameters, and a mask of those that succeeded.

    NaN marks a parameter that is not given; it gets a value from roughly its prior.
    """

    def transform(z: np.ndarray) -> np.ndarray:
        return np.nan_to_num(model.prior.transform(z)[:, model.free])

    is_given = ~np.isnan(free)
    starts = rng.standard_normal((TABLE_ROWS, model.ndim)) * (TABLE_SCALE if is_given.all() else 1)
    table = transform(starts)
    # Parameters are measured in normal scores, so that their units and tails do not matter.
    knots = [np.unique(column) for column in np.quantile(table, KNOT_LEVELS, axis=0).T]
    compute_scores = partial(_compute_scores, knots)
    goals, table = compute_scores(np.nan_to_num(free)), compute_scores(table)
    weights = is_given * np.where(model.discrete[model.free], DISCRETE_WEIGHT, 1.0)
    distances = weights @ np.square(table).T - 2 * (weights * goals) @ table.T
    if not is_given.all():
        distances += SUBSET_PENALTY * (rng.random(distances.shape) > SUBSET_FRACTION)
    z = starts[distances.argmin(1)]
    return _solve_rows(lambda rows: compute_scores(transform(rows)), z, goals, is_given)


def _solve_rows(
    function: ScoreFunction, z: np.ndarray, goals: np.ndarray, is_given: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Gauss-Newton with minimum-norm steps and backtracking, on all rows at once."""
    residuals, fractions = (goals - function(z)) * is_given, np.ones(len(z))
    for _ in range(MAX_ITERATIONS):
        errors = np.linalg.norm(residuals, axis=1)
        rows = np.flatnonzero((errors > CONVERGENCE) & (fractions > MIN_STEP_FRACTION))
        if not len(rows):
            break
        points, masks = z[rows], is_given[rows]
        is_shared = points.size * z.shape[1] > MAX_JACOBIAN_VALUES
        if is_shared:
            points, masks = points.mean(0, keepdims=True), masks.any(0, keepdims=True)
        jacobians = _compute_jacobians(function, points) * masks[:, :, None]
        steps = (np.linalg.pinv(jacobians) @ residuals[rows, :, None])[:, :, 0]
        steps /= np.maximum(np.abs(steps).max(1, keepdims=True) / MAX_STEP, 1)
        trials = z[rows] + fractions[rows, None] * steps
        trial_residuals = (goals[rows] - function(trials)) * is_given[rows]
        is_better = np.linalg.norm(trial_residuals, axis=1) < 0.999 * errors[rows]
        z[rows[is_better]] = trials[is_better]
        residuals[rows[is_better]] = trial_residuals[is_better]
        fractions[rows] = np.minimum(fractions[rows] * np.where(is_better, 2, 0.25), 1)
        if is_shared and np.median(errors) < TOLERANCE:
            break
    return z, np.abs(residuals).max(1) < TOLERANCE


def _compute_jacobians(function: ScoreFunction, z: np.ndarray) -> np.ndarray:
    """Return forward differences, as (rows, outputs, latent coordinates)."""
    row_count, ndim = z.shape
    shifted = z[:, None] + DIFFERENCE_STEP * np.eye(ndim + 1, ndim)
    values = function(shifted.reshape(-1, ndim)).reshape(row_count, ndim + 1, -1)
    return (values[:, :-1] - values[:, -1:]).mT / DIFFERENCE_STEP


def _compute_scores(knots: list[np.ndarray], rows: np.ndarray) -> np.ndarray:
    return np.column_stack([_interpolate_scores(*pair) for pair in zip(rows.T, knots)])


def _interpolate_scores(values: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """Return normal scores, interpolated between `knots` and logarithmic past their ends."""
    if len(knots) < 2:
        return values - knots[0]
    knot_scores = TABLE_SCALE * ndtri(np.linspace(KNOT_LEVELS[0], KNOT_LEVELS[-1], len(knots)))
    beyond = np.arcsinh((values - np.clip(values, knots[0], knots[-1])) / np.ptp(knots))
    return np.interp(values, knots, knot_scores) + 10 * beyond
