import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, special, stats

import nestkit as nk
from nestkit.selection import compare_t_statistic

BOUNDS = {"two-sided": (-np.inf, np.inf), "greater": (0, np.inf), "less": (-np.inf, 0)}


def integrate_bayes_factor(t, df, effective_size, scale, alternative):
    """Integrate over the effect size, with the noncentral t as a mixture over its chi variable."""
    low, high = BOUNDS[alternative]
    edge = (abs(t) * 4 + 12) / effective_size**0.5
    effects = np.linspace(max(low, -edge), min(high, edge), 1201)[:, None]
    ratios = np.linspace(0, 4, 401)  # of the sample's sd to the true one
    terms = ratios**df * np.exp(-0.5 * df * ratios**2)
    terms = terms * np.exp(-0.5 * (t * ratios - effects * effective_size**0.5) ** 2)
    null = ratios**df * np.exp(-0.5 * (df + t * t) * ratios**2)
    prior = stats.cauchy.pdf(effects[:, 0], 0, scale) * (1 if low == -high else 2)
    return integrate.simpson(terms.sum(1) * prior, x=effects[:, 0]) / null.sum()


@pytest.mark.parametrize("alternative", BOUNDS)
@pytest.mark.parametrize("design", ["one sample", "paired", "two groups"])
def test_bayes_factor_matches_integral_over_effect_size(design, alternative):
    x, y = np.random.default_rng(1).normal([[0.9], [0.2]], 1, (2, 14))
    arguments, t, df, size = {
        "one sample": ((x,), stats.ttest_1samp(x, 0.1).statistic, 13, 14),
        "paired": ((x, y), stats.ttest_rel(x - 0.1, y).statistic, 13, 14),
        "two groups": ((x, y[:9]), stats.ttest_ind(x - 0.1, y[:9]).statistic, 21, 14 * 9 / 23),
    }[design]
    odds = nk.compare_means(
        *arguments, paired=design == "paired", scale=0.5, alternative=alternative, mu=0.1
    )
    assert odds.value == pytest.approx(integrate_bayes_factor(t, df, size, 0.5, alternative), 1e-5)
    assert odds.b == "no difference" and odds.reliable


@pytest.mark.parametrize(
    ("t", "size"), [(0, 1e12), (3, 1e15), (1e3, 1e9), (1e6, 1e12), (1e9, 1e15)]
)
def test_huge_samples_match_the_savage_dickey_limit(t, size):
    effect, scale = t / size**0.5, 0.5**0.5
    log_density = stats.cauchy.logpdf(effect, 0, scale) + 0.5 * math.log(2 * math.pi / size)
    expected = log_density + size / 2 * math.log1p(t * t / (size - 1))
    assert compare_t_statistic(t, size).log_value == pytest.approx(expected, rel=1e-14, abs=1e-6)


@pytest.mark.parametrize(("t", "size"), [(1e4, 1e12), (1e7, 1e12), (1e50, 1e9)])
def test_one_sided_factor_against_a_huge_t_matches_its_limit(t, size):
    """The likelihood then falls exponentially from zero effect, where the prior is flat."""
    slope = t * size / math.sqrt(size + t * t)
    expected = 2 * stats.cauchy.pdf(0, 0, 0.5**0.5) / slope
    assert compare_t_statistic(t, size, alternative="less").value == pytest.approx(expected, 1e-6)


def test_one_sided_factor_against_an_infinite_t_in_a_small_sample():
    def compute_likelihood_ratio(effect):
        z = effect * 5**0.5
        return np.exp(-z * z / 4) * special.pbdv(-5, z)[0] / special.pbdv(-5, 0)[0]

    expected = integrate.quad(lambda d: 2 * stats.cauchy.pdf(d) * compute_likelihood_ratio(d), 0, 9)
    odds = compare_t_statistic(-1e30, 5, scale=1, alternative="greater")
    assert odds.value == pytest.approx(expected[0], 1e-6)


@given(st.sampled_from([1e-300, 1e-8, 3.0, 1e290]), st.floats(-1e6, 1e6))
def test_bayes_factor_does_not_depend_on_units(unit, offset):
    x, y = np.random.default_rng(2).normal([[1], [0]], 1, (2, 20))
    odds = nk.compare_means(unit * (x + offset), unit * (y + offset))
    assert odds.log_value == pytest.approx(nk.compare_means(x, y).log_value, abs=1e-7)


@pytest.mark.parametrize(
    ("arguments", "options", "cause"),
    [
        (([1, np.nan, 2],), {}, r"x\[1\] = nan is missing"),
        (([1.0],), {}, "at least 2 values"),
        (([0.1] * 3, [0.7] * 4), {}, "no variance in x and y"),
        (([0.3, 1.2, 5.4], [0.2, 1.1, 5.3]), {"paired": True}, "no variance in the differences"),
        (([1, 2, 3], [1, 2]), {"paired": True}, "y has length 2, but x has length 3"),
        (([1, 2, 3],), {"paired": True}, "needs both x and y"),
        (([1, 2, 3],), {"scale": 0}, "scale must be"),
        (([1, 2, 3],), {"alternative": "above"}, "alternative must be"),
    ],
)
def test_invalid_input_is_named(arguments, options, cause):
    with pytest.raises(nk.NestkitError, match=cause):
        nk.compare_means(*arguments, **options)
