from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from scipy import stats

import nestkit as nk
from nestkit.estimators import CrossCheck
from nestkit.estimators.registry import ESTIMATORS, Estimator

TWO_MODES = nk.models.multimodal.gaussian_mixture([[-4], [4]], 0.3)


@cache
def get_run(seed=1):
    return nk.sample(TWO_MODES, seed=seed)


def run_check(**options):
    return nk.cross_check(TWO_MODES, **{"seed": 1, "run": get_run(), **options})


def build_check(unreliable=(), **values):
    estimates = {
        name: nk.Estimate(
            log_z=log_z,
            log_z_error=error,
            method=name,
            kind="lower bound" if name == "elbo" else "estimate",
            warnings=("flagged",) * (name in unreliable),
        )
        for name, (log_z, error) in values.items()
    }
    return CrossCheck(estimates=estimates, seconds={}, skipped={}, failed={}, run=None)


def test_default_estimators_run_and_agree():
    check = nk.cross_check(nk.Model(lambda x: -5 * x[0], lambda u: u, 1), seed=1)
    assert [*check.estimates, *check.skipped] == ["refined", "nested", *ESTIMATORS]
    assert list(check.skipped) == ["dynesty"] and check.independent == ["quadrature", "smc"]
    assert check.agree and "estimates agree" in str(check) and "<table" in check._repr_html_()


def test_laplace_is_flagged_and_others_agree():
    check = run_check()
    assert check.agree and check.estimates["laplace"].warning_codes == ("multimodal",)
    assert check.distances["elbo"] < -10
    assert "2 modes" in str(check) and "dynesty was skipped" in str(check)


@pytest.mark.parametrize("ndim, method", [(2, "quadrature"), (2, "smc")])
def test_independent_estimator_exposes_mode_that_run_missed(ndim, method):
    def build_model(centres):
        def log_likelihood(x):
            terms = [stats.norm.logpdf(x, centre, 0.03).sum(1) for centre in centres]
            return np.logaddexp.reduce(terms)

        return nk.Model(log_likelihood, lambda u: u, ndim, vectorized=True)

    run = nk.sample(build_model([0.25]), seed=1)  # as a run of both modes that found only one
    check = nk.cross_check(build_model([0.25, 0.75]), run=run, seed=1, methods=["bridge", method])
    assert not check.agree and {"refined", "bridge"} <= set(check.outliers)
    estimate = check.estimates[method]
    assert (
        method not in check.outliers and abs(estimate.log_z - np.log(2)) < 4 * estimate.log_z_error
    )


def test_agreement_needs_reliable_independent_estimate():
    shared = {"refined": (0, 0.01), "nested": (0.1, 0.1), "bridge": (0, 0.01)}
    assert build_check(**shared, smc=(0, 0.02)).agree
    for check in (
        build_check(**shared),
        build_check(**shared, smc=(0.1, 0.07)),
        build_check(["smc"], **shared, smc=(0, 0.3)),
        build_check(["smc"], **shared, smc=(9, 0.3), dynesty=(0, 0.2)),
    ):
        assert not check.agree and not check.outliers and "NOT CHECKED" in str(check)


def test_draws_are_independent_unless_resampled_from_run():
    rng = np.random.default_rng(0)
    draws = {"x0": rng.normal(rng.choice([-4, 4], 1000), 0.3)}
    assert run_check(draws=draws, methods="bridge").agree
    assert not run_check(draws=get_run().draw(1000, seed=1), methods="bridge").agree


def test_chains_that_missed_distant_mode_are_outliers():
    model = nk.models.multimodal.gaussian_mixture([[-4, -4], [4, 4]], 0.3)
    draws = np.random.default_rng(0).normal(4, 0.3, (4, 500, 2))
    check = nk.cross_check(model, seed=1, draws=draws, methods=["bridge"])
    assert check.outliers == ["bridge"] and "miss a mode" in str(check)


def test_one_failure_keeps_other_estimates():
    check = run_check(draws={}, methods=["quadrature", "candidate", "bridge"])
    assert set(check.failed) == {"candidate", "bridge"} and check.agree


def test_registered_estimator_is_used_and_ctrl_c_abandons_only_it(monkeypatch):
    def interrupt(model, seed):
        raise KeyboardInterrupt

    monkeypatch.setitem(ESTIMATORS, "new", Estimator(function=interrupt, second_argument=None))
    check = run_check(methods=["new", "bridge"])
    assert "Ctrl-C" in check.failed["new"] and check.estimates["bridge"].reliable


def test_merged_run_is_accepted():
    merged = nk.merge([get_run(), get_run(2)])
    assert run_check(run=merged, methods=[]).estimates["refined"] is merged


def test_run_with_wrong_log_z_is_the_outlier():
    check = run_check(run=replace(get_run(), log_z=get_run().log_z - 0.7), methods="quadrature")
    assert not check.agree and check.outliers == ["refined"]


def test_large_log_z_keeps_its_decimals():
    check = build_check(refined=(-12345678.125, 0.01), nested=(-12345678, 0.1))
    assert "-12345678.125" in str(check)


def test_high_dynesty_estimate_is_outvoted():
    check = build_check(refined=(0, 0.01), bridge=(0, 0.01), dynesty=(0.81, 0.2))
    assert not check.agree and check.outliers == ["dynesty"] and "too high" in str(check)


def test_lower_bound_need_only_lie_below():
    assert build_check(refined=(0, 0.01), smc=(0.03, 0.03), elbo=(-3, 0.01)).agree
    assert not build_check(refined=(0, 0.01), smc=(0.03, 0.03), elbo=(1, 0.01)).agree
    assert "NOT CHECKED" in str(build_check(smc=(0, 0.01), elbo=(-3, 0.01)))


def test_unknown_method_raises():
    with pytest.raises(nk.NestkitError, match="harmonic"):
        run_check(methods=["harmonic"])
