"""`on_error="exclude"` and `noisy=True`."""

import numpy as np
import pytest
from run_helpers import FAST_OPTIONS, LOG_Z, assert_identical, build_model, gaussian

import nestkit as nk

METHODS = ("auto", "surrogate")


def sample(model, **options):
    return nk.sample(model, **FAST_OPTIONS | options)


def build_failing_likelihood(limit, raises=True):
    def log_likelihood(x):
        has_failed = np.abs(x[..., 0]) > limit
        if raises and has_failed.any():
            raise RuntimeError("The solver diverged.")
        return np.where(has_failed, np.nan, gaussian(x))

    return log_likelihood


def build_noisy_likelihood(sd):
    rng = np.random.default_rng(0)
    return lambda x: -0.5 * np.sum(x**2, -1) + sd * rng.standard_normal(x.shape[:-1]) - sd**2 / 2


@pytest.mark.parametrize("method", METHODS)
def test_failures_far_from_the_posterior_are_counted(method, tmp_path):
    run = sample(build_model(build_failing_likelihood(3.5), on_error="exclude"), method=method)
    assert run.reliable
    assert abs(run.log_z - LOG_Z) < 4 * run.log_z_error
    assert run.n_failed_calls == len(run.failed_samples) > 0
    assert (np.abs(run.failed_samples[:, 0]) > 3.5).all()
    assert f"{run.n_failed_calls:,} calls failed" in str(run)
    run.save(tmp_path / "run.h5")
    assert_identical(nk.load(tmp_path / "run.h5"), run)


@pytest.mark.parametrize("method", METHODS)
def test_failures_in_the_bulk_are_flagged(method):
    run = sample(build_model(build_failing_likelihood(1.5), on_error="exclude"), method=method)
    assert run.warning_codes == ("failed_calls",)


@pytest.mark.parametrize("vectorized", [False, True])
def test_exception_and_nan_exclude_the_same_rows(vectorized):
    theta = np.random.default_rng(0).standard_normal((37, 2))
    expected = np.where(np.abs(theta[:, 0]) > 1, -np.inf, gaussian(theta))
    for raises in (False, True):
        likelihood = build_failing_likelihood(1, raises)
        model = build_model(likelihood, on_error="exclude", vectorized=vectorized)
        np.testing.assert_array_equal(model.compute_log_likelihood(theta), expected)


def test_likelihood_that_always_fails_is_an_error():
    model = build_model(build_failing_likelihood(-np.inf), on_error="exclude")
    with pytest.raises(nk.NestkitError, match='on_error="raise"'):
        sample(model)


def test_wrong_return_type_is_not_excluded():
    with pytest.raises(nk.NestkitError, match="returned None"):
        sample(build_model(lambda x: None, on_error="exclude"))


def test_default_messages_name_both_options():
    with pytest.raises(RuntimeError, match='on_error="exclude"'):
        sample(build_model(build_failing_likelihood(0)))
    with pytest.raises(nk.NestkitError, match='on_error="exclude"'):
        sample(build_model(build_failing_likelihood(0, raises=False)))
    with pytest.raises(nk.NestkitError, match="noisy=True"):
        sample(build_model(build_noisy_likelihood(1)))


def test_surrogate_detects_noise_that_the_prior_draws_hide():
    noisy = build_noisy_likelihood(0.3)
    with pytest.raises(nk.NestkitError, match="noisy=True"):
        sample(build_model(lambda x: noisy(100 * x)), method="surrogate")


@pytest.mark.parametrize("options", [{"on_error": "ignore"}, {"noisy": "no"}])
def test_invalid_options_are_refused(options):
    with pytest.raises(nk.NestkitError, match=f"{next(iter(options))} must be"):
        build_model(**options)


@pytest.mark.parametrize("method", METHODS)
def test_noisy_likelihood_gives_the_evidence_of_its_mean(method, tmp_path):
    """The mean of ln L would give a ln Z that is lower by 0.5."""
    model = build_model(build_noisy_likelihood(1), noisy=True)
    run = sample(model, method=method, path=tmp_path / "run.h5")
    assert run.reliable and run.log_z_error < 0.06
    assert abs(run.log_z - LOG_Z) < 4 * run.log_z_error
    assert sample(model, method=method, path=tmp_path / "run.h5").log_z == run.log_z


def test_hint_that_a_noisy_run_cannot_reach_is_flagged():
    noisy = build_noisy_likelihood(0.3)
    model = build_model(
        lambda x: np.logaddexp(noisy(x), noisy((x - 8) / 1e-3) + 20), noisy=True, vectorized=True
    )
    assert sample(model, hints=[8, 8]).warning_codes == ("unreached_hint",)


def test_workers_that_share_a_random_generator_are_refused():
    with pytest.raises(nk.NestkitError, match="same random numbers"):
        sample(build_model(build_noisy_likelihood(1), noisy=True), workers=1)
