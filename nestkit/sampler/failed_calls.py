"""The record of a run's failed likelihood calls, and whether they lie in the posterior."""

from dataclasses import dataclass

import numpy as np

from ..errors import NestkitError
from ..model.evaluator import Evaluator
from ..numerics.points import Points, join
from ..proposals.fitting import fit_best_mixture
from ..proposals.weighted_sample import WeightedSample
from ..results.estimate import Diagnostic
from .protocol import SamplerResult

MAX_STORED_FAILURES = 4096  # the latest, which lie nearest to the posterior
MAX_INITIAL_FAILURES = 200  # with no success among them, the cause is seldom the parameters
BULK_QUANTILE = 0.01  # of the posterior density, above which a point lies in the bulk
MAX_BULK_FAILURE_RATE = 0.003  # a third of the default target_error
FIT_SIZE, MIN_SPLIT_GAIN = 2000, 0.02  # a rough mixture locates the bulk


@dataclass(frozen=True, eq=False)
class FailedCalls:
    """`points` holds the latest of the `count` calls that failed."""

    count: int
    points: Points


def collect_failed_calls(earlier: FailedCalls | None, target: Evaluator) -> FailedCalls | None:
    """Add the failures of the step that `target` has just served. Raise if every call failed."""
    if not target.failed_batches:
        return earlier
    new, target.failed_batches = join(target.failed_batches), []
    points = join([earlier.points, new]) if earlier else new
    count = len(new) + (earlier.count if earlier else 0)
    if count >= max(MAX_INITIAL_FAILURES, target.n_calls):
        raise NestkitError(
            f"All {count:,} calls of the log-likelihood failed. Run with "
            'on_error="raise" to see the error, or narrow the prior to where the calls succeed.'
        )
    return FailedCalls(count, points[-MAX_STORED_FAILURES:])


def check_failed_calls(failed: Points, result: SamplerResult) -> Diagnostic | None:
    """Warn if calls failed where the posterior would otherwise have had mass."""
    points, log_weights = result.points, result.log_weights
    if not points.z.size or not np.isfinite(log_weights).any():
        return None
    sample = WeightedSample.from_log_weights(points.z, log_weights, log_weights)
    sample = sample.thin(FIT_SIZE, np.random.default_rng(0))
    mixture = fit_best_mixture(sample.z, sample.weights, MIN_SPLIT_GAIN).mixture
    log_densities = mixture.compute_log_density(sample.z)
    floor = np.quantile(log_densities, BULK_QUANTILE, weights=sample.weights, method="inverted_cdf")
    is_call = np.isneginf(log_weights) | ("emulator_error" not in result.diagnostics)
    failed_count, call_count = (
        int(np.sum(mixture.compute_log_density(z) > floor)) for z in (failed.z, points.z[is_call])
    )
    if failed_count <= MAX_BULK_FAILURE_RATE * call_count:
        return None
    return Diagnostic(
        "failed_calls",
        f"{failed_count:,} failed calls lie in or beside the bulk of the posterior. They count as "
        "L = 0, so ln Z is too low unless the likelihood is zero there: see `run.failed_samples`. "
        "Make the calls succeed at those points, or return -inf where L is zero.",
    )
