import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from nestkit.numerics.finite_differences import fit_quadratics
from nestkit.numerics.optimisation import find_maximum
from nestkit.numerics.pareto import estimate_pareto_shape
from nestkit.numerics.weights import log_sum_exp, resample

PRECISION, MODE = np.array([[400.0, 10], [10, 0.5]]), np.array([0.3, -2])


def compute_quadratic(x):
    return -0.5 * np.einsum("...i,ij,...j", x - MODE, PRECISION, x - MODE)


def test_maximum_and_covariance_of_quadratic():
    maximum = find_maximum(compute_quadratic, np.zeros(2), np.eye(2))
    assert maximum.is_smooth
    np.testing.assert_allclose(maximum.x, MODE, atol=1e-5)
    np.testing.assert_allclose(maximum.factor @ maximum.factor.T, np.linalg.inv(PRECISION), 1e-6)


def test_batched_derivatives_of_quadratic():
    def compute_increment(offsets):
        return compute_quadratic(offsets) - compute_quadratic(np.zeros(2))

    gradients, negative_hessians = fit_quadratics(compute_increment, np.eye(2)[None], 0.4)
    np.testing.assert_allclose(gradients[0], PRECISION @ MODE)
    np.testing.assert_allclose(negative_hessians[0], PRECISION)


@pytest.mark.parametrize("shape", [0.1, 0.5, 1.0])
def test_pareto_shape_is_recovered(shape):
    weights = stats.genpareto(shape).rvs(40_000, random_state=1)
    assert estimate_pareto_shape(weights) == pytest.approx(shape, abs=4 * (1 + shape) / 600**0.5)


@given(st.lists(st.floats(-1e4, 1e4) | st.just(-np.inf), min_size=1))
def test_log_sum_exp_matches_scipy(values):
    assert log_sum_exp(np.array(values)) == pytest.approx(special.logsumexp(values))


@given(st.lists(st.floats(1e-6, 1), min_size=1), st.integers(1, 500))
def test_resampled_counts_are_within_one_of_expected(weights, count):
    weights = np.array(weights)
    counts = np.bincount(resample(weights, count, np.random.default_rng(1)), minlength=len(weights))
    assert np.abs(counts - count * weights / weights.sum()).max() < 1
