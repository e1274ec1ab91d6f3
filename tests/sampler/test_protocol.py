"""A sampler that is only a registry entry gets budgets, checkpoints, storage and merging."""

import pickle
import subprocess
import sys
from dataclasses import dataclass

import h5py
import numpy as np
import pytest
from scipy.special import ndtri

import nestkit as nk
from nestkit.numerics.points import Points, join
from nestkit.results.estimate import Diagnostic
from nestkit.sampler import registry
from nestkit.sampler.protocol import ProgressEstimate, SamplerResult

MODEL = nk.Model(lambda x: -0.5 * (x * x).sum(1), ndtri, 2, vectorized=True)
LOG_Z = np.log(0.5)


@dataclass(frozen=True)
class PriorState:
    points: Points


class PriorSampler:
    """Simple Monte Carlo."""

    state_type, algorithm_version, max_dimensions, initial_draw_count = PriorState, 1, 3, 32

    def create_state(self, prior_draws, context):
        return PriorState(prior_draws)

    def advance_state(self, state, context):
        new = context.target(context.rng.standard_normal((1024, context.model.ndim)))
        return PriorState(join([state.points, new])), len(state.points) > 3000

    def build_result(self, state, model, options, is_finished):
        likelihoods = np.exp(state.points.log_l)
        return SamplerResult(
            method="prior",
            log_z=np.log(likelihoods.mean()),
            log_z_error=likelihoods.std() / likelihoods.mean() / len(likelihoods) ** 0.5,
            points=state.points,
            log_weights=state.points.log_l,
            mode_labels=np.zeros(len(likelihoods), int),
            is_checked=is_finished,
        )

    def estimate_progress(self, state, n_calls):
        return ProgressEstimate("drawing", np.nan, 4096 - n_calls)


@pytest.fixture(autouse=True)
def register_sampler(monkeypatch):
    monkeypatch.setitem(registry.SAMPLERS, "prior", (f"{__name__}:PriorSampler", ("prior",)))


def sample(seed=1, **options):
    return nk.sample(MODEL, method="prior", seed=seed, **options)


def test_run_resumes_exactly_and_is_stored_as_format_2(tmp_path):
    path = tmp_path / "run.h5"
    assert sample(path=path, max_calls=2500).warning_codes == ("max_calls",)
    assert nk.load(path).warning_codes == ("max_calls",)
    resumed, loaded = sample(path=path, progress=True), nk.load(path)
    assert resumed.log_z == loaded.log_z == sample().log_z
    assert abs(loaded.log_z - LOG_Z) < 4 * loaded.log_z_error
    assert (loaded.nested, loaded.record, loaded.reliable) == (None, None, True)
    with h5py.File(path) as file:
        assert file.attrs["format_version"] == 2


def test_checkpoint_of_other_algorithm_version_is_kept_and_not_resumed(tmp_path, monkeypatch):
    path = tmp_path / "run.h5"
    sample(path=path, max_calls=2500)
    contents = path.read_bytes()
    monkeypatch.setattr(PriorSampler, "algorithm_version", 2)
    with pytest.raises(nk.NestkitError, match="version"):
        sample(path=path)
    with pytest.raises(nk.NestkitError):
        sample().save(path)
    assert path.read_bytes() == contents


def test_run_without_record_prints_merges_and_explains_what_it_lacks():
    run = sample()
    assert "(prior, " in str(run)
    merged = nk.merge([run, nk.sample(MODEL, seed=2, target_error=0.05)])
    assert merged.nested is None
    assert abs(merged.log_z - LOG_Z) < 4 * merged.log_z_error
    assert nk.estimators.quadrature(MODEL, run).log_z == pytest.approx(LOG_Z, abs=0.01)
    with pytest.raises(nk.NestkitError, match="nested-sampling record"):
        nk.adapters.to_anesthetic(run)


def test_dimension_limit_belongs_to_sampler():
    model = nk.Model(lambda x: np.zeros(len(x)), ndtri, 5000, vectorized=True)
    for method, limit in (("prior", 3), ("slice", 200)):
        with pytest.raises(nk.NestkitError, match=rf"at most {limit}\b"):
            nk.sample(model, method=method)


def test_warning_is_string_and_keeps_code_through_pickle():
    warnings = (Diagnostic("heavy_tail", "First."), "Second.")
    estimate = nk.Estimate(log_z=0, log_z_error=1, method="test", warnings=warnings)
    copy = pickle.loads(pickle.dumps(estimate))
    assert (copy.warnings, copy.warning_codes) == (("First.", "Second."), ("heavy_tail", "other"))


def test_resume_with_smaller_target_error_remeasures_constraint(tmp_path):
    model = nk.Model(
        MODEL.log_likelihood, ndtri, 2, vectorized=True, constraint=lambda x: x[:, 0] > x[:, 1]
    )
    nk.sample(model, seed=1, path=tmp_path / "run.h5", target_error=0.1)
    run = nk.sample(model, seed=1, path=tmp_path / "run.h5", target_error=0.004)
    assert abs(run.log_z - LOG_Z) < 4 * run.log_z_error < 4 * 0.0044


def test_effective_samples_beyond_memory_are_refused_before_any_call():
    code = (
        "import resource, nestkit as nk; resource.setrlimit(resource.RLIMIT_AS, (2 << 30,) * 2); "
        "nk.sample(nk.Model(lambda x: 1 / 0, lambda u: u, 10), effective_samples=10**7)"
    )
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "NestkitError: effective_samples=10,000,000 needs about" in process.stderr
