"""Zellner's g-prior and its JZS mixture (Liang et al. 2008), with the quadrature over g."""

from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln

from ..inputs.arguments import check_number

LOG_TAIL_CUTOFF = 30.0  # the grid ends where the integrand is below exp(-30) of its maximum
MIN_SCALE, MAX_SCALE = 1e-4, 1e6


@dataclass(frozen=True)
class GPrior:
    """g is fixed at `g`, or with `is_mixture` it follows InverseGamma(1/2, `g` / 2)."""

    g: float
    is_mixture: bool

    @classmethod
    def from_scale(cls, scale: float, sample_size: float) -> GPrior:
        """The JZS prior: standardised effects are Cauchy with this `scale`."""
        return cls(sample_size * check_number("scale", scale, MIN_SCALE, MAX_SCALE) ** 2, True)

    def build_grid(self, sizes: np.ndarray, max_statistic: float) -> tuple[np.ndarray, np.ndarray]:
        """Return nodes in ln g and their log prior weights, for the trapezoidal rule.

        The grid serves models with `sizes` columns whose Wald statistic is at most
        `max_statistic`. The integrand is analytic in ln g, so the rule converges geometrically.
        """
        if not self.is_mixture:
            return np.log([self.g]), np.zeros(1)
        min_size, max_size = max(sizes.min(), 1), sizes.max()
        step = 1 / np.sqrt(8 + max_size)  # the mode's width is sqrt(2 / (size + 1))
        low = np.log(self.g / (max_size + 3 * LOG_TAIL_CUTOFF))
        high = np.log1p(self.g + max_statistic) + 2 * LOG_TAIL_CUTOFF / (min_size + 1)
        log_g = np.arange(low, high + step, step)
        precision = self.g * np.exp(-log_g)
        return log_g, 0.5 * (np.log(precision / (2 * np.pi)) - precision) + np.log(step)

    def compute_log_density(self, squares: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """Return the log prior of `sizes` whitened slopes whose sum of squares is `squares`."""
        if not self.is_mixture:
            return -0.5 * (squares / self.g + sizes * np.log(2 * np.pi * self.g))
        shape = (sizes + 1) / 2
        log_constant = gammaln(shape) - shape * np.log(np.pi) - 0.5 * sizes * np.log(self.g)
        return log_constant - shape * np.log1p(squares / self.g)

    def compute_log_integrand(
        self, signal_ratios: np.ndarray, sizes: np.ndarray, row_count: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the nodes in ln g, and for each normal linear model its log term at each node.

        `signal_ratios` are R² / (1 - R²). The terms sum to the Bayes factor against the intercept
        alone, divided by the likelihood ratio (1 - R²)^(-(n - 1) / 2). That factor is left out
        because its rounding error would swamp the terms when n is large.
        """
        log_g, log_weights = self.build_grid(sizes, row_count * signal_ratios.max())
        log_inflation = np.logaddexp(0, log_g)
        misfit = np.log1p(signal_ratios[:, None] * np.exp(-log_inflation))
        penalty = sizes[:, None] * log_inflation + (row_count - 1) * misfit
        return log_g, log_weights - 0.5 * penalty

    def compute_log_occam_factors(
        self, signal_ratios: np.ndarray, sizes: np.ndarray, row_count: float
    ) -> np.ndarray:
        """Return ln(Bayes factor / likelihood ratio) of normal linear models."""
        terms = self.compute_log_integrand(signal_ratios, sizes, row_count)[1]
        return np.where(sizes > 0, sum_nodes(terms), 0.0)


def compute_log_likelihood_ratios(signal_ratios: np.ndarray, row_count: float) -> np.ndarray:
    """Return ln (1 - R²)^(-(n - 1) / 2), the factor that `GPrior`'s integrals leave out."""
    return 0.5 * (row_count - 1) * np.log1p(signal_ratios)


def sum_nodes(log_terms: np.ndarray) -> np.ndarray:
    """Return ln Σ exp over each row of finite `log_terms`, in a fifth of SciPy's time."""
    maxima = log_terms.max(1)
    return maxima + np.log(np.exp(log_terms - maxima[:, None]).sum(1))


def draw_nodes(log_terms: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return one column index per row of `log_terms`, drawn in proportion to exp(`log_terms`)."""
    cumulative = np.exp(log_terms - log_terms.max(1, keepdims=True)).cumsum(1)
    return (cumulative < rng.random((len(cumulative), 1)) * cumulative[:, -1:]).sum(1)
