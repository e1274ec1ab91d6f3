"""`method="surrogate"` against known evidences, in units of the stated error."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from problems import PROBLEMS
from run_helpers import LOG_Z, CountingLikelihood, assert_identical, build_model
from scipy import special, stats

import nestkit as nk
from nestkit.sampler.surrogate import emulator, sampler, training

LOG_2PI = np.log(2 * np.pi)


def sample(model, **options):
    return nk.sample(model, **{"method": "surrogate", "seed": 1} | options)


def assert_accurate(run, expected_log_z, max_calls=np.inf):
    assert run.reliable
    assert run.log_z_error <= 1.1 * run.options["target_error"]
    assert abs(run.log_z - expected_log_z) < 3.5 * run.log_z_error
    assert run.n_calls < max_calls


def build_box_model(log_likelihood, ndim, half_width=10, **options):
    return nk.Model(log_likelihood, lambda u: half_width * (2 * u - 1), ndim, **options)


def compute_log_normal(x, mean, sd):
    return np.sum(-0.5 * (np.subtract(x, mean) / sd) ** 2 - np.log(sd) - 0.5 * LOG_2PI, -1)


def compute_log_gamma(x):
    """A skewed density of unit mass, which no choice of coordinates makes quadratic."""
    y = 3 * np.stack([x[..., 0] + x[..., 1], x[..., 0] - x[..., 1] + 1], -1)
    return np.sum(4 * y - np.exp(y) - special.gammaln(4), -1) + np.log(18)


SKEWED_MODEL, SKEWED_LOG_Z = build_box_model(compute_log_gamma, 2), -2 * np.log(20)


@cache
def get_skewed_run():
    return sample(SKEWED_MODEL)


@pytest.fixture
def find_stage(monkeypatch):
    """Run up to the fallback, which is expensive, and return the last stage and state."""
    states = []

    def stop(state, context):
        states.append(state)
        raise KeyboardInterrupt

    def run_until_fallback(model, **options):
        sample(model, **options)
        return states[0] if states else None

    monkeypatch.setattr(sampler, "_advance_fallback", stop)
    return run_until_fallback


def test_skewed_posterior_takes_hundreds_of_calls():
    run = get_skewed_run()
    assert run.method == "surrogate"
    assert_accurate(run, SKEWED_LOG_Z, max_calls=900)
    assert run.effective_sample_size >= 2000
    expected_mean = (special.digamma(4) / 3 - 0.5, 0.5)
    np.testing.assert_allclose(run.weights @ run.samples, expected_mean, atol=0.01)
    assert 0.01 < run.diagnostics["smallest_peak"] < 0.4
    assert "emulator" in str(run) and "basin" in str(run)


def test_hierarchical_prior_is_emulated_in_the_parameters():
    data = np.array([3.0, -1.0, 0.5, 2.0])
    priors = {
        "scale": stats.halfnorm(0, 2),
        "effects": lambda p: stats.norm(np.zeros(4), p["scale"][:, None]),
    }
    run = sample(nk.Model(lambda p: compute_log_normal(data, p["effects"], 1.0), priors))
    expected = priors["scale"].expect(lambda s: stats.norm.pdf(data, 0, np.hypot(1, s)).prod())
    assert_accurate(run, np.log(expected), max_calls=200)
    assert run.diagnostics["emulator_error"] < 0.01


def test_mode_outside_the_typical_set_is_not_a_second_mode():
    run = sample(PROBLEMS["schools-10"]().build_model(), target_error=0.1)
    assert_accurate(run, PROBLEMS["schools-10"]().log_z, max_calls=300)


def test_curved_ridge_is_followed_to_its_ends():
    def log_likelihood(x):
        return compute_log_normal([x[0], x[1] - 0.5 * x[0] ** 2 + 4], 0, np.array([1.2, 0.4]))

    assert_accurate(sample(build_box_model(log_likelihood, 2)), -2 * np.log(20), max_calls=1200)


def test_biased_emulator_does_not_bias_the_evidence(monkeypatch):
    def fit_biased_emulator(*arguments):
        fitted = emulator.fit_emulator(*arguments)
        return replace(fitted, offset=fitted.offset + 0.15)

    monkeypatch.setattr(training, "fit_emulator", fit_biased_emulator)
    assert_accurate(sample(build_model(), target_error=0.02), LOG_Z)


def test_second_mode_leads_to_the_nested_sampler():
    def log_likelihood(x):
        return np.logaddexp(compute_log_normal(x, 5, 0.2), compute_log_normal(x, -5, 0.2))

    run = sample(build_box_model(log_likelihood, 2, vectorized=True), target_error=0.03)
    assert_accurate(run, np.log(2 / 400))
    assert len(run.modes) == 2
    assert 0 < run.diagnostics["surrogate_calls"] < run.n_calls


def test_thin_curved_ridge_is_left_to_the_nested_sampler(find_stage):
    """The emulator is exact in logarithms, but its draws would reach only part of the ridge."""

    def log_likelihood(x):
        return compute_log_normal(np.log(x[..., :1] * x[..., 1:]), 0, 1e-3)

    model = nk.Model(log_likelihood, lambda u: 10 * u, 2, vectorized=True)
    assert find_stage(model, target_error=0.1) is not None


def test_spike_at_the_maximum_is_detected(find_stage):
    def log_likelihood(x):
        return np.logaddexp(compute_log_normal(x, 0, 3.0), compute_log_normal(x, 0, 0.01))

    assert find_stage(build_box_model(log_likelihood, 4), target_error=0.1) is not None


def test_mass_across_a_periodic_boundary_is_detected(find_stage):
    def log_likelihood(x):
        return 2000 * np.cos(np.pi * (x[0] - 9.95) / 10) - x[1] ** 2

    model = build_box_model(log_likelihood, 2, periodic=[0])
    assert find_stage(model, target_error=0.1, hints=[9.95, 0]) is not None


def test_hint_finds_a_mode_below_the_smallest_basin(find_stage):
    def log_likelihood(x):
        return np.logaddexp(compute_log_normal(x, 0, 1.0), compute_log_normal(x, 7, 0.01))

    model = build_box_model(log_likelihood, 3)
    assert find_stage(model, target_error=0.1, hints=[[0, 0, 0], [7, 7, 7]]) is not None


def test_constraint_is_exact_and_costs_no_calls():
    run = sample(build_model(constraint=lambda x: x[0] > 0), target_error=0.02)
    assert_accurate(run, LOG_Z, max_calls=250)
    assert (run.samples[run.weights > 0, 0] > 0).all()


def test_hard_boundary_in_the_bulk_is_learnt():
    model = build_model(lambda x: -0.5 * x @ x if x[0] > 0 else -np.inf)
    assert_accurate(sample(model, target_error=0.05), LOG_Z - np.log(2), max_calls=1000)


def test_vectorised_batches_are_not_padded():
    likelihood = CountingLikelihood()
    run = sample(build_model(likelihood, vectorized=True), target_error=0.1)
    assert run.n_calls == likelihood.calls < 130


def test_result_does_not_depend_on_workers():
    with ThreadPoolExecutor(3) as executor:
        assert_identical(sample(SKEWED_MODEL, workers=executor), get_skewed_run())


def test_interrupted_run_resumes_exactly_and_tightens(tmp_path):
    def interrupt():
        raise KeyboardInterrupt

    path, options = tmp_path / "run.h5", {"target_error": 0.1}
    stopped = sample(build_model(CountingLikelihood(40, interrupt)), path=path, **options)
    assert stopped.warning_codes == ("interrupted",)
    resumed = sample(build_model(), path=path, **options)
    assert_identical(resumed, sample(build_model(), **options))
    tightened = sample(build_model(), path=path)
    assert_accurate(tightened, LOG_Z, max_calls=resumed.n_calls + 100)
    with pytest.raises(nk.NestkitError, match="different model"):
        sample(build_model(lambda x: -0.51 * x @ x), path=path)


def test_budget_before_the_correction_is_flagged():
    run = sample(SKEWED_MODEL, max_calls=150)
    assert run.n_calls <= 150
    assert run.warning_codes == ("max_calls",)


def test_emulated_run_is_accepted_by_merge_and_estimators():
    run = get_skewed_run()
    true_calls = run.drop_emulated_draws()
    np.testing.assert_array_equal(true_calls.log_likelihoods, compute_log_gamma(true_calls.samples))
    merged = nk.merge([run, sample(SKEWED_MODEL, seed=2, target_error=0.1)])
    assert merged.reliable and "emulator_error" in merged.diagnostics
    bridge = nk.estimators.bridge(SKEWED_MODEL, run, seed=1)
    assert abs(bridge.log_z - SKEWED_LOG_Z) < 4 * bridge.log_z_error
