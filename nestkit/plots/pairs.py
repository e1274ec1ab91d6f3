"""The off-diagonal panels of a corner plot."""

from typing import Any

import numpy as np

from .parameters import BIN_COUNT, BinnedDraws, Parameter
from .smoothing import compute_contour_levels, smooth_histogram

CONTOUR_MASSES, CONTOUR_ALPHAS = (0.95, 0.68), (0.2, 0.5)
TRUTH_STYLE: dict[str, Any] = {"color": "0.2", "linewidth": 0.8, "linestyle": "--"}


def build_pair_artists(x_parameter: Parameter, y_parameter: Parameter) -> list[Any]:
    """Return the contours, outlying draws and true values of a pair, in data coordinates."""
    from matplotlib.lines import Line2D

    artists = []
    for index in sorted(x_parameter.binned.keys() & y_parameter.binned.keys()):
        x, y, colour = x_parameter.binned[index], y_parameter.binned[index], f"C{index}"
        rows = x.draws.scatter_rows
        is_inside = (x.bins >= 0) & (y.bins >= 0)
        if not (x.is_fixed or y.is_fixed) and is_inside.any():
            cells = np.where(is_inside, y.bins * BIN_COUNT + x.bins, 0)
            counts = np.bincount(cells, x.draws.weights * is_inside, BIN_COUNT**2)
            counts = counts.reshape(BIN_COUNT, BIN_COUNT)
            density = smooth_histogram(counts, x.draws.squared_weight_sum)
            levels = np.unique(compute_contour_levels(density, counts, CONTOUR_MASSES) * (1 - 1e-6))
            artists.append(_build_contours(x, y, density, levels.tolist(), colour))
            rows = rows[~is_inside[rows] | (density.flat[cells[rows]] < levels[0])]
        style: dict[str, Any] = {"marker": ".", "linestyle": "", "ms": 2, "mew": 0, "alpha": 0.5}
        artists.append(Line2D(x.values[rows], y.values[rows], color=colour, **style))
    if x_parameter.truth is not None:
        artists.append(Line2D([x_parameter.truth] * 2, y_parameter.limits, **TRUTH_STYLE))
    if y_parameter.truth is not None:
        artists.append(Line2D(x_parameter.limits, [y_parameter.truth] * 2, **TRUTH_STYLE))
    return artists


def draw_pair_without_axes(figure: Any, box: list[float], x: Parameter, y: Parameter) -> None:
    """Draw a panel straight on `figure`. Creating an Axes would take several times as long."""
    from matplotlib import rcParams, transforms
    from matplotlib.patches import Rectangle
    from matplotlib.scale import LogTransform

    frame = Rectangle((box[0], box[1]), box[2], box[3], zorder=0, lw=rcParams["axes.linewidth"])
    frame.set(facecolor=rcParams["axes.facecolor"], edgecolor=rcParams["axes.edgecolor"])
    figure.add_artist(frame)
    window = transforms.TransformedBbox(frame.get_bbox(), figure.transSubfigure)
    limits = np.array([np.log10(p.limits) if p.is_log else p.limits for p in (x, y)])
    transform: Any = transforms.BboxTransform(transforms.Bbox(limits.T), window)
    if x.is_log or y.is_log:
        scales = (LogTransform(10) if p.is_log else transforms.IdentityTransform() for p in (x, y))
        transform = transforms.blended_transform_factory(*scales) + transform
    for artist in build_pair_artists(x, y):
        artist.set_transform(transform)
        artist.set_clip_box(window)
        figure.add_artist(artist)


def _build_contours(
    x: BinnedDraws, y: BinnedDraws, density: np.ndarray, levels: list[float], colour: str
) -> Any:
    from contourpy import contour_generator
    from matplotlib.collections import PathCollection
    from matplotlib.path import Path

    # A border of zeros closes the contours at a boundary of the prior.
    grid = np.pad(x.centres, 1, "edge"), np.pad(y.centres, 1, "edge"), np.pad(density, 1)
    generator = contour_generator(*grid, fill_type="ChunkCombinedCode")
    regions: Any = generator.multi_filled([*levels, np.inf])
    paths = [
        Path(np.empty((0, 2))) if vertices is None else Path(vertices, codes)
        for (vertices,), (codes,) in regions
    ]
    fills = [(colour, alpha) for alpha in CONTOUR_ALPHAS[-len(levels) :]]
    return PathCollection(paths, facecolors=fills, edgecolors=colour, linewidths=0.7)
