"""Priors on matrices, and singular covariances."""

import numpy as np
import pytest
from evidence_helpers import assert_right
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, special, stats

import nestkit as nk
from nestkit.priors import InverseWishart, LKJCorrelation, MultivariateNormal, Wishart

SCALE = np.array([[4, 1.2, 0], [1.2, 1, -0.3], [0, -0.3, 2]])
DATA = np.array([[0.3, 0.9], [-1.2, -0.7], [1.5, 0.8], [0.1, -0.4], [-0.8, -1.3]])


def build_model(priors):
    return nk.Model(lambda p: 0.0, priors)


def compute_log_likelihood(p):
    quadratic = np.einsum("ni,bij,nj->b", DATA, np.linalg.inv(p["x"]), DATA)
    return -0.5 * (quadratic + len(DATA) * np.linalg.slogdet(2 * np.pi * p["x"])[1])


@pytest.mark.parametrize("size, concentration", [(2, 1), (4, 1), (5, 3.5), (3, 0.5)])
def test_lkj_correlations_have_beta_marginals(size, concentration):
    prior = LKJCorrelation(size, concentration)
    x = prior.transform(special.ndtri(stats.qmc.Sobol(prior.width, rng=1).random(2**13)))
    assert (x == x.mT).all() and (np.diagonal(x, 0, 1, 2) == 1).all()
    shape = concentration - 1 + size / 2
    for i, j in zip(*np.tril_indices(size, -1)):
        assert stats.kstest(x[:, i, j], stats.beta(shape, shape, -1, 2).cdf).statistic < 0.01


def test_uniform_lkj_density_is_inverse_elliptope_volume():
    model = build_model({"x": LKJCorrelation(3)})
    theta = model.complete_theta(np.array([[0.1, 0.2, -0.3], [0.9, 0.9, -0.9]]))
    assert model.compute_log_prior(theta) == pytest.approx([-np.log(np.pi**2 / 2), -np.inf])


@pytest.mark.parametrize("reference", [stats.wishart(5.5, SCALE), stats.invwishart(12, SCALE)])
def test_wishart_mean_and_density_match_scipy(reference):
    model = build_model({"x": reference})
    x = model.draw_prior(10_000, seed=1)["x"]
    assert (np.abs(x.mean(0) - reference.mean()) < 4 * np.sqrt(reference.var() / len(x))).all()
    assert model.compute_log_prior(x[:5].reshape(5, 9)) == pytest.approx(reference.logpdf(x[:5].T))


def test_lkj_evidence_matches_quadrature():
    def compute_integrand(r):
        log_l = compute_log_likelihood({"x": np.array([[[1, r], [r, 1]]])})[0]
        return np.exp(log_l) * stats.beta.pdf(r, 2, 2, -1, 2)

    model = nk.Model(compute_log_likelihood, {"x": LKJCorrelation(2, 2)}, vectorized=True)
    assert_right(nk.sample(model, seed=1), np.log(integrate.quad(compute_integrand, -1, 1)[0]))


def test_inverse_wishart_evidence_matches_conjugate_formula():
    df, count, scale = 4, len(DATA), SCALE[:2, :2]
    expected = (
        special.multigammaln((df + count) / 2, 2)
        - special.multigammaln(df / 2, 2)
        - count * np.log(np.pi)
        + df / 2 * np.linalg.slogdet(scale)[1]
        - (df + count) / 2 * np.linalg.slogdet(scale + DATA.T @ DATA)[1]
    )
    model = nk.Model(compute_log_likelihood, {"x": InverseWishart(df, scale)}, vectorized=True)
    assert_right(nk.sample(model, seed=1), expected)


@given(st.lists(st.floats(-30, 30), min_size=10, max_size=10))
def test_matrices_stay_positive_definite_in_far_tails(z):
    priors = {"r": LKJCorrelation(4, 0.3), "effects": lambda p: MultivariateNormal(0, p["r"])}
    theta = build_model(priors).prior.transform(np.array([z]))[0]
    assert np.isfinite(stats.multivariate_normal.logpdf(theta[16:], cov=theta[:16].reshape(4, 4)))
    for prior in (Wishart(3.5, np.eye(4)), InverseWishart(3.5, np.eye(4))):
        x = build_model({"x": prior}).prior.transform(np.clip([z], -8, 8)).reshape(4, 4)
        assert np.isfinite(np.linalg.cholesky(x)).all()


@pytest.mark.parametrize(
    "build, message",
    [
        (lambda: LKJCorrelation(1), "at least 2"),
        (lambda: LKJCorrelation(3, 0), "concentration above 0"),
        (lambda: LKJCorrelation(3, "1"), "concentration above 0"),
        (lambda: Wishart(2, SCALE), "df above 2"),
        (lambda: Wishart(5, [1, 2]), "symmetric matrix"),
        (lambda: InverseWishart(5, [[1, 2], [2, 1]]), "positive definite"),
        (lambda: Wishart(5, np.ones((2, 2))), "positive definite"),
        (lambda: build_model({"a": stats.norm(), "r": lambda p: LKJCorrelation(2, p["a"])}), "'r'"),
    ],
)
def test_invalid_parameters_raise(build, message):
    with pytest.raises(nk.NestkitError, match=message):
        build()


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("size, rank", [(12, 3), (60, 5), (5, 4)])
def test_singular_covariance_keeps_its_rank_and_values(size, rank, dtype):
    basis = np.vander(np.linspace(0, 1, size), rank) * np.geomspace(1e-6, 1e6, size)[:, None]
    cov = (basis @ basis.T).astype(dtype)
    model = build_model({"x": MultivariateNormal(0, cov)})
    factor, sd = model.prior.transform(np.eye(model.ndim)).T, np.sqrt(cov.diagonal())
    assert model.ndim == rank or dtype is np.float32
    np.testing.assert_allclose((factor @ factor.T - cov) / np.outer(sd, sd), 0, atol=1e-6)
    np.testing.assert_allclose(
        model.complete_theta(factor.T[:, model.free]) / sd, factor.T / sd, 0, 1e-8
    )


def test_dependent_covariance_may_become_singular_in_one_batch():
    def build_prior(p):
        return MultivariateNormal(0, np.eye(2) + p["r"][:, None, None] * (1 - np.eye(2)))

    model = build_model({"r": stats.uniform(), "x": build_prior})
    assert model.prior.transform(np.array([[20, 0.7, -1]]))[0] == pytest.approx([1, 0.7, 0.7])
