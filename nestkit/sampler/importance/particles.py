"""A weighted sample of the posterior, which pilot draws and MCMC update in turn."""

from dataclasses import dataclass

import numpy as np

from ...model.target import compute_log_posterior
from ...numerics.points import Points, join
from ...numerics.weights import compute_effective_size, normalise, resample
from ...proposals.weighted_sample import WeightedSample

# Of a pilot's size. Old particles may lack a whole region, so draws count up to 10 mean weights.
MAX_OLD_FRACTION = 0.1
# Chains are placed, and particles kept, in proportion to their importance weight up to this.
MAX_LOG_SPLITTING = 5.0
# Tilting a fit by the weights lowers their variance. It is damped, so that no few points decide it.
TILT_POWER, LOG_TILT_BOUNDS = 0.4, (-1, 3)


@dataclass(frozen=True, eq=False)
class Particles:
    """`masses` sum to one. `log_ratios` are ln(posterior / proposal), for the latest proposal."""

    points: Points
    masses: np.ndarray
    log_ratios: np.ndarray

    @classmethod
    def create(cls, points: Points, masses: np.ndarray | None = None) -> Particles:
        masses = np.ones(len(points)) if masses is None else masses
        return cls(points, masses / masses.sum(), np.zeros(len(points)))

    def __getitem__(self, rows: np.ndarray | slice) -> Particles:
        return Particles(self.points[rows], self.masses[rows], self.log_ratios[rows])

    def scale(self, factors: np.ndarray | float) -> Particles:
        return Particles(self.points, self.masses * factors, self.log_ratios)

    def compute_excess(self, max_ratio: float) -> np.ndarray:
        """Return the part of each mass that importance weights truncated at `max_ratio` omit."""
        return self.masses * -np.expm1(np.minimum(np.log(max_ratio) - self.log_ratios, 0))

    def pool(self, draws: Points, log_ratios: np.ndarray) -> Particles:
        """Combine with fresh draws by the balance heuristic (Veach & Guibas 1995).

        The draws take over where the proposal is adequate, and the particles stay where it is not.
        """
        log_fraction = np.log(
            min(compute_effective_size(self.masses) / len(draws), MAX_OLD_FRACTION)
        )
        old = self.scale(np.exp(-np.logaddexp(0, -self.log_ratios - log_fraction)))
        masses = normalise(log_ratios - np.logaddexp(0, log_ratios + log_fraction))
        new = Particles(draws, max(1 - old.masses.sum(), 1e-3) * masses, log_ratios)
        return merge_particles([old, new])

    def split(self, count: int, rng: np.random.Generator) -> Particles:
        """Resample, with more and lighter copies where the importance weights are large."""
        odds = np.exp(np.clip(self.log_ratios, 0, MAX_LOG_SPLITTING))
        rows = resample(self.masses * odds, count, rng)
        masses = self.masses @ odds / count / odds[rows]
        return Particles(self.points[rows], masses, self.log_ratios[rows])

    def thin(self, max_size: int, rng: np.random.Generator) -> Particles:
        """Keep about `max_size` particles by Russian roulette, with the odds of `split`."""
        odds = self.masses * np.exp(np.clip(self.log_ratios, 0, MAX_LOG_SPLITTING))
        chances = np.minimum(odds * max_size / odds.sum(), 1)
        rows = rng.random(len(chances)) < chances
        return merge_particles([self[rows].scale(1 / chances[rows])])

    def to_training_sample(self, max_size: int, rng: np.random.Generator) -> WeightedSample:
        log_weights = np.log(self.masses + 1e-300)
        log_weights += TILT_POWER * np.clip(self.log_ratios, *LOG_TILT_BOUNDS)
        log_target = compute_log_posterior(self.points)
        return WeightedSample.from_log_weights(self.points.z, log_weights, log_target).thin(
            max_size, rng
        )


def concatenate_particles(parts: list[Particles]) -> Particles:
    """Join without normalising."""
    masses, log_ratios = zip(*((part.masses, part.log_ratios) for part in parts))
    points = join([part.points for part in parts])
    return Particles(points, np.concatenate(masses), np.concatenate(log_ratios))


def merge_particles(parts: list[Particles]) -> Particles:
    merged = concatenate_particles(parts)
    return merged.scale(1 / merged.masses.sum())
