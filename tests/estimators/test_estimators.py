from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import nestkit as nk
from nestkit.estimators import elbo, laplace, quadrature

NAMES = ["quadrature", "laplace", "elbo", "candidate", "bridge"]


def run_estimator(name, model, run=None):
    return getattr(nk.estimators, name)(model, run or nk.sample(model, seed=1), seed=1)


def assert_within_error(result, expected):
    deviation = result.log_z - expected
    assert result.reliable, result
    assert (deviation if result.kind == "lower bound" else abs(deviation)) <= 4 * result.log_z_error


def build_cube_model(log_likelihood, ndim):
    return nk.Model(log_likelihood, lambda u: u, ndim, vectorized=True)


@pytest.fixture(scope="module")
def linear():
    model = nk.validation.known_models()["linear 3"]
    return model, nk.sample(model, seed=1)


@pytest.mark.parametrize("name", NAMES)
def test_linear_gaussian(name, linear):
    model, run = linear
    result = run_estimator(name, model, run)
    assert_within_error(result, model.exact_log_z)
    tolerance = {"quadrature": 0.001, "laplace": 0.001}.get(name, 0.05)
    assert abs(result.log_z - model.exact_log_z) < tolerance
    assert (result.method, result.data_id) == (name, model.data_id)
    assert (result.kind == "lower bound") == (name == "elbo")


@pytest.mark.parametrize("name", NAMES)
def test_constraint_renormalises_prior(name):
    model = nk.Model(
        lambda p: stats.norm.logpdf(p["x"], 1, 0.1),
        {"x": stats.norm()},
        constraint=lambda p: p["x"] > 0,
        vectorized=True,
    )
    assert_within_error(
        run_estimator(name, model), np.log(2) + stats.norm.logpdf(1, 0, np.hypot(1, 0.1))
    )


@pytest.mark.parametrize("name", [*NAMES, "smc", "dynesty"])
def test_no_free_parameters(name):
    model = nk.Model(lambda p: -p["a"], {"a": 2.0}, data_id="d")
    draws = [{}] if name in ("candidate", "bridge") else []
    result = getattr(nk.estimators, name)(model, *draws)
    assert (result.log_z, result.log_z_error, result.kind, result.data_id) == (-2, 0, "exact", "d")


@pytest.mark.parametrize("estimator", [quadrature, laplace, elbo])
def test_calls_are_counted_and_seed_reproduces(estimator):
    calls = []

    def log_likelihood(x):
        calls.append(len(x))
        return -20 * np.square(x - 0.3).sum(1)

    first = estimator(build_cube_model(log_likelihood, 1), seed=4)
    assert first.n_calls == sum(calls)
    assert estimator(build_cube_model(log_likelihood, 1), seed=4).log_z == first.log_z


@pytest.mark.parametrize("name", NAMES)
def test_run_of_another_model_raises(name, linear):
    with pytest.raises(nk.NestkitError, match="another likelihood"):
        run_estimator(name, build_cube_model(lambda x: -x.sum(1), 3), linear[1])


@pytest.mark.parametrize("name", ["laplace", "candidate", "bridge"])
def test_run_warning_is_inherited(name, linear):
    model, run = linear
    assert "stopped" in run_estimator(name, model, replace(run, warnings=("stopped",))).warnings[0]


@settings(max_examples=3)
@given(centre=st.floats(0.05, 0.95), log_width=st.floats(-8, -2.5))
def test_quadrature_finds_narrow_mode(centre, log_width):
    width = 10**log_width
    result = quadrature(
        build_cube_model(lambda x: -0.5 * np.square((x - centre) / width).sum(1), 2)
    )
    assert result.reliable
    assert result.log_z == pytest.approx(np.log(2 * np.pi * width**2), abs=1e-3)


@pytest.mark.parametrize(
    "ndim, width, centre", [(1, 5e-5, 0.137), (1, 5e-5, 0.83), (2, 2e-3, 0.52)]
)
def test_quadrature_finds_spike_on_smooth_background(ndim, width, centre):
    model = build_cube_model(
        lambda x: np.logaddexp(x[:, 0], stats.norm.logpdf(x, centre, width).sum(1)), ndim
    )
    assert quadrature(model).log_z == pytest.approx(1, abs=1e-3)


def test_quadrature_dimension_limit_and_call_budget():
    with pytest.raises(nk.NestkitError, match="at most 3"):
        quadrature(build_cube_model(lambda x: -x.sum(1), 4))
    model = build_cube_model(lambda x: -1e4 * np.square(x - 0.3).sum(1), 3)
    assert "not converged" in quadrature(model, max_calls=1000).warnings[0]


def test_laplace_is_exact_for_gaussian_under_uniform_prior():
    model = build_cube_model(lambda x: stats.norm.logpdf(x, 0.4, 0.04).sum(1), 3)
    assert laplace(model).log_z == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize(
    "log_likelihood, message",
    [
        (lambda x: -500 * np.square(np.abs(x - 0.5) - [0.25, 0]).sum(1), "2 modes"),
        (lambda x: np.where(x[:, 0] > 0.5, -200 * np.square(x - 0.5).sum(1), -np.inf), "boundary"),
        (lambda x: -np.floor(200 * np.square(x - 0.5).sum(1)), "Hessian"),
        (lambda x: -2 * np.log1p(1e4 * np.square(x - 0.5).sum(1)), "not normal|modes"),
    ],
)
def test_laplace_warning_names_cause(log_likelihood, message):
    warning = laplace(build_cube_model(log_likelihood, 2)).warnings[0]
    assert any(words in warning for words in message.split("|"))


@pytest.mark.parametrize("has_gradient", [False, True])
def test_laplace_needs_no_run_in_many_dimensions(has_gradient):
    sds, centre = np.geomspace(0.002, 0.02, 40), np.linspace(0.3, 0.7, 40)
    model = nk.Model(
        lambda x: -0.5 * np.square((x - centre) / sds).sum(1),
        lambda u: u,
        40,
        vectorized=True,
        gradient=(lambda x: (centre - x) / sds**2) if has_gradient else None,
    )
    result = laplace(model)
    assert result.reliable and result.n_calls < (30_000 if has_gradient else 100_000)
    assert result.log_z == pytest.approx(np.log(sds * np.sqrt(2 * np.pi)).sum(), abs=1e-4)


def test_laplace_without_run_finds_second_mode():
    model = build_cube_model(
        lambda x: -500 * np.square(np.abs(x - 0.49) - 0.25 * np.eye(40)[0]).sum(1), 40
    )
    assert laplace(model).warning_codes == ("multimodal",)


def test_laplace_ignores_labels_that_split_one_mode(linear):
    model, run = linear
    halves = (run.latent[:, 0] > np.median(run.latent[:, 0])).astype(int)
    assert_within_error(laplace(model, replace(run, mode_labels=halves)), model.exact_log_z)


def test_elbo_fits_one_side_of_periodic_boundary():
    model = nk.Model(
        lambda x: 20 * np.cos(x), lambda u: 2 * np.pi * u, 1, vectorized=True, periodic=[0]
    )
    assert elbo(model, seed=1).log_z == pytest.approx(np.log(np.i0(20) / 2), abs=0.15)


def test_elbo_is_finite_lower_bound_with_zero_likelihood_region():
    model = build_cube_model(lambda x: np.where(x.sum(1) < 1, 0.0, -np.inf), 2)
    assert np.log(0.5) - 0.3 < elbo(model, seed=1).log_z < np.log(0.5) + 0.02
