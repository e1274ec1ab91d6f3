"""ln Z from truncated importance weights, plus the mass that the truncation leaves out."""

from dataclasses import dataclass

import numpy as np

from ...numerics.points import Points, join
from ...numerics.weights import compute_effective_size, log_sum_exp
from .draws import Draws
from .particles import Particles

MIN_TRUNCATION = 100.0  # in mean weights; any useful number of draws sees smaller ones
FORESEEN_FACTOR = 5  # the draws see that mass in rare lumps, which may exceed it so many times
MAX_RAISE = 2  # of the chains' measure by such a lump
MAX_UNCOVERED_MASS = 0.99  # keeps the estimate finite where the proposal misses everything
# The error of the uncovered mass U: chains are correlated over about nine particles, the tempered
# population is worth about 200 independent points, and no U is known to better than 40%.
CORRELATION_FACTOR, INDEPENDENT_POINTS, MIN_RELATIVE_ERROR = 3, 200, 0.4
RESOLUTION = 0.3  # of target_error; measured: the mass that a passed coverage check leaves behind


@dataclass(frozen=True, eq=False)
class ImportanceEstimate:
    """`uncovered_mass` is the fraction of Z above the truncation, which `log_z` includes.

    `unexpected_mass` is the part of it that the draws showed and the held-out particles did not.
    `sampling_error` and `effective_size` are those of the truncated weights.
    """

    log_z: float
    sampling_error: float
    effective_size: float
    uncovered_mass: float
    uncovered_error: float
    unexpected_mass: float
    points: Points
    log_weights: np.ndarray

    @property
    def log_z_error(self) -> float:
        return float(np.hypot(self.sampling_error, self.uncovered_error))


def estimate_evidence(
    draws: Draws, held_out: Particles | None, log_z: float, target_error: float
) -> ImportanceEstimate:
    """`log_z` is the normalisation of `held_out.log_ratios`, and a first guess.

    Weights are truncated where one draw would move ln Z by half of `target_error`.
    """
    max_ratio, log_weights = max(MIN_TRUNCATION, draws.count * target_error / 2), draws.log_weights
    excess, estimate = np.zeros(1), log_z if held_out else draws.log_z
    for _ in range(4):  # the truncation depends on Z
        limit = np.log(max_ratio) + estimate
        truncated = np.minimum(log_weights, limit)
        log_covered = log_sum_exp(truncated) - np.log(draws.count)
        if held_out:
            excess = held_out.compute_excess(np.exp(np.clip(limit - log_z, -700, 700)))
        measured = min(excess.sum(), MAX_UNCOVERED_MASS)
        drawn = max(0.0, -np.expm1(log_covered - draws.log_z))
        noise = np.linalg.norm(draws.weights[log_weights > limit])
        is_foreseen = drawn < min(FORESEEN_FACTOR * measured, measured + 3 * noise + 1e-12)
        # Chains err low, so the draws may raise their measure, but not by a whole lump.
        factor = np.clip(drawn / (measured + 1e-300), 1, MAX_RAISE)
        uncovered = min(factor * measured, MAX_UNCOVERED_MASS) if is_foreseen else drawn
        estimate = log_covered - np.log1p(-uncovered) if is_foreseen else draws.log_z
    weights = np.exp(truncated - truncated.max())
    points = draws.points
    if held_out and is_foreseen:
        points = join([points, held_out.points[excess > 0]])
        extra = np.log(factor * excess[excess > 0] * draws.count) + estimate
        log_weights = np.append(truncated, extra)
    systematic = np.clip(
        np.sqrt(uncovered / INDEPENDENT_POINTS), MIN_RELATIVE_ERROR * uncovered, uncovered
    )
    resolution = RESOLUTION * target_error if held_out else 0.0
    error = np.linalg.norm([CORRELATION_FACTOR * np.linalg.norm(excess), systematic, resolution])
    return ImportanceEstimate(
        log_z=float(estimate),
        sampling_error=draws.compute_relative_error(weights),
        effective_size=compute_effective_size(weights),
        uncovered_mass=float(uncovered),
        uncovered_error=float(error / (1 - min(uncovered, MAX_UNCOVERED_MASS))),
        unexpected_mass=0.0 if is_foreseen else float(drawn - measured),
        points=points,
        log_weights=log_weights,
    )
