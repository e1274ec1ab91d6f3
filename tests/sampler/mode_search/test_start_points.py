"""Newton's method, and the slope test and line scans that give it start points."""

import numpy as np
import pytest
from evidence_helpers import log_normal_pdf
from scipy import stats
from scipy.special import ndtr, ndtri

import nestkit as nk
from nestkit.model.evaluator import Evaluator
from nestkit.proposals.mixture import Mixture
from nestkit.proposals.unit_cube import PartialCubeMap
from nestkit.sampler.mode_search import line_scan
from nestkit.sampler.mode_search.maxima import LocalMaxima
from nestkit.sampler.mode_search.newton import NewtonOptimiser
from nestkit.sampler.mode_search.slope_test import SlopeTest


def build_cube_target(log_likelihood, ndim):
    return Evaluator(nk.Model(log_likelihood, lambda u: u, ndim, vectorized=True))


def build_bounds(ndim):
    return np.outer([-5.0, 5.0], np.ones(ndim))


def test_newton_converges_on_narrow_rotated_mode_from_prior_draws():
    rng, centre, sds = np.random.default_rng(1), np.array([0.2, 0.6, 0.9]), [1e-6, 1e-6, 1e-4]
    rotation = stats.ortho_group.rvs(3, random_state=rng)
    target = build_cube_target(
        lambda x: log_normal_pdf((x - centre) @ rotation, 0, np.array(sds)), 3
    )
    optimiser, empty = NewtonOptimiser(target, build_bounds(3)), LocalMaxima.create_empty(3)
    starts = rng.standard_normal((8, 3))
    maxima, _ = optimiser.find_maxima(starts, empty, -np.inf)
    assert len(maxima) == 1
    assert np.linalg.norm((ndtr(maxima.centres) - centre) @ rotation / sds) < 1
    assert maxima.log_masses[0] == pytest.approx(0, abs=0.3)
    assert len(optimiser.find_maxima(starts, maxima, -np.inf)[0]) == 0


def test_slope_test_returns_planted_basin_and_states_its_detection_limit():
    """The planted mode is lower than the known one, so only its slope distinguishes it."""
    volume, draw_count, centre = 1e-4, 60_000, np.array([0.8, 0.7])
    radius, rng = np.sqrt(volume / np.pi), np.random.default_rng(1)

    def log_likelihood(x):
        known, distances = log_normal_pdf(x, 0.3, 0.02), np.linalg.norm(x - centre, axis=1)
        return known + 300 * np.maximum(1 - (distances / radius) ** 2, 0)

    target, coordinates = build_cube_target(log_likelihood, 2), PartialCubeMap((0, 1))
    mean = ndtri(np.full((1, 2), 0.3))
    anchors = Mixture(np.ones(1), mean, 0.02 / stats.norm.pdf(mean) * np.eye(2)[None])
    draws = target(rng.standard_normal((draw_count, 2)))
    test = SlopeTest(draws, draw_count, anchors, coordinates, draws.log_l.max(), target)
    distances = np.linalg.norm(ndtr(test.take_starts(16, rng)) - centre, axis=1)
    assert (distances < radius).sum() >= 2
    assert 3 / draw_count <= test.estimate_smallest_basin() < 2 * volume


def scan_first_axis(compute_log_l):
    target = build_cube_target(lambda x: compute_log_l(x[:, 0]) - x[:, 1] ** 2, 2)
    rng = np.random.default_rng(1)
    scan = line_scan.scan_lines(np.zeros((1, 2)), np.eye(2), 0.0, target, build_bounds(2), rng)
    return scan, target.n_calls


@pytest.mark.parametrize(("position", "sign"), [(0.6173, 1), (0.9995, 1), (0.0005, 1), (0.37, -1)])
def test_line_scan_ranks_narrow_signal_first_among_thousands_of_extrema(position, sign):
    def compute_log_l(x):
        phases = 2 * np.pi * 3000 * (x - position)
        return sign * (np.cos(phases) + 20 * np.exp(-0.5 * (phases / 2) ** 2))

    scan, _ = scan_first_axis(compute_log_l)
    assert scan.is_resolved
    assert min(abs(ndtr(extrema[0, 0]) - position) for extrema in scan.peaks) < 1e-4


def test_line_scan_of_smooth_likelihood_is_cheap():
    scan, call_count = scan_first_axis(lambda x: -100 * (x - 0.4) ** 2)
    assert (scan.peaks, scan.is_resolved) == ([], True)
    assert call_count < 300


def test_line_scan_reports_white_noise_as_unresolved(monkeypatch):
    monkeypatch.setattr(line_scan, "MAX_NODE_COUNT", 2000)
    scan, call_count = scan_first_axis(lambda x: 10 * np.sin(1e12 * x))
    assert not scan.is_resolved
    assert call_count < 10_000
