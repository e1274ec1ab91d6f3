import dataclasses
import math

import numpy as np
import pytest
from scipy import stats

import nestkit as nk
from nestkit.numerics.points import Points
from nestkit.results.record import Record

PRIOR_SD, SDS = 300.0, (0.3, 0.4)


def build_models(separation, ndim):
    """Return the joint, first and second models for two measurements of each of `ndim` means."""
    values = np.zeros((2, ndim))
    values[1, 0] = separation
    return [
        nk.models.LinearRegression(
            np.tile(np.eye(ndim), (len(rows), 1)),
            values[rows].ravel(),
            cov=PRIOR_SD**2,
            sd=np.repeat(np.take(SDS, rows), ndim),
        )
        for rows in ([0, 1], [0], [1])
    ]


def fit_exactly(separation, ndim=1):
    return [model.exact() for model in build_models(separation, ndim)]


@pytest.mark.parametrize(("ndim", "is_sampled"), [(1, False), (5, False), (2, True)])
def test_gaussian_closed_forms(ndim, is_sampled):
    models = build_models(1.5, ndim)
    tension = nk.compute_tension(
        *(nk.sample(m, seed=i) if is_sampled else m.exact() for i, m in enumerate(models))
    )
    chi_squared, variance = 9, 0.25
    p_value = stats.chi2.sf(chi_squared, ndim)
    expected = {
        "log_ratio": ndim / 2 * math.log(PRIOR_SD**2 / variance) - chi_squared / 2,
        "log_suspiciousness": (ndim - chi_squared) / 2,
        "dimensionality": ndim,
        "p_value": p_value,
        "sigma": stats.norm.isf(p_value / 2),
    }
    for name, value in expected.items():
        error = getattr(tension, f"{name}_error")
        assert abs(getattr(tension, name) - value) < 3 * error + 1e-4
        assert error < 0.25 * abs(value)
    assert tension.reliable
    assert f"{tension.log_suspiciousness:.3f} ± " in str(tension)


def simulate_nested_run(log_l_offset, rng, live_count=200, thread_length=12):
    """A perfect run on a 2-D Gaussian, as independent threads of one live point each."""
    log_l = log_l_offset - 30 * np.exp(-rng.exponential(size=(live_count, thread_length)).cumsum(1))
    births = np.pad(log_l[:, :-1], ((0, 0), (1, 0)), constant_values=-np.inf)
    empty = np.empty((log_l.size, 0))
    record = Record(Points(empty, empty, log_l.ravel(), births.ravel()).sorted())
    return nk.Run(
        log_z=record.log_z,
        log_z_error=record.log_z_error,
        method="nested",
        shapes={},
        samples=empty,
        latent=empty,
        log_weights=np.log(record.weights),
        log_likelihoods=record.points.log_l,
        mode_labels=np.zeros(log_l.size, int),
        record=record,
    )


def simulate_independent_draws(log_l_offset, rng, count=2000):
    """For a 2-D Gaussian posterior, ln L max - ln L is exponential."""
    return nk.models.Exact(
        log_z=0.0,
        log_z_error=0.0,
        method="simulated",
        shapes={},
        samples=np.empty((count, 0)),
        log_weights=np.zeros(count),
        log_likelihoods=log_l_offset - rng.exponential(size=count),
    )


@pytest.mark.parametrize("simulate", [simulate_independent_draws, simulate_nested_run])
def test_errors_match_the_scatter(simulate):
    rng = np.random.default_rng(1)
    tensions = [nk.compute_tension(*(simulate(x, rng) for x in (-3, 0, 0))) for _ in range(150)]
    for name in ("log_suspiciousness", "dimensionality", "p_value", "sigma"):
        values, errors = np.array(
            [(getattr(t, name), getattr(t, f"{name}_error")) for t in tensions]
        ).T
        assert values.std() == pytest.approx(errors.mean(), rel=0.2)


def test_sigma_stays_finite_where_the_p_value_underflows():
    tension = nk.compute_tension(*fit_exactly(25))
    assert (tension.p_value, tension.sigma) == (0, pytest.approx(50, abs=0.05))


def test_identical_measurements_have_no_tension():
    tension = nk.compute_tension(*fit_exactly(0))
    assert tension.reliable
    assert tension.p_value > 0.8


def test_misuse_is_flagged():
    joint, first, second = fit_exactly(3)
    unnormalised = dataclasses.replace(joint, log_likelihoods=joint.log_likelihoods + 50)
    uninformative = nk.models.NormalMean(0, 1e6, stats.norm(0, PRIOR_SD)).exact()
    for results, code in [
        ((first, joint, second), "inconsistent_likelihoods"),
        ((unnormalised, first, second), "inconsistent_likelihoods"),
        ((dataclasses.replace(first), first, uninformative), "no_shared_constraint"),
        (
            (joint, dataclasses.replace(first, warnings=("Interrupted.",)), second),
            "unreliable_input",
        ),
    ]:
        assert [warning.code for warning in nk.compute_tension(*results).warnings] == [code]


def test_invalid_results_are_refused():
    joint, first, second = fit_exactly(1)
    for results, cause in [
        ((joint, (0, 0.1), second), "first must be a run"),
        ((joint, first, nk.models.Binomial(1, 2, 0.0).exact()), "second has ln Z = -inf"),
        ((first, first, second), "a third run"),
    ]:
        with pytest.raises(nk.NestkitError, match=cause):
            nk.compute_tension(*results)
