"""The evidence from ln(p / f) at draws from the posterior p and from a normalised density f.

For any function h, Z = E_f[h p / f] / E_p[h]. Every h here keeps both terms bounded, so both
variances are finite.
"""

from dataclasses import dataclass

import numpy as np
import scipy
from scipy.special import expit

from ..numerics.weights import compute_effective_size
from ..results.estimate import Diagnostic
from .draws import WeightedDraws

MIN_OVERLAP_SIZE = 25  # effective draws, on each side, in the region that p and f share
PIVOT_OFFSET = 2.0  # shifts a bridge most of the way to one set of draws, with bounded terms
MAX_PIVOT_SIGMAS = 3.5
UNDERFLOW = 1e-100  # smaller terms cannot be squared and divided


@dataclass(frozen=True, eq=False)
class LogRatios:
    """ln(p / f) at the posterior `draws`, and at fresh independent draws from f."""

    at_draws: np.ndarray
    at_fresh: np.ndarray
    draws: WeightedDraws

    def estimate_log_quotient(
        self, fresh_terms: np.ndarray, draw_terms: np.ndarray, variance_inflation: float = 1.0
    ) -> tuple[float, float]:
        """Return ln(mean of `fresh_terms` / mean of `draw_terms`), and its error."""
        numerator, denominator = fresh_terms.mean(), self.draws.compute_mean(draw_terms)
        if min(numerator, denominator) < UNDERFLOW:
            return 0.0, np.inf
        draw_variance = variance_inflation * self.draws.estimate_variance_of_mean(draw_terms)
        variance = fresh_terms.var() / len(fresh_terms) / numerator**2
        return float(np.log(numerator / denominator)), float(
            np.sqrt(variance + draw_variance / denominator**2)
        )

    def _compute_terms(self, pivot: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the terms at the fresh and posterior draws, for h = 1 / (p / f + exp(pivot))."""
        return expit(self.at_fresh - pivot), expit(pivot - self.at_draws)

    def _estimate_log_z(self, pivot: float) -> tuple[float, float]:
        shift, error = self.estimate_log_quotient(*self._compute_terms(pivot))
        return pivot + shift, error

    def solve_bridge(self) -> tuple[float, float]:
        """Return Meng and Wong's fixed point and its error, which is infinite if there is none."""

        def compute_residual(pivot: float) -> float:
            fresh_terms, draw_terms = self._compute_terms(pivot)
            return fresh_terms.mean() - self.draws.compute_mean(draw_terms)

        finite = self.at_draws[self.at_draws < np.inf]
        low, high = finite.min() - 50, max(finite.max(), self.at_fresh.max()) + 50
        if not compute_residual(low) > 0 > compute_residual(high):
            return float(np.median(finite)), np.inf
        pivot, status = scipy.optimize.brentq(
            compute_residual, low, high, maxiter=500, full_output=True, disp=False
        )
        return self._estimate_log_z(pivot) if status.converged else (pivot, np.inf)

    def compute_overlap(self, log_z: float) -> float:
        """Return 1 if p and f are the same density, and 0 if they are disjoint."""
        return 2 * self.draws.compute_mean(expit(log_z - self.at_draws))

    def diagnose(self, log_z: float, error: float) -> list[Diagnostic]:
        fresh_terms, draw_terms = self._compute_terms(log_z)
        if not np.isfinite(error) or any(
            terms.max() < UNDERFLOW or compute_effective_size(terms) < MIN_OVERLAP_SIZE
            for terms in (fresh_terms, self.draws.weights * draw_terms)
        ):
            message = (
                "The fitted density and the draws overlap too little for the estimate to "
                "converge. Supply more draws, or use nk.sample."
            )
            return [Diagnostic("low_overlap", message)]
        # Every pivot estimates the same ln Z, but only if the draws follow p.
        low, low_error = self._estimate_log_z(log_z - PIVOT_OFFSET)
        high, high_error = self._estimate_log_z(log_z + PIVOT_OFFSET)
        if abs(high - low) > MAX_PIVOT_SIGMAS * np.hypot(low_error, high_error) + 1e-3:
            message = (
                f"The draws do not follow this model's posterior: two weightings of them give "
                f"{low:.3f} and {high:.3f}. Check that they come from the same likelihood and "
                "prior, on the same scale, and that the chains move between all modes."
            )
            return [Diagnostic("inconsistent_draws", message)]
        return []
