"""Each check fires on a constructed input and not on a clean one. Ranks are in test_record.py."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from evidence_helpers import build_proposal
from scipy import stats
from scipy.special import ndtri

import nestkit as nk
from nestkit.model.evaluator import Evaluator
from nestkit.proposals.mixture import Mixture
from nestkit.results.record import Record
from nestkit.sampler import diagnostics
from nestkit.sampler.importance.draws import PRIOR_FRACTION, Draws
from nestkit.sampler.importance.estimate import estimate_evidence
from nestkit.sampler.kernels.protocol import KernelTuning
from nestkit.sampler.mode_search.search import ModeSearch
from nestkit.sampler.nested.state import NestedState

MODEL = nk.Model(lambda x: -0.5 * (x * x).sum(1), ndtri, 2, vectorized=True)
LOG_Z, POSTERIOR_SD = np.log(0.5), 0.5**0.5


def create_draws(mean, sd):
    mixture = Mixture(np.ones(1), np.full((1, 2), mean), sd * np.eye(2)[None])
    draws = Draws(build_proposal(mixture), np.outer([-6, 6], [1, 1]), 128, 4096)
    return draws.add_batch(4096, Evaluator(MODEL), np.random.default_rng(1))


def summarise_draws(draws):
    return estimate_evidence(draws, None, 0.0, 0.01)


@cache
def get_clean_inputs():
    record = Record(Evaluator(MODEL)(np.random.default_rng(1).normal(size=(4096, 2))).sorted())
    estimate = summarise_draws(create_draws(0, POSTERIOR_SD))
    return diagnostics.CheckInputs(MODEL, 0.01, record, ModeSearch.create(2), estimate)


def scale_weights(draws, factors):
    return replace(draws, batch_log_weights=(draws.log_weights + np.log(factors),))


def move_draws(draws, offset):
    return replace(draws, batches=(replace(draws.points, z=draws.points.z + offset),))


def get_final_codes(**changes):
    inputs = replace(get_clean_inputs(), **changes)
    return [found.code for check in diagnostics.FINAL_CHECKS if (found := check(inputs))]


def test_clean_draws_are_accurate_and_pass_every_final_check():
    estimate = get_clean_inputs().estimate
    assert abs(estimate.log_z - LOG_Z) < 4 * estimate.log_z_error < 0.02
    assert get_final_codes() == []


def test_prior_fraction_bounds_weights_of_proposal_that_misses_posterior():
    draws = create_draws(4, 0.01)
    assert draws.log_weights.max() <= -np.log(PRIOR_FRACTION)
    assert abs(draws.log_z - LOG_Z) < 4 * draws.compute_relative_error(draws.weights) < 0.6


def test_each_final_check_fires():
    draws, clean = create_draws(0, POSTERIOR_SD), get_clean_inputs()
    pareto = stats.pareto(1.05).ppf((np.random.default_rng(1).permutation(4096) + 0.5) / 4096)
    for code, estimate in {
        "heavy_tail": summarise_draws(scale_weights(draws, pareto / pareto.mean())),
        "uncovered_mass": replace(clean.estimate, uncovered_mass=0.3),
        "prior_tail": summarise_draws(move_draws(draws, 8)),
        "stage_disagreement": summarise_draws(scale_weights(draws, 0.25)),
    }.items():
        assert get_final_codes(estimate=estimate) == [code]
    assert get_final_codes(search=replace(clean.search, undiscovered_mass=0.1)) == ["new_modes"]
    assert get_final_codes(search=replace(clean.search, is_resolved=False)) == ["rugged"]


def test_higher_refined_estimate_flags_only_nested_estimate():
    estimate = summarise_draws(scale_weights(create_draws(0, POSTERIOR_SD), 2))
    record = get_clean_inputs().record
    assert get_final_codes(estimate=estimate) == []
    assert diagnostics.check_lost_mass(record, estimate.log_z).code == "lost_modes"
    assert diagnostics.check_lost_mass(record, LOG_Z) is None


def test_stall_check_fires_only_with_evidence_remaining():
    live = get_clean_inputs().record.points
    stalled = NestedState(64, 64, live, KernelTuning(3), log_z=0.0, is_stalled=True)
    assert diagnostics.check_stall(stalled).code == "stalled"
    assert diagnostics.check_stall(replace(stalled, is_stalled=False)) is None
    assert diagnostics.check_stall(replace(stalled, log_volume=-20.0)) is None


@pytest.mark.parametrize(
    ("log_l", "codes"), [(-1e30, ("sentinel",)), (-1e10, ("sentinel",)), (-234567.8, ())]
)
def test_constant_sentinel_is_not_reliable(log_l, codes, monkeypatch):
    monkeypatch.setattr("nestkit.sampler.nested.step.SENTINEL_CALLS", 5000)
    model = nk.Model(lambda x: np.full(len(x), log_l), ndtri, 2, vectorized=True)
    assert nk.sample(model, seed=1).warning_codes == codes


def create_model_with_equal_data(degrees_of_freedom):
    def log_likelihood(p):
        return 4 * stats.norm.logpdf(0, p["mean"], np.exp(p["log_sd"]))

    priors = {
        "log_sd": stats.t(degrees_of_freedom),
        "mean": lambda p: stats.norm(0, np.exp(p["log_sd"])),
    }
    return nk.Model(log_likelihood, priors, vectorized=True)


def create_pole(power, offset=0):
    def log_likelihood(x):
        return -power * np.log(np.abs(x[:, 0] - (offset + 0.3)) + 1e-300)

    return nk.Model(log_likelihood, lambda u: offset + u, 1, vectorized=True)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "model",
    [
        create_pole(2),
        create_pole(2, offset=1e6),
        create_model_with_equal_data(5),
        create_model_with_equal_data(8),
    ],
)
def test_infinite_evidence_is_named(model):
    with pytest.raises(nk.NestkitError, match="evidence is infinite"):
        nk.sample(model, seed=1)


def test_integrable_pole_is_accepted():
    run = nk.sample(create_pole(0.5), seed=1)
    assert abs(run.log_z - np.log(2 * (0.3**0.5 + 0.7**0.5))) < 4 * run.log_z_error < 0.05
