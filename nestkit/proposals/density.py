"""The importance-sampling proposal: a heavy-tailed mixture, optionally behind a triangular map."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from .fitting import MAX_KMEANS_DIMENSIONS, fit_best_mixture, fit_mixture
from .mixture import Mixture
from .protocol import EXTRA_UNIFORM_COUNT, apply_transform
from .triangular_map import TriangularMap, fit_triangular_map
from .variance_reduction import cover_undersampled_points

# In mean held-out ln density.
MIN_SPLIT_GAIN = 0.003  # a smaller gain saves fewer draws than the component costs
MAP_FAILURE_DEFICIT = 0.35  # a map this much worse than a plain mixture has the wrong form
MAX_MAP_DEFICIT = 1.0  # a map within this still gets half the draws, for the ends of a ridge


@dataclass(frozen=True, eq=False)
class Density:
    """`extra_components` lie outside `transport_map`, and their weights are of the whole density.

    `untransformed_mixture` is a plain fit, for MCMC and for labelling modes.
    """

    mixture: Mixture
    untransformed_mixture: Mixture
    transport_map: TriangularMap | None = None
    extra_components: Mixture | None = None

    def compute_log_density(self, z: np.ndarray) -> np.ndarray:
        y, log_jacobian = apply_transform(self.transport_map, z)
        fitted = self.mixture.compute_log_density(y) + log_jacobian
        if not (extra := self.extra_components):
            return fitted
        return np.logaddexp(np.log1p(-extra.weights.sum()) + fitted, extra.compute_log_density(z))

    def map_uniforms(self, uniforms: np.ndarray) -> np.ndarray:
        extra_weight = self.extra_components.weights.sum() if self.extra_components else 0.0
        rows, z = uniforms[:, 0] >= extra_weight, np.empty((len(uniforms), self.mixture.ndim))
        rescaled = uniforms[rows]
        rescaled[:, 0] = (rescaled[:, 0] - extra_weight) / (1 - extra_weight)
        y = self.mixture.map_uniforms(rescaled)
        z[rows] = self.transport_map.invert_points(y) if self.transport_map else y
        if self.extra_components:
            z[~rows] = self.extra_components.map_uniforms(uniforms[~rows])
        return z

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        shape = (count, self.mixture.ndim + EXTRA_UNIFORM_COUNT)
        return self.map_uniforms(rng.uniform(1e-16, 1, shape))


class _Candidate(NamedTuple):
    score: float  # the held-out ln likelihood
    mixture: Mixture
    transport_map: TriangularMap | None
    y: np.ndarray
    log_jacobian: np.ndarray | float


def fit_density(
    z: np.ndarray,
    weights: np.ndarray,
    log_target: np.ndarray | None = None,
    use_map: bool = False,
) -> Density:
    """Fit to points with `weights` (see `fitting`); with `use_map`, try a triangular map too.

    Given the unnormalised `log_target` at the points, undersampled regions get components.
    """
    ndim, total = z.shape[1], weights.sum()
    best = plain = _fit_candidate(z, weights, None)
    runner_up = None
    if use_map and ndim > 1 and (len(plain.mixture) > 1 or ndim > MAX_KMEANS_DIMENSIONS):
        mapped = _fit_candidate(z, weights, fit_triangular_map(z, weights))
        if mapped.score < plain.score - MAP_FAILURE_DEFICIT * total and len(plain.mixture) > ndim:
            cube = _fit_candidate(z, weights, TriangularMap.create_cube_map(ndim))
            mapped = cube if cube.score > plain.score else mapped
        if mapped.score > plain.score:
            best = mapped
        elif mapped.score > plain.score - MAX_MAP_DEFICIT * total:
            runner_up = mapped
    density = Density(_build_proposal(best, weights, log_target), plain.mixture, best.transport_map)
    if runner_up and log_target is not None:
        mixture = _build_proposal(runner_up, weights, log_target)
        other_half = replace(density.mixture, weights=density.mixture.weights / 2)
        return Density(mixture, plain.mixture, runner_up.transport_map, other_half)
    return density


def _fit_candidate(
    z: np.ndarray, weights: np.ndarray, transport_map: TriangularMap | None
) -> _Candidate:
    y, log_jacobian = apply_transform(transport_map, z)
    if transport_map:
        fit = fit_mixture(y, weights, MIN_SPLIT_GAIN, step_count=4)
    else:
        fit = fit_best_mixture(y, weights, MIN_SPLIT_GAIN)
    score = weights @ (fit.compute_held_out_log_density(y) + log_jacobian)
    return _Candidate(score, fit.mixture, transport_map, y, log_jacobian)


def _build_proposal(fit: _Candidate, weights: np.ndarray, log_target: np.ndarray | None) -> Mixture:
    mixture = fit.mixture
    if log_target is not None:
        mixture = cover_undersampled_points(mixture, fit.y, weights, log_target - fit.log_jacobian)
    return mixture.inflate()
