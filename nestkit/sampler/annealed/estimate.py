"""The draws under one frozen schedule, the estimate that they give, and its checks."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...numerics.pareto import estimate_pareto_shape
from ...numerics.weights import compute_effective_size, log_sum_exp, normalise
from ...results.estimate import Diagnostic
from ..diagnostics import (
    MAX_PARETO_SHAPE,
    MAX_UNCOVERED_FRACTION,
    MIN_DOMINANT_WEIGHT,
    MIN_EFFECTIVE_SIZE,
)
from ..options import Options
from .annealing import AnnealedBatch, Schedule
from .exploration import Chains

UNCOVERED_WEIGHT = 1 / 16  # of the total; forward draws this heavy are too rare to average
MISSED_MODE_LOG_WEIGHT = 10.0  # ln of a weight over the total; slow mixing in a tail gives less
TAIL_ALLOWANCE = 4.0  # per unit of log tilt: the base fits worse further into a tail
MAX_RARE_CHAIN_COUNT = 2  # independent chains; with 1 alone the estimate is too noisy
MAX_RARE_FRACTION = 0.08  # of Z; several times the missed mass that it implies
ADVICE = "Increase live_points, or reparameterise the model."


@dataclass(frozen=True, eq=False)
class AnnealedDraws:
    """`backward_log_weights` come from annealing the posterior chains back to the base.

    Those chains oversample the tails by `log_tilts`. `misfit_mass` comes from the probes.
    """

    schedule: Schedule
    requested_count: int
    misfit_mass: float = 0.0
    batches: tuple[AnnealedBatch, ...] = ()
    backward_log_weights: tuple[np.ndarray, ...] = ()
    log_tilts: tuple[np.ndarray, ...] = ()

    @property
    def count(self) -> int:
        return sum(len(batch.z) for batch in self.batches)

    @cached_property
    def log_weights(self) -> np.ndarray:
        return np.concatenate([batch.log_weights for batch in self.batches])

    @cached_property
    def log_z(self) -> float:
        return log_sum_exp(self.log_weights) - math.log(self.count)

    @cached_property
    def weights(self) -> np.ndarray:
        return normalise(np.maximum(self.log_weights, -1e300))

    @property
    def effective_size(self) -> float:
        return compute_effective_size(self.weights)

    @cached_property
    def backward_log_ratios(self) -> np.ndarray:
        """ln of each backward path's weight over the mean forward weight."""
        return np.concatenate([np.zeros(0), *self.backward_log_weights]) - max(self.log_z, -1e300)

    @cached_property
    def chain_weights(self) -> np.ndarray:
        return normalise(-np.concatenate(self.log_tilts)) if self.log_tilts else np.zeros(0)

    @property
    def log_weight_limit(self) -> float:
        return math.log(UNCOVERED_WEIGHT * self.requested_count)

    @cached_property
    def relative_variance(self) -> float:
        """Of the weights. Backward paths estimate it too, and see more of its tail."""
        forward = self.count / self.effective_size - 1
        log_ratios = np.where(self.is_uncovered, 0, self.backward_log_ratios)
        backward = float(self.chain_weights @ np.exp(log_ratios)) - 1
        return max(forward, (forward + backward) / 2, 0.0)

    @property
    def is_uncovered(self) -> np.ndarray:
        return self.backward_log_ratios > self.log_weight_limit

    @property
    def uncovered_fraction(self) -> float:
        return float(self.chain_weights @ self.is_uncovered)

    @property
    def has_missed_mode(self) -> bool:
        """The chains that found a mode say nothing about its mass, so one of them is enough.

        It must be out of reach in every backward check; a chain in a tail moves on between them.
        """
        check_count = len(self.backward_log_weights)
        if check_count < (1 if self.count >= self.requested_count else 2):
            return False
        excess = self.backward_log_ratios - TAIL_ALLOWANCE * np.concatenate(self.log_tilts)
        limit = math.log(self.requested_count) + MISSED_MODE_LOG_WEIGHT
        return bool((excess.reshape(check_count, -1) > limit).all(0).any())

    @property
    def sampling_error(self) -> float:
        return math.sqrt(self.relative_variance / self.count)

    @property
    def log_z_error(self) -> float:
        return math.hypot(self.sampling_error, max(self.uncovered_fraction, self.misfit_mass))

    def check_coverage(self, target_error: float) -> Diagnostic | None:
        limit = max(MAX_UNCOVERED_FRACTION, target_error)
        if self.uncovered_fraction < limit and not self.has_missed_mode:
            return None
        return Diagnostic(
            "uncovered_mass",
            f"{self.uncovered_fraction:.1%} of the Hamiltonian chains lie where annealing almost "
            f"never arrives, so ln Z is too low. {ADVICE}",
        )

    def check_weights(self, target_error: float) -> Diagnostic | None:
        largest = self.weights.max()
        floor = max(0.5 * self.log_z_error, target_error, MIN_DOMINANT_WEIGHT / self.count)
        is_heavy = largest > floor and estimate_pareto_shape(self.weights) > MAX_PARETO_SHAPE
        if self.log_z > -np.inf and self.effective_size >= MIN_EFFECTIVE_SIZE and not is_heavy:
            return None
        return Diagnostic(
            "heavy_tail",
            f"The annealing weights have a heavy tail (one draw holds {largest:.1%} of the "
            f"evidence), so ln Z may be too low and its error too small. {ADVICE}",
        )


def check_rare_modes(chains: Chains, options: Options) -> Diagnostic | None:
    """Good-Turing: the mass of modes that were barely found estimates that of the missed ones."""
    if not (partition := chains.transport.partition):
        return None
    members = partition.locate_points(chains.z).T > 0
    is_rare = [len(set(chains.ancestors[rows])) <= MAX_RARE_CHAIN_COUNT for rows in members]
    fraction = np.exp(partition.log_probabilities) @ is_rare
    if fraction < max(MAX_RARE_FRACTION, options.target_error):
        return None
    return Diagnostic(
        "new_modes",
        f"Modes that at most {MAX_RARE_CHAIN_COUNT} of {len(chains.z):,} chains found hold about "
        f"{min(fraction, 1):.0%} of the evidence, so others may have been missed. Increase "
        "live_points, or order the components of a mixture.",
    )
