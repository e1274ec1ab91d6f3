"""True calls at draws selected from a pool, and the unbiased estimate of Z that they give.

Z is the pool's emulated sum plus the Horvitz-Thompson estimate of the true minus the emulated
weights. The emulator is a control variate: a poor one widens the error and adds no bias.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...numerics.points import Points, join
from ...numerics.weights import log_sum_exp, resample
from .emulator import compute_log_targets
from .pool import Pool

UNTESTED_ERROR = 0.35  # divided by n: the error in a region that n calls would probably all miss
MAX_LOG_FRACTION = 300.0  # keeps the square of a weight finite
MIN_RATIO = 1e-3  # the estimate is unbiased, so with a poor emulator it can be negative


@dataclass(frozen=True, eq=False)
class Correction:
    """Each of the true `points` represents the prior mass `exp(log_volumes)`."""

    points: Points
    emulated_log_l: np.ndarray
    log_volumes: np.ndarray
    emulated_log_z: float
    emulated_log_z_error: float
    frontier_mass: float
    pool_size: int = 0

    def __len__(self) -> int:
        return len(self.points)

    def __add__(self, other: Correction) -> Correction:
        """Pool two independent corrections of one emulator, in proportion to their calls."""
        counts = np.array([len(self), len(other)])
        fractions = counts / counts.sum()
        log_volumes = np.append(self.log_volumes, other.log_volumes)
        errors = [self.emulated_log_z_error, other.emulated_log_z_error]
        return Correction(
            join([self.points, other.points]),
            np.append(self.emulated_log_l, other.emulated_log_l),
            log_volumes + np.log(fractions).repeat(counts),
            log_sum_exp(np.log(fractions) + np.array([self.emulated_log_z, other.emulated_log_z])),
            float(np.linalg.norm(fractions * errors)),
            float(fractions @ [self.frontier_mass, other.frontier_mass]),
            self.pool_size + other.pool_size,
        )

    @cached_property
    def differences(self) -> np.ndarray:
        """Each call's true minus its emulated part of Z, as a fraction of the emulated Z."""
        log_l = np.array([self.points.log_l, self.emulated_log_l])
        log_fractions = log_l - self.emulated_log_z + self.log_volumes
        return np.subtract(*np.exp(np.minimum(log_fractions, MAX_LOG_FRACTION)))

    @property
    def ratio(self) -> float:
        """The estimate of Z over the emulated Z."""
        return max(1 + float(self.differences.sum()), MIN_RATIO)

    @property
    def log_z(self) -> float:
        return self.emulated_log_z + float(np.log(self.ratio))

    @property
    def error_per_call(self) -> float:
        """The standard error of the correction times the square root of the number of calls."""
        return float(self.differences.std(ddof=1) * len(self) / self.ratio)

    @property
    def log_z_error(self) -> float:
        sampling_error = self.error_per_call / np.sqrt(len(self))
        tail_errors = [UNTESTED_ERROR / len(self), self.frontier_mass]
        return float(np.linalg.norm([sampling_error, self.emulated_log_z_error, *tail_errors]))


def select_calls(pool: Pool, call_count: int, rng: np.random.Generator) -> Correction:
    """Select draws systematically along the emulated log density, which stratifies the tails.

    The result holds emulated points, until the caller replaces them with true ones.
    """
    probabilities = pool.design_weights + (1 - pool.design_weights.sum()) / len(pool)
    order = np.argsort(compute_log_targets(pool.points, pool.temperature))
    rows = order[resample(probabilities[order], call_count, rng)]
    log_volumes = pool.log_volumes[rows] - np.log(call_count * probabilities[rows])
    points = pool.points[rows]
    return Correction(
        points,
        points.log_l,
        log_volumes,
        pool.log_z,
        pool.log_z_error,
        pool.frontier_mass,
        len(pool),
    )
