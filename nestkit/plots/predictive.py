"""Plots of group estimates and of posterior predictions."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..errors import NestkitError
from ..inputs.data import check_length, convert_broadcast, convert_numbers
from ..models import Groups
from ..selection import Prediction
from .canvas import GREY, LITERAL_TEXT, add_legend, check_type, prepare_axes, wrap_label
from .parameters import BIN_COUNT
from .smoothing import smooth_histogram

MAX_LABELLED_GROUPS = 40
MAX_PARTS = 9  # the default colour cycle has ten colours, and the average takes one


def shrinkage(
    groups: Groups, names: Sequence[str] | None = None, *, level: float = 0.95, ax: Any = None
) -> Any:
    """Draw each group's unpooled estimate and its posterior, given `model.groups(run)`."""
    low, high = check_type(groups, Groups, "the result of model.groups(run)").interval(level)
    count, order = len(groups.mean), np.lexsort((groups.mean, groups.observed))
    texts = np.array(list(map(str, range(count) if names is None else names)))
    check_length("names", texts, "groups", count)
    ax, positions, size = prepare_axes(ax), np.arange(count), float(np.clip(300 / count, 1.5, 5))
    bars = ax.vlines(positions, low[order], high[order], color="C0", alpha=0.4, lw=size / 2.5)
    (means,) = ax.plot(groups.mean[order], "o", color="C0", ms=size)
    (unpooled,) = ax.plot(groups.observed[order], "o", color="C1", ms=size, markerfacecolor="none")
    if count <= MAX_LABELLED_GROUPS:
        rotation = {"rotation": 90} if sum(len(text) + 1 for text in texts) > 60 else {}
        labels = [wrap_label(text, 24) for text in texts[order]]
        ax.set_xticks(positions, labels, fontsize="small", **rotation, **LITERAL_TEXT)
    else:
        ax.set_xticks([])
    ax.set(xlabel=f"{count:,} groups, in order of their own estimates", ylabel="estimate")
    entries = [(unpooled, "group alone"), (means, "posterior mean"), (bars, _format_level(level))]
    add_legend(ax, entries, loc="upper left", bbox_to_anchor=(1, 1))
    return ax.figure


def predictions(
    prediction: Prediction,
    x: Any = None,
    *,
    data: Sequence[Any] | None = None,
    level: float = 0.9,
    ax: Any = None,
) -> Any:
    """Draw the result of `predict` and, for an average, the predictions of its leading models.

    Many points are drawn as a curve against `x`, with a band and any `data`, (x, y) or
    (x, y, sd). One point is drawn as its distribution.
    """
    shape = check_type(prediction, Prediction, "the result of predict").draws.shape[1:]
    if len(shape) > 1:
        raise NestkitError(f"A prediction of shape {shape} is neither a number nor a curve.")
    low, high = prediction.interval(level)
    names = sorted(prediction.weights, key=lambda name: -prediction.weights[name])[:MAX_PARTS]
    shown = [prediction, *(prediction.parts[name] for name in names)]
    if shape in ((), (1,)):
        ax = prepare_axes(ax)
        band = ax.axvspan(low.item(), high.item(), color="C0", alpha=0.15, linewidth=0)
        lines = _draw_distributions(ax, [each.draws.ravel() for each in shown])
    else:
        x = np.arange(shape[0]) if x is None else convert_numbers("x", x)
        check_length("x", x, "the prediction", shape[0])
        ax, order = prepare_axes(ax), np.argsort(x)
        band = ax.fill_between(x[order], low[order], high[order], color="C0", alpha=0.15, lw=0)
        lines = _draw_lines(ax, x[order], [each.mean[order] for each in shown])
        ax.set(xlabel="x", ylabel="y")
    labels = [f"{name} ({prediction.weights[name]:.0%})" for name in names]
    entries = [*zip(lines, ["average" if labels else "prediction", *labels])]
    entries.insert(1, (band, _format_level(level)))
    if data is not None:
        entries.append((_draw_data(ax, data), "data"))
    add_legend(ax, entries, loc="upper left", bbox_to_anchor=(1, 1))
    return ax.figure


def _format_level(level: float) -> str:
    return f"{100 * level:g}% interval"


def _draw_lines(ax: Any, x: np.ndarray, curves: Sequence[np.ndarray], **style: Any) -> list[Any]:
    """Draw the first curve solid, and the others, which are its components, dashed."""
    lines = ax.plot(x, curves[0], color="C0", linewidth=2, **style)
    for i, curve in enumerate(curves[1:], 1):
        lines += ax.plot(x, curve, "--", color=f"C{i}", linewidth=1, **style)
    return lines


def _draw_distributions(ax: Any, draw_sets: Sequence[np.ndarray]) -> list[Any]:
    low, high = np.quantile(np.concatenate(draw_sets), [0.001, 0.999], method="nearest")
    is_discrete = high - low < BIN_COUNT and (draw_sets[0] == draw_sets[0].round()).all()
    edges = np.histogram_bin_edges([], BIN_COUNT, (low, high))
    edges = np.arange(low - 0.5, high + 1) if is_discrete else edges
    curves = [np.histogram(draws, edges)[0] / len(draws) for draws in draw_sets]
    if not is_discrete:
        bin_width = np.ptp(edges) / BIN_COUNT
        curves = [smooth_histogram(curve, 1 / len(draw_sets[0])) / bin_width for curve in curves]
    lines = _draw_lines(
        ax, (edges[1:] + edges[:-1]) / 2, curves, marker="o" if is_discrete else "", ms=4
    )
    ax.set(xlabel="new value", ylabel="probability" if is_discrete else "density", ylim=(0, None))
    ax.locator_params("x", integer=bool(is_discrete))
    return lines


def _draw_data(ax: Any, data: Any) -> Any:
    if not isinstance(data, tuple | list) or len(data) not in (2, 3):
        raise NestkitError("data must be (x, y) or (x, y, sd).")
    x, y = convert_numbers("The data's x", data[0]), convert_numbers("The data's y", data[1])
    check_length("The data's x", x, "y", len(y))
    sd = convert_broadcast("sd", data[2], "y", len(y)) if len(data) == 3 else None
    return ax.errorbar(x, y, sd, fmt="o", color="0.15", ecolor=GREY, ms=3.5, elinewidth=0.8)[0]
