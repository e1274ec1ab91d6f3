import math
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, special, stats

import nestkit as nk
from nestkit import models as m
from nestkit.model.evaluator import Evaluator

TUMOURS, RATS = np.loadtxt(
    Path(__file__).parents[2] / "examples/rat_tumours.csv", delimiter=",", skiprows=1, unpack=True
)
SCHOOLS = [28, 8, -3, 7, -1, 1, 18, 12], [15, 10, 16, 11, 9, 11, 10, 18]
X = np.linspace(-1, 2, 7)
DESIGN = np.column_stack([np.ones(7), X])
Y = np.array([0.1, 0.9, 0.7, 1.8, 2.1, 2.0, 3.2])
MEAN, COV = np.array([0.5, 0.0]), np.array([[2, 0.3], [0.3, 1]])
SIGNAL_COVARIANCE = DESIGN @ COV @ DESIGN.T


def sample_and_check(model, expected, **options):
    run = nk.sample(model, seed=1, progress=False, **options)
    assert run.reliable
    assert (
        abs(run.log_z - expected) < 4 * run.log_z_error + 6e-4
    )  # the expected values have three decimals
    return run


CLOSED_FORMS = [
    (m.Binomial(6, 6, stats.uniform(0.5, 0.5)), math.log(127 / 7 / 64)),
    (m.Binomial(6, 6, 0.5), math.log(1 / 64)),
    (m.Binomial(4, 14, "jeffreys"), stats.betabinom.logpmf(4, 14, 0.5, 0.5)),
    (m.Poisson(7, stats.gamma(3, scale=2), 1.5), stats.nbinom.logpmf(7, 3, 1 / 4)),
    (m.Poisson([1, 2], stats.expon()), math.log(3 / 3**4)),
    (
        m.Multinomial([3, 0, 9], nk.priors.Dirichlet([1, 2, 0.5])),
        stats.dirichlet_multinomial.logpmf([3, 0, 9], [1, 2, 0.5], 12),
    ),
    (m.Multinomial([3, 1], np.array([0.5, 0.5])), math.log(4 / 16)),
    (
        m.NormalMean(Y, 0.8, stats.Normal(mu=1, sigma=3)),
        stats.multivariate_normal.logpdf(Y, np.ones(7), 9 + 0.64 * np.eye(7)),
    ),
    (
        m.LinearRegression(DESIGN, Y, mean=MEAN, cov=COV, sd=0.4),
        stats.multivariate_normal.logpdf(Y, DESIGN @ MEAN, SIGNAL_COVARIANCE + 0.16 * np.eye(7)),
    ),
    (
        m.LinearRegression(DESIGN, Y, mean=MEAN, cov=COV, variance=stats.invgamma(3, scale=2)),
        stats.multivariate_t.logpdf(
            Y, DESIGN @ MEAN, 2 / 3 * (SIGNAL_COVARIANCE + np.eye(7)), df=6
        ),
    ),
    (m.SeparateBinomial([1, 5], [4, 9]), -math.log(5 * 10)),
]


@pytest.mark.parametrize(("model", "expected"), CLOSED_FORMS)
def test_closed_form_and_sampler_agree_with_the_marginal_distribution(model, expected):
    exact = model.exact()
    assert (exact.log_z, exact.kind) == (pytest.approx(expected, abs=1e-9), "exact")
    actual, reference = exact.summary(), sample_and_check(model, expected).summary()
    for name in model.names:
        assert (
            abs(actual[name]["mean"] - reference[name]["mean"]) <= 0.15 * actual[name]["sd"] + 1e-12
        )


def test_four_of_fourteen_under_jeffreys_prior():
    model = m.Binomial(4, 14, stats.beta(0.5, 0.5))
    assert model.exact_log_z == pytest.approx(-3.0328, abs=5e-5)
    assert model.posterior.args == (4.5, 10.5)
    assert (model.maximum_likelihood, model.posterior_mode) == (4 / 14, 3.5 / 13)


@pytest.mark.parametrize(
    ("y", "n", "prior", "mode"),
    [
        (0, 5, "jeffreys", 0),
        (5, 5, "jeffreys", 1),
        (0, 5, "uniform", 0),
        (1, 1, "jeffreys", 1),
        (0, 0, "jeffreys", math.nan),
        (0, 0, "uniform", math.nan),
        (0, 0, stats.beta(0.5, 1), 0),
        (1, 10, stats.uniform(0.5, 0.5), 0.5),
        (1, 10, 0.3, 0.3),
    ],
)
def test_the_mode_at_the_boundaries(y, n, prior, mode):
    assert m.Binomial(y, n, prior).posterior_mode == pytest.approx(mode, nan_ok=True)


@pytest.mark.parametrize(("y", "start"), [(30_000, 0.5), (70_000, 0.0)])
def test_a_truncated_uniform_far_from_the_data(y, start):
    n, log_maximum = 100_000, stats.binom.logpmf(y, 100_000, 0.5)
    step = math.copysign(1e-3, n / 2 - y)
    area = integrate.quad(
        lambda t: np.exp(stats.binom.logpmf(y, n, t) - log_maximum), 0.5, 0.5 + step
    )[0]
    exact = m.Binomial(y, n, stats.uniform(start, 0.5)).exact()
    assert exact.log_z == pytest.approx(log_maximum + math.log(2 * abs(area)), abs=1e-6)
    assert np.abs(exact.samples - 0.5).mean() == pytest.approx(1 / 80_000, rel=0.01)


@given(st.floats(-8, 8), st.floats(0.1, 5), st.floats(0.01, 1000))
def test_the_point_null_formula(x, sd, tau):
    pair = m.point_null(x, sd, tau)
    total_variance = sd**2 + tau**2
    expected = math.log(sd / total_variance**0.5) + tau**2 * x**2 / (2 * sd**2 * total_variance)
    assert pair["alternative"].exact_log_z - pair["null"].exact_log_z == pytest.approx(expected)


def test_sampled_point_null_matches_the_formula():
    pair = m.point_null(5, 2, 3)
    null = pair["null"].exact_log_z
    assert math.exp(pair["alternative"].exact_log_z - null) == pytest.approx(4.827, abs=5e-4)
    sample_and_check(pair["alternative"], null + math.log(4.827))


def test_regression_keeps_its_digits_far_from_the_origin():
    shift = np.array([[1, -1e6], [0, 1]])
    near = m.LinearRegression(DESIGN, Y, cov=[1e16, 1], sd=0.4)
    far = m.LinearRegression(DESIGN @ np.linalg.inv(shift), Y, cov=[1e16, 1], sd=0.4)
    assert far.exact_log_z == pytest.approx(near.exact_log_z, abs=1e-3)


def test_rat_tumour_evidences_groups_and_predictions():
    pooled = m.PooledBinomial(TUMOURS, RATS)
    assert pooled.exact_log_z == pytest.approx(-175.737, abs=5e-4)
    assert m.SeparateBinomial(TUMOURS, RATS).exact_log_z == pytest.approx(-225.007, abs=5e-4)
    sample_and_check(pooled, -175.737)
    sample_and_check(m.SeparateBinomial(TUMOURS, RATS), -225.007)
    model = m.HierarchicalBinomial(TUMOURS, RATS)
    run = sample_and_check(model, -162.237)
    groups = model.groups(run, seed=1)
    assert (TUMOURS[-1], RATS[-1]) == (4, 14)
    assert (groups.mean[-1], groups.sd[-1]) == pytest.approx((0.211, 0.075), abs=0.002)
    new = model.predict(run, 20, seed=1)
    assert new.mean == pytest.approx(20 * model.new_group(run, seed=1).mean, rel=0.03)
    assert new.density(np.arange(-1, 22)).sum() == pytest.approx(1)
    assert new.density(0) == pytest.approx((new.draws == 0).mean(), abs=0.02)


def test_the_full_hierarchical_binomial_matches_the_integrated_one():
    y, n = [1, 4, 9], [10, 12, 11]
    mean, spread = np.meshgrid(*[(np.arange(200) + 0.5) / 200] * 2)
    a, b = mean[..., None] / spread[..., None] ** 2, (1 - mean[..., None]) / spread[..., None] ** 2
    expected = math.log(stats.betabinom.pmf(y, n, a, b).prod(-1).mean())
    sample_and_check(m.HierarchicalBinomial(y, n), expected)
    sample_and_check(m.HierarchicalBinomial(y, n, integrate=False), expected, target_error=0.03)


def test_summed_hierarchical_likelihood_matches_its_terms():
    model = m.HierarchicalBinomial(TUMOURS, RATS)
    theta = model.prior.transform(np.random.default_rng(1).normal(0, 3, (50, 2)))
    np.testing.assert_allclose(
        model.compute_log_likelihood(theta), model.compute_pointwise_terms(theta).sum(1)
    )


@pytest.mark.parametrize("size", [1e7, 1e15, 1e100])
def test_a_very_tight_population_is_the_pooled_model(size):
    tight = m.SeparateBinomial(TUMOURS, RATS, 0.15 * size, 0.85 * size).exact_log_z
    assert tight == pytest.approx(m.Binomial(TUMOURS, RATS, 0.15).exact_log_z, abs=1e-3)


@pytest.mark.parametrize("integrated", [True, False])
def test_eight_schools(integrated):
    model = m.HierarchicalNormal(
        *SCHOOLS, stats.norm(0, 5), stats.halfcauchy(scale=5), integrate=integrated
    )
    run = sample_and_check(model, -31.311)
    groups = model.groups(run, seed=1)
    assert groups.mean[0] > groups.mean[4]
    if not integrated:
        np.testing.assert_allclose(groups.mean, run.draw(seed=1)["effect"].mean(0), atol=0.5)
        np.testing.assert_allclose(groups.sd, run.draw(seed=1)["effect"].std(0), rtol=0.12)


def test_regression_with_a_mean_function_matches_the_conjugate_one():
    line = m.LinearRegression(DESIGN, Y, mean=MEAN, cov=COV, sd=0.4)
    priors = {"c": nk.priors.MultivariateNormal(MEAN, COV)}
    model = m.Regression(X, Y, lambda x, p: p["c"][..., 0] + p["c"][..., 1] * x, priors, 0.4)
    actual = model.predict(sample_and_check(model, line.exact_log_z), [3.0], seed=1)
    reference = line.predict(line.exact(), [1, 3.0], seed=1)
    assert (actual.mean, actual.sd) == (
        pytest.approx(reference.mean, 0.02),
        pytest.approx(reference.sd, 0.05),
    )


def test_regression_with_no_parameters_or_unknown_noise():
    constant = m.Regression(X, Y, lambda x, p: 0, {}, sd=2)
    assert constant.exact_log_z == pytest.approx(stats.norm.logpdf(Y, 0, 2).sum())
    noisy = m.Regression(X, Y, lambda x, p: x, {"sd": stats.uniform(0.1, 3)})
    area = integrate.quad(lambda s: stats.norm.pdf(Y, X, s).prod() / 3, 0.1, 3.1)[0]
    sample_and_check(noisy, math.log(area))


def test_predictions_match_the_conjugate_predictives():
    coin = m.Binomial(4, 14)
    new, k = coin.predict(coin.exact(), 10, seed=1), np.arange(11)
    np.testing.assert_allclose(new.density(k), stats.betabinom.pmf(k, 10, 5, 11), atol=1e-3)
    events = m.Poisson([3, 5], stats.gamma(2))
    new = events.predict(events.exact(), [1, 2], seed=1)
    np.testing.assert_allclose(new.mean, [10 / 3, 20 / 3], rtol=0.01)
    dice = m.Multinomial([3, 0, 9])
    new = dice.predict(dice.exact(), 5, seed=1)
    assert (new.draws.sum(1) == 5).all()
    expected = stats.dirichlet_multinomial.pmf([1, 0, 4], [4, 1, 10], 5)
    assert new.density([1, 0, 4]) == pytest.approx(expected, rel=0.03)
    mean_model = m.NormalMean(5, 2, stats.norm(0, 3))
    expected = stats.norm(45 / 13, math.sqrt(4 + 36 / 13))
    interval = mean_model.predict(mean_model.exact(), seed=1).interval(0.9)
    np.testing.assert_allclose(interval, expected.interval(0.9), atol=0.2)


@pytest.mark.parametrize(
    "problem",
    [
        m.multimodal.eggbox(),
        m.multimodal.shells(),
        m.multimodal.gaussian_mixture([[-4, 0], [5, 9.8]], [0.3, 0.5], [1, 3]),
    ],
)
def test_multimodal_evidences_match_a_grid(problem):
    u = (np.arange(700) + 0.5) / 700
    z = special.ndtri(np.stack(np.meshgrid(u, u), -1).reshape(-1, 2))
    log_l = Evaluator(problem)(z).log_l
    assert special.logsumexp(log_l) - math.log(len(z)) == pytest.approx(
        problem.exact_log_z, abs=1e-3
    )


def test_user_defined_plugin():
    class WaitingTimes(m.Plugin):
        def __init__(self, times):
            self.times = np.array(times)
            super().__init__({"rate": stats.expon()}, self.times)

        def log_terms(self, p):
            return stats.expon.logpdf(self.times, scale=1 / p["rate"][:, None])

        def conjugate_posterior(self):
            return {"rate": stats.gamma(1 + len(self.times), scale=1 / (1 + self.times.sum()))}

    model = WaitingTimes([1.0, 2.0])
    assert model.exact_log_z == pytest.approx(math.log(2 / 4**3))
    sample_and_check(model, model.exact_log_z)
    assert model.with_priors({"rate": stats.expon(scale=3)}).exact_log_z is None
    with pytest.raises(nk.NestkitError, match="must define predictive"):
        model.predict(model.exact())


def test_a_closed_form_follows_a_change_of_prior():
    model = m.Binomial(4, 14)
    assert model.with_priors({"rate": stats.beta(0.5, 0.5)}).exact_log_z == pytest.approx(
        -3.0328, 1e-4
    )
    with pytest.raises(nk.NestkitError, match="no closed form"):
        model.with_priors({"rate": stats.triang(0.5)}).exact()


def test_pandas_columns_are_taken_in_order_and_copied():
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame({"y": [1, 5], "n": [4, 9]}, index=[7, 3]).astype("Int64")
    model = m.SeparateBinomial(frame["y"], frame[["n"]])
    frame.loc[7, "y"] = pd.NA
    assert model.exact_log_z == pytest.approx(-math.log(50))
    with pytest.raises(nk.NestkitError, match=r"successes.*missing"):
        m.Binomial(frame["y"], frame["n"])


def test_data_frame_columns_are_matched_by_name():
    pd = pytest.importorskip("pandas")
    frame, names = pd.DataFrame(DESIGN, columns=["intercept", "x"]), ["x", "intercept"]
    mean = pd.Series(MEAN, frame.columns)[names]
    cov = pd.DataFrame(COV, frame.columns, frame.columns).loc[names, names]
    model = m.LinearRegression(frame, Y, mean=mean, cov=cov, sd=0.4)
    assert model.exact_log_z == pytest.approx(CLOSED_FORMS[8][1])
    expected = model.predict(model.exact(), DESIGN[:1], seed=1).mean
    for new in (frame[names][:1], frame[names].iloc[0]):
        assert model.predict(model.exact(), new, seed=1).mean == expected
    curve = m.Regression(frame, Y, lambda x, p: x[:, 1], {}, sd=1).curve
    np.testing.assert_array_equal(curve({"nothing": np.zeros(1)}, frame[names]), [X])


def test_unknown_variance_needs_no_covariance_per_draw():
    design = np.random.default_rng(1).normal(size=(80, 60))
    model = m.LinearRegression(design, design[:, 0], cov=1, variance=stats.invgamma(2))
    tracemalloc.start()
    result = model.exact()
    assert tracemalloc.get_traced_memory()[1] < 15 * result.samples.nbytes
    tracemalloc.stop()


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: m.Binomial([1, 9], [5, 5]), r"successes\[1\] = 9 is more than the trials"),
        (lambda: m.Binomial([1, 2], [5, 5, 5]), "trials has length 3, but successes has length 2"),
        (lambda: m.Binomial([1, 2], [5]), "trials has length 1"),
        (lambda: m.Binomial(3.0000001, 5), "3.0000001 is not a count"),
        (lambda: m.LinearRegression({"a": X, "b": [1]}, Y, cov=1, sd=1), "'b' has length 1"),
        (lambda: m.LinearRegression({"a": X * np.nan}, Y, cov=1, sd=1), r"design\['a'\]\[0\]"),
        (lambda: m.Binomial([], []), "successes must hold"),
        (lambda: m.Binomial(0, 5, stats.uniform(0.5, 1)), "between 0 and 1"),
        (lambda: m.Binomial(1, 5, stats.beta(0, 0)), "evidence does not exist"),
        (lambda: m.Poisson([1, -2], stats.expon()), r"counts\[1\] = -2"),
        (lambda: m.Multinomial([1, 2], np.array([0.5, 0.6])), "is not 1"),
        (lambda: m.Multinomial([1, 2], nk.priors.Dirichlet([1, 1, 1])), "shape"),
        (lambda: m.NormalMean([1, np.nan], 1, 0.0), r"y\[1\] = nan is missing"),
        (lambda: m.NormalMean(["a"], 1, 0.0), "y must hold real numbers"),
        (lambda: m.NormalMean(1, 0, 0.0), r"sd\[0\] = 0 must be positive"),
        (lambda: m.HierarchicalNormal(*SCHOOLS, 0.0, stats.norm()), "'tau'"),
        (lambda: m.HierarchicalBinomial(1, 5, {"alpha": 1}), "'beta'"),
        (lambda: m.LinearRegression(DESIGN, Y[:3], cov=1, sd=1), "design has length 7"),
        (lambda: m.LinearRegression(DESIGN, Y, cov=1), "either sd"),
        (lambda: m.Regression(X, Y, lambda x, p: x, {}), "noise once"),
        (lambda: m.Binomial(1, 5).predict(m.Binomial(2, 5).exact()), "not a posterior of this"),
    ],
)
def test_invalid_input_is_refused_by_name(build, cause):
    with pytest.raises(nk.NestkitError, match=cause):
        build()


def test_a_closed_form_may_have_more_parameters_than_a_run():
    counts, alpha = np.arange(300) % 4, np.full(300, 0.5)
    model = nk.models.Multinomial(counts, stats.dirichlet(alpha))
    expected = stats.dirichlet_multinomial(alpha, counts.sum()).logpmf(counts)
    assert model.exact_log_z == pytest.approx(expected)
    with pytest.raises(nk.NestkitError, match="at most 200"):
        nk.sample(model)


@pytest.mark.parametrize(
    "model",
    [
        nk.models.Binomial(10, 10, stats.beta(1e-3, 1e-3)),
        nk.models.Binomial(6, 6, stats.uniform(0.5, 0.5)),
        nk.models.Binomial(3, 5, 0.0),
        nk.models.Poisson([0, 0], stats.gamma(1e-3, scale=1e3)),
        nk.models.Multinomial([5, 0, 0], stats.dirichlet([1e-3] * 3)),
        nk.models.LinearRegression([1, 2, 3], [2, 5, 5], cov=4, variance=stats.invgamma(2)),
    ],
)
def test_exact_log_likelihoods_match_direct_evaluation(model):
    exact = model.exact()
    direct = model.compute_log_likelihood(exact.samples)
    np.testing.assert_allclose(exact.log_likelihoods, direct, atol=1e-8)
