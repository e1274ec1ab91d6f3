"""Checkpoints, budgets and signals: nothing is lost, and nothing is mixed."""

import errno
import os
import shutil
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
from run_helpers import (
    FAST_OPTIONS,
    LOG_Z,
    CountingLikelihood,
    assert_identical,
    build_model,
    gaussian,
    get_reference_run,
    limit_file_size,
    normal_prior,
    sample,
)

import nestkit as nk
from nestkit.model import evaluator
from nestkit.results.identity import count_check_points
from nestkit.runtime import checkpoint
from nestkit.sampler.nested_sampler import NestedSampler

ROOT = Path(__file__).parents[2]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.h5"


@pytest.fixture(autouse=True)
def default_sigint_handler():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


@pytest.fixture
def save_at_every_step(monkeypatch):
    monkeypatch.setattr(checkpoint, "SAVE_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(checkpoint, "MAX_SAVE_TIME_FRACTION", np.inf)


def simulate_duration(monkeypatch, seconds, likelihood):
    """Each point takes `seconds`, on a clock that only the likelihood moves."""
    now = time.monotonic()
    clock = SimpleNamespace(monotonic=lambda: now + seconds * likelihood.calls)
    for module in ("model.evaluator", "runtime.checkpoint", "runtime.job", "runtime.sampling"):
        monkeypatch.setattr(f"nestkit.{module}.time", clock)
    return likelihood


def send_sigint():
    signal.raise_signal(signal.SIGINT)


def test_checkpointing_does_not_change_the_result(path):
    assert_identical(get_reference_run(), sample(path=path))
    assert_identical(get_reference_run(), nk.load(path))
    assert os.listdir(path.parent) == [path.name]


@pytest.mark.parametrize("method", ["rejection", "slice"])
@pytest.mark.parametrize("vectorized", [False, True])
def test_repeatedly_interrupted_run_is_bitwise_identical(method, vectorized, path):
    options = {"method": method, "vectorized": vectorized}
    reference, stop_count = get_reference_run(**options), 0
    calls_per_attempt = reference.n_calls // 6 + 300
    while not (
        run := sample(CountingLikelihood(calls_per_attempt, send_sigint), path=path, **options)
    ).reliable:
        assert "Ctrl-C" in run.warnings[-1]
        assert_identical(run, nk.load(path))
        assert (stop_count := stop_count + 1) < 30
    assert stop_count >= 2
    assert_identical(reference, run)


def test_resume_repeats_no_call_of_a_slow_likelihood(path, monkeypatch):
    total = get_reference_run().n_calls
    first, second = (
        simulate_duration(monkeypatch, 0.02, CountingLikelihood(total - 50, send_sigint)),
        CountingLikelihood(),
    )
    sample(first, path=path)
    assert_identical(get_reference_run(), sample(second, path=path))
    assert first.calls + second.calls == total + count_check_points(first.calls - 1) + 1


def test_interrupted_run_without_path_can_be_saved_and_resumed(path):
    run = sample(CountingLikelihood(get_reference_run().n_calls // 2, send_sigint))
    assert not run.reliable
    run.save(path)
    assert_identical(get_reference_run(), sample(path=path))


def test_sigint_swallowed_by_the_likelihood_still_stops_the_run(path):
    counter = CountingLikelihood(500, send_sigint)

    def swallow_interrupts(x):
        try:
            return counter(x)
        except BaseException:
            return 5.0

    assert "Ctrl-C" in sample(swallow_interrupts, path=path).warnings[-1]
    assert_identical(get_reference_run(), sample(path=path))


def test_sigint_is_deferred_during_a_write(path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", lambda _, once=[send_sigint]: once and once.pop()())
        assert "Ctrl-C" in sample(path=path).warnings[-1]
    assert_identical(get_reference_run(), sample(path=path))


def test_sigterm_saves_and_exits(path):
    with pytest.raises(SystemExit, match="143"):
        sample(CountingLikelihood(800, lambda: signal.raise_signal(signal.SIGTERM)), path=path)
    assert "SIGTERM" in nk.load(path).warnings[-1]
    assert 800 - evaluator.MAX_CHUNK_ROWS <= nk.load(path).n_calls < 800
    assert_identical(get_reference_run(), sample(path=path))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_child_keeps_the_default_sigterm_handler(path):
    def fork():
        if not (child := os.fork()):
            try:
                signal.raise_signal(signal.SIGTERM)
            finally:
                os._exit(0)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGTERM

    assert_identical(get_reference_run(), sample(CountingLikelihood(500, fork), path=path))


def test_exception_in_the_likelihood_saves_the_run(path):
    with pytest.raises(ZeroDivisionError) as caught:
        sample(CountingLikelihood(800, lambda: 1 / 0), path=path)
    assert_identical(caught.value.partial_run, nk.load(path))
    assert nk.load(path).n_calls >= 800 - evaluator.MAX_CHUNK_ROWS
    assert_identical(get_reference_run(), sample(path=path))


@pytest.mark.parametrize("vectorized", [False, True])
@pytest.mark.parametrize("max_calls", [100, 333, 700])
def test_max_calls_is_enforced_and_resumable(max_calls, vectorized, path):
    counter = CountingLikelihood()
    run = sample(counter, vectorized=vectorized, max_calls=max_calls, path=path)
    assert run.n_calls == counter.calls <= max_calls
    assert "max_calls" in run.warnings[-1]
    assert_identical(run, sample(vectorized=vectorized, max_calls=max_calls, path=path))
    assert_identical(
        get_reference_run(vectorized=vectorized), sample(vectorized=vectorized, path=path)
    )


@pytest.mark.parametrize("vectorized", [False, True])
def test_max_time_is_enforced_and_resumable(vectorized, path, monkeypatch):
    counter = simulate_duration(monkeypatch, 1 / 32, CountingLikelihood())
    run = sample(counter, vectorized=vectorized, max_time=500 / 32, path=path)
    assert (250 if vectorized else 498) < run.n_calls == counter.calls <= 500
    assert "max_time" in run.warnings[-1]
    assert_identical(
        get_reference_run(vectorized=vectorized), sample(vectorized=vectorized, path=path)
    )


def test_slow_first_call_does_not_exhaust_max_time(monkeypatch):
    compiled = simulate_duration(monkeypatch, 1, SimpleNamespace(calls=0))
    compiling = CountingLikelihood(1, lambda: setattr(compiled, "calls", 60))
    assert sample(compiling, vectorized=True, max_time=100).reliable


def test_checkpoint_interval_is_30_seconds_and_file_stays_readable(path, monkeypatch):
    seen = {}

    def read_checkpoint():
        if path.exists():
            run = nk.load(path)
            seen[run.n_calls] = run.warnings
        counter.at = counter.calls + 100

    counter = simulate_duration(monkeypatch, 0.1, CountingLikelihood(100, read_checkpoint))
    sample(counter, path=path)
    assert len(seen) >= 3
    assert all(300 <= gap <= 301 for gap in np.diff(list(seen)))
    assert all("had not finished" in warnings[0] for warnings in seen.values())


def test_sigkill_at_random_moments():
    command = [sys.executable, ROOT / "scripts" / "kill_runs.py", "--kills", "3"]
    env = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=200)
    assert done.stdout.startswith("3 kills"), done.stderr
    assert done.stdout.endswith("0 unreadable, 0 different\n")


@pytest.mark.parametrize("by_save", [False, True])
def test_finished_file_is_returned_without_sampling(by_save, path):
    get_reference_run().save(path) if by_save else sample(path=path)
    before, counter = path.read_bytes(), CountingLikelihood()
    assert_identical(get_reference_run(), sample(counter, path=path, seed=None, live_points=None))
    assert_identical(get_reference_run(), sample(path=path, target_error=0.1))
    assert (counter.calls, path.read_bytes()) == (
        count_check_points(get_reference_run().n_calls),
        before,
    )


def test_smaller_target_error_extends_a_finished_run(path):
    first = sample(path=path, vectorized=True)
    first.save(path)  # onto its own checkpoint, which must survive
    options = {"vectorized": True, "path": path, "target_error": 0.002}
    check_calls = count_check_points(first.n_calls) + 200  # before the run goes on
    early, late = CountingLikelihood(check_calls, send_sigint), CountingLikelihood()
    assert not sample(early, **options).reliable
    run = sample(late, **options)
    assert run.reliable
    assert run.log_z_error <= 0.002
    assert abs(run.log_z - LOG_Z) < 4 * run.log_z_error
    assert late.calls < run.n_calls - first.n_calls + check_calls
    assert_identical(run.record, first.record)


def lower_maximum(x):
    return gaussian(x) - 0.2 * (gaussian(x) > -0.5)


CHANGES = {
    "offset": (build_model(lambda x: gaussian(x) + 0.01), "likelihood or its data"),
    "data": (build_model(lambda x: gaussian(x - 0.01)), "likelihood or its data"),
    "maximum": (build_model(lower_maximum), "likelihood or its data"),
    "boundary": (
        build_model(lambda x: gaussian(x) if x[0] > -2 else -np.inf),
        "likelihood or its data",
    ),
    "prior": (
        build_model(prior=lambda u: normal_prior(u) * [1, 1.01]),
        "prior or definition of x1",
    ),
    "constraint": (build_model(constraint=lambda x: x[0] < 5), "constraint"),
    "names": (build_model(names=["a", "b"]), "parameters"),
    "dimension": (nk.Model(gaussian, normal_prior, 3), "parameters"),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("max_calls", [700, None])
def test_changed_model_is_refused_and_file_unchanged(change, max_calls, path):
    get_reference_run(max_calls=max_calls).save(path)
    before, (changed, cause) = path.read_bytes(), CHANGES[change]
    with pytest.raises(nk.NestkitError, match=f"different model: .*{cause}"):
        nk.sample(changed, **FAST_OPTIONS, path=path)
    assert path.read_bytes() == before


def test_loosened_constraint_is_refused(path):
    nk.sample(build_model(constraint=lambda x: x[0] < 7), **FAST_OPTIONS, max_calls=300, path=path)
    for constraint in (lambda x: x[0] < 9, None):
        with pytest.raises(nk.NestkitError, match="different model"):
            nk.sample(build_model(constraint=constraint), **FAST_OPTIONS, path=path)


@pytest.mark.parametrize(
    "setting", [{"seed": 2}, {"method": "slice"}, {"live_points": 96}, {"hints": [0, 0]}]
)
def test_changed_settings_are_refused(setting, path):
    get_reference_run(max_calls=700).save(path)
    with pytest.raises(nk.NestkitError, match=f"holds a run with {next(iter(setting))}="):
        sample(path=path, **setting)


@pytest.mark.parametrize("noise", ["random", "float32", "rounding"])
def test_noise_and_rounding_are_not_a_model_change(noise, path):
    rng = np.random.default_rng(0)
    first, second = {
        "random": [lambda x: gaussian(x) + rng.normal(0, 0.002)] * 2,
        "float32": [
            lambda x: np.float32(gaussian(x) - 1e4),
            lambda x: np.float32(gaussian(x)) - 10_000,
        ],
        "rounding": [lambda x: gaussian(x) - 1e9, lambda x: (gaussian(x) - 1e9) * (1 + 1e-15)],
    }[noise]
    sample(first, max_calls=700, path=path)
    assert sample(second, path=path).n_calls > 700


def test_state_of_another_algorithm_version_is_not_resumed(path, monkeypatch):
    finished = path.with_name("finished.h5")
    sample(max_calls=700, path=path)
    sample(path=finished)
    monkeypatch.setattr(NestedSampler, "algorithm_version", 0)
    assert_identical(nk.load(finished), sample(path=finished))
    with pytest.raises(nk.NestkitError, match="unfinished run"):
        sample().save(path)
    with pytest.raises(nk.NestkitError, match="another version"):
        sample(path=path)
    assert nk.load(path).n_calls <= 700


def test_locked_path_is_refused(path):
    def write_concurrently():
        for write in (sample, get_reference_run(seed=2).save):
            with pytest.raises(nk.NestkitError, match="in use by another run"):
                write(path=path)

    assert_identical(
        get_reference_run(), sample(CountingLikelihood(500, write_concurrently), path=path)
    )
    assert_identical(get_reference_run(), nk.load(path))


def test_file_written_by_another_program_is_not_overwritten(path):
    with pytest.warns(RuntimeWarning, match="Another program"):
        assert_identical(
            get_reference_run(),
            sample(CountingLikelihood(500, lambda: path.write_text("notes")), path=path),
        )
    assert path.read_text() == "notes"


def test_save_does_not_replace_an_unfinished_run(path):
    sample(max_calls=700, path=path)
    with pytest.raises(nk.NestkitError, match="unfinished run"):
        get_reference_run(seed=2).save(path)


def test_unwritable_path_fails_before_any_call(path):
    counter = CountingLikelihood()
    for bad in (path / "run.h5", path.parent, path.with_name("x" * 300)):
        with pytest.raises(nk.NestkitError, match=r"Cannot write|is a directory"):
            sample(counter, path=bad)
    with pytest.raises(nk.NestkitError, match="Cannot write"), limit_file_size(100):
        sample(counter, path=path)
    assert not counter.calls
    assert not os.listdir(path.parent)


def test_full_disk_keeps_the_last_checkpoint_and_the_result(path, save_at_every_step):
    sample(vectorized=True, max_calls=300, path=path)
    with (
        pytest.warns(RuntimeWarning, match="safe in memory"),
        limit_file_size(2 * path.stat().st_size),
    ):
        assert_identical(
            get_reference_run(vectorized=True), run := sample(vectorized=True, path=path)
        )
    assert 300 < nk.load(path).n_calls < run.n_calls
    assert os.listdir(path.parent) == [path.name]
    stale_bytes = path.read_bytes()
    assert_identical(run, sample(vectorized=True, path=path))
    path.write_bytes(stale_bytes)
    run.save(path)
    assert_identical(run, nk.load(path))


def test_edit_of_one_observation_in_a_mixture_likelihood_is_refused(path):
    def build_mixture(observations):
        def log_likelihood(x):
            return np.log(np.exp(-0.5 * ((x - observations) / 0.02) ** 2) * 400 + 1).sum(-1)

        return nk.Model(log_likelihood, lambda u: 20 * u - 10, 1, vectorized=True)

    original = np.linspace(-9, 9, 30)
    nk.sample(build_mixture(original), seed=1, path=path)
    for index in range(0, 30, 3):
        edited = np.where(np.arange(30) == index, original[index - 1], original)
        with pytest.raises(nk.NestkitError, match="likelihood or its data"):
            nk.sample(build_mixture(edited), seed=1, path=path)


def copy_files_at(call_count, path, directory, likelihood_wrapper, **options):
    """Return the path of a copy of the run's files, as a SIGKILL at that call would leave them."""

    def copy_and_stop():
        shutil.copytree(path.parent, directory)
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        counter = likelihood_wrapper(CountingLikelihood(call_count, copy_and_stop))
        sample(counter, path=path, **options)
    return directory / path.name


@pytest.mark.parametrize("call_count", [20, 700], ids=["first step", "later"])
def test_every_finished_slow_call_survives_a_kill(call_count, path, tmp_path_factory, monkeypatch):
    wrapper = partial(simulate_duration, monkeypatch, 0.02)
    copy = copy_files_at(call_count, path, tmp_path_factory.mktemp("kill") / "copy", wrapper)
    with copy.with_name(".run.h5.journal").open("ab") as journal:
        journal.write(b'01234567 {"key": {"first_c')  # truncated by the kill
    check_count = checkpoint.JOURNAL_CHECK_COUNT
    if copy.exists():
        assert nk.load(copy).n_calls < 200
        check_count = count_check_points(200)
    counter = CountingLikelihood()
    assert_identical(get_reference_run(), sample(counter, path=copy, seed=None))
    assert counter.calls == get_reference_run().n_calls - (call_count - 1) + check_count
    assert os.listdir(copy.parent) == [copy.name]


@pytest.mark.parametrize("call_count", [20, 700], ids=["first step", "later"])
def test_journal_of_another_model_is_not_replayed(call_count, path, tmp_path_factory, monkeypatch):
    wrapper = partial(simulate_duration, monkeypatch, 0.02)
    copy = copy_files_at(call_count, path, tmp_path_factory.mktemp("kill") / "copy", wrapper)
    copy.unlink(missing_ok=True)

    def shift(x):
        return gaussian(x) + 1

    assert_identical(sample(shift), sample(shift, path=copy))


def test_cheap_calls_write_no_journal(path, tmp_path_factory, monkeypatch):
    wrapper = partial(simulate_duration, monkeypatch, 1e-5)
    copy = copy_files_at(700, path, tmp_path_factory.mktemp("kill") / "copy", wrapper)
    assert not copy.with_name(".run.h5.journal").exists()


@pytest.mark.parametrize("code", [errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOSYS])
def test_run_is_saved_on_a_file_system_without_locks(code, path):
    with mock.patch("fcntl.flock", side_effect=OSError(code, os.strerror(code))):
        assert_identical(sample(path=path, max_calls=200), nk.load(path))
    assert os.listdir(path.parent) == [path.name]
