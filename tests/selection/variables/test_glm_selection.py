import numpy as np
import pytest
from scipy import special, stats

import nestkit as nk

ROW_COUNT = 16  # few enough for Laplace's method alone to be visibly wrong
RNG = np.random.default_rng(1)
X = RNG.normal(size=(2, ROW_COUNT))
DESIGN = {"a": X[0], "b": X[1]}
SIZES = RNG.integers(1, 4, ROW_COUNT)
RESPONSES = {
    "binomial": RNG.binomial(SIZES, special.expit(1.5 * X[0] + 0.6 * X[1] - 0.5)),
    "poisson": RNG.poisson(SIZES * np.exp(0.7 * X[0] + 0.3 * X[1] - 1)),
}


def integrate_on_grid(family, y, sizes, columns, prior, extent=2.4):
    """Return the evidence and the posterior means of the slopes."""
    axis = 1.5 * np.sinh(np.linspace(-extent, extent, 41 if len(columns) > 1 else 81))
    points, steps = (
        np.stack(np.meshgrid(*[values] * (len(columns) + 1)), -1).reshape(-1, len(columns) + 1)
        for values in (axis, np.gradient(axis))
    )
    rate, centred = y.sum() / sizes.sum(), columns - (columns @ sizes / sizes.sum())[:, None]
    predictor = points[:, :1] + points[:, 1:] @ centred
    if family == "binomial":
        log_likelihoods = predictor @ y - np.log1p(np.exp(predictor)) @ sizes
        g, weights = sizes.sum(), sizes * rate * (1 - rate)
    else:
        log_likelihoods = predictor @ y - np.exp(predictor) @ sizes
        g, weights = len(y), sizes * rate
    masses = np.exp(log_likelihoods) * steps.prod(1)
    if len(columns):
        covariance = g * np.linalg.inv(centred * weights @ centred.T)
        cauchy, normal = (
            stats.multivariate_t(None, covariance),
            stats.multivariate_normal(None, covariance),
        )
        masses *= (cauchy if prior == "jzs" else normal).pdf(points[:, 1:])
    return masses.sum(), masses @ points[:, 1:] / masses.sum()


@pytest.mark.parametrize("prior", ["jzs", "g"])
@pytest.mark.parametrize("family", RESPONSES)
def test_selection_matches_grid_integration(family, prior):
    y, subsets = RESPONSES[family], {(): [], ("a",): [0], ("b",): [1], ("a", "b"): [0, 1]}
    fits = {names: integrate_on_grid(family, y, SIZES, X[i], prior) for names, i in subsets.items()}
    total = sum(evidence for evidence, _ in fits.values())
    size_option = {"trials" if family == "binomial" else "exposure": SIZES}
    selection = nk.select_variables(DESIGN, y, family=family, prior=prior, seed=1, **size_option)
    assert selection.reliable
    for model in selection.best_models:
        evidence, odds = fits[model.names][0], model.bayes_factor
        assert abs(odds.log_value - np.log(evidence / fits[()][0])) <= 4 * odds.log_error <= 0.04
        assert abs(model.probability - evidence / total) <= 4 * model.probability_error
    for name in DESIGN:
        expected = sum(fit[0] for names, fit in fits.items() if name in names) / total
        error = selection.inclusion_probability_errors[name]
        assert abs(selection.inclusion_probabilities[name] - expected) <= 4 * error < 0.02
    mean = sum(evidence * means[0] for names, (evidence, means) in fits.items() if "a" in names)
    coefficient = selection.coefficients["a"]
    assert coefficient["mean"] == pytest.approx(mean / total, abs=0.06 * coefficient["sd"])


def test_separated_responses_match_grid_integration_where_laplace_fails():
    y, sizes = 1 * (X[0] > 0), np.ones(ROW_COUNT)
    evidences = [integrate_on_grid("binomial", y, sizes, X[i], "g", 4)[0] for i in ([], [0])]
    odds = nk.select_variables(DESIGN, y, family="binomial", prior="g", seed=1).get_bayes_factor(
        "a"
    )
    assert abs(odds.log_value - np.log(evidences[1] / evidences[0])) <= 4 * odds.log_error


def test_level_without_successes_matches_quadrature():
    """The slope's posterior has the Cauchy tail of its prior."""
    is_exposed, y = np.arange(40) < 10, np.arange(40) >= 25
    axis = np.arange(-12, 4, 0.02)
    exposed, unexposed = -3 - np.sinh(-axis)[:, None], np.linspace(-3, 3, 61)  # the log odds
    likelihoods = (
        special.expit(-exposed) ** 10 * (special.expit(unexposed) * special.expit(-unexposed)) ** 15
    )
    prior = stats.cauchy.pdf(exposed - unexposed, 0, (15 / 40 * 25 / 40 * 0.25 * 0.75) ** -0.5)
    expected = np.cosh(axis) @ (likelihoods * prior).sum(1) * 0.02 * 0.1 / special.beta(15, 25)
    selection = nk.select_variables({"exposed": is_exposed}, y, family="binomial", seed=1)
    odds = selection.get_bayes_factor("exposed")
    assert selection.reliable and abs(odds.log_value - np.log(expected)) < 4 * odds.log_error


def test_complete_separation_under_the_jzs_prior_is_flagged():
    """Its evidence is infinite."""
    selection = nk.select_variables({"a": X[0], "b": X[1]}, X[0] > 0, family="binomial", seed=1)
    assert not selection.reliable and "separate the responses" in selection.warnings[0]


def test_mcmc_matches_enumeration():
    rng = np.random.default_rng(2)
    x = rng.normal(size=(5, 80))
    design = dict(zip("abcde", x)) | {"twin": x[0] + 0.05 * rng.normal(size=80)}
    design["site"] = rng.choice(list("pqr"), 80)
    y = rng.poisson(np.exp(x[0] + 0.2 * x[1] + 0.3 * (design["site"] == "q")))
    exact = nk.select_variables(design, y, family="poisson", seed=1)
    sampled = nk.select_variables(
        design, y, family="poisson", method="mcmc", target_error=0.015, max_steps=50_000, seed=1
    )
    assert sampled.reliable  # overestimated rates would trap the chains
    for name, error in sampled.inclusion_probability_errors.items():
        expected = exact.inclusion_probabilities[name]
        assert sampled.inclusion_probabilities[name] == pytest.approx(
            expected, abs=4 * error + 1e-4
        )


def test_predicted_counts_scale_with_exposure():
    y = RESPONSES["poisson"]
    selection = nk.select_variables(DESIGN, y, family="poisson", exposure=SIZES, seed=1)
    total = selection.predict(DESIGN, size=100 * SIZES, seed=1).mean.sum()
    assert total == pytest.approx(100 * y.sum(), 0.03)  # exact under a flat prior on the intercept


@pytest.mark.parametrize(
    ("family", "y", "cause"),
    [
        ("binomial", SIZES, r"y\[\d+\] = [23] is more than trials"),
        ("binomial", 0 * SIZES + 1, "no failures"),
        ("poisson", SIZES / 2, "is not a count"),
        ("poisson", 0 * SIZES, "no counts above zero"),
        ("gamma", SIZES, "family must be one of"),
    ],
)
def test_invalid_response_is_named(family, y, cause):
    with pytest.raises(nk.NestkitError, match=cause):
        nk.select_variables(DESIGN, y, family=family)
