"""Labelling modes in many dimensions, where fitting a mixture would cost more than the run."""

import numpy as np

from ..numerics.weights import normalise, resample

MAX_DRAWS, MIN_MODE_DRAWS = 2048, 16  # equally weighted
MAX_MODE_COUNT = 64  # bounds the work when modes are too many to list
AXIS_COUNT = 6  # principal axes, and then directions, that are tried for each split
MIN_BIMODALITY = 0.42  # a normal distribution has 1/3; testing for a valley costs more
MAX_VALLEY_DEPTH = 0.1  # density in the valley, over that at the lower of the two modes


def measure_bimodality(x: np.ndarray) -> np.ndarray:
    """Sarle's coefficient of each column: 1/3 for a normal distribution, and 1 for two points."""
    x = (x - x.mean(0)) / (x.std(0) + 1e-300)
    squares = x * x
    return ((squares * x).mean(0) ** 2 + 1) / np.maximum((squares * squares).mean(0), 1)


def split_at_valleys(z: np.ndarray, log_weights: np.ndarray) -> np.ndarray:
    """Label weighted points by the cells of `find_nested_cuts`."""
    # Distinct rows, since the copies of one heavy draw would look like a mode.
    rows = np.unique(resample(normalise(log_weights), MAX_DRAWS, np.random.default_rng(0)))
    directions, thresholds, signs = find_nested_cuts(z[rows])
    sides = np.where(z @ directions > thresholds, 1.0, -1.0)
    return (sides @ signs.T - np.abs(signs).sum(1)).argmax(1)


def find_coordinate_cuts(z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a direction, as a column, and a threshold for each coordinate that has a valley."""
    columns = np.flatnonzero(measure_bimodality(z) > MIN_BIMODALITY)
    thresholds = np.array([_find_valley(z[:, column]) for column in columns], float)
    columns, thresholds = columns[~np.isnan(thresholds)], thresholds[~np.isnan(thresholds)]
    return (np.arange(z.shape[1])[:, None] == columns).astype(float), thresholds


def find_nested_cuts(z: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Cut recursively wherever a projection of the points has a valley.

    Returns the directions as columns, the thresholds, and the side of each cut that each cell lies
    on: 1, -1, or 0 for a cut elsewhere in the tree.
    """
    rng, labels = np.random.default_rng(0), np.zeros(len(z), int)
    directions, thresholds = np.zeros((z.shape[1], MAX_MODE_COUNT)), np.zeros(MAX_MODE_COUNT)
    signs, pending, count = np.zeros((MAX_MODE_COUNT, MAX_MODE_COUNT)), [0], 0
    while pending and count + 1 < MAX_MODE_COUNT:
        label = pending.pop(0)
        if cut := _find_cut(z[labels == label], rng):
            directions[:, count], thresholds[count] = cut
            labels[(labels == label) & (z @ cut[0] > cut[1])] = count + 1
            signs[count + 1] = signs[label]
            signs[[label, count + 1], count] = -1, 1
            pending, count = [*pending, label, count + 1], count + 1
    return directions[:, :count].copy(), thresholds[:count], signs[: count + 1, :count].copy()


def _find_cut(z: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, float] | None:
    if len(z) < 2 * MIN_MODE_DRAWS:
        return None
    scale = z.std(0) + 1e-100
    x = (z - z.mean(0)) / scale
    axes = rng.standard_normal((x.shape[1], AXIS_COUNT))
    for _ in range(6):  # subspace iteration
        axes = np.linalg.qr(x.T @ (x @ axes))[0]
    bimodality = measure_bimodality(np.hstack([x, x @ axes]))
    for index in np.argsort(-bimodality)[:AXIS_COUNT]:
        if bimodality[index] > MIN_BIMODALITY:
            is_coordinate = index < len(scale)
            axis = np.arange(len(scale)) == index if is_coordinate else axes[:, index - len(scale)]
            if (threshold := _find_valley(z @ (axis / scale))) is not None:
                return axis / scale, threshold
    return None


def _find_valley(values: np.ndarray) -> float | None:
    """Compare the widths of runs of sorted values, which are inverse densities."""
    if len(values) < 2 * MIN_MODE_DRAWS:
        return None
    values, run = np.sort(values), MIN_MODE_DRAWS - 1
    widths = values[run:] - values[:-run]
    left, right = np.minimum.accumulate(widths), np.minimum.accumulate(widths[::-1])[::-1]
    depths = np.maximum(left, right) / (widths + 1e-300)
    if depths[start := int(depths.argmin())] > MAX_VALLEY_DEPTH:
        return None
    gap = start + int(np.diff(values[start : start + run + 1]).argmax())
    return float(values[gap : gap + 2].mean())
