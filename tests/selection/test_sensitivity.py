import math

import numpy as np
import pytest
from scipy import integrate, stats

import nestkit as nk
from nestkit import models as m
from nestkit.selection.prior_variants import choose_parameters

QUIET = {"seed": 1, "progress": False}


def build_mean_model(prior, likelihood=lambda p: stats.norm.logpdf(2.5, p["mean"])):
    return nk.Model(likelihood, {"mean": prior}, vectorized=True)


@pytest.mark.parametrize("has_closed_form", [True, False])
def test_lindleys_paradox(has_closed_form):
    models = (
        m.point_null(2.5, 1, 1)
        if has_closed_form
        else {"null": build_mean_model(0.0), "alternative": build_mean_model(stats.norm())}
    )
    report = nk.sensitivity(models, widths=[10, 1000], **QUIET)
    for width, value in {1: 3.373, 10: 2.196, 1000: 0.02276}.items():
        factor = report[width].bayes_factor("alternative", "null")
        assert (factor.log_error == 0) == has_closed_form
        assert abs(factor.log_value - math.log(value)) < 4 * factor.log_error + 3e-4
    assert not report.stable
    factor = report[1000].bayes_factor("alternative", "null")
    assert report.table()["width × 1000"]["B"] == f"{factor.value:.4g}"
    assert "DEPENDS ON THE PRIOR" in str(report)
    assert report.occam["null"].penalty == 0
    divergence = 0.5 * (0.5 + 1.25**2 - 1 + math.log(2))
    assert report.occam["alternative"].penalty == pytest.approx(divergence, abs=0.08)


def test_only_a_mild_narrowing_is_reweighted():
    swaps = {"shifted": {"mean": stats.norm(8, 1)}, "heavy": {"mean": stats.t(3, 0, 10)}}
    report = nk.sensitivity(
        build_mean_model(stats.norm(0, 10)), widths=[0.5, 0.01, 2], swaps=swaps, **QUIET
    )
    results = {label: c.results["model"] for label, c in report.comparisons.items()}
    assert [k for k, r in results.items() if r.method == "reweighted"] == ["width × 0.5"]
    for label, width in report.widths.items():
        expected = stats.norm.logpdf(2.5, 0, math.hypot(1, 10 * width))
        assert abs(results[label].log_z - expected) < 4 * results[label].log_z_error + 1e-4


def test_mode_outside_the_stated_prior_is_counted():
    def likelihood(p):
        return np.logaddexp(
            stats.norm.logpdf(p["mean"], 0, 0.1), stats.norm.logpdf(p["mean"], 3, 0.1)
        )

    result = nk.sensitivity(
        build_mean_model(stats.uniform(-2, 4), likelihood), widths=[2], **QUIET
    )[2]
    assert abs(result.log_z - math.log(2 / 8)) < 4 * result.log_z_error + 1e-4


def test_a_changed_derived_value_is_not_reweighted():
    priors = {"a": stats.norm(), "mean": lambda p: p["a"]}
    model = nk.Model(lambda p: stats.norm.logpdf(2.5, p["mean"]), priors, vectorized=True)
    result = nk.sensitivity(model, swaps={"x": {"mean": lambda p: 2 * p["a"]}}, **QUIET)["x"]
    assert abs(result.log_z - stats.norm.logpdf(2.5, 0, 5**0.5)) < 4 * result.log_z_error + 1e-4


@pytest.mark.parametrize(
    ("model", "options", "cause"),
    [
        (nk.Model(sum, lambda u: u, 1), {}, "prior transform"),
        (build_mean_model(stats.norm()), {"widths": [0]}, "positive"),
        (build_mean_model(stats.norm()), {"widths": [2, 2 + 1e-9]}, "must differ"),
        (build_mean_model(0.0), {"parameters": ["mean"]}, "no width"),
        (m.Binomial(1, 4), {"results": m.Binomial(2, 4).exact()}, "data differ"),
        (m.Binomial(1, 4), {"results": m.Binomial(1, 4, "jeffreys").exact()}, "closed-form"),
        (build_mean_model(stats.norm()), {"parameters": ["typo"]}, "typo"),
        (build_mean_model(stats.norm()), {"swaps": {"x": {"typo": 1}}}, "typo"),
        (build_mean_model(0.0), {"swaps": {"x": {"mean": 1}}}, "changes nothing"),
        (build_mean_model(stats.poisson(1)), {"parameters": ["mean"]}, "no width"),
    ],
)
def test_invalid_arguments_are_refused(model, options, cause):
    with pytest.raises(nk.NestkitError, match=cause):
        nk.sensitivity(model, **options)


def test_new_runs_keep_a_mode_that_needed_a_hint():
    def compute_log_likelihood(p):
        return np.logaddexp(*(stats.norm.logpdf(p["mean"], *mode).sum(1) for mode in modes))

    modes = (0, 1), (1.5, 1e-5)
    model = build_mean_model(nk.priors.IID(stats.norm(), 2), compute_log_likelihood)
    run = nk.sample(model, hints=[1.5, 1.5], target_error=0.02, **QUIET)
    result = nk.sensitivity(model, run, widths=[2], target_error=0.02, **QUIET)[2]
    expected = math.log(sum(stats.norm.pdf(mean, 0, math.hypot(2, sd)) ** 2 for mean, sd in modes))
    assert abs(result.log_z - expected) < 4 * result.log_z_error


def test_exact_draws_include_the_mass_at_a_singular_bound():
    model, shape = m.Binomial(6, 6, stats.uniform(0.5, 0.5)), 10.0**-2
    draws = nk.sensitivity(model, widths=[10])[10].results["model"].samples
    tails = stats.beta.sf(0.5, [7 + shape, 6 + shape], shape)
    assert 1 - draws.mean() == pytest.approx(
        1 - (6 + shape) / (6 + 2 * shape) * tails[0] / tails[1], rel=0.03
    )


def test_a_run_under_other_priors_is_refused():
    run = nk.sample(build_mean_model(stats.norm(0, 3)), **QUIET)
    with pytest.raises(nk.NestkitError, match="not of its model"):
        nk.sensitivity(build_mean_model(stats.norm()), run)


def test_dependent_and_mixture_priors_are_varied_and_the_others_listed():
    priors = {
        "centre": nk.priors.Mixture([0.0, stats.norm()]),
        "mean": lambda p: stats.norm(p["centre"], 0.5),
        "square": lambda p: p["mean"] ** 2,
        "count": stats.bernoulli(0.5),
    }
    model = nk.Model(lambda p: stats.norm.logpdf(2.5, p["mean"]), priors, vectorized=True)
    report = nk.sensitivity(model, widths=[4], target_error=0.03, **QUIET)
    expected = math.log(stats.norm.pdf(2.5, 0, np.sqrt([5, 21])).mean())
    assert abs(report[4].log_z - expected) < 4 * report[4].log_z_error
    assert "Widths changed: centre, mean (model).\nWidths NOT changed: count" in str(report)


X, Y = np.array([[1, -1], [1, 0.5], [1, 2]]), np.array([0.3, 1.1, 2.4])


def integrate_truncated_binomial(shape, low, high):
    area = integrate.quad(
        lambda x: stats.binom.pmf(4, 6, x) * stats.beta.pdf(x, shape, shape), low, high
    )
    return math.log(area[0] / np.diff(stats.beta.cdf([low, high], shape, shape)).item())


@pytest.mark.parametrize("factor", [0.3, 3, 100])
@pytest.mark.parametrize(
    ("model", "compute_expected"),
    [
        (m.Binomial(4, 6), lambda f: stats.betabinom.logpmf(4, 6, f**-2, f**-2)),
        (
            m.Binomial(4, 6, stats.beta(2, 5)),
            lambda f: stats.betabinom.logpmf(4, 6, 2 / f**2, 5 / f**2),
        ),
        (
            m.Binomial(4, 6, stats.uniform(0.5, 0.5)),
            lambda f: integrate_truncated_binomial(f**-2, 0.5, 1),
        ),
        (
            m.Binomial(2, 6, stats.uniform(0, 0.5)),
            lambda f: integrate_truncated_binomial(f**-2, 0.5, 1),
        ),
        (
            m.Binomial(4, 6, stats.uniform(0.3, 0.4)),
            lambda f: integrate_truncated_binomial(1, max(0.5 - 0.2 * f, 0), min(0.5 + 0.2 * f, 1)),
        ),
        (
            m.SeparateBinomial([4, 1], 6),
            lambda f: stats.betabinom.logpmf([4, 1], 6, f**-2, f**-2).sum(),
        ),
        (
            m.Poisson(7, stats.gamma(3, scale=2)),
            lambda f: stats.nbinom.logpmf(7, 3 / f**2, 1 / (1 + 2 * f**2)),
        ),
        (
            m.Poisson(7, stats.gamma(1e-3, scale=1e3)),
            lambda f: stats.nbinom.logpmf(7, 1e-3 / f**2, 1 / (1 + 1e3 * f**2)),
        ),
        (m.Poisson(7, stats.expon()), lambda f: stats.nbinom.logpmf(7, 1, 1 / (1 + f))),
        (
            m.HierarchicalNormal(Y, 1, 0.0, 2.0),
            lambda f: stats.norm.logpdf(Y, 0, math.hypot(1, 2 * f)).sum(),
        ),
        (
            m.LinearRegression(X, Y, cov=1, variance=stats.invgamma(3, scale=2)),
            lambda f: stats.multivariate_t.logpdf(
                Y, None, 2 / 3 * (f**2 * X @ X.T + np.eye(3)), 6 / f**2
            ),
        ),
    ],
)
def test_plugins_keep_their_closed_forms(model, compute_expected, factor):
    result = nk.sensitivity(model, widths=[factor])[factor].results["model"]
    assert (result.kind, result.log_z) == (
        "exact",
        pytest.approx(compute_expected(factor), abs=1e-6),
    )


@pytest.mark.parametrize(
    "build_model",
    [
        lambda **options: m.HierarchicalBinomial([1, 4], 9, **options),
        lambda **options: m.SeparateBinomial([1, 4], 9, **options),
        lambda **options: m.HierarchicalNormal(Y, 1, stats.norm(), stats.expon(), **options),
    ],
)
def test_integrating_the_groups_out_varies_the_same_priors(build_model):
    models = {str(integrate): build_model(integrate=integrate) for integrate in (True, False)}
    varied, unvaried = choose_parameters(models, None)
    assert varied["True"] == varied["False"] != []
    assert not any(unvaried.values())
