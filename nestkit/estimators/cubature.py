"""Adaptive integration of exp(f) over boxes, guided by points at which f is already known.

SciPy's `cubature` takes no such points, and evaluates one box at a time.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.polynomial import legendre

Function = Callable[[np.ndarray], np.ndarray]

# Lobatto's nodes include the ends, so a step just inside a cell is not missed.
ORDER = 9
NODES = np.array([-1, *legendre.Legendre.basis(ORDER - 1).deriv().roots().real, 1])
TO_SERIES = np.linalg.inv(legendre.legvander(NODES, ORDER - 1))
WEIGHTS, LAST_TERMS = TO_SERIES[0], TO_SERIES[-2:]
MAX_EXCESS = 0.3  # a known point this far above a cell's highest node shows an unresolved mode
MAX_CALLS_PER_ROUND = 2**18  # limits memory
SPLIT_ERROR_FRACTION = 0.8  # each round bisects the worst cells that hold this of the error
NEGLIGIBLE_LOG_MASS = 20  # below the largest cell's


@dataclass(frozen=True, eq=False)
class EvaluatedPoints:
    """Points with their values of f."""

    x: np.ndarray
    values: np.ndarray


def integrate_cells(
    f: Function,
    cells: np.ndarray,
    known_points: EvaluatedPoints,
    tolerance: float,
    count_remaining_calls: Callable[[], int],
) -> tuple[float, float]:
    """Return ln of the integral and its error. `cells` has shape (cells, 2 corners, axes)."""
    ndim = cells.shape[2]
    x, values, cell_indices = (
        known_points.x,
        known_points.values,
        _find_cells(cells, known_points.x),
    )
    maxima, argmaxima, means, errors = _apply_rule(f, cells)
    shared_cell_count = 0
    while True:
        sizes, cell_maxima = cells[:, 1] - cells[:, 0], maxima[:, 0]
        unresolved = np.full(len(cells), -np.inf)
        is_excess = (values > cell_maxima[cell_indices] + MAX_EXCESS) & (cell_indices >= 0)
        np.maximum.at(unresolved, cell_indices[is_excess], values[is_excess])
        with np.errstate(divide="ignore"):
            log_volumes = np.log(sizes).sum(1)
        log_scale = (np.maximum(cell_maxima, unresolved) + log_volumes).max()
        scales = np.exp(cell_maxima + log_volumes - log_scale)
        total = scales @ means + 1e-300
        cell_errors = scales * errors.sum(1) + np.exp(unresolved + log_volumes - log_scale)
        max_splits = min(count_remaining_calls(), MAX_CALLS_PER_ROUND) // (2 * ORDER**ndim)
        if not cell_errors.sum() > tolerance * total or max_splits < 1:
            if shared_cell_count == len(cells) or max_splits < 1:
                return log_scale + np.log(total), cell_errors.sum() / total
            # A maximum on a face shows the adjacent cell a tail that its own nodes may miss.
            is_significant = maxima + log_volumes[:, None] > log_scale - NEGLIGIBLE_LOG_MASS
            neighbours = (argmaxima + 1e-6 * (argmaxima - cells.mean(1)[:, None]))[is_significant]
            x, values = np.vstack([x, neighbours]), np.append(values, maxima[is_significant])
            cell_indices, shared_cell_count = (
                np.append(cell_indices, _find_cells(cells, neighbours)),
                len(cells),
            )
            continue

        order = np.argsort(-cell_errors)
        n = min(
            1
            + np.searchsorted(
                np.cumsum(cell_errors[order]), SPLIT_ERROR_FRACTION * cell_errors.sum()
            ),
            max_splits,
        )
        worst = order[:n]
        axes = np.where(unresolved[:, None] > -np.inf, sizes, errors).argmax(1)
        midpoints = cells.mean(1)[np.arange(len(cells)), axes]
        # A cell's maximum becomes a known point, since it may fall between its halves' nodes.
        x, values = np.vstack([x, argmaxima[worst, 0]]), np.append(values, cell_maxima[worst])
        cell_indices = np.append(cell_indices, worst)
        # The lower half keeps the cell's index, and the upper half goes to the end.
        uppers = np.arange(len(cells))
        uppers[worst] = len(cells) + np.arange(n)
        above = x[np.arange(len(x)), axes[cell_indices]] > midpoints[cell_indices]
        cell_indices = np.where(above & (cell_indices >= 0), uppers[cell_indices], cell_indices)
        cells, maxima, argmaxima, means, errors = (
            np.concatenate([column, column[worst]])
            for column in (cells, maxima, argmaxima, means, errors)
        )
        cells[worst, 1, axes[worst]] = cells[uppers[worst], 0, axes[worst]] = midpoints[worst]
        new = np.append(worst, uppers[worst])
        maxima[new], argmaxima[new], means[new], errors[new] = _apply_rule(f, cells[new])


def _find_cells(cells: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Return the index of the cell that contains each point, or -1."""
    cell_indices, order = np.full(len(x), -1), np.argsort(x[:, 0])
    spans = np.searchsorted(x[order, 0], cells[:, :, 0])
    for index, ((low, high), (start, stop)) in enumerate(zip(cells, spans)):
        rows = order[start:stop]
        cell_indices[rows[((x[rows] >= low) & (x[rows] < high)).all(1)]] = index
    return cell_indices


def _apply_rule(f: Function, cells: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return for each cell the maximum of f inside and on each face, the positions of those, and
    the mean of exp(f) with its error along each axis, in units of exp of the first maximum.

    The error is the size of the last two terms of the Legendre series through the nodes.
    """
    n, _, ndim = cells.shape
    grid = np.array(list(product((NODES + 1) / 2, repeat=ndim)))
    nodes = cells[:, :1] + (cells[:, 1:] - cells[:, :1]) * grid
    logs = f(nodes.reshape(-1, ndim)).reshape(n, -1)
    cell_maxima = logs.max(1)
    values = np.exp(logs - np.where(cell_maxima > -np.inf, cell_maxima, 0)[:, None]).reshape(
        n, *[ORDER] * ndim
    )
    last = (np.moveaxis(values, 1 + axis, -1) @ LAST_TERMS.T for axis in range(ndim))
    errors = [_average_nodes(np.abs(terms).mean(-1)) for terms in last]
    parts = np.vstack([np.ones(len(grid), bool), grid.T == 0, grid.T == 1])
    best = np.arange(n)[:, None], np.where(parts, logs[:, None], -np.inf).argmax(2)
    return logs[best], nodes[best], _average_nodes(values), np.transpose(errors)


def _average_nodes(values: np.ndarray) -> np.ndarray:
    return values if values.ndim == 1 else _average_nodes(values @ WEIGHTS)
