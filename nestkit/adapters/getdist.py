"""Weighted draws for GetDist."""

import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import NestkitError
from ..model import Model
from ..results.run import Run
from ..storage.files import PathLike
from .exporting import (
    add_suffix,
    build_chain_labels,
    check_model,
    check_posterior,
    format_paramnames,
    import_optional,
    write_chain_files,
)
from .prior_inference import get_stored_points, infer_log_prior, infer_periodic_bounds


def to_getdist(result: Any, *, model: Model | None = None) -> Any:
    """The weighted draws as `MCSamples`.

    `model` supplies the prior density where it cannot be inferred from the run.
    """
    rows, labels = _build_chain(result, model), build_chain_labels(result.names)
    return import_optional("getdist").MCSamples(
        samples=rows[:, 2:],
        weights=rows[:, 0],
        loglikes=rows[:, 1],
        names=list(labels),
        labels=list(labels.values()),
        ranges=_compute_ranges(result),
        sampler="nested",
    )


def write_getdist(
    result: Any, root: PathLike, *, model: Model | None = None, overwrite: bool = False
) -> list[Path]:
    """The same in files, for `getdist.loadMCSamples(root)`."""
    rows, base = _build_chain(result, model), add_suffix(root, "")
    for other in base.parent.glob("*.txt"):
        if re.fullmatch(re.escape(base.name) + r"[_.]\d+", other.stem):
            raise NestkitError(f"GetDist would mix {other} into these draws. Choose another root.")
    ranges = _compute_ranges(result).items()
    companions = {
        ".paramnames": format_paramnames(result.names),
        ".ranges": "".join(" ".join(map(str, [name, *bounds])) + "\n" for name, bounds in ranges),
        ".properties.ini": "sampler = nested\nburn_removed = T\n",
    }
    return write_chain_files(root, ".txt", rows, companions, overwrite)


def _build_chain(result: Any, model: Model | None) -> np.ndarray:
    """Return rows of weight, minus the unnormalised log posterior, and parameters."""
    weights, log_l = check_posterior(result).weights, getattr(result, "log_likelihoods", None)
    log_prior = None
    if model is not None:
        log_prior = check_model(model, result).compute_log_prior(result.samples)
    elif isinstance(result, Run):
        log_prior = infer_log_prior(result)
    if log_l is None:
        log_l = log_prior = np.zeros(len(weights))
    elif log_prior is None:
        warnings.warn(
            "The prior density cannot be inferred from this result, so GetDist's best fit is the "
            "highest likelihood, not the posterior mode. Pass model= to include the prior.",
            stacklevel=3,
        )
        log_prior = np.zeros(len(weights))
    return np.column_stack([weights, -log_l - log_prior, result.samples])[weights > 0]


def _compute_ranges(result: Any) -> dict[str, tuple[Any, ...]]:
    """The extremes of all stored points. Without them GetDist smooths across a prior's bounds."""
    is_run = isinstance(result, Run)
    theta = get_stored_points(result)[1] if is_run else result.samples
    ranges: list[tuple[Any, ...]] = list(zip(theta.min(0).tolist(), theta.max(0).tolist()))
    for column, bounds in infer_periodic_bounds(result).items() if is_run else ():
        ranges[column] = (*bounds, "periodic")
    return dict(zip(build_chain_labels(result.names), ranges))
