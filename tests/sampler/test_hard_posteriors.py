"""Default runs on posteriors that need the mode search or the coverage check."""

import numpy as np
import pytest
from evidence_helpers import assert_right, build_box_model, log_normal_pdf
from shapes import period

import nestkit as nk


def test_pair_of_narrow_modes():
    def log_likelihood(x):
        first, second = log_normal_pdf(x, 0.5, 1e-4), log_normal_pdf(x, [-0.6, 0.2, -0.3], 3e-5)
        return np.logaddexp(first + np.log(0.3), second + np.log(0.7))

    run = nk.sample(build_box_model(log_likelihood, 3), seed=1)
    assert_right(run, -np.log(8))
    assert [mode.fraction for mode in run.modes] == pytest.approx([0.7, 0.3], abs=0.03)


def test_period_search():
    problem = period(variant=7)
    assert_right(nk.sample(problem.build_model(), seed=1), problem.log_z)


def test_thin_ring_is_one_mode():
    def log_likelihood(x):
        return log_normal_pdf(np.linalg.norm(x - 0.1, axis=1, keepdims=True), 0.6, 0.003)

    run = nk.sample(build_box_model(log_likelihood, 2), seed=1)
    assert_right(run, np.log(2 * np.pi * 0.6 / 4))
    assert len(run.modes) == 1
