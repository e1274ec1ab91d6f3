import numpy as np
import pytest
import statsmodels.api as sm
from arviz_stats.base import array_stats
from scipy import stats

import nestkit as nk
from nestkit import criteria
from nestkit.results.posterior import Posterior

RNG = np.random.default_rng(3)
X = np.column_stack([np.ones(60), RNG.normal(size=(60, 2)) @ [[1, 0.6], [0, 0.8]]])
Y = X @ [1.0, 2.0, 0.15] + RNG.normal(size=60)


def terms(p):
    return stats.norm.logpdf(Y, p["b"] @ X.T, p["sd"][:, None])


def build_regression(sd, **options):
    priors = {"b": nk.priors.IID(stats.norm(0, 10), 3), "sd": sd}
    return nk.Model(terms, priors, vectorized=True, pointwise=True, **options)


@pytest.fixture(scope="module")
def known_noise():
    model = build_regression(1.0, derived={"total": lambda p: p["b"].sum(-1)})
    return model, nk.sample(model, seed=1)


def compute_exact_posterior(rows=slice(None)):
    cov = np.linalg.inv(X[rows].T @ X[rows] + np.eye(3) / 100)
    return cov @ X[rows].T @ Y[rows], cov


def test_aic_and_bic_match_statsmodels_on_a_logistic_regression():
    outcomes = (Y > 1).astype(float)
    model = nk.Model(
        lambda b: -np.logaddexp(0, (1 - 2 * outcomes) * (b @ X.T)),
        lambda u: 40 * u - 20,
        3,
        vectorized=True,
        pointwise=True,
    )
    reference, fit = sm.Logit(outcomes, X).fit(disp=0), criteria.maximum_likelihood(model)
    assert not fit.warnings
    assert fit.theta == pytest.approx(reference.params, abs=1e-4)
    assert criteria.aic(model, fit).value == pytest.approx(reference.aic, abs=1e-6)
    assert criteria.bic(model, fit).value == pytest.approx(reference.bic, abs=1e-6)
    assert criteria.aicc(model, fit).value == pytest.approx(reference.aic + 24 / 56, abs=1e-6)


def test_free_noise_adds_one_parameter_to_statsmodels_ols():
    aic = criteria.aic(build_regression(stats.loguniform(0.1, 10)))
    assert float(aic) == pytest.approx(sm.OLS(Y, X).fit().aic + 2, abs=1e-6)


def test_only_free_parameters_count(known_noise):
    assert criteria.aic(*known_noise).parameters == 3
    fit = criteria.maximum_likelihood(nk.models.Multinomial([5, 3, 2]))
    assert fit.n_free == 2
    assert fit.parameters["shares"] == pytest.approx([0.5, 0.3, 0.2], abs=1e-5)


def test_map_is_in_the_parameters_own_coordinates():
    model = nk.models.Binomial(4, 14, stats.beta(3, 2))
    assert criteria.maximum_a_posteriori(model).parameters["rate"] == pytest.approx(6 / 17, 1e-5)


def test_fit_finds_highest_mode_with_little_mass():
    model = nk.models.multimodal.gaussian_mixture([[-4, 0], [4, 1]], [1.0, 0.1], [9, 1])
    fit = criteria.maximum_likelihood(model, nk.sample(model, seed=1))
    assert fit.theta == pytest.approx([4, 1], abs=1e-4)


def test_fit_ignores_informative_prior():
    model = nk.models.NormalMean([12.0], 3.0, stats.norm(0, 1))
    assert criteria.maximum_likelihood(model).parameters["mean"] == pytest.approx(12, abs=1e-3)


def test_maximum_on_boundary_is_reached_and_flagged():
    model = nk.models.Binomial(0, 30)
    fit = criteria.maximum_likelihood(model)
    assert fit.log_likelihood == pytest.approx(0, abs=1e-4)
    assert "edge" in criteria.aic(model, fit).warnings[0]
    with pytest.raises(nk.NestkitError, match="smooth maximum"):
        criteria.tic(model, fit)


@pytest.mark.parametrize("distribution, kurtosis", [(stats.norm(), 3), (stats.uniform(), 1.8)])
def test_tic_trace_matches_kurtosis(distribution, kurtosis):
    y = distribution.rvs(2000, random_state=1)
    model = nk.Model(
        lambda p: -0.5 * ((y - p[:, :1]) / p[:, 1:]) ** 2 - np.log(p[:, 1:]),
        lambda u: 2 * u - [1, -0.1],
        2,
        vectorized=True,
        pointwise=True,
    )
    trace = criteria.tic(model, nk.sample(model, seed=1, target_error=0.3)).parameters
    assert trace == pytest.approx((1 + stats.kurtosis(y, fisher=False)) / 2, abs=1e-3)
    assert trace == pytest.approx((1 + kurtosis) / 2, abs=0.15)


def test_fic_matches_least_squares_in_closed_form(known_noise):
    model, run = known_noise
    new = np.array([1, 0.5, -1.0])
    table = criteria.fic(model, lambda p: p["b"] @ new, {"b[1]": 0, "b[2]": 0}, run)
    wide = new @ np.linalg.pinv(X)
    for name, kept in {
        "(none)": [0],
        "b[1]": [0, 1],
        "b[2]": [0, 2],
        "b[1] + b[2]": [0, 1, 2],
    }.items():
        narrow = new[kept] @ np.linalg.pinv(X[:, kept])
        squared_bias = ((narrow - wide) @ Y) ** 2 - np.square(narrow - wide).sum()
        assert table[name]["estimate"] == pytest.approx(narrow @ Y, abs=1e-5)
        assert table[name]["unbiased FIC"] == pytest.approx(narrow @ narrow + squared_bias, 1e-4)
        assert table[name]["FIC"] == pytest.approx(narrow @ narrow + max(squared_bias, 0), 1e-4)
    risks = [row["FIC"] for row in table.rows.values()]
    assert risks == sorted(risks)


def test_fic_refits_each_submodel():
    model = build_regression(stats.loguniform(0.1, 10))
    table = criteria.fic(model, lambda p: p["sd"], {"b": 0})
    assert table["(none)"]["estimate"] == pytest.approx(np.sqrt(np.mean(Y**2)), 1e-4)


def test_dic_waic_and_loo_match_the_exact_posterior(known_noise):
    mean, cov = compute_exact_posterior()
    leverages, residuals = np.einsum("ij,jk,ik->i", X, cov, X), Y - X @ mean
    dic = -2 * stats.norm.logpdf(residuals).sum() + 2 * leverages.sum()
    fitted = stats.norm.logpdf(residuals, 0, np.sqrt(1 + leverages))
    waic = -2 * (fitted - leverages**2 / 2 - residuals**2 * leverages).sum()
    left_out = stats.norm.logpdf(residuals / (1 - leverages), 0, (1 - leverages) ** -0.5)
    assert criteria.dic(*known_noise).value == pytest.approx(dic, abs=0.3)
    assert criteria.waic(*known_noise).value == pytest.approx(waic, abs=0.3)
    loo = criteria.loo(*known_noise)
    assert loo.reliable and loo.elpd == pytest.approx(left_out.sum(), abs=0.15)


def test_loo_matches_arviz_on_the_same_draws(known_noise):
    b = np.random.default_rng(0).multivariate_normal(*compute_exact_posterior(), (4, 500))
    elpd, shapes, _ = array_stats.loo(stats.norm.logpdf(Y, b @ X.T), chain_axis=0, draw_axis=1)
    actual = criteria.loo(known_noise[0], {"b": b})
    assert -actual.pointwise / 2 == pytest.approx(elpd)
    assert actual.pareto_k == pytest.approx(shapes)


def test_draw_weights_do_not_inflate_pareto_k(known_noise):
    model, rng = known_noise[0], np.random.default_rng(0)
    b = rng.multivariate_normal(*compute_exact_posterior(), 8000)
    weights = np.where(rng.random(8000) < 0.01, rng.uniform(1, 8, 8000), rng.uniform(1, 1.1, 8000))
    draws = Posterior(
        shapes=model.shapes, samples=model.complete_theta(b), log_weights=np.log(weights)
    )
    loo = criteria.loo(model, draws)
    assert loo.reliable and loo.value == pytest.approx(criteria.loo(model, {"b": b}).value, abs=0.3)


def test_loo_with_a_discrete_parameter_matches_the_exact_sum():
    counts, rates = [1, 2, 3, 2], np.arange(1, 6)
    model = nk.Model(
        lambda p: stats.poisson.logpmf(counts, p["rate"][:, None]),
        {"rate": stats.randint(1, 6)},
        vectorized=True,
        pointwise=True,
    )
    terms = stats.poisson.pmf(counts, rates[:, None])
    posterior = terms.prod(1) / terms.prod(1).sum()
    for seed in range(3):
        draws = np.random.default_rng(seed).choice(rates, 4000, p=posterior)
        loo = criteria.loo(model, {"rate": draws})
        assert loo.elpd == pytest.approx(-np.log(posterior @ (1 / terms)).sum(), abs=0.1)


def test_float32_likelihood_has_smooth_maximum():
    model = nk.Model(
        lambda x: np.float32(-1000 - 50 * np.square(x - 0.4).sum(1)),
        lambda u: u,
        3,
        vectorized=True,
    )
    aic = criteria.aic(model)
    assert aic.reliable and aic.value == pytest.approx(2006, abs=0.01)


def test_loo_flags_influential_observation():
    model = nk.models.NormalMean([0.0, 0.1, 9.0], [5, 5, 0.1], stats.norm(0, 10))
    assert "index 2" in criteria.loo(model, model.exact()).warnings[0]


def test_pareto_k_limit_depends_on_draw_count():
    y = np.array([0.1, -0.4, 0.3, 0.8, -0.9, 0.2, 5.0])
    model = nk.models.NormalMean(y, 1.0, stats.norm(0, 10))
    posterior = stats.norm(y.sum() / 7.01, 7.01**-0.5)
    draws = posterior.ppf(np.random.default_rng(0).permutation(np.arange(0.005, 1, 0.01)))
    loo = criteria.loo(model, {"mean": draws})
    assert 0.5 < loo.pareto_k.max() < 0.7 and loo.warnings[0].code == "high_pareto_k"


def test_loo_keeps_tiny_last_component_of_simplex():
    model = nk.Model(
        lambda p: p["log_w"][:, [0, 0, 1]] + 0 * p["log_w"][:, 2:],
        {"w": nk.priors.Dirichlet([5, 5, 0.1]), "log_w": lambda p: np.log(p["w"])},
        vectorized=True,
        pointwise=True,
    )
    draws = np.random.default_rng(1).dirichlet([7, 6, 0.1], 4000)
    expected = 2 * np.log(6 / 12.1) + np.log(5 / 12.1)
    assert criteria.loo(model, {"w": draws}).elpd == pytest.approx(expected, abs=0.03)


def test_missing_input_errors_name_argument(known_noise):
    model = nk.Model(lambda x: -(x[0] ** 2), lambda u: 4 * u - 2, 1)
    for criterion, missing in [
        (criteria.bic, "n="),
        (criteria.tic, "pointwise=True"),
        (criteria.maximum_a_posteriori, "log_prior"),
        (lambda m: criteria.loo(m, {}), "pointwise=True"),
        (lambda m: criteria.fic(m, sum, {"slope": 0}), "slope"),
        (lambda m: criteria.aic(m, known_noise[1]), "run of this model"),
        (lambda m: criteria.aicc(m, n=2), "more than 2"),
    ]:
        with pytest.raises(nk.NestkitError, match=missing):
            criterion(model)
    assert criteria.bic(model, n=20).value == pytest.approx(np.log(20), abs=1e-8)


def test_table_lists_every_criterion_and_evidence(known_noise):
    model, run = known_noise
    fixed = nk.Model(terms, {"b": np.zeros(3), "sd": 1.0}, vectorized=True, pointwise=True)
    summed = nk.Model(lambda p: stats.norm.logpdf(Y, p["a"]).sum(), {"a": 1.0})
    table = criteria.table({"line": model, "fixed": fixed, "summed": summed}, {"line": run}, seed=1)
    deviance = -2 * stats.norm.logpdf(Y).sum()
    values = [value for column, value in table["fixed"].items() if column.endswith("↓")]
    assert values == pytest.approx([deviance] * 7)
    assert table["line"]["ln Z ↑"] == run.log_z
    assert "LOO ↓" not in table["summed"]
    assert "Best by ln Z, AIC, DIC: line" in str(table) and "pointwise=True" in str(table)


def test_table_rejects_models_of_different_data():
    with pytest.raises(nk.NestkitError, match="different data"):
        criteria.table({"a": nk.models.Binomial(3, 10), "b": nk.models.Binomial(4, 10)})
