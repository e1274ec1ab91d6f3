"""Corner and marginal plots of one weighted posterior, or of several overlaid."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .canvas import LITERAL_TEXT, add_legend, create_figure, wrap_label
from .pairs import TRUTH_STYLE, build_pair_artists, draw_pair_without_axes
from .parameters import BIN_COUNT, Parameter, WeightedDraws, read_parameters
from .smoothing import smooth_histogram

MAX_CORNER_PARAMETERS, MAX_MARGINALS = 40, 400
MAX_PARAMETERS_WITH_AXES = 10  # beyond this, pair panels that have no ticks get no Axes
MAX_UNTITLED_PARAMETERS = 6  # beyond this, the bottom labels are too far from the diagonal
# Sizes in inches, for matplotlib's default font.
TICK_MARGIN, LINE_HEIGHT, CHARACTERS_PER_INCH = 0.95, 0.17, 11
MARGINAL_WIDTH, MARGINAL_HEIGHT, MARGINAL_GAP = 1.7, 1.05, 0.35


def corner(
    results: Any,
    parameters: Sequence[str] | None = None,
    *,
    truths: Mapping[str, Any] | None = None,
    figure: Any = None,
) -> Any:
    """Draw each parameter's density, and the contours that enclose 68% and 95% of each pair's.

    `results` is a run or a mode, or a dict of them by label. `parameters` are names such as
    "effect" or "effect[0]"; by default all that vary. `truths` marks values by name. `figure` is
    an empty figure or subfigure to draw in.
    """
    advice = "Choose some with parameters=, or draw marginals."
    draw_sets, shown = read_parameters(results, parameters, truths, MAX_CORNER_PARAMETERS, advice)
    count = len(shown)
    side = float(np.clip(6.5 / (count + 1), 1.05, 3.2))  # of a panel, in inches
    label_width, has_titles = round(CHARACTERS_PER_INCH * side), count > MAX_UNTITLED_PARAMETERS
    margin = _compute_label_margin(shown, label_width)
    size = margin + count * side + 0.1 + has_titles * (margin - 0.75)
    figure = create_figure(size, size, "none") if figure is None else figure
    for row, y in enumerate(shown):
        for column, x in enumerate(shown[: row + 1]):
            left, bottom = margin + column * side, margin + (count - 1 - row) * side
            box = [length / size for length in (left, bottom, 0.93 * side, 0.93 * side)]
            if count > MAX_PARAMETERS_WITH_AXES and 0 < column < row < count - 1:
                draw_pair_without_axes(figure, box, x, y)
                continue
            ax = figure.add_axes(box)
            _set_up_axis(ax, "x", x, label_width if row == count - 1 else None)
            if row == column:
                _draw_marginal(ax, x)
                if has_titles:
                    title = wrap_label(x.name, label_width)
                    ax.set_title(title, fontsize="medium", y=1, **LITERAL_TEXT)
            else:
                _set_up_axis(ax, "y", y, label_width if column == 0 else None)
                for artist in build_pair_artists(x, y):
                    ax.add_artist(artist)
    _add_result_legend(figure, draw_sets, loc="upper right")
    return figure


def marginals(
    results: Any,
    parameters: Sequence[str] | None = None,
    *,
    truths: Mapping[str, Any] | None = None,
    figure: Any = None,
) -> Any:
    """Draw the diagonal of `corner` as a grid, which has space for more parameters."""
    advice = "Choose some with parameters=."
    draw_sets, shown = read_parameters(results, parameters, truths, MAX_MARGINALS, advice)
    column_count = min(len(shown), max(4, math.ceil(math.sqrt(len(shown)))))
    row_count, label_width = math.ceil(len(shown) / column_count), 22
    layout = {}
    if figure is None:  # fixed margins: a constrained layout would measure every label twice
        margin = _compute_label_margin(shown, label_width) - 0.1
        legend_rows = math.ceil(sum(bool(draws.label) for draws in draw_sets) / column_count)
        top_margin = 0.2 + 2 * LINE_HEIGHT * legend_rows
        width = column_count * (MARGINAL_WIDTH + MARGINAL_GAP) + 2 * MARGINAL_GAP
        height = row_count * (MARGINAL_HEIGHT + margin) + top_margin
        figure = create_figure(width, height, "none")
        layout = {
            "left": 1.5 * MARGINAL_GAP / width,
            "right": 1 - 1.5 * MARGINAL_GAP / width,
            "bottom": margin / height,
            "top": 1 - top_margin / height,
            "wspace": MARGINAL_GAP / MARGINAL_WIDTH,
            "hspace": margin / MARGINAL_HEIGHT,
        }
    grid = figure.add_gridspec(row_count, column_count, **layout)
    for index, parameter in enumerate(shown):
        ax = figure.add_subplot(grid[index])
        _set_up_axis(ax, "x", parameter, label_width)
        _draw_marginal(ax, parameter)
    location = "outside upper center" if figure.get_constrained_layout() else "upper center"
    _add_result_legend(figure, draw_sets, loc=location, ncols=column_count)
    return figure


def _format_label(parameter: Parameter, label_width: int) -> str:
    return wrap_label(parameter.name, label_width) + parameter.ticks[2]


def _compute_label_margin(parameters: Sequence[Parameter], label_width: int) -> float:
    line_breaks = max(_format_label(parameter, label_width).count("\n") for parameter in parameters)
    return TICK_MARGIN + LINE_HEIGHT * line_breaks


def _set_up_axis(ax: Any, axis_name: str, parameter: Parameter, label_width: int | None) -> None:
    """Set the scale and limits, and the ticks and label unless `label_width` is None."""
    axis = getattr(ax, f"{axis_name}axis")
    if parameter.is_log:
        getattr(ax, f"set_{axis_name}scale")("log")
        axis.minorticks_off()
    if label_width is None:
        axis.set_visible(False)
    else:
        positions, labels, _ = parameter.ticks
        style = {}
        if axis_name == "x" and sum(len(label) + 1 for label in labels) > 0.9 * label_width:
            style = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
        axis.set_ticks(positions, labels, fontsize="small", **style)
        axis.set_label_text(_format_label(parameter, label_width), **LITERAL_TEXT)
    getattr(ax, f"set_{axis_name}lim")(parameter.limits)
    ax.set_title(ax.get_title(), y=1)  # a fixed position saves measuring the axes on every draw


def _draw_marginal(ax: Any, parameter: Parameter) -> None:
    ax.set_ylim(0, 1.08)
    ax.yaxis.set_visible(False)
    ax.spines[["top", "right", "left"]].set_visible(False)
    for index, x in parameter.binned.items():
        colour = f"C{index}"
        if x.is_fixed:
            ax.axvline(x.values[0], color=colour)
            continue
        if x.is_discrete:
            edges = np.arange(round(x.bounds[0]), round(x.bounds[1]) + 2) - 0.5
            probabilities = np.histogram(x.values, edges, weights=x.draws.weights)[0]
            positions, density = edges.repeat(2), np.pad(probabilities.repeat(2), 1)
        else:
            counts = np.bincount(x.bins + 1, x.draws.weights, BIN_COUNT + 1)[1:]
            positions, density = x.centres, smooth_histogram(counts, x.draws.squared_weight_sum)
        density /= density.max()  # so that a narrow posterior does not flatten a wide one
        ax.fill_between(positions, density, color=colour, alpha=0.2, linewidth=0)
        ax.plot(positions, density, color=colour, linewidth=1.2)
    if parameter.truth is not None:
        ax.axvline(parameter.truth, **TRUTH_STYLE)


def _add_result_legend(figure: Any, draw_sets: Sequence[WeightedDraws], **options: Any) -> None:
    from matplotlib.patches import Patch

    if any(draws.label for draws in draw_sets):
        entries = [(Patch(color=f"C{i}", alpha=0.6), d.label) for i, d in enumerate(draw_sets)]
        add_legend(figure, entries, **options)
