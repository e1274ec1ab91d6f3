"""Importance sampling of the emulator, which costs no likelihood call."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...model.determinism import SENTINEL_THRESHOLD
from ...model.evaluator import Evaluator
from ...numerics.optimisation import maximise
from ...numerics.points import Points
from ...numerics.weights import compute_effective_size, log_standard_normal, log_sum_exp, normalise
from ...proposals.density import EXTRA_UNIFORM_COUNT, Density, fit_density
from ...proposals.fitting import fit_gaussian
from ...proposals.lattice import generate_shifted_lattices
from ...proposals.weighted_sample import WeightedSample
from .emulator import MAX_OPTIMISM, Emulator, Prediction, compute_log_targets

LATTICE_SIZE = 128
MAX_ADAPTATION_STEPS, MAX_IDLE_STEPS = 30, 4
MIN_EFFICIENCY = 0.12  # effective size per draw; below it the weights are flattened for the refit
GOOD_EFFICIENCY = 0.6  # above it a second refit gains little
UNTRUSTED_SD = 1.5  # of a prediction; beyond it the emulator counts little of any mass
MAX_DROP = 1e3  # below the peak; finite differences need finite values
TAIL_TEMPERATURE = 3.0  # 1 + this / sqrt(ndim) reaches the outer 0.1% of a Gaussian
# Fractions of the true calls: by the uncertainty of each draw's weight, by posterior mass, and by
# a tempered posterior. The rest is uniform over the pool, which has Student-t tails.
DESIGN_FRACTIONS = np.array([0.4, 0.3, 0.25])


@dataclass(frozen=True, eq=False)
class Pool:
    """Emulated draws in lattice replicates. Each represents the prior mass `exp(log_volumes)`."""

    prediction: Prediction
    log_volumes: np.ndarray
    temperature: float

    def __len__(self) -> int:
        return len(self.log_volumes)

    @property
    def points(self) -> Points:
        return self.prediction.points

    @cached_property
    def log_weights(self) -> np.ndarray:
        return self.points.log_l / self.temperature + self.log_volumes

    @cached_property
    def weights(self) -> np.ndarray:
        return normalise(self.log_weights)

    @property
    def efficiency(self) -> float:
        return compute_effective_size(self.weights) / len(self)

    @cached_property
    def log_z(self) -> float:
        return log_sum_exp(self.log_weights)

    @property
    def log_z_error(self) -> float:
        fractions = self.weights.reshape(-1, LATTICE_SIZE).sum(1)
        return float(fractions.std(ddof=1) * np.sqrt(len(fractions)))

    @cached_property
    def upper_weights(self) -> np.ndarray:
        """Each draw's optimistic weight, as a fraction of the emulated Z."""
        log_weights = self.prediction.upper_log_l / self.temperature + self.log_volumes
        return np.exp(np.minimum(log_weights - self.log_z, 0))

    @cached_property
    def uncertainties(self) -> np.ndarray:
        """The standard deviation of each draw's weight, as a fraction of the emulated Z."""
        return 1e-300 - self.upper_weights * np.expm1(-self.prediction.sd / self.temperature)

    @property
    def frontier_mass(self) -> float:
        """The fraction of Z that the regression extrapolates to where it is not trusted."""
        is_untrusted = self.prediction.sd > UNTRUSTED_SD
        return float(self.upper_weights[is_untrusted].sum() * np.exp(-MAX_OPTIMISM))

    @cached_property
    def design_weights(self) -> np.ndarray:
        """The chance that a true call goes to each draw, without the uniform part."""
        log_priors = log_standard_normal(self.points.z)
        log_targets = self.prediction.upper_log_l / self.temperature + log_priors
        tail_temperature = 1 + TAIL_TEMPERATURE / np.sqrt(self.points.z.shape[1])
        tempered = normalise(log_targets / tail_temperature - log_priors + self.log_volumes)
        parts = [self.uncertainties / self.uncertainties.sum(), self.weights, tempered]
        return DESIGN_FRACTIONS @ parts


@dataclass(frozen=True, eq=False)
class EmulatedPosterior:
    """The prior times the emulated likelihood raised to `1 / temperature`."""

    emulator: Emulator
    target: Evaluator
    temperature: float = 1.0

    @property
    def n_calls(self) -> int:
        return self.target.n_calls

    def __call__(self, z: np.ndarray, /) -> Points:
        """Emulate the untempered likelihood, as a `Target`."""
        return self.emulator.predict_points(z, self.target).points

    def find_maximum(self, points: Points, weights: np.ndarray) -> np.ndarray:
        """Maximise the emulated density from the highest of the weighted `points`."""
        log_targets = compute_log_targets(points)
        floor = log_targets.max() - MAX_DROP

        def predict_log_targets(z: np.ndarray) -> np.ndarray:
            return np.maximum(compute_log_targets(self(z)), floor)

        frame = build_gaussian_density(points.z, weights).mixture.factors[0]
        return maximise(predict_log_targets, points.z[log_targets.argmax()], frame)[0]

    def draw_pool(self, density: Density, size: float, rng: np.random.Generator) -> Pool:
        """Draw at least `size` points from `density` and emulate them."""
        column_count = self.target.model.ndim + EXTRA_UNIFORM_COUNT
        replicate_count = int(np.ceil(size / LATTICE_SIZE))
        uniforms = generate_shifted_lattices(LATTICE_SIZE, replicate_count, column_count, rng)
        z = density.map_uniforms(uniforms)
        log_volumes = log_standard_normal(z) - density.compute_log_density(z) - np.log(len(z))
        return Pool(self.emulator.predict_points(z, self.target), log_volumes, self.temperature)

    def adapt_density(
        self, density: Density, anchors: Points | None, rng: np.random.Generator
    ) -> tuple[Density, Pool]:
        """Move `density` to this posterior. Also return a pool drawn from the result.

        `anchors` are true calls that the density must cover. Without them a rough fit serves.
        """
        size = 768 + 96 * self.target.model.ndim
        pool = self.draw_pool(density, size, rng)
        log_evidences: list[float] = []
        for _ in range(MAX_ADAPTATION_STEPS):
            log_evidences.append(pool.log_z)
            # One Gaussian never fits some shapes; it has arrived when ln Z stops rising.
            earlier_best = max(log_evidences[:-MAX_IDLE_STEPS], default=-np.inf)
            if pool.efficiency >= MIN_EFFICIENCY or max(log_evidences) < earlier_best + 0.5:
                break
            density = build_gaussian_density(pool.points.z, _flatten_weights(pool.log_weights))
            pool = self.draw_pool(density, size, rng)
        for use_map in (False, True) if anchors is not None else ():
            log_weights = np.log(pool.design_weights + 1e-300)
            log_targets = compute_log_targets(pool.points)
            sample = WeightedSample.from_log_weights(pool.points.z, log_weights, log_targets)
            assert anchors is not None
            sample += WeightedSample(anchors.z, np.ones(len(anchors)), compute_log_targets(anchors))
            density = fit_density(sample.z, sample.weights, sample.log_target, use_map)
            pool = self.draw_pool(density, 2 * size, rng)
            if pool.efficiency > GOOD_EFFICIENCY and len(density.untransformed_mixture) == 1:
                break
        return density, pool


def build_gaussian_density(z: np.ndarray, weights: np.ndarray) -> Density:
    """Fit one Gaussian, a little wider than the weighted points."""
    gaussian = fit_gaussian(z, weights * compute_effective_size(weights) / weights.sum())
    return Density(gaussian.widen(1.1), gaussian)


def _flatten_weights(log_weights: np.ndarray) -> np.ndarray:
    """Return the weights raised to a power that brings them to `MIN_EFFICIENCY`."""
    is_finite = log_weights > SENTINEL_THRESHOLD
    required_size = int(min(MIN_EFFICIENCY * len(log_weights), is_finite.sum() / 2))
    if required_size < 2:
        return np.ones(len(log_weights))
    drops = np.where(is_finite, log_weights.max() - log_weights, np.inf)
    power = min(1.0, 10 / (np.partition(drops, required_size)[required_size] + 1e-9))
    while compute_effective_size(weights := np.exp(-power * drops)) < required_size:
        power *= 0.8
    return weights
