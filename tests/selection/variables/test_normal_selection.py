import itertools

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, special

import nestkit as nk

ROW_COUNT = 40
RNG = np.random.default_rng(0)
BASE = RNG.normal(size=(6, ROW_COUNT))
DESIGN = {
    "dose": 50 + 10 * BASE[0],
    "age": BASE[1] + BASE[0],
    "site": np.resize(["north", "south", "west"], ROW_COUNT),
    "mass": 1e-3 * BASE[2],
    "spline": BASE[3:5].T,
}
Y = 3 + 0.7 * BASE[0] + 0.3 * BASE[2] + 0.6 * (DESIGN["site"] == "west") + BASE[5]


def fit_least_squares(design, y, names):
    """Return 1 - R², the slopes and the columns. Factors drop their last level, not their first."""
    blocks = [np.asarray(design[name]).reshape(len(y), -1) for name in names]
    blocks = [b == np.unique(b)[:-1] if b.dtype.kind == "U" else b for b in blocks]
    columns = np.column_stack([np.ones(len(y)), *blocks])
    slopes = np.linalg.lstsq(columns, y)[0]
    return np.var(y - columns @ slopes) / np.var(y), slopes[1:], columns[:, 1:]


def compute_log_factor(design, y, names, prior="jzs", scale=1.0, g=None):
    residual, slopes, _ = fit_least_squares(design, y, names)
    n, size = len(y), len(slopes)

    def compute_given_g(g):
        return (n - 1 - size) / 2 * np.log1p(g) - (n - 1) / 2 * np.log1p(g * residual)

    if prior == "g":
        return compute_given_g(g or n)
    log_g, b = np.linspace(-20, 80, 2001), n * scale**2 / 2
    terms = compute_given_g(np.exp(log_g)) + 0.5 * (np.log(b / np.pi) - log_g) - b * np.exp(-log_g)
    return terms.max() + np.log(integrate.simpson(np.exp(terms - terms.max()), x=log_g))


def enumerate_probabilities(design, y, shapes=None, always=(), max_size=np.inf, **prior):
    free, log_weights = [name for name in design if name not in always], {}
    for count in range(min(len(free), max_size) + 1):
        log_prior = (
            special.betaln(shapes[0] + count, shapes[1] + len(free) - count) if shapes else 0
        )
        for subset in itertools.combinations(free, count):
            names = tuple(name for name in design if name in subset or name in always)
            log_weights[names] = log_prior + compute_log_factor(design, y, names, **prior)
    return dict(zip(log_weights, special.softmax(list(log_weights.values()))))


def sum_inclusion(design, probabilities):
    return {name: sum(p for names, p in probabilities.items() if name in names) for name in design}


def assert_within_errors(sampled, exact):
    for name, error in sampled.inclusion_probability_errors.items():
        expected = exact.inclusion_probabilities[name]
        assert sampled.inclusion_probabilities[name] == pytest.approx(
            expected, abs=4 * error + 1e-4
        )
    best = {model.names: model.probability for model in exact.best_models}
    for model in sampled.best_models[:3]:
        assert model.probability == pytest.approx(
            best[model.names], abs=4 * model.probability_error + 1e-3
        )
    assert sampled.reliable


@pytest.mark.parametrize(
    ("prior", "space", "shapes"),
    [
        ({}, {}, None),
        ({"scale": 0.02}, {"model_prior": "beta-binomial"}, (1, 1)),
        ({"prior": "g"}, {"always": ["site", "age"]}, None),
        (
            {"prior": "g", "g": 5},
            {"model_prior": ("beta-binomial", 2, 7), "always": ["mass"]},
            (2, 7),
        ),
    ],
)
def test_enumeration_matches_brute_force(prior, space, shapes):
    selection = nk.select_variables(DESIGN, Y, **prior, **space)
    expected = enumerate_probabilities(DESIGN, Y, shapes, space.get("always", ()), **prior)
    assert selection.inclusion_probabilities == pytest.approx(sum_inclusion(DESIGN, expected), 1e-6)
    ranking = sorted(expected, key=expected.get, reverse=True)[:10]
    assert [model.names for model in selection.best_models] == ranking
    for model in selection.best_models:
        assert model.probability == pytest.approx(expected[model.names], 1e-6)
        log_factor = compute_log_factor(DESIGN, Y, model.names, **prior)
        assert selection.get_bayes_factor(model.names).log_value == pytest.approx(
            log_factor, abs=1e-7
        )


def test_more_columns_than_rows_gives_saturated_models_zero_probability():
    design, y = dict(enumerate(RNG.normal(size=(8, 6)))), RNG.normal(size=6)
    selection = nk.select_variables(design, y, prior="g")
    expected = sum_inclusion(design, enumerate_probabilities(design, y, max_size=4, prior="g"))
    assert selection.inclusion_probabilities == pytest.approx(expected, 1e-6)
    assert "over 4 columns have zero" in str(selection)
    sampled = nk.select_variables(design, y, prior="g", method="mcmc", target_error=0.02, seed=1)
    assert_within_errors(sampled, selection)
    with pytest.raises(nk.NestkitError, match="no residual degree of freedom"):
        selection.get_bayes_factor(range(5))


def test_nearly_exact_fit_keeps_its_digits():
    design = dict(zip("abc", BASE))
    y = BASE[0] + 1e-8 * (BASE[5] + 3 * BASE[1])
    expected = sum_inclusion(design, enumerate_probabilities(design, y))
    assert nk.select_variables(design, y).inclusion_probabilities == pytest.approx(expected, 1e-4)


@given(st.permutations(list(DESIGN)), st.sampled_from([1e-200, 1.0, 1e200]), st.floats(-1e7, 1e7))
def test_probabilities_do_not_depend_on_column_order_or_units(names, unit, offset):
    design = {name: DESIGN[name] for name in names} | {"dose": unit * (DESIGN["dose"] + offset)}
    actual = nk.select_variables(design, Y / unit, prior="g").inclusion_probabilities
    assert actual == pytest.approx(
        nk.select_variables(DESIGN, Y, prior="g").inclusion_probabilities
    )


def test_mcmc_matches_enumeration_with_groups_and_near_duplicates():
    """The twins are so significant that only a swap moves a chain from one to the other."""
    rng = np.random.default_rng(3)
    x, noise = rng.normal(size=(6, 300)), rng.normal(size=(2, 300))
    design = dict(zip("abcdef", x)) | {"twin": x[0] + 0.012 * noise[0]}
    design["site"] = rng.choice(list("pqrs"), 300)
    y = 9 * x[0] + 0.05 * noise[0] + 0.15 * x[1] + 0.5 * (design["site"] == "q") + noise[1]
    options = {"always": "f", "model_prior": "beta-binomial"}
    sampled = nk.select_variables(design, y, method="mcmc", target_error=0.015, seed=1, **options)
    assert 0.1 < sampled.inclusion_probabilities["twin"] < 0.9
    assert_within_errors(sampled, nk.select_variables(design, y, **options))


def test_mcmc_finds_columns_that_matter_only_together():
    rng = np.random.default_rng(4)
    x = rng.normal(size=(28, 200))
    x[3] = x[:3].sum(0) + 0.001 * x[3]
    y = 1000 * (x[3] - x[:3].sum(0)) + rng.normal(size=200)
    options = {"prior": "g", "g": 1e6, "model_prior": "beta-binomial", "target_error": 0.02}
    selection = nk.select_variables(dict(enumerate(x)), y, seed=1, **options)
    assert selection.method.startswith("MCMC") and selection.reliable
    assert selection.best_models[0].names == (0, 1, 2, 3)
    assert min(selection.inclusion_probabilities[index] for index in range(4)) > 0.999


def test_diffuse_posterior_has_the_right_best_model_probability():
    """With a tiny g all 2^40 models are equally probable, and none is visited twice."""
    x = np.random.default_rng(5).normal(size=(41, 60))
    selection = nk.select_variables(dict(enumerate(x[1:])), x[0], prior="g", g=1e-6, seed=1)
    assert selection.best_models[0].probability == pytest.approx(2.0**-40, 0.01)


def test_unconverged_chains_are_flagged():
    selection = nk.select_variables(
        DESIGN, Y, method="mcmc", target_error=1e-4, max_steps=1, seed=1
    )
    assert [warning.code for warning in selection.warnings] == ["not_converged"]
    assert not selection.reliable and "The chains disagree" in str(selection)


def test_coefficients_and_predictions_match_the_closed_form():
    design = {name: DESIGN[name] for name in ("dose", "age", "mass")}
    new_row = {"mass": [0.002], "dose": [70.0], "age": [-1.0]}
    means, squares = dict.fromkeys(design, 0.0), dict.fromkeys(design, 0.0)
    for names, probability in enumerate_probabilities(design, Y, prior="g", g=4).items():
        residual, slopes, columns = fit_least_squares(design, Y, names)
        noise = ROW_COUNT * Y.var() * (1 + 4 * residual) / 5 / (ROW_COUNT - 3)
        centred = columns - columns.mean(0)
        variances = 0.8 * noise * np.linalg.inv(centred.T @ centred).diagonal()
        for name, slope, variance in zip(names, 0.8 * slopes, variances):
            means[name] += probability * slope
            squares[name] += probability * (slope**2 + variance)
    selection = nk.select_variables(pd.DataFrame(design), Y, prior="g", g=4, seed=1)
    for name, mean in means.items():
        sd = np.sqrt(squares[name] - mean**2)
        assert selection.coefficients[name]["mean"] == pytest.approx(mean, abs=0.04 * sd)
        assert selection.coefficients[name]["sd"] == pytest.approx(sd, 0.04)
    expected = Y.mean() + sum(means[k] * (new_row[k][0] - design[k].mean()) for k in design)
    prediction = selection.predict(new_row, seed=1)
    assert prediction.mean == pytest.approx([expected], abs=0.06 * prediction.sd[0])


def test_factor_levels_name_coefficients_and_new_rows():
    frame = pd.DataFrame(
        {"site": pd.Categorical(DESIGN["site"], ["west", "unused", "south", "north"])}
    )
    frame["batch"] = np.resize([10, 2], ROW_COUNT)
    selection = nk.select_variables(
        frame, 50 * (frame["site"] == "north") + BASE[5], factors="batch"
    )
    assert list(selection.coefficients)[1:-1] == ["site[south]", "site[north]", "batch[10]"]
    prediction = selection.predict({"site": ["north", "west"], "batch": [2, 2]})
    assert prediction.mean == pytest.approx([50, 0], abs=1.5)
    with pytest.raises(nk.NestkitError, match="'site' has the unknown level 'east'"):
        selection.predict({"site": ["east"], "batch": [2]})


def test_plot_shows_the_highest_probabilities_under_literal_names():
    selection = nk.select_variables({"$dose_": DESIGN["dose"], "age": BASE[1], "z": BASE[3]}, Y)
    figure = nk.plots.inclusion(selection, max_rows=2)
    expected = sorted(selection.inclusion_probabilities.values(), reverse=True)[:2]
    assert [bar.get_width() for bar in figure.axes[0].patches] == expected
    assert figure.axes[0].get_yticklabels()[0].get_text() == "$dose_"
    plt.close(figure)


def replace_first(values, replacement):
    return [replacement, *values[1:]]


@pytest.mark.parametrize(
    ("extra_column", "cause"),
    [
        (replace_first(BASE[5], np.nan), r"'extra'\[0\] = nan is missing"),
        (replace_first(BASE[5], None), r"'extra'\[0\] = nan is missing"),
        (replace_first(BASE[5], "n.d."), "'extra' holds numbers and text, such as 'n.d.'"),
        (replace_first(DESIGN["site"], None), r"'extra'\[0\] = None is missing"),
        (pd.array(replace_first([1] * ROW_COUNT, None), "Int64"), "'extra' has masked values"),
        (np.full(ROW_COUNT, 0.1), "'extra' is constant"),
        (["a"] * ROW_COUNT, "'extra' is constant"),
        (BASE[1], r"\['dose', 'age', 'extra'\] are collinear"),
        (DESIGN["site"] == "north", r"\['site', 'extra'\] are collinear"),
        ([f"id{index}" for index in range(ROW_COUNT)], "'extra' has 40 levels in 40 rows"),
        (2 * Y - BASE[2], r"exact linear function of the columns \['mass', 'extra'\]"),
        (BASE[5, :-1], "'extra' has length 39, but y has length 40"),
        (np.arange(ROW_COUNT).astype("datetime64[D]"), "'extra' holds dates"),
    ],
)
def test_invalid_column_is_named(extra_column, cause):
    with pytest.raises(nk.NestkitError, match=cause):
        nk.select_variables(DESIGN | {"extra": extra_column}, Y)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"y": np.ones(ROW_COUNT)}, "y is constant"),
        ({"design": BASE.T}, "dict of named columns"),
        ({"design": pd.DataFrame(BASE[:2].T, columns=["a", "a"])}, "'a' is used twice"),
        ({"design": pd.DataFrame(BASE[:2].T), "y": pd.Series(Y)[::-1]}, "different orders"),
        ({"design": {"a": [1, 2, 4], "b": [1, 0, 1], "c": [2, 4, 8]}, "y": [1, 3, 2]}, "'a', 'c'"),
        ({"always": "height"}, "always has 'height'"),
        ({"g": 10}, 'g only to prior="g"'),
        ({"model_prior": "flat"}, "model_prior must be"),
        ({"trials": 3}, "trials applies only"),
    ],
)
def test_invalid_argument_is_named(options, cause):
    with pytest.raises(nk.NestkitError, match=cause):
        nk.select_variables(**{"design": DESIGN, "y": Y} | options)
