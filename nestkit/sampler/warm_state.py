"""The default sampler after a warm start whose search for modes it inherits.

It then has no nested stage, and begins with importance sampling.
"""

from dataclasses import replace

import numpy as np

from ..numerics.points import join, round_batch_size
from ..numerics.weights import log_standard_normal, log_sum_exp, normalise
from ..proposals.fitting import fit_gaussian
from ..proposals.weighted_sample import WeightedSample
from .importance.adaptation import plan_first_pilot
from .importance.particles import Particles
from .mode_search.search import ModeSearch
from .protocol import SamplerResult, StepContext
from .state import NestedSamplerState
from .warm_start import WarmPoints, evaluate_warm_start

MIN_DRAW_COUNT, DRAWS_PER_DIMENSION = 64, 8  # evaluated; enough to regress the change in ln L
PROBE_COUNT = 256  # they show a new mode with a basin above about 2% of the prior


def create_warm_state(context: StepContext) -> NestedSamplerState | None:
    """Return None if the run must search the prior itself. Hints always need that search."""
    start, ndim = context.warm_start, context.model.ndim
    if start is None or context.options.hints or not len(start.probes):
        return None
    draw_count = round_batch_size(MIN_DRAW_COUNT + DRAWS_PER_DIMENSION * ndim)
    warm = evaluate_warm_start(start, draw_count, PROBE_COUNT, context.target)
    if warm.smallest_basin is None:
        return None
    # More data shift and narrow the posterior, so a regression reweights all of the old draws.
    y = fit_gaussian(start.z, np.ones(len(start.z))).whiten(start.z)[0].T
    features = np.column_stack([np.ones(len(y)), y, np.square(y).sum(1)])
    count = len(warm.draws)
    shifts = warm.draws.log_l - start.log_l[:count]
    predicted = features @ np.linalg.lstsq(features[:count], shifts)[0]
    log_targets = start.log_l + predicted + log_standard_normal(start.z)
    sample = WeightedSample.from_log_weights(start.z, predicted, log_targets)
    training = Particles.create(warm.draws, normalise(shifts))
    log_z = log_sum_exp(warm.draws.log_l + warm.log_volumes)
    return NestedSamplerState(
        search=ModeSearch.create(ndim).skip(warm.smallest_basin),
        importance=plan_first_pilot(sample, training, log_z, context),
        warm=warm,
    )


def build_provisional_result(warm: WarmPoints) -> SamplerResult:
    """Reweight the old draws, for a run that was stopped before it had draws of its own."""
    log_weights = warm.draws.log_l + warm.log_volumes
    return SamplerResult(
        method="refined",
        log_z=log_sum_exp(log_weights),
        log_z_error=np.inf,
        points=warm.draws,
        log_weights=log_weights,
        mode_labels=np.zeros(len(log_weights), int),
        is_checked=False,
    )


def append_probes(result: SamplerResult, warm: WarmPoints) -> SamplerResult:
    """Keep the probes at zero weight, prior draws first, so that the run can warm-start another."""
    prior_draws, others = warm.probes[::2], warm.probes[1::2]
    is_kept = result.log_weights > -np.inf
    return replace(
        result,
        points=join([result.points[is_kept], prior_draws, others]),
        log_weights=np.append(result.log_weights[is_kept], np.full(len(warm.probes), -np.inf)),
        mode_labels=np.append(result.mode_labels[is_kept], np.zeros(len(warm.probes), int)),
        diagnostics={**result.diagnostics, "prior_draws": len(prior_draws)},
    )
