"""The JZS t test (Rouder et al. 2009)."""

import math
from typing import Any

import numpy as np
from scipy import special

from ..errors import NestkitError
from ..inputs import data
from ..inputs.arguments import check_count, check_number
from .comparison import Odds, compare
from .g_prior import GPrior, compute_log_likelihood_ratios

DEFAULT_SCALE = 0.5**0.5
ALTERNATIVES = {
    "two-sided": ("difference", 0),
    "greater": ("positive difference", 1),
    "less": ("negative difference", -1),
}
NULL_NAME = "no difference"
MAX_T, MAX_SAMPLE_SIZE = 1e100, 1e18
FAR_TAIL_EXPONENT = 50.0  # beyond exp(-50), Gauss-Laguerre gives the t tail to rounding error
LAGUERRE_NODE_COUNT = 12
ROUNDING_TOLERANCE = 4 * np.finfo(float).eps  # a smaller relative spread is rounding error


def compare_means(
    x: Any,
    y: Any = None,
    *,
    paired: bool = False,
    scale: float = DEFAULT_SCALE,
    alternative: str = "two-sided",
    mu: float = 0.0,
) -> Odds:
    """Return the Bayes factor for a difference in means against none.

    The null hypothesis is that the mean of `x`, or of `x` minus that of `y`, is `mu`. Under the
    alternative the standardised difference is Cauchy with this `scale`, restricted to positive
    values for `alternative="greater"` and to negative ones for `"less"`. Two unpaired groups are
    taken to have equal variances.
    """
    t, sizes = compute_t_statistic(x, y, paired=paired, mu=mu)
    return compare_t_statistic(t, *sizes, scale=scale, alternative=alternative)


def compute_t_statistic(
    x: Any, y: Any = None, *, paired: bool = False, mu: float = 0.0
) -> tuple[float, list[int]]:
    """Return Student's t, and the size of each group."""
    mu = check_number("mu", mu, -1e300, 1e300)
    groups = [data.convert_numbers("x", x)] + ([] if y is None else [data.convert_numbers("y", y)])
    # A power of two rescales exactly, and keeps the squares from overflowing or underflowing.
    unit = math.ldexp(0.5, math.frexp(max(np.abs(group).max() for group in groups))[1])
    groups, description = [group / unit for group in groups], "x" if y is None else "x and y"
    if paired:
        if y is None:
            raise NestkitError("paired=True needs both x and y.")
        data.check_length("y", groups[1], "x", len(groups[0]))
        groups, description = [groups[0] - groups[1]], "the differences x - y"
    sizes, origin = [len(group) for group in groups], groups[0][0]
    effective_size, degrees_of_freedom = _compute_sizes(sizes)
    groups = [group - origin for group in groups]
    sd = math.sqrt(sum(len(group) * group.var() for group in groups) / degrees_of_freedom)
    if sd <= ROUNDING_TOLERANCE:
        raise NestkitError(f"There is no variance in {description}, so t is undefined.")
    difference = groups[0].mean() + (origin if len(groups) == 1 else -groups[1].mean()) - mu / unit
    return float(difference / sd * math.sqrt(effective_size)), sizes


def compare_t_statistic(
    t: float,
    size: int,
    second_size: int | None = None,
    *,
    scale: float = DEFAULT_SCALE,
    alternative: str = "two-sided",
) -> Odds:
    """Return the Bayes factor of `compare_means` from a reported `t` and the sample sizes.

    `size` counts observations or pairs; `second_size` is for a second, unpaired group.
    """
    if not isinstance(alternative, str) or alternative not in ALTERNATIVES:
        raise NestkitError(f"alternative must be one of {list(ALTERNATIVES)}; got {alternative!r}.")
    name, direction = ALTERNATIVES[alternative]
    t = check_number("t", t, -MAX_T, MAX_T)
    sizes = [check_count("size", size, 1, MAX_SAMPLE_SIZE)]
    if second_size is not None:
        sizes.append(check_count("second_size", second_size, 1, MAX_SAMPLE_SIZE))
    effective_size, degrees_of_freedom = _compute_sizes(sizes)
    prior = GPrior.from_scale(scale, effective_size)
    # The test is a regression on one column, with R² / (1 - R²) = t² / degrees of freedom.
    ratio, row_count = np.array([t * t / degrees_of_freedom]), degrees_of_freedom + 2.0
    log_value = (
        compute_log_likelihood_ratios(ratio, row_count)
        + prior.compute_log_occam_factors(ratio, np.ones(1), row_count)
    ).item()
    if direction:
        log_opposed = _compute_log_opposed_factor(prior, ratio.item(), row_count - 1)
        # The two one-sided Bayes factors average to the two-sided one.
        log_aligned = log_value + math.log(2 - math.exp(log_opposed - log_value))
        log_value = log_aligned if direction * t > 0 else log_opposed
    return compare({name: (log_value, 0.0), NULL_NAME: (0.0, 0.0)}).bayes_factor(name, NULL_NAME)


def _compute_sizes(sizes: list[int]) -> tuple[float, int]:
    """Return the effective sample size and the degrees of freedom."""
    if sum(sizes) <= len(sizes):
        raise NestkitError(f"A t test needs at least 2 values in a group; the sizes are {sizes}.")
    return 1 / sum(1 / size for size in sizes), sum(sizes) - len(sizes)


def _compute_log_opposed_factor(prior: GPrior, signal_ratio: float, df: float) -> float:
    """Return ln B of the one-sided alternative whose sign is opposite to that of t.

    Given g, B is 2 (1 + g)^(-1/2) z^(-df/2) T(-x), with z = df / (df + x²) and T the t
    distribution function. The last two factors can be exp(±1e15) and nearly cancel, so in the far
    tail their product is computed directly, as an expectation over an exponential variable.
    """
    log_g, log_weights = prior.build_grid(np.ones(1), 0.0)
    g = np.exp(log_g)
    squares = signal_ratio * g / (1 + g + signal_ratio)  # x² / df
    exponents = 0.5 * df * np.log1p(squares)
    nodes, weights = special.roots_laguerre(LAGUERRE_NODE_COUNT)
    far_tail = (-np.expm1(-2 * (exponents[:, None] + nodes) / df)) ** -0.5 @ weights
    far_tail *= special.poch(df / 2, 0.5) / (df * math.sqrt(math.pi))
    near_tail = special.stdtr(df, -np.sqrt(df * squares))
    near_tail *= np.exp(np.minimum(exponents, FAR_TAIL_EXPONENT))
    tail = np.where(exponents > FAR_TAIL_EXPONENT, far_tail, near_tail)
    return math.log(2 * np.sum(np.exp(log_weights) * tail / np.sqrt(1 + g)))
