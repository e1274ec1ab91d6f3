"""The proposal of the importance stage: up to three mixtures, each in its own coordinates."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from .fitting import fit_gaussian
from .growth import count_parameters, grow_mixture
from .mixture import Mixture, compute_responsibilities
from .triangular_map import TriangularMap, fit_triangular_map
from .unit_cube import PartialCubeMap
from .weighted_sample import WeightedSample

FLATTENED_FRACTION = 0.1  # of the draws follow sqrt(weight), so that light components get some
MIN_PART_WEIGHT = 0.05  # a lighter part costs more time than it saves draws
# A map that is within this mean ln density of the plain fit keeps this weight: only a map follows
# a curved ridge past the last point.
MAX_MAP_DEFICIT, MIN_MAP_WEIGHT = 1.0, 0.4
MIN_GROWING_WEIGHT = 0.25  # a lighter plain mixture is refitted but not split
SPLIT_ROUNDS, INITIAL_SPLIT_ROUNDS = 2, 4  # of a refit, and of a fit from one Gaussian
MAP_SAMPLE_SIZE, WEIGHT_SAMPLE_SIZE = 4000, 2000  # more points hardly change these fits


@dataclass(frozen=True, eq=False)
class MappedMixture:
    """`mixture` is a density of `transform(z)`. It is inflated and given tails for drawing."""

    mixture: Mixture
    transform: PartialCubeMap | TriangularMap

    @classmethod
    def fit(
        cls,
        sample: WeightedSample,
        transform: PartialCubeMap | TriangularMap,
        round_count: int = INITIAL_SPLIT_ROUNDS,
    ) -> MappedMixture:
        gaussian = fit_gaussian(transform.map_points(sample.z)[0], sample.weights)
        if isinstance(transform, PartialCubeMap):
            gaussian = replace(gaussian, periodic=transform.axes)
        return cls(gaussian, transform).grow(sample, round_count)

    def grow(
        self, sample: WeightedSample, round_count: int, min_misfit: float = 0
    ) -> MappedMixture:
        y, log_jacobian = self.transform.map_points(sample.z)
        mapped = WeightedSample(y, sample.weights, sample.log_target - log_jacobian)
        return replace(self, mixture=grow_mixture(self.mixture, mapped, round_count, min_misfit))

    def to_latent_mixture(self) -> Mixture:
        """Return the components in the latent space, to first order, for a `PartialCubeMap`."""
        assert isinstance(self.transform, PartialCubeMap)
        means = self.transform.invert_points(self.mixture.means)
        scales = 1 / self.transform.compute_slopes(means)
        return Mixture(self.mixture.weights, means, scales[:, :, None] * self.mixture.factors)

    @cached_property
    def _inflated(self) -> Mixture:
        weights, roots = self.mixture.weights, np.sqrt(self.mixture.weights)
        weights = (1 - FLATTENED_FRACTION) * weights + FLATTENED_FRACTION * roots / roots.sum()
        return replace(self.mixture, weights=weights).inflate()

    def compute_log_density(self, z: np.ndarray) -> np.ndarray:
        y, log_jacobian = self.transform.map_points(z)
        return self._inflated.compute_log_density(y) + log_jacobian

    def map_uniforms(self, uniforms: np.ndarray) -> np.ndarray:
        return self.transform.invert_points(self._inflated.map_uniforms(uniforms))


@dataclass(frozen=True, eq=False)
class CompositeProposal:
    """`plain` is fitted directly and `mapped` behind a triangular map. `modes` is never refitted.

    `weights` follow the order of `parts`. `modes` keeps `min_mode_weight`, since the points that
    the others are fitted to lack the modes that are too light to be drawn.
    """

    plain: MappedMixture
    weights: np.ndarray
    modes: MappedMixture | None = None
    min_mode_weight: float = 0.0
    mapped: MappedMixture | None = None

    @property
    def parts(self) -> tuple[MappedMixture | None, ...]:
        return self.plain, self.modes, self.mapped

    @property
    def used_parts(self) -> list[tuple[float, MappedMixture]]:
        return [(weight, part) for weight, part in zip(self.weights, self.parts) if part and weight]

    @property
    def component_count(self) -> int:
        return sum(len(part.mixture) for _, part in self.used_parts)

    def compute_log_density(self, z: np.ndarray) -> np.ndarray:
        terms = [np.log(weight) + part.compute_log_density(z) for weight, part in self.used_parts]
        return np.logaddexp.reduce(terms)

    def map_uniforms(self, uniforms: np.ndarray) -> np.ndarray:
        weights, parts = zip(*self.used_parts)
        starts = np.cumsum([0, *weights[:-1]])
        labels = np.searchsorted(starts[1:], uniforms[:, 0])
        z = np.empty((len(uniforms), self.plain.mixture.ndim))
        for label, part in enumerate(parts):
            rescaled = uniforms[labels == label]
            rescaled[:, 0] = (rescaled[:, 0] - starts[label]) / weights[label]
            z[labels == label] = part.map_uniforms(rescaled)
        return z

    def refit(
        self, sample: WeightedSample, fit_map: bool, rng: np.random.Generator
    ) -> CompositeProposal:
        """Grow the mixtures, fit a new triangular map if `fit_map`, and reweight the parts."""
        plain = self.plain.grow(sample, SPLIT_ROUNDS * (self.weights[0] > MIN_GROWING_WEIGHT))
        mapped = self.mapped.grow(sample, SPLIT_ROUNDS) if self.mapped and not fit_map else None
        if fit_map:
            subset = sample.thin(MAP_SAMPLE_SIZE + 200 * sample.z.shape[1], rng)
            mapped = MappedMixture.fit(subset, fit_triangular_map(subset.z, subset.weights))
        return replace(self, plain=plain, mapped=mapped)._reweight(sample)

    def _reweight(self, sample: WeightedSample) -> CompositeProposal:
        rows = slice(None, None, 1 + len(sample.z) // WEIGHT_SAMPLE_SIZE)
        z, point_weights = sample.z[rows], sample.weights[rows] / sample.weights[rows].sum()
        # Akaike's correction, since a fitted mixture is scored on its own points.
        optimism = count_parameters(z.shape[1]) / sample.weights.sum()
        scores = np.full((len(self.parts), len(z)), -1e300)
        for index, part in enumerate(self.parts):
            if part:
                penalty = 0 if part is self.modes else optimism * len(part.mixture)
                scores[index] = part.compute_log_density(z) - penalty
        weights = np.ones(len(scores))
        for _ in range(10):
            weights = compute_responsibilities(scores + np.log(weights)[:, None])[1] @ point_weights
        is_map_close = point_weights @ (scores[0] - scores[2]) < MAX_MAP_DEFICIT
        floors = [MIN_PART_WEIGHT, self.min_mode_weight, MIN_MAP_WEIGHT * is_map_close]
        weights = np.maximum(weights * (weights > MIN_PART_WEIGHT), floors)
        mapped = self.mapped if weights[2] else None
        return replace(self, weights=weights / weights.sum(), mapped=mapped)
