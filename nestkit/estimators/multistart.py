"""Greedy ascent from prior draws, to find narrow modes without the sampler's mode search."""

import numpy as np

from ..model.target import compute_safe_bounds, evaluate_log_posterior
from .context import EstimatorContext

STEPS_PER_DIMENSION = 60  # reduces the distance to an isotropic maximum about 1e5 times
INITIAL_STEP_SIZE = 0.1  # in prior standard deviations; small, to stay in the first basin
STEP_GROWTH, TARGET_SUCCESS_RATE = 1.5, 0.2  # Rechenberg's one-fifth rule
REDRAW_INTERVAL = 4  # these steps draw one coordinate from the prior, as in a period search
LOCAL_STEPS_PER_DIMENSION = 15  # before the first redraw, which would leave a narrow mode's basin


def maximise_from_prior(context: EstimatorContext, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Run `count` (1+1) evolution strategies. Return their end points and log posteriors."""
    rng, ndim = context.rng, context.model.ndim
    z, step_sizes = rng.standard_normal((count, ndim)), np.full(count, INITIAL_STEP_SIZE)
    values = context.compute_log_posterior(z)
    shrinkage = STEP_GROWTH ** (-TARGET_SUCCESS_RATE / (1 - TARGET_SUCCESS_RATE))
    for step in range(1, STEPS_PER_DIMENSION * ndim):
        if is_redraw := step % REDRAW_INTERVAL == 0 and step > LOCAL_STEPS_PER_DIMENSION * ndim:
            proposed = z.copy()
            proposed[np.arange(count), rng.integers(ndim, size=count)] = rng.standard_normal(count)
        else:
            proposed = z + step_sizes[:, None] * rng.standard_normal(z.shape)
        new_values = evaluate_log_posterior(context.evaluate, proposed, compute_safe_bounds(z))
        rows = new_values > values
        z[rows], values[rows] = proposed[rows], new_values[rows]
        if not is_redraw:
            step_sizes = np.minimum(step_sizes * np.where(rows, STEP_GROWTH, shrinkage), 1)
    return z, values
