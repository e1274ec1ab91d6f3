"""Rejection sampling from a prior that is truncated by a constraint, and its normalisation."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from ..errors import NestkitError
from ..priors.base import Prior

BATCH_SIZE = 4096
# Together these limit one estimate of the mass to a few seconds.
MAX_RANDOM_NUMBERS, MAX_SCALAR_CALLS = 30_000_000, 1_000_000
MIN_ACCEPTED_COUNT = 25  # below this the binomial error of ln(mass) is itself too uncertain
MIN_ACCEPTANCE_RATE = 1e-4  # below this `draw_points` would take minutes


@dataclass(frozen=True)
class ConstrainedPrior:
    """`prior`, restricted to the rows of theta for which `is_allowed` is true."""

    prior: Prior
    is_allowed: Callable[[np.ndarray], np.ndarray]
    vectorized: bool

    def draw_points(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Return `count` rows of theta that satisfy the constraint."""
        batches, accepted_count, draw_count = [], 0, 0
        while accepted_count < count:
            for accepted in self._draw_batches(rng):
                batches.append(accepted)
                accepted_count, draw_count = accepted_count + len(accepted), draw_count + BATCH_SIZE
                if accepted_count >= count:
                    break
            if accepted_count < min(count, MIN_ACCEPTANCE_RATE * draw_count):
                raise _build_acceptance_error(accepted_count, draw_count)
        return np.concatenate(batches)[:count]

    def estimate_log_mass(
        self, rng: np.random.Generator, target_error: float
    ) -> tuple[float, float]:
        """Return ln of the prior mass that satisfies the constraint, and its standard error."""
        accepted_count = draw_count = 0
        for accepted in self._draw_batches(rng):
            accepted_count, draw_count = accepted_count + len(accepted), draw_count + BATCH_SIZE
            # One pseudo-rejection keeps the error positive when every draw was accepted.
            variance = (draw_count - accepted_count + 1) / draw_count / max(accepted_count, 1)
            error = math.sqrt(variance) if self.prior.ndim else 0.0
            if not self.prior.ndim or (
                accepted_count >= MIN_ACCEPTED_COUNT and error <= target_error
            ):
                break
        if accepted_count < MIN_ACCEPTED_COUNT:
            raise _build_acceptance_error(accepted_count, draw_count)
        return math.log(accepted_count / draw_count), error

    def _draw_batches(self, rng: np.random.Generator) -> Iterator[np.ndarray]:
        """Yield the accepted rows of each batch of prior draws, up to the work limit."""
        max_draws = MAX_RANDOM_NUMBERS // max(self.prior.ndim, 1)
        if not self.vectorized:
            max_draws = min(max_draws, MAX_SCALAR_CALLS)
        for _ in range(max(1, max_draws // BATCH_SIZE)):
            theta = self.prior.transform(rng.standard_normal((BATCH_SIZE, self.prior.ndim)))
            yield theta[self.is_allowed(theta)]


def _build_acceptance_error(accepted_count: int, draw_count: int) -> NestkitError:
    return NestkitError(
        f"The constraint allowed {accepted_count} of {draw_count:,} draws from the prior, which is "
        "too few. Check the constraint, or build it into the prior (a dependent prior, or Ordered)."
    )
