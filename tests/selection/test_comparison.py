import math
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import nestkit as nk
from nestkit import models as m

QUIET = {"seed": 1, "progress": False}


def compute_odds(value, error=0.0):
    return nk.compare({"a": (math.log(value), error), "b": (0, 0)}).bayes_factor("a", "b")


def build_estimate(log_z, **fields):
    return nk.Estimate(log_z=log_z, log_z_error=0.01, method="test", **fields)


def test_probabilities_are_proportional_to_evidences():
    evidences = {"a": 0.00038832, "b": 0.00008302, "c": 0.00055191}
    result = nk.compare({name: (math.log(z), 0.01) for name, z in evidences.items()})
    assert [round(p, 2) for p in result.probabilities.values()] == [0.38, 0.08, 0.54]
    assert result.ranking == ["c", "a", "b"]
    assert result.log_z == pytest.approx(math.log(sum(evidences.values()) / 3))


def test_bayes_factor_and_odds_for_six_heads():
    models = {"biased": m.Binomial(6, 6, stats.uniform(0.5, 0.5)), "fair": m.Binomial(6, 6, 0.5)}
    result = nk.compare({k: v.exact() for k, v in models.items()}, {"biased": 1, "fair": 99})
    factor = result.bayes_factor("biased", "fair")
    assert (factor.value, factor.verdict) == (pytest.approx(127 / 7), "strong")
    assert result.posterior_odds("biased", "fair").value == pytest.approx(127 / 7 / 99)
    assert result.prior_odds("fair", "biased").value == pytest.approx(99)
    assert (result.best, float(factor)) == ("fair", factor.value)
    runs = nk.compare({k: nk.sample(v, **QUIET) for k, v in models.items()})
    assert runs.bayes_factor("biased", "fair").verdict == "strong"


def test_errors_match_a_simulation():
    log_z, errors = np.array([0, 0.5, -1]), np.array([0.05, 0.02, 0.1])
    result = nk.compare(dict(zip("abc", zip(log_z, errors))), {"a": 2, "b": 1, "c": 1})
    joint = np.exp(np.random.default_rng(1).normal(log_z, errors, (50_000, 3))) * [0.5, 0.25, 0.25]
    spread = (joint / joint.sum(1, keepdims=True)).std(0)
    np.testing.assert_allclose(list(result.probability_errors.values()), spread, rtol=0.02)
    assert result.log_z_error == pytest.approx(np.log(joint.sum(1)).std(), rel=0.02)
    assert result.bayes_factor("a", "c").log_error == pytest.approx(math.hypot(0.05, 0.1))
    assert result.bayes_factor("a", "a").log_error == 0


@given(st.lists(st.floats(-3000, 3000), min_size=1, max_size=5), st.floats(-1e9, 1e9))
def test_probabilities_ignore_an_offset(values, offset):
    plain, shifted = (
        nk.compare({str(i): (v + shift, 0.1) for i, v in enumerate(values)})
        for shift in (0, offset)
    )
    assert sum(shifted.probabilities.values()) == pytest.approx(1)
    assert shifted.probabilities == pytest.approx(plain.probabilities, abs=1e-6)
    assert "nan" not in str(shifted)


@pytest.mark.parametrize(
    ("value", "verdict"),
    [
        (3.1, "not worth more than a bare mention"),
        (3.3, "substantial"),
        (11, "strong"),
        (101, "decisive"),
    ],
)
def test_jeffreys_scale(value, verdict):
    assert (compute_odds(value).verdict, compute_odds(value).favours) == (verdict, "a")
    assert (compute_odds(1 / value).verdict, compute_odds(1 / value).favours) == (verdict, "b")


def test_verdict_reports_a_boundary_within_the_error():
    assert "straddles a boundary (substantial to strong)" in compute_odds(10.5, 0.1).verdict
    assert not compute_odds(10.5, 0.01).straddles
    assert "other model" in compute_odds(2, 3).verdict


def test_huge_factors_and_impossible_models():
    result = nk.compare({"a": (0, 0.1), "b": (-5000, 0.1), "c": m.Binomial(1, 2, 0.0).exact()})
    assert result.log_probabilities["b"] == -5000
    assert result.probabilities["c"] == 0
    assert "2.968e+2171" in str(result)


def test_unreliable_inputs_and_lower_bounds_are_flagged():
    result = nk.compare(
        {
            "bound": build_estimate(5, kind="lower bound"),
            "unreliable": build_estimate(0, warnings=("Cut short.",)),
            "high": build_estimate(9),
        }
    )
    assert not result.reliable
    assert "Cut short." in str(result)
    assert "at least decisive" in result.bayes_factor("bound", "unreliable").verdict
    assert "NOT RELIABLE" in result.bayes_factor("high", "unreliable").verdict
    assert "undetermined" in result.bayes_factor("high", "bound").verdict


def test_names_stay_text():
    result = nk.compare({"<b>x</b>": (0, 0), "1e5": (-1, 0)})
    assert "<b>" not in result._repr_html_()
    assert "1e5" in str(result)


def test_different_data_are_refused_and_the_same_data_are_not():
    same = {
        "pooled": m.Binomial([4, 1], [14, 9]).exact(),
        "reordered": m.SeparateBinomial([1.0, 4.0], [9, 14]).exact(),
        "poisson": m.Poisson([4, 1], stats.expon()).exact(),
        "own": build_estimate(0, data_id="mine"),
        "pair": (0, 0),
    }
    assert len(nk.compare(same).ranking) == 5
    others = [m.Binomial([4, 2], [14, 9]).exact(), m.Binomial([4, 1], [9, 14]).exact()]
    for other in [*others, build_estimate(0, data_id="yours")]:
        with pytest.raises(nk.NestkitError, match="different data"):
            nk.compare({**same, "other": other})


@pytest.mark.parametrize(
    ("results", "prior"),
    [
        ({}, None),
        ([(0, 1)], None),
        ({"a": (math.nan, 0)}, None),
        ({"a": (0, -1)}, None),
        ({"a": -3.0}, None),
        ({1: (0, 0), "1": (0, 0)}, None),
        ({"a": (-math.inf, 0)}, None),
        ({"a": (0, 0)}, {"b": 1}),
        ({"a": (0, 0)}, {"a": 0}),
        ({"a": (0, 0), "b": (0, 0)}, {"a": 2, "b": -1}),
    ],
)
def test_invalid_comparisons_are_refused(results, prior):
    with pytest.raises(nk.NestkitError):
        nk.compare(results, prior)


@pytest.mark.parametrize(
    ("other", "is_same"),
    [
        (m.Binomial([3, 2], [4, 7]), True),
        (m.SeparateBinomial([2, 3], [7, 4]), True),
        (m.Poisson([3, 1, 2, 5], stats.expon()), True),
        (m.Multinomial([[2, 5], [3, 1]]), True),
        (m.Binomial([3, 2], [7, 4]), False),
        (m.Binomial([3, 1, 2, 6], 9), False),
        (m.Poisson([3, 1, 2, 6], stats.expon()), False),
        (m.NormalMean([0.5, 1.5], 1, 0.0), False),
        (m.LinearRegression([1, 2], [0.5, 1.5], cov=1, sd=1), False),
        (m.Multinomial([[1, 3], [5, 2]]), False),
    ],
)
def test_data_are_compared_across_plugin_classes(other, is_same):
    table = m.Multinomial([[3, 1], [2, 5]])
    results = {name: build_estimate(0, data_id=x.data_id) for name, x in zip("ab", (table, other))}
    if is_same:
        assert nk.compare(results).probabilities == {"a": 0.5, "b": 0.5}
    else:
        with pytest.raises(nk.NestkitError, match="different data"):
            nk.compare(results)


def test_ids_stored_by_the_first_release_match_their_models():
    for model, data_id in [
        (m.Multinomial([3, 1]), "data:table=7a206cc43663f2d3"),
        (m.LinearRegression([1, 2], [0.5, 1.5], cov=1, sd=1), "data:observed=ac6f844c89adc7ca"),
    ]:
        stored = build_estimate(model.exact_log_z, data_id=data_id)
        assert nk.compare({"stored": stored, "new": model.exact()}).probabilities["new"] == 0.5


def test_error_of_a_dominant_model_keeps_its_digits():
    result = nk.compare({"a": (0, 0.3), "b": (-60, 0.4)})
    assert result.probability_errors["a"] / math.exp(-60) == pytest.approx(0.5)


def test_many_models_need_no_quadratic_memory():
    result = nk.compare({str(index): (0, 0.1) for index in range(5000)})
    tracemalloc.start()
    assert result.probability_errors["0"] == pytest.approx(0.1 / 5000, rel=1e-3)
    assert tracemalloc.get_traced_memory()[1] < 10**7
    tracemalloc.stop()
