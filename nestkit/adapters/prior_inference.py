"""Properties of a run's prior, inferred from its stored pairs of latent points and parameters.

A saved run has no model, but its thousands of pairs trace the prior transform.
"""

import numpy as np
from scipy.special import ndtr

from ..numerics.weights import log_standard_normal
from ..results.run import Run

NODE_COUNT = 512  # interpolation nodes; closer ones would amplify rounding
MIN_WIDTH_IN_ULPS = 100  # of an interval between nodes, for 1% in its density
RELATIVE_TOLERANCE = 1e-7  # of a parameter's range, for the rounding of a quantile function


def get_stored_points(run: Run) -> tuple[np.ndarray, np.ndarray]:
    """Return the latent coordinates and parameters of the draws and of the nested record."""
    points = run.explored_points
    return np.concatenate([run.latent, points.z]), np.concatenate([run.samples, points.theta])


def infer_log_prior(run: Run) -> np.ndarray | None:
    """Return ln of the prior density at the draws, up to a constant.

    Each latent coordinate must map to one continuous parameter or belong to an affine block, as in
    a multivariate normal. For other priors the result is None.
    """
    z, theta = get_stored_points(run)
    log_prior, coupled_axes = np.zeros(len(run.latent)), []
    for axis in range(z.shape[1]):
        if marginal := _trace_marginal(z[:, axis], theta):
            _, nodes, values = marginal
            # Each interval's probability over its width; the upper tail is mirrored for precision.
            masses = np.where(nodes[1:] < 0, np.diff(ndtr(nodes)), -np.diff(ndtr(-nodes)))
            widths = np.abs(np.diff(values))
            is_resolved = widths > MIN_WIDTH_IN_ULPS * np.spacing(np.abs(values[1:]))
            if not is_resolved.any():
                return None
            midpoints = (nodes[1:] + nodes[:-1])[is_resolved] / 2
            log_densities = np.log(masses[is_resolved] / widths[is_resolved])
            log_prior += np.interp(run.latent[:, axis], midpoints, log_densities)
        else:
            coupled_axes.append(axis)
    log_prior += log_standard_normal(run.latent[:, coupled_axes])
    return log_prior if _is_affine(z, theta, coupled_axes) else None


def infer_periodic_bounds(run: Run) -> dict[int, tuple[float, float]]:
    """Return the period's end points for each periodic column."""
    z, theta = get_stored_points(run)
    bounds = {}
    for axis in run.options.get("model", {}).get("periodic", ()):
        if marginal := _trace_marginal(z[:, axis], theta):
            column, nodes, values = marginal
            # Linear extrapolation in the unit cube, which is exact for a uniform angle.
            slopes = np.diff(values)[[0, -1]] / np.diff(ndtr(nodes))[[0, -1]]
            ends = values[[0, -1]] + slopes * [-ndtr(nodes[0]), ndtr(-nodes[-1])]
            bounds[column] = float(ends.min()), float(ends.max())
    return bounds


def _trace_marginal(z: np.ndarray, theta: np.ndarray) -> tuple[int, np.ndarray, np.ndarray] | None:
    """Return the first column that is strictly monotonic in `z`, and interpolation nodes for it."""
    z, order = np.unique(z, return_index=True)
    nodes = np.unique(np.searchsorted(z, np.linspace(z[0], z[-1], NODE_COUNT)))
    signs = np.sign(np.diff(theta[order[nodes]], axis=0))
    # Ties occur where a bounded parameter saturates; a discrete one has mostly ties.
    is_monotonic = np.abs(signs.sum(0)) == np.abs(signs).sum(0)
    for column in np.flatnonzero(is_monotonic & (np.abs(signs).sum(0) > 0.9 * len(signs))):
        values = theta[order, column]
        reversals = np.diff(values) * np.sign(values[0] - values[-1])
        if np.isfinite(values).all() and reversals.max() <= RELATIVE_TOLERANCE * np.ptp(values):
            return int(column), z[nodes], values[nodes]
    return None


def _is_affine(z: np.ndarray, theta: np.ndarray, axes: list[int]) -> bool:
    """Return True if the parameters that are affine in `z` determine the latent `axes`."""
    if not axes:
        return True
    design = np.column_stack([z, np.ones(len(z))])
    theta = theta[:, np.isfinite(theta).all(0)]
    theta = (theta - theta[0]) / np.maximum(np.ptp(theta, axis=0), np.finfo(float).tiny)
    coefficients = np.linalg.lstsq(design, theta)[0]
    is_affine = np.abs(design @ coefficients - theta).max(0) <= RELATIVE_TOLERANCE
    block = coefficients[axes][:, is_affine]
    return bool(block.size) and np.linalg.matrix_rank(block, RELATIVE_TOLERANCE) == len(axes)
