import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import nestkit as nk
from nestkit.results.formatting import Decimals, format_exponential, format_number
from nestkit.results.posterior import Posterior, compute_quantiles
from nestkit.results.table import Table

JULIAN_DATE, SECOND = 2460000.123456, 1 / 86400


def read_row(table, index=0):
    return np.array(str(table).splitlines()[2 + index].split()[1:], float)


@given(st.floats(-1e30, 1e30), st.floats(-14, 3))
def test_printed_value_resolves_its_width(value, log_relative_width):
    width = abs(value) * 10**log_relative_width
    assert abs(float(format_number(value, width)) - value) <= 0.01 * width


def test_tables_resolve_a_julian_date_known_to_seconds():
    dates = JULIAN_DATE + SECOND * np.array([-1, 2, 5])
    model = nk.models.HierarchicalNormal(dates, SECOND, JULIAN_DATE, 2 * SECOND)
    mean = nk.models.NormalMean(dates, SECOND, stats.norm(JULIAN_DATE, 1))
    for table in (
        mean.exact().summary(),
        mean.predict(mean.exact(), seed=1).table(),
        model.groups(model.exact(), seed=1).table(),
    ):
        expected = list(next(iter(table.rows.values())).values())
        np.testing.assert_allclose(read_row(table), expected, rtol=0, atol=0.01 * SECOND)
    assert "2460000.123456" in str(model.exact().summary())  # a fixed value


def test_an_outlier_does_not_hide_the_digits_of_the_interval():
    values = np.append(JULIAN_DATE + SECOND * np.linspace(0, 1, 999), 0)
    posterior = Posterior(shapes={"t": ()}, samples=values[:, None], log_weights=np.zeros(1000))
    assert np.ptp(read_row(posterior.summary())[2:]) == pytest.approx(0.95 * SECOND, rel=0.02)


def test_ordinary_values_have_six_digits():
    table = Table({"a": {"mean": 1 / 3, "sd": 0.1, "ln Z": Decimals(-1e7), "count": 1000}})
    assert table.format_cells()[0][1] == ["a", "0.333333", "0.1", "-10000000.000", "1,000"]
    assert format_exponential(1000 * np.log(10) - 1e-7) == "1e+1000"


def test_weighted_quantiles_match_numpy():
    values, weights = np.random.default_rng(1).random((2, 500))
    levels = [0.001, 0.3, 0.975]
    expected = np.quantile(values, levels, weights=weights, method="inverted_cdf")
    np.testing.assert_array_equal(compute_quantiles(values, weights, levels), expected)
