import os
import pickle
import signal
import threading
import time
import unicodedata
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from run_helpers import (
    LOG_Z,
    CountingLikelihood,
    assert_identical,
    build_model,
    gaussian,
    limit_file_size,
)

import nestkit as nk
from nestkit.results.identity import count_check_points
from nestkit.storage.names import build_file_stems

OPTIONS = {"seed": 1, "live_points": 64, "target_error": 0.1}
OFFSETS = {"M31/nucleus": 0, "K2-24": 1, "k2-24": 2}


def build_models(log_likelihood=gaussian):
    return {
        name: build_model(lambda x, offset=offset: log_likelihood(x) + offset, vectorized=True)
        for name, offset in OFFSETS.items()
    }


def raise_keyboard_interrupt():
    raise KeyboardInterrupt


@cache
def get_reference_runs():
    return nk.sample_many(build_models(), **OPTIONS)


def test_each_model_gets_its_own_seed_result_and_table_row():
    runs = get_reference_runs()
    assert isinstance(runs, dict) and runs.reliable and list(runs) == list(OFFSETS)
    assert len({run.seed for run in runs.values()}) == 3
    for name, run in runs.items():
        assert abs(run.log_z - LOG_Z - OFFSETS[name]) < 4 * run.log_z_error
        assert runs.table()[name]["ln Z"] == run.log_z
    assert_identical(runs, pickle.loads(pickle.dumps(runs)))


def test_results_are_independent_of_order_and_threads():
    with ThreadPoolExecutor(2) as pool:
        runs = nk.sample_many(dict(reversed(build_models().items())), workers=pool, **OPTIONS)
    assert_identical(get_reference_runs(), dict(reversed(runs.items())))


def test_exception_crash_and_unpicklable_model_fail_only_their_own_fits(tmp_path):
    lock = threading.Lock()
    models = {
        "crash": build_model(lambda x: os.kill(os.getpid(), signal.SIGKILL)),
        "exception": build_model(lambda x: 1 / 0),
        "lock": build_model(lambda x: lock.locked()),
        **build_models(),
    }
    with pytest.warns(RuntimeWarning, match="3 of 6 fits have no result"):
        runs = nk.sample_many(models, workers=1, output_directory=tmp_path, **OPTIONS)
    assert_identical(get_reference_runs(), runs)
    assert "A worker died" in str(runs.failures["crash"])
    assert isinstance(runs.failures["exception"], ZeroDivisionError)
    assert "cannot be sent" in runs.table()["lock"]["status"]
    assert not runs.reliable
    stored = {nk.load(path).log_z for path in tmp_path.glob("*.h5")}
    assert stored == {run.log_z for run in runs.values()}


def test_fit_that_stalls_is_named(monkeypatch):
    monkeypatch.setattr("nestkit.runtime.batch.MIN_STALL_SECONDS", 0.01)
    monkeypatch.setattr("nestkit.runtime.batch.STALL_FACTOR", 0)
    models = {"constant": nk.Model(lambda p: 0.0, {"a": 1.0})}
    models["slow"] = build_model(CountingLikelihood(1, lambda: time.sleep(0.1)), vectorized=True)
    with ThreadPoolExecutor(1) as pool, pytest.warns(RuntimeWarning, match=r"waiting for .'slow'"):
        assert nk.sample_many(models, workers=pool, **OPTIONS).reliable


def test_interrupted_batch_resumes_without_repeating_finished_fits(tmp_path):
    first, second, _ = get_reference_runs().values()
    counter = CountingLikelihood(first.n_calls + second.n_calls // 2, raise_keyboard_interrupt)
    with pytest.warns(RuntimeWarning, match="KeyboardInterrupt"):
        runs = nk.sample_many(build_models(counter), output_directory=tmp_path, **OPTIONS)
    assert [run.reliable for run in runs.values()] == [True, False]
    runs = nk.sample_many(build_models(counter), output_directory=tmp_path, **OPTIONS)
    assert_identical(get_reference_runs(), runs)
    repeated_calls = counter.calls - sum(run.n_calls for run in runs.values())
    assert repeated_calls <= 2 * count_check_points(first.n_calls) + 1024  # one batch was lost


def test_fit_that_cannot_be_saved_is_a_failure_that_keeps_its_run(tmp_path):
    models = {"K2-24": build_models()["K2-24"]}
    with (
        limit_file_size(10_000),
        pytest.warns(RuntimeWarning),
        pytest.raises(nk.NestkitError, match="Cannot write") as caught,
    ):
        nk.sample_many(models, output_directory=tmp_path, **OPTIONS)
    assert caught.value.partial_run.log_z == get_reference_runs()["K2-24"].log_z


@pytest.mark.parametrize(
    ("models", "options", "cause"),
    [
        ([build_model()], {}, "dict of models"),
        ({"a": np.pi}, {}, "'a' must be an nk.Model"),
        ({1: build_model(), "1": build_model()}, {}, "same as text"),
        ({"a": build_model()}, {"path": "a.h5"}, "no option path="),
        ({"a": build_model()}, {"target_error": -1}, "target_error must be"),
        ({"a": build_model()}, {"workers": 0}, "workers must be"),
    ],
)
def test_invalid_arguments_are_refused(models, options, cause):
    with pytest.raises(nk.NestkitError, match=cause):
        nk.sample_many(models, **options)


@given(st.lists(st.text(st.characters(exclude_categories=())), unique=True))
@example(["a/b", "a b", "a-b", "A-B", "..", ".", "", "../x", "NUL", "nul.a", "é", "e\u0301"])
@example(["星" * 300, "星" * 301, "\U0001d4d0" * 48, "ß", "SS", "ss", "a\0", "C:\\x", "-rf"])
def test_file_stems_are_safe_and_distinct(names):
    stems = build_file_stems(names).values()
    assert len({unicodedata.normalize("NFC", stem).casefold() for stem in stems}) == len(names)
    for stem in stems:
        assert 0 < len(stem.encode()) < 220 and stem[0] not in ".-"
        assert not set(stem) & set('/\\:*?"<>|\0 ') and stem.split(".")[0].upper() != "NUL"


def test_safe_name_is_its_own_stem_and_others_do_not_depend_on_the_batch():
    stems = build_file_stems(["K2-24.b", "a/b", "a b"])
    assert (stems["K2-24.b"], stems["a/b"]) == ("K2-24.b", build_file_stems(["a/b"])["a/b"])
