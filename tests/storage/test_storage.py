import json
import os
import shutil
import stat
import tracemalloc
from dataclasses import dataclass, replace
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from run_helpers import (
    FAST_OPTIONS,
    LOG_Z,
    assert_identical,
    build_model,
    gaussian,
    get_reference_run,
    sample,
)
from scipy import stats

import nestkit as nk
from nestkit.storage import trees

DATA = (
    Path(__file__).parents[1] / "data"
)  # never write these files again: they stand for users' files


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.h5"


@pytest.fixture
def saved(path):
    get_reference_run().save(path)
    return path


def sample_named_model():
    priors = {"a": nk.priors.IID(stats.norm(0, 3), 2), "fixed": 1.5}
    return nk.sample(
        nk.Model(
            lambda p: -0.5 * np.sum(p["a"] ** 2, -1),
            priors,
            vectorized=True,
            constraint=lambda p: p["a"][:, 0] > -1,
            derived={"sum": lambda p: p["a"].sum(-1)},
            data_id="survey 3",
        ),
        **FAST_OPTIONS,
    )


RESULTS = {
    "run": get_reference_run,
    "named": sample_named_model,
    "unfinished": lambda: get_reference_run(max_calls=300),
    "no parameters": lambda: nk.sample(nk.Model(lambda p: -2.0, {"a": 1.0}), seed=2**80),
    "merged": lambda: nk.merge([get_reference_run(), get_reference_run(seed=2)]),
    "laplace": lambda: nk.estimators.laplace(build_model(vectorized=True)),
    "dynesty": lambda: nk.estimators.dynesty(build_model(), seed=1, nlive=25, dlogz=1),
    "bound": lambda: nk.Estimate(
        log_z=-np.inf, log_z_error=np.nan, method="mine", kind="lower bound", warnings=("±",)
    ),
    "closed form": lambda: nk.models.Binomial(3, 10).exact(),
}


@pytest.mark.parametrize("kind", RESULTS)
def test_every_result_type_round_trips(kind, path):
    result = RESULTS[kind]()
    nk.save(result, path)
    assert_identical(result, nk.load(path))
    assert str(nk.load(str(path))) == str(result)
    assert os.listdir(path.parent) == [path.name]


@given(st.lists(st.text(st.characters(exclude_categories=())), min_size=2, max_size=2, unique=True))
@example(["a/b", "\0."])
@example(["θ" * 50_000, "\ud800"])
def test_any_parameter_name_round_trips(tmp_path_factory, names):
    path = tmp_path_factory.mktemp("names") / "é [1] *.h5"
    replace(get_reference_run(), shapes=dict.fromkeys(names, ())).save(path)
    assert nk.load(path).names == names


def test_plain_h5py_reads_the_documented_layout(saved):
    run = get_reference_run()
    with h5py.File(saved) as file:
        assert file.attrs["log_z"] == run.log_z
        assert np.array_equal(file["samples"], run.samples)
        assert np.array_equal(file["record/births"], run.record.points.birth)
        about = json.loads(file["about"][()])
    assert (about["names"], about["seed"]) == (run.names, 1)
    assert about["versions"]["nestkit"] == nk.__version__


def test_format_1_file_loads(path):
    run = nk.load(DATA / "format-1.h5")
    assert (run.log_z, run.log_z_error, run.n_calls) == (
        -1.9947470701139007,
        0.018863392560384017,
        2613,
    )
    assert run.names == ["a[0]", "a[1]", "fixed", "sum"]
    assert (run.seed, run.data_id, run.reliable) == (1, "survey 3", True)
    assert np.array_equal(run.samples[:, 3], run.samples[:, :2].sum(1))
    assert run.modes[0].fraction == pytest.approx(1)
    assert "Effective sample size" in str(run)
    run.save(path)
    assert_identical(run, nk.load(path))


def test_finished_run_of_release_0_1_0_loads_and_merges_with_a_new_run(path):
    shutil.copy(DATA / "0.1.0-finished.h5", path)
    old = nk.load(path)
    assert (old.log_z, old.n_calls, old.samples.shape) == (-2.82500403315935, 2964, (912, 2))
    assert np.array_equal(old.log_likelihoods, gaussian(old.samples))
    assert old.record.log_z == pytest.approx(old.nested.log_z)
    assert_identical(old, sample(path=path, seed=None))
    merged = nk.merge([path, get_reference_run()])
    assert merged.reliable
    assert abs(merged.log_z - LOG_Z) < 4 * merged.log_z_error < 4 * old.log_z_error


def test_unfinished_run_of_release_0_1_0_loads_and_is_never_destroyed(path):
    shutil.copy(DATA / "0.1.0-unfinished.h5", path)
    before, old = path.read_bytes(), nk.load(path)
    assert (old.log_z, old.n_calls, len(old.record.points)) == (-2.6813804794644596, 236, 224)
    assert not old.reliable
    with pytest.raises(nk.NestkitError, match="another version"):
        sample(path=path)
    with pytest.raises(nk.NestkitError, match="unfinished run"):
        get_reference_run().save(path, overwrite=True)
    assert path.read_bytes() == before
    old.save(path)
    with h5py.File(path) as file, h5py.File(DATA / "0.1.0-unfinished.h5") as original:
        assert np.array_equal(file["resume/arrays"], original["resume/arrays"])


OTHER_RESULTS = {
    "other likelihood": lambda: sample(lambda x: gaussian(x - 0.01), vectorized=True),
    "other parameters": sample_named_model,
    "unfinished": lambda: get_reference_run(seed=2, max_calls=300),
    "estimate": lambda: nk.Estimate(log_z=LOG_Z, log_z_error=0.1, method="refined"),
}


@pytest.mark.parametrize("kind", OTHER_RESULTS)
def test_save_replaces_a_different_result_only_with_overwrite(kind, saved):
    before, result = saved.read_bytes(), OTHER_RESULTS[kind]()
    with pytest.raises(nk.NestkitError, match="holds a different result"):
        nk.save(result, saved)
    assert saved.read_bytes() == before
    nk.save(result, saved, overwrite=True)
    assert_identical(result, nk.load(saved))


def test_estimate_replaces_only_a_consistent_estimate(path):
    estimate = nk.Estimate(log_z=-3.0, log_z_error=0.1, method="bridge")
    nk.save(estimate, path)
    nk.save(replace(estimate, log_z=-3.1), path)
    with pytest.raises(nk.NestkitError, match=r"its ln Z is -3\.100"):
        nk.save(replace(estimate, log_z=-5.0), path)


def test_save_syncs_the_file_and_then_its_directory(path, monkeypatch):
    modes = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: modes.append(os.fstat(descriptor).st_mode))
    get_reference_run().save(path)
    assert [stat.S_ISDIR(mode) for mode in modes] == [False, True]


def test_truncated_file_is_reported(saved):
    content = saved.read_bytes()
    for size in (0, 5, 20, 60, 1000, len(content) // 2, len(content) - 1):
        saved.write_bytes(content[:size])
        with pytest.raises(nk.NestkitError, match="truncated"):
            nk.load(saved)


def test_flipped_bit_is_detected_or_harmless(saved):
    content, rng, detected_count = saved.read_bytes(), np.random.default_rng(0), 0
    for position in [*rng.integers(4096, size=100), *rng.integers(len(content), size=50)]:
        damaged = bytearray(content)
        damaged[position] ^= 1 << rng.integers(8)
        saved.write_bytes(damaged)
        try:
            assert_identical(get_reference_run(), nk.load(saved))
        except nk.NestkitError as exception:
            assert "damaged" in str(exception).replace(str(saved), "")
            detected_count += 1
    assert detected_count > 75


def test_newer_format_is_reported(saved):
    with h5py.File(saved, "r+") as file:
        file.attrs["format_version"] = 3
    with pytest.raises(nk.NestkitError, match="from a newer nestkit"):
        nk.load(saved)


@pytest.mark.parametrize("write", [get_reference_run, None], ids=["save", "sample"])
@pytest.mark.parametrize("hdf5", [False, True])
def test_foreign_file_is_never_overwritten(write, hdf5, path):
    if hdf5:
        with h5py.File(path, "w") as file:
            file["data"] = [1, 2]
    else:
        path.write_text("x,y\n1,2\n")
    before = path.read_bytes()
    with pytest.raises(nk.NestkitError, match="not a nestkit file"):
        write().save(path) if write else nk.sample(build_model(), path=path)
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    ("name", "cause"),
    [("absent.h5", "No such file"), (".", "a directory"), ("", "file name"), (3, "file name")],
)
def test_invalid_path_is_explained(name, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(nk.NestkitError, match=cause):
        nk.load(name)


def test_save_preserves_symlink_and_permissions(saved, tmp_path):
    saved.chmod(0o600)
    (link := tmp_path / "link.h5").symlink_to(saved)
    get_reference_run(seed=2).save(link)
    assert link.is_symlink()
    assert (nk.load(saved).seed, saved.stat().st_mode & 0o777) == (2, 0o600)


def test_save_and_load_make_no_extra_copies(saved):
    rows = np.zeros(200_000, int)
    per_row = ("samples", "latent", "log_weights", "log_likelihoods", "mode_labels")
    run = replace(
        get_reference_run(), **{name: getattr(get_reference_run(), name)[rows] for name in per_row}
    )
    for action, max_fraction in ((lambda: run.save(saved), 0.1), (lambda: nk.load(saved), 1.1)):
        tracemalloc.start()
        action()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < max_fraction * saved.stat().st_size


@dataclass(frozen=True)
class Branch:
    value: object
    more: tuple[Branch, ...] = ()


NUMBERS = st.sampled_from(["f8", "f4", "i8", "?"])
ARRAYS = arrays.arrays(NUMBERS, arrays.array_shapes(min_dims=0, min_side=0))
LEAVES = st.one_of(
    st.none(), st.booleans(), st.integers(), st.floats(), st.text(), ARRAYS,
    NUMBERS.flatmap(lambda kind: arrays.from_dtype(np.dtype(kind))),
    ARRAYS.map(lambda a: a.T), ARRAYS.filter(np.ndim).map(lambda a: a[::-2]),
)  # fmt: skip


@given(st.lists(LEAVES, min_size=8))
def test_tree_preserves_values_types_and_strides(leaves):
    tree = Branch(tuple(leaves), tuple(map(Branch, leaves)))
    with h5py.File.in_memory() as file:
        trees.write_tree(file, tree)
        again = trees.read_tree(file, Branch)
    assert_identical(tree, again)
    for old, new in zip(leaves, again.value):
        assert type(old) is type(new)
        if isinstance(old, np.ndarray) and not old.flags.c_contiguous:
            assert old.strides == new.strides
