import warnings
from dataclasses import replace

import dynesty
import numpy as np
import pytest

import nestkit as nk
from nestkit.estimators import from_dynesty

SAMPLER_OPTIONS = {"nlive": 60, "bound": "single", "bootstrap": 0}
UNVERIFIED_OPTIONS = {**SAMPLER_OPTIONS, "verify": False}


def build_likelihood(edge, calls):
    def log_likelihood(x):
        calls.append(1)
        return -50 * (x @ x) if x[0] < edge else -np.inf

    return log_likelihood


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("edge", [1.0, 0.1], ids=["whole prior", "mostly excluded"])
def test_adapter_matches_direct_dynesty_run(dynamic, edge):
    calls = []
    options = {"maxbatch": 1, "nlive_init": 60, "nlive_batch": 40} if dynamic else {}
    model = nk.Model(build_likelihood(edge, calls), lambda u: u, names=["a", "b"], data_id="d")
    run = nk.estimators.dynesty(model, seed=2, dynamic=dynamic, **UNVERIFIED_OPTIONS, **options)
    assert run.n_calls == len(calls)

    sampler_type = dynesty.DynamicNestedSampler if dynamic else dynesty.NestedSampler
    sampler = sampler_type(
        build_likelihood(edge, []),
        lambda u: u,
        2,
        rstate=np.random.default_rng(2),
        **SAMPLER_OPTIONS,
    )
    sampler.run_nested(print_progress=False, **options)
    imported = from_dynesty(sampler.results, names=["a", "b"])
    assert imported.log_z == sampler.results.logz[-1]
    assert run.log_z == pytest.approx(imported.log_z, abs=1e-9)
    assert run.log_z_error == pytest.approx(sampler.results.logzerr[-1], abs=1e-9)
    assert run.reliable and run.data_id == "d" and run.names == imported.names
    # The births, and the draws that dynesty discards, rebuild the same evidence.
    assert run.record.live_counts.min() == 1
    assert run.record.log_z == pytest.approx(run.log_z, abs=0.06)
    assert run.summary()["b"]["mean"] == pytest.approx(0.08, abs=0.03)


@pytest.mark.parametrize("vectorized", [False, True])
def test_nan_error_names_point(vectorized):
    model = nk.Model(lambda x: np.where(x < 0.9, x, np.nan), lambda u: u, 1, vectorized=vectorized)
    with pytest.raises(nk.NestkitError, match=r"NaN at x0=0\.9"):
        nk.estimators.dynesty(model, seed=1, **UNVERIFIED_OPTIONS)


def test_constraint_renormalises_prior():
    model = nk.Model(lambda x: -x, lambda u: u, 1, vectorized=True, constraint=lambda x: x < 0.25)
    run = nk.estimators.dynesty(model, seed=1, **UNVERIFIED_OPTIONS)
    assert abs(run.log_z - np.log(-4 * np.expm1(-0.25))) < 4 * run.log_z_error


def test_truncated_run_is_flagged_and_invalid_options_raise():
    model = nk.Model(build_likelihood(1, []), lambda u: u, 2)
    assert (
        "stopped" in nk.estimators.dynesty(model, seed=1, maxiter=50, **SAMPLER_OPTIONS).warnings[0]
    )
    with pytest.raises(nk.NestkitError, match="live_points"):
        nk.estimators.dynesty(model, live_points=50)
    with pytest.raises(nk.NestkitError, match="results"):
        from_dynesty({})


@pytest.mark.parametrize("shift, expected", [(0, ()), (2, ("sampler_disagrees",))])
def test_result_is_verified_against_sample(monkeypatch, shift, expected):
    model = nk.Model(lambda x: -3 * x[:, 0], lambda u: u, 1, vectorized=True)
    other = nk.sample(model, seed=1)
    other = replace(other, log_z=other.log_z + shift)
    monkeypatch.setattr("nestkit.estimators.context.sample", lambda *args, **options: other)
    run = nk.estimators.dynesty(model, seed=1, **SAMPLER_OPTIONS)
    assert run.warning_codes == expected and run.n_calls > other.n_calls


def test_result_survives_failed_verification(monkeypatch):
    def raise_error(*args, **options):
        raise nk.NestkitError("too many parameters")

    monkeypatch.setattr("nestkit.estimators.context.sample", raise_error)
    run = nk.estimators.dynesty(
        nk.Model(lambda x: -x[0], lambda u: u, 1), seed=1, **SAMPLER_OPTIONS
    )
    assert run.warning_codes == ("unverified",) and "too many" in run.warnings[0]


def test_merged_resampled_reweighted_and_truncated_results():
    def run_sampler(seed, nlive=60, **options):
        sampler = dynesty.NestedSampler(
            lambda x: -0.5 * x @ x,
            lambda u: 20 * u - 10,
            2,
            rstate=np.random.default_rng(seed),
            **{**SAMPLER_OPTIONS, "nlive": nlive},
        )
        sampler.run_nested(print_progress=False, **options)
        return sampler.results

    first = run_sampler(1)
    for other in (run_sampler(2), run_sampler(3, nlive=40)):
        merged = dynesty.utils.merge_runs([first, other], print_progress=False)
        run = from_dynesty(merged)
        assert run.reliable and run.record.log_z == pytest.approx(merged.logz[-1], abs=0.05)
        assert run.record.live_counts[0] == first.nlive + other.nlive
    with pytest.raises(nk.NestkitError, match="resample_run"):
        from_dynesty(dynesty.utils.resample_run(first, rstate=np.random.default_rng(1)))
    with pytest.raises(nk.NestkitError, match="reweight_run"):
        from_dynesty(dynesty.utils.reweight_run(first, first.logl + 5))
    with warnings.catch_warnings(action="ignore"):
        assert from_dynesty(run_sampler(1, logl_max=-8)).warning_codes == ("stopped_early",)
