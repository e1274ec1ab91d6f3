"""The births and deaths of a nested run, from which anesthetic recomputes ln Z."""

from pathlib import Path
from typing import Any

import numpy as np

from ..errors import NestkitError
from ..numerics.points import LOG_ZERO
from ..results.run import Run
from ..storage.files import PathLike
from .exporting import (
    add_suffix,
    build_chain_labels,
    check_posterior,
    format_paramnames,
    import_optional,
    write_chain_files,
)

LOG_LIKELIHOOD_FLOOR = -1e29  # anesthetic drops a point below -1e30, and its prior volume with it


def to_anesthetic(run: Run) -> Any:
    """The nested stage as `NestedSamples`, whose `logZ()` is `run.nested.log_z`."""
    rows, labels = _build_dead_points(run), build_chain_labels(run.names)
    return import_optional("anesthetic").NestedSamples(
        data=rows[:, :-2],
        columns=list(labels),
        labels={name: f"${label}$" for name, label in labels.items()},
        logL=rows[:, -2],
        logL_birth=rows[:, -1],
    )


def write_anesthetic(run: Run, root: PathLike, *, overwrite: bool = False) -> list[Path]:
    """The same in PolyChord's files, for `anesthetic.read_chains(root)`."""
    if (stale := add_suffix(root, "_phys_live-birth.txt")).exists():
        raise NestkitError(f"anesthetic would mix {stale} into this run. Choose another root.")
    rows = _build_dead_points(run)
    companions = {".paramnames": format_paramnames(run.names)}
    return write_chain_files(root, "_dead-birth.txt", rows, companions, overwrite)


def _build_dead_points(run: Any) -> np.ndarray:
    """Return rows of parameters, ln L and birth threshold."""
    if not isinstance(check_posterior(run), Run) or not run.latent.shape[1]:
        raise NestkitError("anesthetic needs a nested run of a model with free parameters.")
    nested, record = run.get_nested_stage()
    points = record.points
    levels = np.column_stack([points.log_l, points.birth])
    if points.log_l[0] <= LOG_ZERO:
        # The format cannot express a prior renormalised by a constraint, so ln L absorbs that.
        levels += nested.log_z - record.log_z
    is_low = levels < LOG_LIKELIHOOD_FLOOR
    compressed = 1 + np.log(levels[is_low] / LOG_LIKELIHOOD_FLOOR) / 100  # preserves the order
    levels[is_low] = LOG_LIKELIHOOD_FLOOR * compressed
    return np.column_stack([points.theta, levels])
