import subprocess
import sys

import numpy as np
import pytest
from evidence_helpers import (
    assert_right,
    build_box_model,
    get_cached_run,
    get_problem,
    log_normal_pdf,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.special import ndtri

import nestkit as nk

LOW = ["coin-1", "rats-2", "eggbox-2", "shells-2", "terraces-3"]
HARD = ["sinusoid-4", "mixture-8", "schools-10", "gaussian-10", "loggamma-10", "spike-10"]
HARDER = ["funnel-10", "unequal-2", "unequal-5", "cusp-2", "buried-3", "labels-4", "gaussian-30"]
COARSE_OPTIONS = {"seed": 1, "target_error": 0.05}


@pytest.mark.parametrize("name", LOW + HARD + HARDER)
def test_default_run_matches_known_evidence(name):
    run = get_cached_run(name)
    assert_right(run, get_problem(name).log_z)
    assert run.effective_sample_size >= 2000


def test_evidence_includes_end_of_curved_ridge():
    run = get_cached_run("rosenbrock-10")
    assert_right(run, get_problem("rosenbrock-10").log_z, 0.015)
    far_end = run.weights @ (run.samples[:, -1] > 2.5)
    assert far_end == pytest.approx(0.050, abs=0.015)  # from the chain's sums on a grid


@pytest.mark.parametrize("method", ["rejection", "slice"])
@pytest.mark.parametrize("name", LOW)
def test_nested_estimate_of_each_method(name, method):
    nested = get_cached_run(name, method=method, target_error=0.1).nested
    assert abs(nested.log_z - get_problem(name).log_z) < 4 * nested.log_z_error < 1


def test_slow_likelihood_reduces_call_count():
    run = get_cached_run("loggamma-10", slow_likelihood=True)
    assert_right(run, get_problem("loggamma-10").log_z)
    assert run.n_calls < get_cached_run("loggamma-10").n_calls


def test_posterior_matches_known_distribution():
    run = nk.sample(
        build_box_model(lambda x: log_normal_pdf(x, [0.2, -0.3], np.array([0.05, 0.1])), 2), seed=1
    )
    draws = run.draw(2000, seed=1)
    assert stats.kstest(draws["x0"], stats.norm(0.2, 0.05).cdf).pvalue > 1e-4
    assert stats.kstest(draws["x1"], stats.norm(-0.3, 0.1).cdf).pvalue > 1e-4
    assert run.information_gain == pytest.approx(np.log(4 / (0.005 * 2 * np.pi)) - 1, abs=0.1)


def test_target_error_and_effective_samples_are_met():
    run = get_cached_run("coin-1", target_error=0.0005, effective_samples=50_000)
    assert_right(run, get_problem("coin-1").log_z, 0.0005)
    assert run.effective_sample_size >= 50_000


def test_no_parameters():
    run = nk.sample(nk.Model(lambda p: -3.0 * p["a"], {"a": 2.0}))
    assert (run.log_z, run.log_z_error, run.kind, run.reliable) == (-6.0, 0.0, "exact", True)


def test_seeded_run_is_reproducible_and_leaves_global_rng_unchanged():
    model, before = get_problem("shells-2").build_model(), np.random.get_state()  # noqa: NPY002
    first = nk.sample(model, target_error=0.1)
    again = nk.sample(model, target_error=0.1, seed=first.seed)
    np.testing.assert_array_equal(first.samples, again.samples)
    assert first.log_z == again.log_z != nk.sample(model, target_error=0.1).log_z
    np.testing.assert_equal(np.random.get_state(), before)  # noqa: NPY002


def test_call_count_is_exact_and_batch_shapes_are_few():
    sizes = []

    def count_batch_sizes(x):
        sizes.append(len(x))
        return get_problem("mixture-8").log_likelihood(x)

    assert nk.sample(build_box_model(count_batch_sizes, 8, 10), **COARSE_OPTIONS).n_calls == sum(
        sizes
    )
    assert set(sizes) <= {2**k for k in range(5, 13)}


def test_constraint_adds_no_batch_shapes():
    sizes = set()

    def count_batch_sizes(x):
        sizes.add(len(x))
        return -0.5 * (x * x).sum(1)

    model = nk.Model(
        count_batch_sizes, ndtri, 2, vectorized=True, constraint=lambda x: x[:, 0] > x[:, 1]
    )
    run = nk.sample(model, **COARSE_OPTIONS)
    assert abs(run.log_z - np.log(0.5)) < 4 * run.log_z_error
    assert sizes <= {2**k for k in range(5, 11)}


def test_summary_states_detection_limits():
    report = " ".join(str(get_cached_run("mixture-8")).split())
    assert "reliable" in report and "NOT" not in report
    assert "of the prior could have been missed" in report
    assert "fraction" in report


@pytest.mark.parametrize(
    "option",
    [
        {"target_error": 0},
        {"target_error": np.nan},
        {"target_error": "0.1"},
        {"method": "nuts"},
        {"live_points": 3},
        {"live_points": 10**9},
        {"live_points": 100.5},
        {"effective_samples": 0},
        {"max_calls": -1},
        {"max_time": 0},
        {"seed": -1},
    ],
)
def test_error_names_invalid_option(option):
    with pytest.raises(nk.NestkitError, match=next(iter(option))):
        nk.sample(get_problem("coin-1").build_model(), **option)


def test_import_loads_no_heavy_library():
    heavy = "{'matplotlib', 'h5py', 'dynesty', 'scipy.stats', 'scipy.optimize', 'pandas'}"
    code = f"import sys, nestkit; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def log_banana_density(x):
    return log_normal_pdf(x[:, :1], 0, 1) + log_normal_pdf(x[:, 1:2], x[:, :1] ** 2 / 2, 0.5)


@settings(max_examples=6)
@given(st.floats(-1e9, 1e9), st.integers(0, 2**32))
def test_log_likelihood_offset_shifts_log_z(constant, seed):
    run = nk.sample(build_box_model(lambda x: log_banana_density(x) + constant, 2, 15), seed=seed)
    assert_right(run, constant - 2 * np.log(30))


@settings(max_examples=6)
@given(
    st.permutations(range(3)),
    st.lists(st.integers(-22, 30), min_size=3, max_size=3),
    st.integers(0, 2**32),
)
def test_log_z_is_invariant_to_order_units_and_unused_parameter(order, exponents, seed):
    units = 10.0 ** np.array(exponents)
    model = build_box_model(lambda x: log_banana_density((x / units)[:, order]), 3, 15 * units)
    assert_right(nk.sample(model, seed=seed), -2 * np.log(30))
