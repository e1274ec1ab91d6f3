"""Convert dynesty's results to a `Run`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import ndtri

from ..errors import NestkitError
from ..model import Model
from ..numerics.points import LOG_ZERO, Points, join
from ..numerics.weights import compute_effective_size, log_sum_exp
from ..priors.cube import OPEN_CUBE
from ..proposals.clustering import label_modes
from ..results.estimate import Diagnostic, Estimate
from ..results.record import Record
from ..results.run import Run
from .context import EstimatorContext

MAX_REPEATED_FRACTION = 0.15  # a bootstrap repeats 37% of the points, and stuck chains a few
# A run stopped early if its last live points hold this much of Z, with uneven weights.
MAX_LIVE_FRACTION, MIN_LIVE_ESS_FRACTION = 0.5, 0.5
MAX_LAST_WEIGHT = 20  # in units of 1 / live points
STOPPED_EARLY = Diagnostic(
    "stopped_early",
    "dynesty was stopped before it finished. Raise maxcall, maxiter or logl_max, or lower dlogz.",
)


def from_dynesty(
    results: Any, model: Model | None = None, *, names: Sequence[str] | None = None
) -> Run:
    """Convert a finished `sampler.results`, static, dynamic or merged, to a run.

    A `model` with the same prior transform supplies its names, constraint and `data_id`. The count
    of calls is dynesty's own, which omits repeated initial draws.
    """
    results = getattr(results, "results", results)
    if not all(hasattr(results, key) for key in ("samples_u", "samples_id", "logl", "logwt")):
        raise NestkitError(f"Pass dynesty's sampler.results, not {type(results).__name__}.")
    if not results.isdynamic() and results.niter >= len(results.logl):
        raise NestkitError(
            "These results lack the last live points. Call sampler.add_final_live() first."
        )
    if len(np.unique(results.samples_u, axis=0)) < (1 - MAX_REPEATED_FRACTION) * len(results.logl):
        raise NestkitError(
            "These results repeat many of their points, as after resample_run or a merge of a run "
            "with itself, so they are not an independent run. Pass the original results."
        )
    context = None if model is None else EstimatorContext(model, "dynesty", 0)
    return convert_results(results, context, names, int(np.sum(results.ncall)), False)


def map_to_latent(u: np.ndarray) -> np.ndarray:
    return ndtri(np.minimum(np.maximum(u, OPEN_CUBE[0]), OPEN_CUBE[1]))


def convert_results(
    results: Any,
    context: EstimatorContext | None,
    names: Sequence[str] | None,
    n_calls: int,
    is_truncated: bool,
) -> Run:
    z, theta = map_to_latent(np.asarray(results.samples_u)), np.asarray(results.samples)
    if context is None:
        model = Model(np.sum, np.array, z.shape[1], names=names)
    elif (model := context.model).ndim == z.shape[1]:
        theta = model.prior.transform(z)
    else:
        raise NestkitError(f"The results have {z.shape[1]} parameters and the model {model.ndim}.")
    log_mass, mass_error = context.estimate_log_prior_mass() if context else (0.0, 0.0)
    log_l = np.maximum(results.logl, LOG_ZERO)
    points = Points(z, theta, log_l, _find_births(results, log_l))
    record = Record(join([_restore_discarded_draws(results, points), points]).sorted())
    log_weights = results.logwt - log_sum_exp(results.logwt)
    is_truncated |= _has_stopped_early(points, np.exp(log_weights))
    if not is_truncated and abs(record.log_z - results.logz[-1]) > 5 * record.log_z_error + 0.1:
        raise NestkitError(
            f"The results state ln Z = {results.logz[-1]:.2f}, but their points give "
            f"{record.log_z:.2f}, as after reweight_run. Pass the original results."
        )
    error = results.logzerr[-1] if np.isfinite(results.logzerr[-1]) else record.log_z_error
    fields: dict[str, Any] = {
        "log_z": float(results.logz[-1] - log_mass),
        "log_z_error": float(np.hypot(error, mass_error)),
        "method": "dynesty",
        "n_calls": n_calls,
        "warnings": (STOPPED_EARLY,) if is_truncated else (),
        "data_id": model.data_id,
    }
    return Run(
        **fields,
        shapes=model.shapes,
        samples=theta,
        log_weights=log_weights,
        latent=z,
        **model.separate_prior_ratios(z, log_l),
        mode_labels=label_modes(z, log_weights, log_l, model.prior.periodic),
        nested=Estimate(**fields),
        record=record,
    )


def _has_stopped_early(points: Points, weights: np.ndarray) -> bool:
    live = weights[points.log_l > points.birth.max()]
    if live.sum() <= MAX_LIVE_FRACTION:
        return bool(len(live) and weights[-1] > MAX_LAST_WEIGHT / len(live))
    return compute_effective_size(live) < MIN_LIVE_ESS_FRACTION * len(live)


def _find_births(results: Any, log_l: np.ndarray) -> np.ndarray:
    """Each point replaced the previous one with its id, or began its batch."""
    ids, births = np.asarray(results.samples_id), np.full(len(log_l), -np.inf)
    if hasattr(results, "batch_logl_bounds"):
        births = np.asarray(results.batch_logl_bounds, float)[results.samples_batch, 0]
    order = np.argsort(ids, kind="stable")
    is_successor = ids[order[1:]] == ids[order[:-1]]
    births[order[1:][is_successor]] = log_l[order[:-1][is_successor]]
    expected = getattr(results, "samples_n", None)
    if expected is None:
        expected = np.minimum(results.nlive, len(log_l) - np.arange(len(log_l)))
    # `merge_runs` lets the ids of different runs collide, but keeps the live counts.
    live_counts = np.searchsorted(np.sort(births), log_l) - np.arange(len(log_l))
    if np.mean(np.abs(live_counts / expected - 1) < 0.1) > 0.9:
        return births
    return _assign_births(log_l, np.asarray(expected, int))


def _assign_births(log_l: np.ndarray, live_counts: np.ndarray) -> np.ndarray:
    """Return births that reproduce `live_counts`. Each death takes a live point at random."""
    pending = np.repeat(log_l[:-1], np.maximum(np.diff(live_counts) + 1, 0)).tolist()[::-1]
    live, births = [-np.inf] * live_counts[0], []
    for value, uniform in zip(log_l.tolist(), np.random.default_rng(0).random(len(log_l)).tolist()):
        while pending and pending[-1] < value:
            live.append(pending.pop())
        births.append(live.pop(int(uniform * len(live))) if live else -np.inf)
    return np.array(births)


def _restore_discarded_draws(results: Any, points: Points) -> Points:
    """Return the initial draws at ln L = -inf, which dynesty keeps only as a starting volume."""
    count = np.count_nonzero(points.birth == -np.inf)
    # dynesty 3.1, which bilby requires, has no `logvol_init`.
    log_volume = getattr(results, "logvol_init", results.logvol[0] + np.log1p(1 / count))
    copies = points[np.zeros(max(0, round(count * np.expm1(-log_volume))), int)]
    return replace(copies.with_birth(-np.inf), log_l=np.full(len(copies), LOG_ZERO))
