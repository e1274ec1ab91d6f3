import numpy as np
import pytest
from evidence_helpers import (
    assert_right,
    build_box_model,
    get_cached_run,
    get_problem,
    log_normal_pdf,
)
from scipy.special import ndtri

import nestkit as nk
from nestkit.sampler.nested import replacement


def compute_radius(x):
    return np.abs(x).max(1)


def build_noisy_model(sd):
    rng = np.random.default_rng(1)
    return build_box_model(lambda x: log_normal_pdf(x, 0, 0.1) + rng.normal(0, sd, len(x)), 2)


def build_mostly_excluded_model(sentinel):
    return build_box_model(lambda x: np.where(compute_radius(x - 0.3) < 0.08, 0.0, sentinel), 3)


GAUSSIAN_LOG_Z = -np.log(4)
CASES = {
    "constant": (build_box_model(lambda x: np.full(len(x), -5.0), 3), -5.0),
    "floor": (
        build_box_model(lambda x: 6.0 * (compute_radius(x) < 0.1), 2),
        np.log(0.99 + 0.01 * np.exp(6)),
    ),
    "shelf": (
        build_box_model(
            lambda x: np.log(1 - compute_radius(x) + np.clip(compute_radius(x) - 0.2, 0, 0.4)), 1
        ),
        np.log(0.2 * 0.9 + 0.4 * 0.8 + 0.4 * 0.6),
    ),
    "mesa": (
        build_box_model(lambda x: -50 * np.maximum(compute_radius(x) - 0.1, 0), 1),
        np.log(0.12),
    ),
    "whole numbers": (
        build_box_model(lambda x: -np.floor(200 * (x**2).sum(1)), 2),
        np.log(np.pi / 800 / (1 - np.exp(-1))),
    ),
    "float32": (
        build_box_model(lambda x: (log_normal_pdf(x, 0, 0.1) + 1000).astype("f4"), 2),
        1000 + GAUSSIAN_LOG_Z,
    ),
    "mostly -inf": (build_mostly_excluded_model(-np.inf), 3 * np.log(0.08)),
    "mostly -1e300": (build_mostly_excluded_model(-1e300), 3 * np.log(0.08)),
    "mostly the least float": (build_mostly_excluded_model(np.finfo(float).min), 3 * np.log(0.08)),
    "mostly -1e10": (build_mostly_excluded_model(-1e10), 3 * np.log(0.08)),
    "corner": (build_box_model(lambda x: -3000 * (2 + x[:, 0] - x[:, 1]), 2), -2 * np.log(6000)),
    "wall": (
        build_box_model(
            lambda x: np.where(x[:, 0] > x[:, 1], log_normal_pdf(x, 0, 0.1), -np.inf), 2
        ),
        GAUSSIAN_LOG_Z - np.log(2),
    ),
    "singular": (
        nk.Model(
            lambda x: log_normal_pdf(x[:, :1] + x[:, 1:2], x[:, 2:], 1e-8),
            ndtri,
            3,
            vectorized=True,
        ),
        -0.5 * np.log(6 * np.pi),
    ),
    "unused": (build_box_model(lambda x: log_normal_pdf(x[:, 5:7], 0, 0.05), 12), GAUSSIAN_LOG_Z),
    "infinite at an edge": (
        build_box_model(lambda x: -0.5 * np.log1p(x[:, 0]), 1),
        0.5 * np.log(2),
    ),
    "faint noise": (build_noisy_model(0.001), GAUSSIAN_LOG_Z),
}


@pytest.mark.parametrize("case", CASES)
def test_evidence_of_degenerate_likelihood(case):
    model, log_z = CASES[case]
    assert_right(nk.sample(model, seed=1), log_z)


def test_noise_that_would_move_ln_z_is_refused():
    with pytest.raises(nk.NestkitError, match="noisy"):
        nk.sample(build_noisy_model(0.3), seed=1)


def test_mode_beyond_unit_cube_precision_is_flagged():
    run = nk.sample(
        nk.Model(lambda x: log_normal_pdf(x, 12, 0.1), ndtri, 1, vectorized=True), seed=1
    )
    assert "prior_tail" in run.warning_codes


def test_stopped_run_without_finite_likelihood_is_unreliable():
    run = nk.sample(build_mostly_excluded_model(-np.inf), seed=1, max_calls=100)
    assert (run.log_z, run.reliable) == (-np.inf, False)


def test_budget_in_final_draws_gives_valid_larger_error():
    budget = int(0.8 * get_cached_run("coin-1", target_error=3e-4).n_calls)
    run = get_cached_run("coin-1", target_error=3e-4, max_calls=budget)
    assert 0.8 * budget < run.n_calls <= budget
    assert_right(run, get_problem("coin-1").log_z, 0.001)


def test_biased_nested_run_is_reported_and_not_inherited(monkeypatch):
    def add_biased_points(state, requested_count, *rest):
        if not state.dead:
            return replacement.add_points(state, requested_count, *rest)
        state = replacement.add_points(state, 2 * requested_count, *rest)
        new = np.flatnonzero(state.live.birth == state.threshold)
        kept = np.delete(np.arange(len(state.live)), new[: len(new) // 2])
        return replacement.replace(state, live=state.live[kept])

    monkeypatch.setattr("nestkit.sampler.nested.step.add_points", add_biased_points)
    run = nk.sample(build_box_model(lambda x: log_normal_pdf(x, 0, 0.001), 2), seed=1)
    assert abs(run.log_z - GAUSSIAN_LOG_Z) < 4 * run.log_z_error
    assert run.warning_codes == ("stage_disagreement",)
    assert "insertion_ranks" in run.nested.warning_codes
