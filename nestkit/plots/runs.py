"""Diagnostic plots of the nested-sampling stage."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..errors import NestkitError
from ..numerics.points import LOG_ZERO
from ..results.record import Record
from ..results.run import Run
from .canvas import GREY, add_legend, check_type, create_figure, prepare_axes

RANK_BIN_COUNT = 20


def course(run: Run, *, axes: Sequence[Any] | None = None) -> Any:
    """Draw ln L, the posterior weight and the cumulative ln Z against ln X, on three `axes`."""
    record = _get_record(run)
    if axes is None:
        axes = create_figure(6.4, 6).subplots(3, sharex=True)
    elif np.shape(axes) != (3,):
        raise NestkitError("axes must be three matplotlib Axes.")
    top, middle, bottom = map(prepare_axes, axes)
    log_x, log_l = record.log_volumes, record.points.log_l

    relative_log_l = np.where(log_l > LOG_ZERO, log_l - log_l[-1], np.nan)
    y_range = 10 - 3 * float(record.weights @ np.nan_to_num(relative_log_l))
    top.plot(log_x, np.maximum(relative_log_l, -10 * y_range), color="C0")
    top.set(ylabel="ln L − ln L max", ylim=(-y_range, 0.06 * y_range))

    # The last point has all the remaining volume, so its weight is not a density.
    weight = (record.weights * record.live_counts)[:-1]
    middle.fill_between(log_x[:-1], weight, color="C0", alpha=0.2, linewidth=0)
    middle.plot(log_x[:-1], weight, color="C0")
    middle.set(ylabel="weight per unit ln X", ylim=(0, None))

    nested = run.get_nested_stage()[0]
    cumulative_log_z = nested.log_z + np.log(np.maximum(np.cumsum(record.weights), 1e-300))
    (line,) = bottom.plot(log_x, cumulative_log_z, color="C0")
    error = min(nested.log_z_error, 100)
    band = cumulative_log_z - error, cumulative_log_z + error
    bottom.fill_between(log_x, *band, color="C0", alpha=0.2, linewidth=0)
    entries = [(line, f"nested: {nested.log_z:.2f} ± {nested.log_z_error:.2f}")]
    if run.method != nested.method:
        final = bottom.axhline(run.log_z, color="C1", linewidth=1)
        entries.append((final, f"{run.method}: {run.log_z:.3f} ± {run.log_z_error:.3f}"))
    add_legend(bottom, entries, loc="lower right")
    low, high = sorted((run.log_z, nested.log_z))
    bottom.set(ylabel="cumulative ln Z", ylim=(low - 3 - error, high + 0.5 + error))
    bottom.set_xlabel("ln X, where X is the prior mass with a higher likelihood")
    for ax in (top, middle, bottom):
        ax.set_xlim(0, log_x[-1])
    return top.figure


def insertion_ranks(run: Run, *, ax: Any = None) -> Any:
    """Draw the ranks of new live points among the existing ones, which should be uniform."""
    record = _get_record(run)
    ranks = record.insertion_ranks
    if not len(ranks):
        raise NestkitError("This run replaced no live points, so it has no insertion ranks.")
    ax = prepare_axes(ax)
    half_width = 1.96 * np.sqrt(
        (RANK_BIN_COUNT - 1) * _compute_variance_inflation(record) / len(ranks)
    )
    band = ax.axhspan(1 - half_width, 1 + half_width, color=GREY, alpha=0.2, linewidth=0)
    ax.axhline(1, color=GREY, linewidth=0.8)
    densities, edges = np.histogram(ranks, RANK_BIN_COUNT, (0, 1), density=True)
    steps = ax.stairs(densities, edges, baseline=None, color="C0", linewidth=1.6)
    entries = [(steps, f"{len(ranks):,} new points"), (band, "95% band for uniform ranks")]
    add_legend(ax, entries, loc="upper center", ncols=2)
    ax.set(xlim=(0, 1), ylim=(0, 1.25 * max(densities.max(), 1 + half_width)), ylabel="density")
    ax.set_xlabel("rank among the live points, from the lowest likelihood to the highest")
    return ax.figure


def _compute_variance_inflation(record: Record) -> float:
    """Return the factor on a bin's variance from ranking a batch against the same live points."""
    thresholds, births = np.unique(record.points.birth, return_counts=True)
    live = np.cumsum(births) - births - np.searchsorted(record.points.log_l, thresholds, "right")
    return float(np.average((births + live + 1) / (live + 2), weights=births * (live > 0)))


def _get_record(run: Any) -> Record:
    record = check_type(run, Run, "a run from nk.sample").get_nested_stage()[1]
    if not record.points.z.shape[1] or record.points.log_l[-1] <= LOG_ZERO:
        raise NestkitError("This run explored no parameters, so there is nothing to draw.")
    return record
