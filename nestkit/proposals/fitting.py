"""Fitting a mixture to weighted points, with as many components as the points justify.

`weights` are scaled so that a weight of one is worth one independent point.
"""

from dataclasses import dataclass

import numpy as np

from ..numerics.weights import resample
from .mixture import MIN_VARIANCE, Mixture, compute_responsibilities, sum_components, sum_squares

SPLIT_PENALTY = 4.0  # in ln likelihood; corrects for choosing the best of many partitions
MAX_SPLIT_AXES = 6  # keeps the cost of a split independent of the dimension
MIN_RESPONSIBILITY = 0.02  # lighter points hardly move a component, and slow its next split
MAX_COMPONENTS = 64  # each density evaluation costs time in proportion
MAX_KMEANS_DIMENSIONS = 12  # above it, small components have too few points for a covariance
MAX_KMEANS_DEFICIT = 0.05  # in mean ln density; more EM steps do not recover a larger one


@dataclass(frozen=True, eq=False)
class Fit:
    """A mixture, with each point's weight in each component."""

    mixture: Mixture
    weights: np.ndarray

    def compute_held_out_log_density(self, z: np.ndarray) -> np.ndarray:
        """Return the leave-one-out ln density of each fitted point, by a rank-one downdate."""
        mixture, ndim = self.mixture, self.mixture.ndim
        distances, totals = mixture.compute_distances(z), self.weights.sum(1, keepdims=True)
        rest = np.maximum(1 - self.weights / totals, 1e-9)
        leverage = self.weights / (totals + 0.5 * get_prior_count(ndim))
        determinant_ratio = np.maximum(1 - leverage * distances / rest, 1e-9)
        log_coefficients = mixture.log_coefficients + np.log(rest / np.sqrt(determinant_ratio))
        log_coefficients += ndim / 2 * np.log1p(-leverage)
        distances = distances * (1 - leverage) / (rest * rest * determinant_ratio)
        return sum_components(log_coefficients, distances, ndim)


def compute_mean_and_sd(z: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    mean = weights @ z / weights.sum()
    return mean, np.maximum(np.sqrt(weights @ (z - mean) ** 2 / weights.sum()), 1e-15)


def fit_gaussian(z: np.ndarray, weights: np.ndarray) -> Mixture:
    """Fit one component. The second pass resolves axes too thin for the first."""
    mean, sd = compute_mean_and_sd(z, weights)
    gaussian = Mixture(np.ones(1), mean[None], np.diag(sd)[None])
    if len(z) < 2 * z.shape[1]:
        return gaussian
    for prior_count in (1e-12 * weights.sum(), get_prior_count(z.shape[1])):
        gaussian = gaussian.refit(gaussian.whiten(z), weights[None], prior_count)
    return gaussian


def run_em(mixture: Mixture, z: np.ndarray, weights: np.ndarray, step_count: int = 1) -> Fit:
    """Run expectation-maximisation, and drop components that are left with too few points."""
    for _ in range(step_count):
        y = mixture.whiten(z)
        log_components = mixture.log_coefficients - 0.5 * sum_squares(y)
        assigned = compute_responsibilities(log_components)[1] * weights
        totals = assigned.sum(1)
        kept = totals >= min(_get_min_component_size(mixture.ndim), totals.max())
        if not kept.all():
            mixture, y = mixture[kept], y[kept]
            assigned = compute_responsibilities(log_components[kept])[1] * weights
        mixture = mixture.refit(y, assigned, get_prior_count(mixture.ndim))
    return Fit(mixture, assigned)


def fit_mixture(z: np.ndarray, weights: np.ndarray, min_gain: float, step_count: int = 2) -> Fit:
    """Split components in two while that raises the mean held-out ln density by `min_gain`."""
    required_gain = SPLIT_PENALTY + min_gain * weights.sum()
    leaves, stack = [], [(fit_gaussian(z, weights), z, weights)]
    while stack:
        parent, points, parent_weights = stack.pop()
        children = _split_component(parent, points, parent_weights, required_gain)
        if children is None:
            leaves.append((parent_weights.sum(), parent.means[0], parent.factors[0]))
            continue
        for k, assigned in enumerate(children.weights):
            rows = assigned > MIN_RESPONSIBILITY * parent_weights
            child = children.mixture[k : k + 1]
            child = Mixture(np.ones(1), child.means, child.factors)
            stack.append((child, points[rows], assigned[rows]))
    totals, means, factors = map(np.array, zip(*leaves))
    mixture = Mixture(totals / totals.sum(), means, factors)
    return run_em(mixture, z, weights, step_count if len(mixture) > 1 else 1)


def fit_kmeans_mixture(
    z: np.ndarray, weights: np.ndarray, rng: np.random.Generator, step_count: int = 4
) -> Fit:
    """Fit many components from k-means++ seeds, for shapes that no single split improves."""
    ndim, gaussian = z.shape[1], fit_gaussian(z, weights)
    count = int(np.clip(weights.sum() / (3 * _get_min_component_size(ndim)), 2, MAX_COMPONENTS))
    nearest, labels = np.full(len(z), 1e6), np.zeros(len(z), int)
    columns, seed_weights = np.ascontiguousarray(z.T), np.minimum(weights, 1)
    for k in range(count):
        offsets = columns - z[resample(seed_weights * nearest, 1, rng)[0], :, None]
        distances = np.einsum("dn,dn->n", offsets, offsets)
        labels[distances < nearest] = k
        nearest = np.minimum(nearest, distances)
    assigned = (labels == np.unique(labels)[:, None]) * weights
    seeds = gaussian[np.zeros(len(assigned), int)]
    seeds = seeds.refit(seeds.whiten(z), assigned, get_prior_count(ndim))
    return run_em(seeds, z, weights, step_count)


def fit_best_mixture(z: np.ndarray, weights: np.ndarray, min_gain: float) -> Fit:
    """Fit by splitting; if that finds structure, try k-means++ too and keep the better fit."""
    split = fit_mixture(z, weights, min_gain, step_count=4)
    if len(split.mixture) < 2 + z.shape[1] // 3 or z.shape[1] > MAX_KMEANS_DIMENSIONS:
        return split
    kmeans = fit_kmeans_mixture(z, weights, np.random.default_rng(len(z)), step_count=2)
    held_out = split.compute_held_out_log_density(z)
    deficit = weights @ (held_out - kmeans.compute_held_out_log_density(z))
    if deficit > MAX_KMEANS_DEFICIT * weights.sum():
        return split
    kmeans = run_em(kmeans.mixture, z, weights, 2)
    is_better = weights @ kmeans.compute_held_out_log_density(z) > weights @ held_out
    return kmeans if is_better else split


def get_prior_count(ndim: int) -> float:
    """Return the pseudo-count that keeps a small component's covariance well conditioned."""
    return 1 + ndim / 2


def _get_min_component_size(ndim: int) -> float:
    return 3 + ndim / 2


def _split_component(
    parent: Mixture, z: np.ndarray, weights: np.ndarray, required_gain: float
) -> Fit | None:
    ndim = parent.ndim
    # In high dimensions, MCMC descendants of one point resemble a cluster unless there are many.
    if min(weights.sum(), len(z)) < max(3 * _get_min_component_size(ndim), 0.8 * (ndim**2 - 100)):
        return None
    y = parent.whiten(z)
    side = choose_partition(y[0], parent.factors[0], weights)
    if side is None:
        return None
    sides = np.stack([side, ~side]) * weights
    children = parent[np.zeros(2, int)].refit(y, sides, get_prior_count(ndim))
    fit = run_em(children, z, weights, 3)
    if len(fit.mixture) < 2:
        return None
    gains = fit.compute_held_out_log_density(z)
    gains -= Fit(parent, weights[None]).compute_held_out_log_density(z)
    # The floor keeps one outlier from vetoing the split.
    return fit if weights @ np.maximum(gains, -3.0 - ndim) > required_gain else None


def _list_partitions(y: np.ndarray, factor: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return candidate partitions of whitened points in two, as rows of booleans."""
    weights = weights / weights.sum()
    radii = np.einsum("dn,dn->n", y, y)
    scaled = y * (weights * radii)
    # Funnels and unequal clusters show in the skewness; equal clusters and outliers in kurtosis.
    skewness = scaled.sum(1) + 1e-300
    skewness /= np.abs(skewness).max()
    kurtosis_axes = np.linalg.eigh(scaled @ y.T)[1]
    principal_axis = np.linalg.eigh(factor.T @ factor)[1][:, -1]
    margins = factor / np.linalg.norm(factor, axis=1, keepdims=True) @ y
    if len(margins) > MAX_SPLIT_AXES:
        square = margins * margins
        non_normality = (margins @ (weights * radii)) ** 2 + (square * square @ weights - 3) ** 2
        margins = margins[np.argsort(non_normality)[-MAX_SPLIT_AXES:]]
    projected = np.stack([skewness, kurtosis_axes[:, -1], kurtosis_axes[:, 0], principal_axis]) @ y
    in_tail = projected[0] > 2 * np.linalg.norm(skewness)
    return np.vstack([margins > 0, projected > 0, in_tail, radii > weights @ radii])


def choose_partition(y: np.ndarray, factor: np.ndarray, weights: np.ndarray) -> np.ndarray | None:
    """Divide points, whitened by `factor`, into the two parts that two Gaussians fit best."""
    sides = _list_partitions(y, factor, weights)
    ndim, prior_count, sizes = len(y), get_prior_count(len(y)), sides @ weights
    sides = sides[np.minimum(sizes, weights.sum() - sizes) >= _get_min_component_size(ndim)]
    if not len(sides):
        return None
    padded = np.vstack([np.ones_like(weights), y])
    weighted = padded * weights
    moments = np.array([(weighted * side) @ padded.T for side in sides])
    moments = np.stack([moments, weighted @ padded.T - moments])
    sizes, sums = moments[..., 0, 0], moments[..., 1:, :1]
    scatters = moments[..., 1:, 1:] - sums * sums.mT / sizes[..., None, None]
    variances = np.maximum(scatters.trace(0, 2, 3) / (ndim * sizes), MIN_VARIANCE)
    scatters += prior_count * variances[..., None, None] * np.eye(ndim)
    log_volumes = 0.5 * (np.linalg.slogdet(scatters)[1] - ndim * np.log(sizes + prior_count))
    return sides[np.argmax((sizes * (np.log(sizes) - log_volumes)).sum(0))]
