import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import logit

import nestkit as nk
from nestkit.priors.convert import convert_distribution

Z = np.linspace(-3, 3, 13)
MIRROR_PAIRS = [
    (stats.uniform(0, 1), stats.uniform(-1, 1)),
    (stats.uniform(0, 7), stats.uniform(-7, 7)),
    (stats.uniform(2, 6), stats.uniform(-8, 6)),
    (stats.truncnorm(0, np.inf), stats.truncnorm(-np.inf, 0)),
    (stats.truncnorm(-0.7 / 0.3, 5, 0.7, 0.3), stats.truncnorm(-5, 0.7 / 0.3, -0.7, 0.3)),
    (stats.weibull_min(3), stats.weibull_max(3)),
    (stats.beta(2, 5), stats.beta(5, 2, -1)),
    (stats.triang(0.25, 1, 2), stats.triang(0.75, -3, 2)),
]


def compute_quantiles(prior, factor, z=Z):
    return nk.priors.stretch(prior, factor).compute_quantiles(z)


@pytest.mark.parametrize(
    ("prior", "map_to_scale"),
    [
        (stats.halfcauchy(scale=5), lambda x: x),
        (stats.uniform(0, 10), lambda x: x),
        (stats.uniform(4, 2), lambda x: x - 5),
        (stats.t(3, 1), lambda x: x - 1),
        (stats.lognorm(0.3, scale=4), lambda x: np.log(x / 4)),
        (stats.loguniform(0.01, 1), lambda x: np.log(x / 0.1)),
        (stats.beta(3, 3), logit),
        (stats.uniform(), logit),
    ],
)
def test_width_doubles_on_the_documented_scale(prior, map_to_scale):
    expected = 2 * map_to_scale(convert_distribution(prior).compute_quantiles(Z))
    np.testing.assert_allclose(map_to_scale(compute_quantiles(prior, 2)), expected, atol=1e-9)


@pytest.mark.parametrize(("positive", "negative"), MIRROR_PAIRS)
@given(factor=st.floats(0.01, 100))
def test_sign_is_kept_and_a_negative_prior_mirrors_the_positive_one(positive, negative, factor):
    assert nk.priors.stretch(positive, factor).support()[0] >= -1e-13
    assert nk.priors.stretch(negative, factor).support()[1] <= 1e-13
    mirrored = -compute_quantiles(negative, factor, -Z)
    np.testing.assert_allclose(mirrored, compute_quantiles(positive, factor), rtol=1e-6)


@pytest.mark.parametrize("prior", [negative for _, negative in MIRROR_PAIRS])
def test_density_matches_the_quantiles(prior):
    stretched, step = nk.priors.stretch(prior, 1.7), 1e-5
    slopes = (stretched.compute_quantiles(Z + step) - stretched.compute_quantiles(Z - step)) / (
        2 * step
    )
    densities = np.exp(stretched.compute_log_density(stretched.compute_quantiles(Z)))
    np.testing.assert_allclose(densities * slopes, stats.norm.pdf(Z), rtol=1e-4)


def test_a_uniform_that_would_cross_zero_starts_there():
    assert nk.priors.stretch(stats.uniform(2, 6), 2).support() == pytest.approx((0, 12))


def test_each_element_of_an_array_prior_keeps_its_own_sign():
    starts, widths = [-1, 0, -2, 2], [1, 5, 4, 6]
    expected = [compute_quantiles(stats.uniform(*pair), 3) for pair in zip(starts, widths)]
    actual = compute_quantiles(stats.uniform(starts, widths), 3, Z[:, None])
    np.testing.assert_allclose(actual.T, expected, atol=1e-12)


def test_matrix_priors_lose_concentration():
    assert nk.priors.stretch(nk.priors.LKJCorrelation(3, 8), 2).concentration == 2
    wishart = nk.priors.stretch(stats.wishart(9, np.eye(2)), 2)
    assert wishart.df == 3
    np.testing.assert_allclose(wishart.df * wishart.scale, 9 * np.eye(2))
