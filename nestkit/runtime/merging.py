"""Merging independent runs of one model."""

import os
from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np
from scipy.special import chdtrc

from ..errors import NestkitError
from ..numerics.points import join
from ..proposals.clustering import label_modes
from ..proposals.valleys import split_at_valleys
from ..results.estimate import Diagnostic, Estimate
from ..results.identity import find_run_difference
from ..results.overlap import have_different_posteriors
from ..results.record import Record
from ..results.run import Run
from ..storage import load
from ..storage.files import PathLike

FALSE_ALARM_RATE = 2e-4  # of the chi-squared test on the runs' ln Z
MIN_EXPECTED_DRAWS = 50  # effective draws that a run should have had in a mode that it lacks
MISSING_MODE_RATIO = 0.1  # of the mode's largest weight in any run
MAX_SHARED_DRAWS = 16  # from the prior; more means that two runs have a common origin
UNKNOWN_ERROR = 1e100  # gives a run with no finite error no weight
# A missed mode shows as a disagreement, so the most sensitive run sets the smallest basin.
MERGED_DIAGNOSTICS: dict[str, Any] = {
    "smallest_peak": min,
    "emulator_error": max,
    "failed_calls": sum,
}


def merge(runs: Iterable[Run | PathLike]) -> Run:
    """Independent runs of one model, or their files, as one more precise run.

    ln Z is the mean weighted by precision. If the runs scatter more than their errors allow, or
    their posteriors differ, the result is not `reliable`.
    """
    parts = _load_and_validate(runs)
    if len(parts) == 1:
        return parts[0]
    log_z, error, warnings = _pool_evidences(parts)
    sizes = np.array([run.effective_sample_size for run in parts])
    log_weights = np.concatenate(
        [run.log_weights + np.log(size / sizes.sum()) for run, size in zip(parts, sizes)]
    )
    latent = np.concatenate([run.latent for run in parts])
    log_l = np.concatenate([run.log_likelihoods for run in parts])
    model: dict[str, Any] = next((r.options["model"] for r in parts if "model" in r.options), {})
    if all(run.options.get("sampler") == "annealed" for run in parts):
        labels, provenance = split_at_valleys(latent, log_weights), {"sampler": "annealed"}
    else:
        labels, provenance = label_modes(latent, log_weights, log_l, model.get("periodic", ())), {}
    warnings += _diagnose_missing_modes(parts, labels, sizes) or _diagnose_posteriors(parts)
    warnings += [
        Diagnostic(code, f"Run {i}: {warning}")
        for i, run in enumerate(parts, 1)
        for code, warning in zip(run.warning_codes, run.warnings)
    ]
    shared: dict[str, Any] = {
        "n_calls": sum(run.n_calls for run in parts),
        "warnings": tuple(warnings),
        "data_id": next((run.data_id for run in parts if run.data_id is not None), None),
    }
    failed = [run.failed_samples for run in parts if run.failed_samples is not None]
    ratios = [run.log_prior_ratios for run in parts if run.log_prior_ratios is not None]
    return Run(
        **shared,
        log_z=log_z,
        log_z_error=error,
        method="merged",
        kind=parts[0].kind,
        shapes=parts[0].shapes,
        samples=np.concatenate([run.samples for run in parts]),
        log_weights=log_weights,
        latent=latent,
        log_likelihoods=log_l,
        mode_labels=labels,
        **_merge_records(parts, shared),
        options=provenance
        | {"seeds": [seed for run in parts for seed in _get_seeds(run)]}
        | ({"model": model} if model else {}),
        diagnostics={
            name: combine(values)
            for name, combine in MERGED_DIAGNOSTICS.items()
            if (values := [run.diagnostics[name] for run in parts if name in run.diagnostics])
        },
        failed_samples=np.concatenate(failed) if failed else None,
        log_prior_ratios=np.concatenate(ratios) if ratios else None,
    )


def _load_and_validate(runs: Any) -> list[Run]:
    runs = runs.values() if isinstance(runs, Mapping) else runs
    if isinstance(runs, str | os.PathLike) or not isinstance(runs, Iterable):
        raise NestkitError("merge takes a list of runs or of their files, as in merge([a, b]).")
    parts = [load(run) if isinstance(run, str | os.PathLike) else run for run in runs]
    if not parts:
        raise NestkitError("There are no runs to merge.")
    for i, run in enumerate(parts, 1):
        if not isinstance(run, Run):
            raise NestkitError(f"merge takes runs, but item {i} is of type {type(run).__name__}.")
        if len(parts) > 1 and not np.isfinite(run.log_z):
            raise NestkitError(
                f"Run {i} has ln Z = {run.log_z}: it found no point with a nonzero likelihood. "
                "Run it for longer, or leave it out of the merge."
            )
    origins = [_get_prior_draws(run) for run in parts]
    # The first fingerprinted run is the reference, which keeps the cost linear in the runs.
    first = next((i for i, run in enumerate(parts) if "model" in run.options), 0)
    for (i, a), (j, b) in combinations(enumerate(parts), 2):
        pair = f"Runs {i + 1} and {j + 1}"
        has_other_id = None not in (a.data_id, b.data_id) and a.data_id != b.data_id
        if (first in (i, j) or has_other_id) and (difference := find_run_difference(a, b)):
            raise NestkitError(f"{pair} are of different models: {difference}.")
        shared_draws = origins[i] & origins[j]
        if set(_get_seeds(a)) & set(_get_seeds(b)) or len(shared_draws) > MAX_SHARED_DRAWS:
            raise NestkitError(
                f"{pair} are the same run, or share a seed, so they are not independent. Give "
                "each run its own seed."
            )
    return parts


def _get_seeds(run: Run) -> list[int]:
    return list(run.options.get("seeds", [] if run.seed is None else [run.seed]))


def _get_prior_draws(run: Run) -> set[float]:
    """These reveal a common origin of runs that have no stored seed."""
    if run.seed is not None:
        return set()
    points = run.explored_points
    return set(points.z[points.birth == -np.inf, :1].flat)


def _pool_evidences(runs: Sequence[Run]) -> tuple[float, float, list[Diagnostic]]:
    values = np.array([run.log_z for run in runs])
    errors = np.fmin([run.log_z_error for run in runs], UNKNOWN_ERROR)
    precisions = np.maximum(errors, 1e-12 * (1 + np.abs(values))) ** -2
    weights = precisions / precisions.sum()
    best = values[weights.argmax()]
    log_z, error = float(best + weights @ (values - best)), float(np.linalg.norm(weights * errors))
    chi_squared, degrees_of_freedom = precisions @ (values - log_z) ** 2, len(runs) - 1
    if chdtrc(degrees_of_freedom, chi_squared) > FALSE_ALARM_RATE:
        return log_z, error, []
    low, high = runs[int(values.argmin())], runs[int(values.argmax())]
    warning = Diagnostic(
        "evidences_disagree",
        f"The runs disagree: ln Z ranges from {low.log_z:.3f} ± {low.log_z_error:.3f} to "
        f"{high.log_z:.3f} ± {high.log_z_error:.3f}, so the error is widened to their scatter. A "
        "run that is too low has usually missed a mode: compare their `modes`, and run again with "
        "more live_points or with hints.",
    )
    return log_z, float(np.sqrt(chi_squared / degrees_of_freedom / precisions.sum())), [warning]


def _diagnose_missing_modes(
    runs: Sequence[Run], labels: np.ndarray, sizes: np.ndarray
) -> list[Diagnostic]:
    """A mode can be too light to move ln Z and still be evident in the draws."""
    labels_by_run = np.split(labels, np.cumsum([len(run.samples) for run in runs])[:-1])
    weights = np.array(
        [np.bincount(own, run.weights, labels.max() + 1) for run, own in zip(runs, labels_by_run)]
    )
    max_weights = weights.max(0)
    expected_draws = np.minimum(sizes[:, None], sizes[weights.argmax(0)]) * max_weights
    is_missing = (weights < MISSING_MODE_RATIO * max_weights) & (
        expected_draws > MIN_EXPECTED_DRAWS
    )
    return [
        Diagnostic(
            "mode_missing",
            f"The runs disagree: run {i + 1} lacks a mode that holds "
            f"{max_weights[is_missing[i]].max():.1%} of the posterior in another. Run again with "
            "more live_points or with hints.",
        )
        for i in np.flatnonzero(is_missing.any(1))
    ]


def _diagnose_posteriors(runs: Sequence[Run]) -> list[Diagnostic]:
    return [
        Diagnostic(
            "posteriors_disagree",
            f"The runs disagree: the posteriors of runs 1 and {i} differ by more than their "
            "sampling errors. Check that both used the same data and likelihood.",
        )
        for i, run in enumerate(runs[1:], 2)
        if run.reliable and runs[0].reliable and have_different_posteriors(runs[0], run)
    ]


def _merge_records(runs: Sequence[Run], shared: dict[str, Any]) -> dict[str, Any]:
    """Return `record` and `nested`, less the constraint's prior mass, if every run has them."""
    if not all(run.record for run in runs):
        return {}
    stages = [run.get_nested_stage() for run in runs]
    record = Record(join([own.points for _, own in stages]).sorted())
    masses = [own.log_z - nested.log_z for nested, own in stages]
    variances = [max(0, nested.log_z_error**2 - own.log_z_error**2) for nested, own in stages]
    nested = Estimate(
        **shared,
        log_z=record.log_z - float(np.mean(masses)),
        log_z_error=float(np.sqrt(record.log_z_error**2 + np.mean(variances) / len(runs))),
        method="nested",
    )
    return {"nested": nested, "record": record}
