"""The candidate's formula, Z = L(θ) π(θ) / p(θ | data), with a fitted density for the posterior."""

import numpy as np

from ..model import Model
from ..results.estimate import Estimate
from ..results.run import Run
from .bridge import compute_posterior_ratios
from .chains import Draws
from .context import EstimatorContext

MAX_LOG_TERM = 1.5  # f is capped at exp of this times the normalised posterior
MAX_INFLATION = 100  # of the variance; a larger ratio comes from a variance near zero


def candidate(model: Model, posterior: Run | Draws, *, seed: int | None = None) -> Estimate:
    """Z ≈ L π / f, for a density f fitted to the earlier half of the draws.

    At one point its error is that of f there. Its harmonic mean over the later half is consistent
    for any f (Gelfand & Dey 1994). f is capped at a multiple of the posterior, which bounds
    every term, and fresh draws measure the mass that the cap removes.

    posterior: as for `bridge`.
    """
    context = EstimatorContext(model, "candidate", seed)
    if not model.ndim:
        return context.build_exact_estimate()
    ratios, warnings = compute_posterior_ratios(context, posterior)
    bridge_log_z, bridge_error = ratios.solve_bridge()
    cap = bridge_log_z - MAX_LOG_TERM
    terms, fresh_terms = (
        np.exp(np.minimum(cap - v, 0)) for v in (ratios.at_draws, ratios.at_fresh)
    )
    # Slow chains may miss the rare large terms and understate their variance; fresh draws do not.
    mean = ratios.draws.compute_mean(terms)
    fresh_weights = np.exp(np.minimum(ratios.at_fresh - bridge_log_z, MAX_LOG_TERM))
    fresh_variance = np.mean(fresh_weights * (fresh_terms - mean) ** 2)
    inflation = fresh_variance / (ratios.draws.compute_mean((terms - mean) ** 2) + 1e-300)
    shift, error = ratios.estimate_log_quotient(
        np.exp(np.minimum(ratios.at_fresh - cap, 0)), terms, np.clip(inflation, 1, MAX_INFLATION)
    )
    warnings += ratios.diagnose(bridge_log_z, bridge_error)
    return context.build_estimate(cap + shift, error, warnings)
