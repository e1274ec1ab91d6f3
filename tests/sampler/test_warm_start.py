"""`warm_start=`, hints for some parameters, and the inversion of the prior that both use."""

from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import nestkit as nk
from nestkit.model.evaluator import Evaluator
from nestkit.sampler.inversion import invert_parameters
from nestkit.sampler.mode_search.hints import read_hints
from nestkit.sampler.warm_start import build_warm_start, evaluate_warm_start

RNG = np.random.default_rng(0)
DESIGN = RNG.standard_normal((220, 3))
DATA = DESIGN @ [1.0, -2.0, 0.0] + RNG.standard_normal(220)
METHODS = ("auto", "surrogate")


def build_regression(row_count, column_count=2, prior_sd=5.0, shift=0.0):
    """Return a linear regression and its exact ln Z."""
    x, names = DESIGN[:row_count, :column_count], "abc"[:column_count]
    y = DATA[:row_count] + shift * x[:, 0]
    gram, constant = x.T @ x, y @ y + row_count * np.log(2 * np.pi)

    def log_likelihood(p):
        beta = np.stack([p[name] for name in names], -1)
        return beta @ (y @ x) - 0.5 * (np.sum(beta @ gram * beta, -1) + constant)

    priors = dict.fromkeys(names, stats.norm(0, prior_sd))
    covariance = np.eye(row_count) + prior_sd**2 * x @ x.T
    return nk.Model(log_likelihood, priors, vectorized=True), stats.multivariate_normal.logpdf(
        y, cov=covariance
    )


@cache
def get_cold_run(method="auto"):
    return nk.sample(build_regression(200)[0], seed=1, method=method)


def is_search_inherited(model):
    start = build_warm_start(get_cold_run(), model, 1)
    return evaluate_warm_start(start, 64, 512, Evaluator(model)).smallest_basin is not None


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "change",
    [{}, {"prior_sd": 50.0}, {"column_count": 3}, {"shift": 6.0}],
    ids=["more data", "other prior", "new parameter", "misleading"],
)
def test_warm_start_is_accurate(method, change):
    model, expected = build_regression(220, **change)
    run = nk.sample(model, seed=2, method=method, warm_start=get_cold_run())
    assert run.reliable
    assert abs(run.log_z - expected) < 4 * run.log_z_error < 0.045


def test_warm_start_saves_calls_and_can_be_chained():
    model, expected = build_regression(220)
    warm = nk.sample(build_regression(210)[0], seed=2, warm_start=get_cold_run())
    again = nk.sample(model, seed=3, warm_start=warm)
    assert abs(again.log_z - expected) < 4 * again.log_z_error
    assert max(warm.n_calls, again.n_calls) < get_cold_run().n_calls / 5
    assert again.nested is None


def test_stopped_warm_run_resumes(tmp_path):
    options = {"seed": 2, "warm_start": get_cold_run(), "path": tmp_path / "run.h5"}
    model, expected = build_regression(220)
    assert not nk.sample(model, max_calls=600, **options).reliable
    run = nk.sample(model, **options)
    assert run.reliable and abs(run.log_z - expected) < 4 * run.log_z_error


def test_search_is_inherited_only_from_a_similar_model():
    assert is_search_inherited(build_regression(220)[0])
    assert is_search_inherited(build_regression(200, prior_sd=4.5)[0])
    assert not is_search_inherited(build_regression(200, prior_sd=50.0)[0])
    assert not is_search_inherited(build_regression(200, column_count=3)[0])
    assert not is_search_inherited(build_regression(200, shift=1.0)[0])


@pytest.mark.parametrize("distance", [0.7, 8.0])
def test_new_mode_prevents_inheriting_the_search(distance):
    old, shifted = build_regression(200)[0], build_regression(200, shift=distance)[0]

    def log_likelihood(p):
        return np.logaddexp(old.log_likelihood(p), shifted.log_likelihood(p))

    assert not is_search_inherited(nk.Model(log_likelihood, old.priors, vectorized=True))


def test_surrogate_run_in_a_file_serves_as_a_warm_start(tmp_path):
    cold = get_cold_run("surrogate")
    cold.save(tmp_path / "cold.h5")
    model, expected = build_regression(220)
    run = nk.sample(model, seed=2, method="surrogate", warm_start=tmp_path / "cold.h5")
    assert abs(run.log_z - expected) < 4 * run.log_z_error
    assert run.diagnostics["smallest_peak"] == max(cold.diagnostics["smallest_peak"], 6 / 32)


def test_invalid_warm_start_is_refused():
    with pytest.raises(nk.NestkitError, match="takes a run"):
        nk.sample(build_regression(200)[0], warm_start=[1.0, 2.0])
    with pytest.raises(nk.NestkitError, match="matched by name"):
        nk.sample(nk.Model(lambda x: 0.0, lambda u: u, 2), warm_start=get_cold_run())


DEPENDENT_MODEL = nk.Model(
    lambda p: 0.0,
    {
        "scale": stats.loguniform(1e-6, 1e6),
        "count": stats.poisson(3),
        "x": lambda p: stats.norm(np.zeros(2), p["scale"][:, None]),
    },
)


@settings(max_examples=4, derandomize=True, deadline=None)
@given(st.integers(0, 1000), st.sampled_from([[], [0], [1, 3]]))
def test_inversion_reproduces_the_given_parameters(seed, missing_columns):
    rng, transform = np.random.default_rng(seed), DEPENDENT_MODEL.prior.transform
    expected = transform(rng.standard_normal((20, 4)))
    expected[:, missing_columns] = np.nan
    z, is_inverted = invert_parameters(DEPENDENT_MODEL, expected, rng)
    assert is_inverted.all()
    is_given = ~np.isnan(expected)
    np.testing.assert_allclose(transform(z)[is_given], expected[is_given], rtol=1e-3)


def test_hints_may_name_some_parameters_and_elements():
    hints = read_hints(DEPENDENT_MODEL, {"scale": [3.2, 41.0], "x[1]": 0.5})
    assert hints == ((3.2, None, None, 0.5), (41.0, None, None, 0.5))


@pytest.mark.parametrize("method", METHODS)
def test_hint_for_the_frequency_alone_finds_a_narrow_mode(method):
    def log_likelihood(p):
        log_mode = stats.norm.logpdf(p["frequency"], 41.0, 1e-4) + np.log(100)
        return np.logaddexp(log_mode, -20.0) + stats.norm.logpdf(p["amplitude"], 1, 0.1)

    priors = {"frequency": stats.uniform(0, 100), "amplitude": stats.norm()}
    model = nk.Model(log_likelihood, priors, vectorized=True)
    run = nk.sample(model, seed=1, method=method, hints={"frequency": [3.2, 41.0]})
    assert abs(run.log_z - stats.norm.logpdf(1, 0, np.hypot(1, 0.1))) < 4 * run.log_z_error
