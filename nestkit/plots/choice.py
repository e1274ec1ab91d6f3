"""Plots that compare evidences across models, estimators and priors."""

from collections.abc import Mapping
from itertools import cycle
from typing import Any

import numpy as np

from ..errors import NestkitError
from ..estimators.check import CrossCheck
from ..results.estimate import Estimate
from ..selection import Average, Comparison, Sensitivity, compare
from .canvas import (
    GREY,
    LITERAL_TEXT,
    WARNING_COLOUR,
    add_legend,
    check_type,
    prepare_axes,
    set_row_labels,
    wrap_label,
)

MAX_MODEL_ROWS = 40
ROW_HEIGHT = 0.42  # in inches
MAX_PLOTTED_ERROR = 10  # a larger error on ln Z does not widen the axis


def probabilities(comparison: Any, *, ax: Any = None) -> Any:
    """Draw the posterior probabilities of the leading models with their errors, and the priors.

    `comparison` is the result of `compare` or `average`, or the dict that they take.
    """
    if isinstance(comparison, Average):
        comparison = comparison.comparison
    elif isinstance(comparison, Mapping):
        comparison = compare(comparison)
    ranking = check_type(comparison, Comparison, "the result of nk.compare").ranking
    names, hidden = ranking[:MAX_MODEL_ROWS], ranking[MAX_MODEL_ROWS:]
    ax, rows = prepare_axes(ax, 1.3 + ROW_HEIGHT * len(names)), range(len(names))
    caveats = {name: _get_caveat(comparison.results[name]) for name in names}
    bars = ax.barh(
        rows,
        [comparison.probabilities[name] for name in names],
        0.6,
        xerr=[comparison.probability_errors[name] for name in names],
        color=[GREY if caveat else "C0" for caveat in caveats.values()],
        alpha=0.75,
    )
    (markers,) = ax.plot([comparison.prior[name] for name in names], rows, "d", color="C1", ms=5)
    set_row_labels(ax, {k: comparison.format_probability(k) + caveats[k] for k in names})
    total = sum(comparison.probabilities[name] for name in hidden)
    remainder = f" ({len(hidden):,} more models have {total:.2g} in all)" if hidden else ""
    ax.set(xlim=(0, 1), xlabel=f"probability{remainder}")
    entries = [(bars, "posterior"), (markers, "prior")]
    add_legend(ax, entries, loc="lower left", bbox_to_anchor=(0, 1), ncols=2, borderaxespad=0)
    return ax.figure


def cross_check(check: Any, *, ax: Any = None) -> Any:
    """Draw each ln Z with one and two standard errors, relative to the most precise reliable one.

    `check` is the result of `nk.cross_check`, or a dict of estimates.
    """
    if isinstance(check, Mapping) and all(isinstance(e, Estimate) for e in check.values()):
        check = CrossCheck(estimates=dict(check), seconds={}, skipped={}, failed={}, run=None)
    estimates = check_type(check, CrossCheck, "the result of nk.cross_check").estimates
    finite = {name: e for name, e in estimates.items() if np.isfinite(e.log_z)}
    if not finite:
        raise NestkitError("No estimate has a finite ln Z, so there is nothing to draw.")
    outliers = check.outliers
    reliable = {k: e for k, e in finite.items() if not _get_caveat(e) and k not in outliers}
    reliable = reliable or finite
    best = min(reliable, key=lambda name: reliable[name].log_z_error)
    centre = reliable[best].log_z
    extents = (
        abs(e.log_z - centre) + 2 * min(e.log_z_error, MAX_PLOTTED_ERROR) for e in reliable.values()
    )
    limit = 1.3 * max(extents) or 0.01
    ax, annotations = prepare_axes(ax, 1.1 + ROW_HEIGHT * len(estimates)), {}
    ax.axvline(0, color=GREY, linewidth=0.8)
    for row, (name, estimate) in enumerate(estimates.items()):
        offset, error = estimate.log_z - centre, estimate.log_z_error
        colour = WARNING_COLOUR if name in outliers else GREY if _get_caveat(estimate) else "C0"
        for half_length, width in ((2 * error, 1), (error, 3)):
            span = np.clip([offset - half_length, offset + half_length], -limit, limit)
            ax.plot(span, [row, row], color=colour, linewidth=width, solid_capstyle="butt")
        marker = "o" if abs(offset) < limit else ">" if offset > 0 else "<"
        ax.plot(np.clip(offset, -0.98 * limit, 0.98 * limit), row, marker, color=colour)
        verdict = "\nDISAGREES" if name in outliers else _get_caveat(estimate)
        annotations[name] = f"{estimate.log_z:.3f} ± {error:.3f}{verdict}"
    set_row_labels(ax, annotations)
    ax.set_xlim(-limit, limit)
    ax.locator_params("x", nbins=6)
    ax.set_xlabel(f"ln Z relative to {best}", **LITERAL_TEXT)
    return ax.figure


def sensitivity(report: Sensitivity, *, ax: Any = None) -> Any:
    """Draw each model's ln Z under each choice of priors. Crossing lines change the ranking."""
    widths = check_type(report, Sensitivity, "the result of nk.sensitivity").widths
    labels = sorted(report.comparisons, key=lambda label: widths.get(label, np.inf))
    ax, ticks, entries = prepare_axes(ax), np.arange(len(labels)), []
    names = report.comparisons[labels[0]].results
    for index, (name, marker) in enumerate(zip(names, cycle("osD^vPX"))):
        results = [report.comparisons[label].results[name] for label in labels]
        log_z, errors = np.array([(r.log_z, r.log_z_error) for r in results]).T
        log_z[np.isinf(log_z)] = np.nan
        positions = ticks + 0.2 * ((index + 0.5) / len(names) - 0.5)  # tied markers stay visible
        # Swaps have no order, so no line joins them.
        ax.plot(positions[: len(widths)], log_z[: len(widths)], color=f"C{index}")
        markers = ax.errorbar(positions, log_z, errors, fmt=marker, color=f"C{index}", ms=5)
        entries.append((markers[0], str(name)))
        for position, result in zip(positions, results):
            if caveat := _get_caveat(result):
                ax.annotate(caveat, (position, result.log_z), ha="center", va="top", size=7)
    rotation = {"rotation": 45, "ha": "right"} if len(labels) > 7 else {}
    texts = [wrap_label(label, 24 if rotation else 12) for label in labels]
    ax.set_xticks(ticks, texts, fontsize="small", **rotation, **LITERAL_TEXT)
    ax.set(xlim=(-0.4, len(labels) - 0.6), xlabel="priors", ylabel="ln Z")
    add_legend(ax, entries, loc="upper left", bbox_to_anchor=(1, 1), ncols=1 + len(entries) // 16)
    return ax.figure


def _get_caveat(estimate: Estimate) -> str:
    if not estimate.reliable:
        return "\nNOT RELIABLE"
    return "\nlower bound" if estimate.kind == "lower bound" else ""
