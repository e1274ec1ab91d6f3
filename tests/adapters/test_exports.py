"""Each export is opened in the real library."""

import csv
import io
import os
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.mathtext import MathTextParser
from run_helpers import limit_file_size
from scipy import stats
from scipy.special import ndtri

import nestkit as nk
from nestkit import adapters
from nestkit.adapters.exporting import build_chain_labels

Y = np.array([0.3, 1.9, 1.1, 0.6])
NAMES = ["weight", "logL", "chain", "a b", "a_b", "=1+1", 'θ,"$/?*#']


@pytest.fixture(scope="module")
def model():
    priors = {"mean": stats.norm(0, 3), "free": nk.priors.IID(stats.uniform(), 2), "fixed": 2.0}
    return nk.Model(
        lambda p: stats.norm.logpdf(Y, p["mean"][:, None]), priors, vectorized=True, pointwise=True
    )


@pytest.fixture(scope="module")
def run(model):
    return nk.sample(model, seed=1)


@pytest.fixture(scope="module")
def run_with_special_names():
    model = nk.Model(lambda x: -x[:, 0], lambda u: u + np.arange(7), names=NAMES, vectorized=True)
    return nk.sample(model, seed=1, target_error=0.1)


@pytest.fixture
def getdist(monkeypatch, tmp_path):
    library = pytest.importorskip("getdist")
    monkeypatch.setattr(library, "cache_dir", str(tmp_path))
    return library


def assert_posterior_moments(mean, sd):
    variance = 1 / (len(Y) + 1 / 9)
    assert (mean, sd) == pytest.approx((Y.sum() * variance, variance**0.5), abs=0.04)


def test_table_has_equal_weights_by_default(run):
    frame = adapters.to_pandas(run, seed=1)
    assert list(frame) == ["mean", "free[0]", "free[1]", "fixed"]
    assert_posterior_moments(frame["mean"].mean(), frame["mean"].std())
    assert frame["mean"].tolist() == run.draw(seed=1)["mean"].tolist()


def test_weighted_table_has_the_posterior_mean(run):
    frame = adapters.to_pandas(run, weighted=True)
    assert frame["weight"].sum() == pytest.approx(1)
    assert frame["weight"] @ frame["mean"] == pytest.approx(run.summary()["mean"]["mean"])


@pytest.mark.parametrize("options", [{"n": 50, "seed": 1}, {"weighted": True}])
def test_csv_keeps_every_digit(run, options, tmp_path):
    adapters.to_csv(run, tmp_path / "draws.csv", **options)
    frame = pd.read_csv(tmp_path / "draws.csv", float_precision="round_trip")
    assert frame.equals(adapters.to_pandas(run, **options))


def test_csv_names_stay_text_and_distinct(run_with_special_names):
    adapters.to_csv(run_with_special_names, text := io.StringIO(), weighted=True)
    header = next(csv.reader(io.StringIO(text.getvalue())))
    assert header == [*NAMES[:5], "'=1+1", NAMES[6], "weight_"]


def test_arviz_has_the_draws_and_the_terms_for_loo(run, model, tmp_path):
    arviz = pytest.importorskip("arviz")
    adapters.write_arviz(run, tmp_path / "run.nc", 2000, model=model, seed=1)
    data = arviz.from_netcdf(str(tmp_path / "run.nc"))
    posterior = data["posterior"]
    assert posterior["free"].shape == (1, 2000, 2)
    assert (posterior.attrs["log_z"], posterior.attrs["reliable"]) == (run.log_z, 1)
    row = arviz.summary(data, var_names=["mean"], kind="stats", round_to=4).iloc[0]
    assert_posterior_moments(float(row["mean"]), float(row["sd"]))
    variance = 1 / (len(Y) - 1 + 1 / 9)
    expected = stats.norm.logpdf(Y, (Y.sum() - Y) * variance, np.sqrt(1 + variance)).sum()
    loo = arviz.loo(data)
    assert loo.elpd == pytest.approx(expected, abs=0.08)


def test_arviz_keeps_parameters_with_special_names(run_with_special_names, tmp_path):
    arviz = pytest.importorskip("arviz")
    adapters.write_arviz(run_with_special_names, tmp_path / "run.nc", seed=1)
    posterior = arviz.from_netcdf(str(tmp_path / "run.nc"))["posterior"]
    assert sorted(int(x.values.mean()) for x in posterior.data_vars.values()) == list(range(7))


def gaussian(x):
    return -0.5 * (((x - 0.7) / 0.1) ** 2).sum(1)


@pytest.mark.parametrize(
    ("likelihood", "constraint"),
    [
        (gaussian, None),
        (lambda x: np.where(x[:, 0] > 0.7, gaussian(x), -np.inf), None),
        (lambda x: np.where(x[:, 0] > 0.7, gaussian(x), -1e100 * (2 - x[:, 0])), None),
        (lambda x: np.maximum(gaussian(x), -2), None),
        (gaussian, lambda x: x[:, 0] > 0.7),
        (lambda x: np.where(x[:, 1] > 0.6, gaussian(x), -np.inf), lambda x: x[:, 0] > 0.6),
    ],
    ids=["plain", "excluded", "sentinel", "plateau", "constraint", "both"],
)
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_anesthetic_recomputes_the_nested_evidence(likelihood, constraint, tmp_path):
    anesthetic = pytest.importorskip("anesthetic")
    model = nk.Model(likelihood, lambda u: u, 2, vectorized=True, constraint=constraint)
    run = nk.sample(model, seed=1, target_error=0.05)
    adapters.write_anesthetic(run, tmp_path / "run")
    for samples in (adapters.to_anesthetic(run), anesthetic.read_chains(str(tmp_path / "run"))):
        assert samples["nlive"].tolist() == run.record.live_counts.tolist()
        # It takes the mean of each shrinkage, and nestkit the mean of its logarithm.
        assert abs(samples.logZ() - run.nested.log_z) < 0.2 * run.nested.log_z_error


def test_getdist_has_the_weights_the_posterior_mode_and_the_bounds(run, getdist, tmp_path):
    adapters.write_getdist(run, tmp_path / "run")
    for samples in (adapters.to_getdist(run), getdist.loadMCSamples(str(tmp_path / "run"))):
        assert samples.sampler == "nested"
        assert samples.mean("mean") == pytest.approx(run.summary()["mean"]["mean"])
        assert_posterior_moments(samples.mean("mean"), samples.std("mean"))
        mode = Y.sum() / (len(Y) + 1 / 9)
        assert samples["mean"][samples.loglikes.argmin()] == pytest.approx(mode, abs=0.01)
        density = samples.get1DDensity("free[0]")
        assert (density(np.array([0.01, 0.99])) > 0.75 * density(0.5)).all()


PRIORS = {
    "independent": ({"a": stats.gamma(3), "b": stats.uniform(2.46e6, 1), "c": 1.0}, None),
    "affine": (
        {"a": stats.t(4), "v": nk.priors.MultivariateNormal([0, 1], [[1, 0.5], [0.5, 2]])},
        None,
    ),
    "dependent": ({"a": stats.expon(), "b": lambda p: stats.norm(0, p["a"])}, "cannot be inferred"),
}


@pytest.mark.parametrize("kind", PRIORS)
def test_getdist_column_is_the_log_posterior(kind, tmp_path):
    priors, warning = PRIORS[kind]
    model = nk.Model(lambda p: -0.5 * (p["a"] - 2) ** 2, priors, vectorized=True)
    run = nk.sample(model, seed=1, target_error=0.1)
    if warning:
        with pytest.warns(UserWarning, match=warning):
            adapters.write_getdist(run, tmp_path / "run")
    adapters.write_getdist(run, tmp_path / "run", model=model if warning else None)
    rows = np.loadtxt(tmp_path / "run.txt")
    offsets = (
        rows[:, 1]
        + model.compute_log_likelihood(rows[:, 2:])
        + model.compute_log_prior(rows[:, 2:])
    )
    assert rows[:, 0] @ np.abs(offsets - np.median(offsets)) < 0.005


def test_getdist_has_the_period_and_the_prior_of_a_transform(getdist, tmp_path):
    model = nk.Model(
        lambda x: 3 * np.cos(x[:, 1]) - 0.5 * (x[:, 0] - 2) ** 2,
        lambda u: np.column_stack([-0.5 * ndtri(u[:, 0]), 2 * np.pi * u[:, 1]]),
        names=["offset", "phase"],
        periodic=["phase"],
        vectorized=True,
    )
    run = nk.sample(model, seed=1, target_error=0.05)
    adapters.write_getdist(run, tmp_path / "run")
    for samples in (adapters.to_getdist(run), getdist.loadMCSamples(str(tmp_path / "run"))):
        assert samples.ranges.periodic == {"phase"}
        bounds = samples.ranges.getLower("phase"), samples.ranges.getUpper("phase")
        assert bounds == pytest.approx((0, 2 * np.pi), abs=1e-6)
        assert samples["offset"][samples.loglikes.argmin()] == pytest.approx(0.4, abs=0.1)


WRITERS = {
    "a": adapters.to_csv,
    "a.nc": lambda run, root, **options: adapters.write_arviz(run, f"{root}.nc", **options),
    "a.ranges": adapters.write_getdist,
    "a_dead-birth.txt": adapters.write_anesthetic,
}


@pytest.mark.parametrize("name", WRITERS)
def test_export_replaces_only_an_earlier_export_and_atomically(name, run, model, tmp_path):
    write, root, path = WRITERS[name], tmp_path / "a", tmp_path / name
    path.write_text(table := "mean,free[0],free[1],fixed\n0.5,0.25,0.75,2.0\n")
    with pytest.raises(nk.NestkitError, match="not an earlier version"):
        write(run, root)
    assert (path.read_text(), os.listdir(tmp_path)) == (table, [name])
    write(run, root, overwrite=True)
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    other = nk.sample(model, seed=2, target_error=0.1)
    with pytest.raises(nk.NestkitError, match="Cannot write"), limit_file_size(4096):
        write(other, root)
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before
    write(other, root)
    assert path.read_bytes() != before[path]


def test_chain_files_keep_parameters_with_special_names(run_with_special_names, getdist, tmp_path):
    anesthetic = pytest.importorskip("anesthetic")
    root = str(tmp_path / "run")
    adapters.write_getdist(run_with_special_names, root)
    adapters.write_anesthetic(run_with_special_names, root)
    names = ["weight", "logL_", "chain_", "a_b_", "a_b", "=1+1", 'θ,"$/__#']
    for samples in (getdist.loadMCSamples(root), anesthetic.read_chains(root)):
        assert [int(samples[name].mean()) for name in names] == list(range(7))


@given(st.lists(st.text([*map(chr, range(32, 127)), "\n", "θ"]), unique=True, max_size=5))
def test_any_names_give_distinct_columns_and_valid_labels(names):
    labels = build_chain_labels(names)
    assert len(labels) == len(names)
    for name, label in labels.items():
        assert name.split() == [name]
        MathTextParser("path").parse(f"${label}$")


def test_files_of_another_run_are_not_mixed_in(run, tmp_path):
    for suffix, write in (
        ("_1.txt", adapters.write_getdist),
        ("_phys_live-birth.txt", adapters.write_anesthetic),
    ):
        (tmp_path / f"run{suffix}").touch()
        with pytest.raises(nk.NestkitError, match="would mix"):
            write(run, tmp_path / "run")


@pytest.mark.parametrize("name", ["pandas", "arviz", "anesthetic", "getdist"])
def test_missing_library_is_named(run, name, monkeypatch):
    monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(nk.NestkitError, match=f"pip install {name}"):
        getattr(adapters, f"to_{name}")(run)


def test_invalid_exports_are_refused(run, tmp_path):
    coin = nk.models.Binomial(1, 2)
    for call, cause in [
        (lambda: adapters.to_pandas((0, 1)), "with draws"),
        (lambda: adapters.to_pandas(run, 5, weighted=True), "every draw"),
        (lambda: adapters.to_csv(run, tmp_path / "no" / "a.csv"), "Cannot write"),
        (lambda: adapters.write_getdist(run, tmp_path / "no" / "a"), "Cannot write"),
        (lambda: adapters.write_getdist(run, ""), "file name"),
        (lambda: adapters.to_anesthetic(coin.exact()), "nested run"),
        (lambda: adapters.to_arviz(run, model=coin), "other parameters"),
        (lambda: adapters.to_arviz(run, model=nk.Model(len, {})), "pointwise=True"),
    ]:
        with pytest.raises(nk.NestkitError, match=cause):
            call()
    assert not list(tmp_path.iterdir())
