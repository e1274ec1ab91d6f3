"""ln Z under a new prior, by importance reweighting of a finished run."""

import math
from typing import Any

import numpy as np

from ..errors import NestkitError
from ..model import Model
from ..numerics.weights import compute_effective_size, log_sum_exp, normalise
from ..results.estimate import Estimate
from ..results.run import Run

# Mass that the run missed is multiplied by new prior / old prior, relative to its posterior mean.
MAX_PRIOR_RATIO = 20.0
MIN_EFFECTIVE_SIZE = 500  # with fewer draws, the error estimate is itself unreliable
MAX_ERROR_FACTOR = 2.0  # times target_error
TAIL_DRAW_COUNT, MAX_TAIL_SCALE = 4096, 10  # prior draws, inflated to reach the far tails


def reweight_run(run: Any, old: Model, new: Model, target_error: float) -> Estimate | None:
    """Return Z times the posterior mean of new prior / old prior, or None if that is not valid.

    The ratio must be bounded over the whole of the new prior, not just where the run has draws.
    So a wider prior is never reweighted: its tails may hold a mode that the old one suppressed.
    """
    if not (isinstance(run, Run) and run.reliable and _differ_only_in_density(old, new, run)):
        return None
    has_weight = run.weights > 0
    theta, weights = run.samples[has_weight], run.weights[has_weight]
    z = np.random.default_rng(0).standard_normal((TAIL_DRAW_COUNT, new.ndim))
    z *= np.geomspace(1, MAX_TAIL_SCALE, len(z))[:, None]
    try:
        if not np.allclose(new.complete_theta(theta[:, new.free]), theta, rtol=1e-9, atol=0):
            return None  # a fixed or derived value has changed, and the likelihood with it
        with np.errstate(invalid="ignore"):
            log_ratios, tail_log_ratios = (
                new.compute_log_prior(x) - old.compute_log_prior(x)
                for x in (theta, new.prior.transform(z))
            )
    except NestkitError:  # as when a transform comes without its density
        return None
    log_z_change = log_sum_exp(np.log(weights) + log_ratios)
    all_log_ratios = np.concatenate([log_ratios, tail_log_ratios[~np.isnan(tail_log_ratios)]])
    if not (
        math.isfinite(log_z_change)
        and all_log_ratios.max() - log_z_change <= math.log(MAX_PRIOR_RATIO)
    ):
        return None
    new_weights = normalise(np.log(weights) + log_ratios)
    error = math.hypot(run.log_z_error, float(np.linalg.norm(new_weights - weights)))
    if (
        compute_effective_size(new_weights) < MIN_EFFECTIVE_SIZE
        or error > MAX_ERROR_FACTOR * target_error
    ):
        return None
    return Estimate(
        log_z=run.log_z + log_z_change, log_z_error=error, method="reweighted", data_id=run.data_id
    )


def _differ_only_in_density(old: Model, new: Model, run: Run) -> bool:
    """Return True if the models differ only in a density over the same coordinates."""
    return (
        new.log_likelihood is old.log_likelihood
        and new.constraint is old.constraint is None
        and new.names == old.names == run.names
        and np.array_equal(new.free, old.free)
        and new.ndim == old.ndim == new.free.sum()
        and not (new.discrete.any() or old.discrete.any())
    )
