"""The outcome of a variable selection."""

from typing import Any

from ..inputs.arguments import check_count
from ..selection import VariableSelection
from .canvas import GREY, add_legend, check_type, prepare_axes, set_row_labels


def inclusion(selection: Any, *, max_rows: int = 30, ax: Any = None) -> Any:
    """Posterior and prior inclusion probabilities of the `max_rows` most probable columns."""
    check_type(selection, VariableSelection, "what nk.select_variables returns")
    probabilities = selection.inclusion_probabilities
    names = sorted(probabilities, key=lambda name: -probabilities[name])
    names = names[: check_count("max_rows", max_rows, 1)]
    ax, rows = prepare_axes(ax, 1.3 + 0.3 * len(names)), range(len(names))
    bars = ax.barh(
        rows,
        [probabilities[name] for name in names],
        0.65,
        xerr=[selection.inclusion_probability_errors[name] for name in names],
        color="C0" if selection.reliable else GREY,
        alpha=0.75,
    )
    priors = [selection.prior_inclusion_probabilities[name] for name in names]
    (markers,) = ax.plot(priors, rows, "d", color="C1", ms=5, clip_on=False)
    set_row_labels(ax, {name: f"{probabilities[name]:.3f}" for name in names})
    label = "inclusion probability"
    if len(names) < len(probabilities):
        label += f" (the highest {len(names)} of {len(probabilities):,})"
    ax.set(xlim=(0, 1), xlabel=label if selection.reliable else f"{label}: NOT RELIABLE")
    entries = [(bars, "posterior"), (markers, "prior")]
    add_legend(ax, entries, loc="lower left", bbox_to_anchor=(0, 1), ncols=2, borderaxespad=0)
    return ax.figure
