"""Start points from lines through the posterior, sampled until every oscillation is resolved.

A period search has thousands of modes along one direction, each with a tiny basin. A few dozen
calls show whether a line is that rugged, and only then is it refined.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from ...model.target import Target, evaluate_clipped

INITIAL_NODE_COUNT = 48
END_MARGIN = 1e-6  # of the prior along a line is left out at each end
MAX_NODE_COUNT = 2**19  # resolves about 40,000 oscillations; fewer if calls are expensive
MIN_RANGE = 0.6  # of ln L along a line; a smaller one is numerical noise
# An interval is halved if a window around it has more maxima; unresolved noise would have eight.
WINDOW_SIZE, MAX_WINDOW_MAXIMA = 24, 3
MIN_PROMINENCE, RELATIVE_PROMINENCE = 0.04, 1e-4  # in ln L, and of its deficit: above solver noise


class ScanResult(NamedTuple):
    peaks: list[np.ndarray]  # the extrema of each line that has several, best first
    is_resolved: bool


def scan_lines(
    origins: np.ndarray,
    directions: np.ndarray,
    max_log_l: float,
    target: Target,
    bounds: np.ndarray,
    rng: np.random.Generator,
    call_cost: float = 1.0,
) -> ScanResult:
    """Scan all unit `directions` through the first origin, and the rugged ones through the rest."""

    def locate(origin: np.ndarray, direction: np.ndarray, nodes: np.ndarray) -> np.ndarray:
        return origin + (ndtri(nodes) - origin @ direction)[:, None] * direction

    peaks: list[np.ndarray] = []
    for origin in origins:
        if not len(directions):
            break
        # Jitter keeps a regular oscillation from aliasing into a smooth curve.
        grids = np.arange(INITIAL_NODE_COUNT) + rng.uniform(
            0.1, 0.9, (len(directions), INITIAL_NODE_COUNT)
        )
        grids /= INITIAL_NODE_COUNT
        grids[:, [0, -1]] = END_MARGIN, 1 - END_MARGIN
        z = np.concatenate([locate(origin, *line) for line in zip(directions, grids)])
        values, rugged = evaluate_clipped(target, z, bounds).log_l.reshape(grids.shape), []
        for direction, nodes, log_l in zip(directions, grids, values):
            while len(intervals := _find_unresolved(_find_peaks(log_l, max_log_l))):
                if len(nodes) > MAX_NODE_COUNT / np.sqrt(call_cost):
                    return ScanResult(peaks, False)
                widths = nodes[intervals + 1] - nodes[intervals]
                new = nodes[intervals] + widths * rng.uniform(0.3, 0.7, len(intervals))
                new_log_l = evaluate_clipped(target, locate(origin, direction, new), bounds).log_l
                nodes = np.insert(nodes, intervals + 1, new)
                log_l = np.insert(log_l, intervals + 1, new_log_l)
            rugged.append(len(nodes) > INITIAL_NODE_COUNT)
            # A signal of the opposite phase shows as a trough, from which Newton's method flips it.
            for sign in (1, -1) if rugged[-1] else (1,):
                rows = np.flatnonzero(_find_peaks(sign * log_l, sign * max_log_l))
                if len(rows) > 1:
                    best_first = nodes[rows[np.argsort(-sign * log_l[rows])]]
                    peaks.append(np.clip(locate(origin, direction, best_first), *bounds))
        directions = directions[rugged]
    return ScanResult(peaks, True)


def _find_peaks(log_l: np.ndarray, max_log_l: float) -> np.ndarray:
    inner, neighbours = log_l[1:-1], np.array([log_l[:-2], log_l[2:]])
    tolerance = MIN_PROMINENCE + RELATIVE_PROMINENCE * np.abs(max_log_l - inner)
    # The first node of a flat top counts, as on a discrete axis.
    is_peak = (inner > log_l[:-2]) & (inner >= log_l[2:]) & (inner - neighbours.min(0) > tolerance)
    is_peak &= np.ptp(log_l) > MIN_RANGE
    return np.concatenate([[False], is_peak, [False]])


def _find_unresolved(is_peak: np.ndarray) -> np.ndarray:
    """Return the indices of the intervals to halve."""
    padded = np.pad(is_peak, WINDOW_SIZE // 2 - 1, "reflect")
    counts = np.convolve(padded, np.ones(WINDOW_SIZE), "valid")
    return np.flatnonzero(counts > MAX_WINDOW_MAXIMA)
