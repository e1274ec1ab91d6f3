"""Annealed importance sampling (Neal 2001) from the transport's base to the posterior, and back."""

from dataclasses import dataclass, replace

import numpy as np

from ..protocol import StepContext
from .exploration import Chains, measure_spread
from .moves import HamiltonianTuning, Mover

MIN_LEVEL_COUNT = 12  # a few moves cost little, and reach tails that the base lacks


@dataclass(frozen=True, eq=False)
class Schedule:
    """`level_count` inverse temperatures, at equal thermodynamic length, with a tuning for each.

    The arrays are the knots that a pilot measured; `lengths` is cumulative.
    """

    betas: np.ndarray
    lengths: np.ndarray
    step_sizes: np.ndarray
    durations: np.ndarray
    level_count: int

    def list_levels(self) -> list[tuple[float, HamiltonianTuning]]:
        """From the first beta above 0 to beta = 1, where no move is needed."""
        lengths = np.linspace(0, self.lengths[-1], self.level_count + 1)[1:]
        columns = (self.betas, self.step_sizes, self.durations)
        rows = zip(*(np.interp(lengths, self.lengths, column).tolist() for column in columns))
        return [(beta, HamiltonianTuning(*tuning)) for beta, *tuning in rows]

    @property
    def calls_per_draw(self) -> int:
        return 1 + sum(tuning.step_count for _, tuning in self.list_levels()[:-1])

    def resize(self, level_count: float) -> Schedule:
        return replace(self, level_count=max(MIN_LEVEL_COUNT, int(np.ceil(level_count))))


@dataclass(frozen=True, eq=False)
class AnnealedBatch:
    z: np.ndarray
    log_l: np.ndarray
    log_weights: np.ndarray


def measure_schedule(
    chains: Chains, level_length: float, max_level_count: int, context: StepContext
) -> tuple[Schedule, AnnealedBatch]:
    """Anneal one batch while adapting the temperatures and the kernel, so it is not unbiased."""
    mover, tuning = chains.create_mover(context), HamiltonianTuning(1.0, 1.5)
    particles = mover.start_from_base(len(chains.z))
    beta, length, log_weights = 0.0, 0.0, np.zeros(len(chains.z))
    knots = [(beta, length, tuning.step_size, tuning.duration)]
    while beta < 1:
        log_ratio = np.asarray(particles.log_ratio)
        spread = measure_spread(log_ratio) + 1e-9
        # The floor grows geometrically, so that the levels run out whatever the spread.
        floor = beta * 20 / max_level_count
        step = min(max(level_length / spread, floor), 1 / MIN_LEVEL_COUNT, 1 - beta)
        beta, length = min(beta + step, 1.0), length + step * spread
        log_weights += step * log_ratio
        transition = mover.move(particles, beta, chains.mass, tuning)
        particles, tuning = transition.particles, tuning.adapt(transition)
        knots.append((beta, length, tuning.step_size, tuning.duration))
    betas, lengths, step_sizes, durations = np.array(knots).T.copy()
    schedule = Schedule(betas, lengths, step_sizes, durations, len(knots) - 1)
    return schedule, AnnealedBatch(np.array(particles.z), np.array(particles.log_l), log_weights)


def anneal_forward(mover: Mover, chains: Chains, schedule: Schedule) -> AnnealedBatch:
    """Return independent weighted draws. Their mean weight is an unbiased estimate of Z."""
    particles = mover.start_from_base(len(chains.z))
    previous, log_weights = 0.0, np.zeros(len(chains.z))
    for beta, tuning in schedule.list_levels():
        log_weights += (beta - previous) * np.asarray(particles.log_ratio)
        if (previous := beta) < 1:
            particles = mover.move(particles, beta, chains.mass, tuning).particles
    return AnnealedBatch(np.array(particles.z), np.array(particles.log_l), log_weights)


def anneal_backward(mover: Mover, chains: Chains, schedule: Schedule) -> np.ndarray:
    """Return the log weights of forward paths that end at the chains (Grosse et al. 2015).

    A huge one marks a part of the posterior that forward paths hardly reach.
    """
    levels = schedule.list_levels()
    particles = mover.start_at(chains.z)
    previous, log_weights = 1.0, np.zeros(len(chains.z))
    for beta, tuning in reversed(levels[:-1]):
        log_weights += (previous - beta) * np.asarray(particles.log_ratio)
        particles, previous = mover.move(particles, beta, chains.mass, tuning).particles, beta
    return log_weights + previous * np.asarray(particles.log_ratio)
