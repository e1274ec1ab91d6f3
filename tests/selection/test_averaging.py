import math

import numpy as np
import pytest
from scipy import stats

import nestkit as nk
from nestkit import models as m

QUIET = {"seed": 1, "progress": False}


def test_an_averaged_prediction_is_the_mixture_of_predictives():
    models = m.point_null(5, 2, 3)
    mixture = nk.average({k: v.exact() for k, v in models.items()}, models)
    weight, slab = 4.827 / 5.827, stats.norm(45 / 13, math.sqrt(4 + 36 / 13))
    new, y = mixture.predict(seed=1), np.linspace(-5, 10, 7)
    expected = weight * slab.pdf(y) + (1 - weight) * stats.norm.pdf(y, 0, 2)
    np.testing.assert_allclose(new.density(y), expected, rtol=0.01)
    assert new.mean == pytest.approx(weight * slab.mean(), abs=0.01)
    bounds = np.array(new.interval(0.8))
    levels = weight * slab.cdf(bounds) + (1 - weight) * stats.norm.cdf(bounds, 0, 2)
    np.testing.assert_allclose(levels, [0.1, 0.9], atol=0.02)
    assert mixture.quantity("mean").summary()["mean"]["mean"] == pytest.approx(new.mean, abs=0.01)
    positive = mixture.quantity(lambda p: p["mean"] == 0).summary()["value"]["mean"]
    assert positive == pytest.approx(1 - weight, abs=1e-4)


def test_averaging_plain_models_with_a_parameter_absent():
    runs = {
        "null": nk.sample(nk.Model(lambda p: stats.norm.logpdf(2.5), {}), **QUIET),
        "free": nk.sample(
            nk.Model(
                lambda p: stats.norm.logpdf(2.5, p["mean"]), {"mean": stats.norm()}, vectorized=True
            ),
            **QUIET,
        ),
    }
    mixture = nk.average(
        runs,
        {
            "null": lambda p, x: stats.norm(0 * x),
            "free": lambda p, x: stats.norm(p["mean"][:, None] * x),
        },
    )
    mean = 1.25 * 3.373 / 4.373
    np.testing.assert_allclose(
        mixture.predict(np.array([1, 2]), seed=1).mean, [mean, 2 * mean], 0.05
    )
    assert mixture.quantity("mean", absent=0).summary()["mean"]["mean"] == pytest.approx(mean, 0.05)
    with pytest.raises(nk.NestkitError, match="absent="):
        mixture.quantity("mean")
    with pytest.raises(nk.NestkitError, match="To predict"):
        nk.average(runs).predict()


def test_dropping_renormalises_but_keeps_the_evidence():
    results = {"a": (0, 0.1), "b": (0, 0.1), "c": (-8, 0.1)}
    mixture = nk.average(results, drop_below=0.01)
    assert (mixture.weights, list(mixture.dropped)) == ({"a": 0.5, "b": 0.5}, ["c"])
    assert mixture.log_z == pytest.approx(math.log((2 + math.exp(-8)) / 3))
    assert "dropped" in str(mixture)


RNG = np.random.default_rng(0)
DOSE = RNG.normal(size=20)
TABLE = {"intercept": 1, "dose": DOSE, "clearance": RNG.normal(-DOSE, 0.02)}
RESPONSE = RNG.normal(2 * DOSE, 0.5)


def build_regression(*names, table=TABLE, is_named=True):
    design = {name: table[name] for name in ("intercept", *names)}
    if not is_named:
        design = np.column_stack(np.broadcast_arrays(*design.values()))
    return m.LinearRegression(design, RESPONSE, cov=9, sd=0.5)


def average_exactly(**models):
    return nk.average({name: model.exact() for name, model in models.items()}, models)


def test_coefficients_are_averaged_by_predictor_name(tmp_path):
    models = {"a": build_regression("dose"), "b": build_regression("clearance", "dose")}
    results = {"a": nk.sample(models["a"], **QUIET), "b": models["b"].exact()}
    nk.save(results["b"], tmp_path / "b.h5")
    mixture = nk.average({**results, "b": nk.load(tmp_path / "b.h5")})
    a, b = (mixture.weights[name] * (r.weights @ r.samples) for name, r in results.items())
    coefficients = mixture.quantity("coefficients", absent=0)
    assert coefficients.names == ["intercept", "dose", "clearance"]
    expected = [a[0] + b[0], a[1] + b[2], b[1]]
    np.testing.assert_allclose(coefficients.weights @ coefficients.samples, expected)
    assert mixture.quantity("dose").summary()["dose"]["mean"] == pytest.approx(expected[1])
    with pytest.raises(nk.NestkitError, match="'a' has no parameter 'clearance'"):
        mixture.quantity("coefficients")


def test_the_same_design_in_another_row_order_is_pooled_by_index():
    design = np.column_stack([np.ones(20), DOSE])
    mixture = average_exactly(
        a=build_regression("dose"), b=m.LinearRegression(design[::-1], RESPONSE[::-1], cov=1, sd=1)
    )
    assert mixture.quantity("coefficients").names == ["coefficients[0]", "coefficients[1]"]


def test_unnamed_or_rescaled_predictors_are_not_pooled():
    unnamed = average_exactly(
        **{name: build_regression(name, is_named=False) for name in ("dose", "clearance")}
    )
    with pytest.raises(nk.NestkitError, match="no names of their own"):
        unnamed.quantity("coefficients")
    with pytest.raises(nk.NestkitError, match="different predictors"):
        unnamed.predict([[1, 2]])
    rescaled = average_exactly(
        a=build_regression("dose"), b=build_regression("dose", table=TABLE | {"dose": 2 * DOSE})
    )
    for name in ("coefficients", "dose"):
        with pytest.raises(nk.NestkitError, match="'dose' has different values"):
            rescaled.quantity(name)


def test_groups_in_different_orders_are_not_pooled():
    results = {}
    for name, successes in {"a": [1, 8], "b": [8, 1]}.items():
        model = m.SeparateBinomial(successes, 9, integrate=False)
        results[name] = nk.sample(model, target_error=0.1, **QUIET)
    with pytest.raises(nk.NestkitError, match="list groups in one order"):
        nk.average(results).quantity("rate")


def test_predictions_match_columns_by_name():
    models = {name: build_regression(name) for name in ("dose", "clearance")}
    mixture = average_exactly(**models)
    prediction = mixture.predict({"clearance": [3], "dose": [1], "intercept": 1}, seed=1)
    for name, row in {"dose": [1, 1], "clearance": [1, 3]}.items():
        expected = mixture.comparison.results[name].samples.mean(0) @ row
        assert prediction.parts[name].mean == pytest.approx(expected, abs=0.01)
    with pytest.raises(nk.NestkitError, match="no column 'clearance'"):
        mixture.predict({"dose": [1], "intercept": 1})
    with pytest.raises(nk.NestkitError, match="other data than its model"):
        nk.average(mixture.comparison.results, dict.fromkeys(models, models["dose"])).predict()


def test_a_constant_predictive_may_have_as_many_points_as_draws():
    mixture = nk.average({"a": m.NormalMean(1, 1, 0.0).exact()}, {"a": lambda p, x: stats.norm(x)})
    np.testing.assert_allclose(mixture.predict(np.arange(50), n=50).mean, np.arange(50), atol=1e-9)


def test_oversize_requests_are_refused():
    model = m.SeparateBinomial(np.ones(10**4), 2)
    result = model.exact()
    for request in (
        lambda: result.draw(10**13),
        lambda: model.groups(result, n=10**8),
        lambda: model.predict(result, np.ones(10**5), n=10**7),
    ):
        with pytest.raises(nk.NestkitError, match="GB of memory"):
            request()
