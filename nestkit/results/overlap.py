"""Comparing two runs where their posteriors are, from their stored points alone."""

import numpy as np
from scipy.special import bdtrc

from ..numerics.points import LOG_ZERO
from .run import Run

MAX_QUERY_COUNT, MAX_REFERENCE_COUNT = 2048, 4096
MAX_NEIGHBOUR_DIMENSIONS = 6  # above this, a few thousand points enclose almost no query
CONFLICT_RATE_FACTOR = 4  # allows for the two runs' different sampling densities
FALSE_POSITIVE_RATE = 1e-6
FLOAT32_ROUNDING = 1e-6
MAX_ENCLOSED_RESULTANT = 0.3  # of the unit vectors to the neighbours; about 0.5 at a boundary
MOMENT_SIGMAS = 6  # no false alarm in practice, even over thousands of parameters


def find_conflicting_point(run: Run, other: Run, tolerance: float) -> np.ndarray | None:
    """Return parameters at which `other` has a ln L that the posterior draws of `run` contradict.

    A point conflicts if draws of `run` enclose it and all have a clearly higher ln L. Higher values
    prove nothing, since `run` may have missed a narrow mode. Held-out draws of `run` measure how
    often a rough likelihood conflicts with itself.
    """
    if not 0 < run.latent.shape[1] <= MAX_NEIGHBOUR_DIMENSIONS:
        return None
    rng = np.random.default_rng(0)
    rows = rng.permutation(len(run.latent))
    held_out, reference = np.split(rows, [min(len(rows) // 3, MAX_QUERY_COUNT)])
    reference = reference[:MAX_REFERENCE_COUNT]
    queries = rng.permutation(len(other.latent))[:MAX_QUERY_COUNT]
    explored = other.explored_points
    excluded = explored[explored.log_l <= LOG_ZERO][:MAX_REFERENCE_COUNT]
    z = np.concatenate([run.latent[held_out], other.latent[queries], excluded.z])
    log_l = np.concatenate(
        [run.log_likelihoods[held_out], other.log_likelihoods[queries], excluded.log_l]
    )
    is_enclosed, is_lower = _compare_with_neighbours(run, reference, z, log_l, tolerance)
    boundaries = [len(held_out), len(held_out) + len(queries)]
    own_trials, trials, _ = np.split(is_enclosed, boundaries)
    own_conflicts, conflicts, exclusions = np.split(is_enclosed & is_lower, boundaries)
    rate = min(CONFLICT_RATE_FACTOR * (own_conflicts.sum() + 1) / (own_trials.sum() + 1), 1)
    if conflicts.any() and bdtrc(conflicts.sum() - 1, trials.sum(), rate) < FALSE_POSITIVE_RATE:
        return other.samples[queries[conflicts.argmax()]]
    # A run has few points outside its support, so one must do, if the posteriors differ as well.
    is_trusted = run.reliable and other.reliable and not own_conflicts.any()
    if exclusions.any() and is_trusted and have_different_posteriors(run, other):
        return excluded.theta[exclusions.argmax()]
    return None


def have_different_posteriors(first: Run, second: Run) -> bool:
    """Return True if a posterior moment differs by more than its sampling error."""
    center = first.weights @ first.latent
    moments = [_estimate_moments(run, center) for run in (first, second)]
    (mean_a, variance_a), (mean_b, variance_b) = moments
    excess = np.abs(mean_a - mean_b) - MOMENT_SIGMAS * np.sqrt(variance_a + variance_b)
    return bool((excess > FLOAT32_ROUNDING * (1 + np.abs(mean_a))).any())


def _compare_with_neighbours(
    run: Run, reference: np.ndarray, z: np.ndarray, log_l: np.ndarray, tolerance: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return which points the `reference` rows of `run` enclose, and which have a lower ln L."""
    from scipy.spatial import KDTree

    reference = reference[run.log_likelihoods[reference] > LOG_ZERO]
    ndim = z.shape[1]
    if len(reference) < 2 * (neighbour_count := 4 + 4 * ndim):
        return np.zeros(len(z), bool), np.zeros(len(z), bool)
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(run.latent[reference].T)))
    whitening = axes / np.sqrt(np.maximum(variances, 1e-30))
    points, z = run.latent[reference] @ whitening, z @ whitening
    distances, neighbours = KDTree(points).query(z, neighbour_count)
    directions = (points[neighbours] - z[:, None]) / np.maximum(distances, 1e-300)[..., None]
    is_enclosed = np.linalg.norm(directions.mean(1), axis=1) < MAX_ENCLOSED_RESULTANT
    values = run.log_likelihoods[reference][neighbours]
    return is_enclosed, log_l < values.min(1) - np.ptp(values, axis=1) - tolerance


def _estimate_moments(run: Run, center: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the means of ln L, z and |z - center|, and the variances of those estimates."""
    weights, z = run.weights[run.weights > 0], run.latent[run.weights > 0]
    values = np.column_stack([run.log_likelihoods[run.weights > 0], z, np.abs(z - center)])
    mean = weights @ values
    # The second term is for errors that draws share, as the shrinkage of a nested run.
    return mean, (weights**2 + weights * run.log_z_error**2) @ (values - mean) ** 2
