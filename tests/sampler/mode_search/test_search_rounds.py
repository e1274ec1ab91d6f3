"""The rounds of the mode search, under a proposal that covers one mode only."""

from itertools import product

import numpy as np
import pytest
from evidence_helpers import build_proposal, log_normal_pdf
from scipy.special import logsumexp, ndtri

import nestkit as nk
from nestkit.model.evaluator import Evaluator
from nestkit.proposals.mixture import Mixture
from nestkit.results.record import Record
from nestkit.sampler.mode_search import search
from nestkit.sampler.mode_search.line_scan import ScanResult
from nestkit.sampler.mode_search.maxima import LocalMaxima
from nestkit.sampler.mode_search.slope_test import SlopeTest
from nestkit.sampler.options import choose_options
from nestkit.sampler.protocol import StepContext

SD = 0.02


def search_from_first_mode(centres, hint_count=0, max_calls=10**6):
    """Search a posterior in which each of `centres` holds an evidence of 1."""
    ndim, rng = centres.shape[1], np.random.default_rng(1)

    def log_likelihood(z):
        return logsumexp(log_normal_pdf(z[:, None], centres, SD), 1) - log_normal_pdf(z, 0, 1)

    model = nk.Model(log_likelihood, ndtri, ndim, vectorized=True)
    options = choose_options(model, "nested", 0.01, "auto", 32, None, None, False, ())
    target = Evaluator(model)
    record = Record(target(rng.normal(centres[0], SD, (256, ndim))).with_birth(-1e9).sorted())
    proposal = build_proposal(Mixture(np.ones(1), centres[:1], SD * np.eye(ndim)[None]))
    hinted = LocalMaxima.create_empty(ndim)
    if hint_count:
        hinted = search.maximise_hints(centres[:hint_count], target)
    state, context = search.ModeSearch.create(ndim), StepContext(model, options, target, rng)
    return search.search_modes(state, hinted, record, proposal, 0.0, max_calls, context)


@pytest.fixture(autouse=True)
def disable_line_scans(monkeypatch):
    monkeypatch.setattr(search, "scan_lines", lambda *arguments: ScanResult([], True))


def test_rounds_continue_until_all_scattered_modes_are_found():
    centres = np.random.default_rng(2).uniform(-1.5, 1.5, (40, 3))
    state, log_z = search_from_first_mode(centres)
    assert state.is_converged
    assert (state.maxima.log_masses > -1).sum() == len(centres)
    assert log_z == pytest.approx(np.log(len(centres)), abs=0.05)


def test_search_stopped_by_its_budget_reports_undiscovered_mass():
    state, _ = search_from_first_mode(np.random.default_rng(2).uniform(-1.5, 1.5, (40, 3)), 0, 1)
    assert not state.is_converged
    assert state.undiscovered_mass > 0.1


def test_recombination_completes_lattice(monkeypatch):
    monkeypatch.setattr(SlopeTest, "take_starts", lambda self, count, rng: self.z[:0])
    lattice = np.array(sorted(product([0, 1], repeat=4), key=sum)) - 0.5
    state, log_z = search_from_first_mode(lattice, hint_count=5)
    assert len(state.maxima) == len(lattice)
    assert log_z == pytest.approx(np.log(len(lattice)), abs=0.05)
