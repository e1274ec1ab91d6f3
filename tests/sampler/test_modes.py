import numpy as np
import pytest
from evidence_helpers import (
    assert_right,
    build_box_model,
    get_cached_run,
    log_normal_pdf,
)
from problems import PROBLEMS
from scipy import stats

import nestkit as nk

NARROW_MODE = np.array([0.6, -0.5, 0.4])


def log_likelihood_with_narrow_mode(x):
    return np.logaddexp(log_normal_pdf(x, 0, 0.15), log_normal_pdf(x, NARROW_MODE, 1e-5))


def test_mode_fractions_and_evidences():
    run = get_cached_run("mixture-8")
    assert [mode.fraction for mode in run.modes] == pytest.approx([0.4, 0.3, 0.2, 0.1], abs=0.04)
    for mode, fraction in zip(run.modes, [0.4, 0.3, 0.2, 0.1]):
        assert abs(mode.log_z - np.log(fraction / 20**8)) < 4 * mode.log_z_error
        assert mode.draw(200, seed=1)["x0"].std() < 0.7


@pytest.mark.parametrize(
    ("name", "count"),
    [("eggbox-2", 18), ("shells-2", 2), ("labels-4", 24), ("unequal-5", 2), ("gaussian-10", 1)],
)
def test_mode_count(name, count):
    assert len(get_cached_run(name).modes) == count


def test_evidence_includes_overlapping_minor_mode():
    """The live points lose this variant's third mode in about a third of runs."""
    overlapping = PROBLEMS["mixture-8"](variant=4)
    for seed in range(4):
        assert_right(nk.sample(overlapping.build_model(), seed=seed), overlapping.log_z)


@pytest.mark.parametrize(("periodic", "count"), [([0], 1), (None, 2)])
def test_mode_on_periodic_boundary_is_one_mode(periodic, count):
    def log_likelihood(x):
        return stats.vonmises.logpdf(x[:, 0], 30, np.pi) + log_normal_pdf(x[:, 1:], 0, 0.3)

    run = nk.sample(build_box_model(log_likelihood, 2, np.pi, periodic=periodic), seed=1)
    assert_right(run, -2 * np.log(2 * np.pi))
    assert len(run.modes) == count


@pytest.mark.parametrize(
    "hints",
    [
        NARROW_MODE + 2e-5,
        [NARROW_MODE, np.zeros(3)],
        dict(zip(["x0", "x1", "x2"], NARROW_MODE)),
        np.random.default_rng(1).normal(NARROW_MODE, 1e-5, (4, 500, 3)),
    ],
    ids=["point", "rows", "dict", "chains"],
)
def test_evidence_includes_hinted_narrow_mode(hints):
    run = nk.sample(build_box_model(log_likelihood_with_narrow_mode, 3), seed=1, hints=hints)
    assert_right(run, np.log(2 / 8))
    assert [mode.fraction for mode in run.modes] == pytest.approx([0.5, 0.5], abs=0.05)
    assert run.nested.warning_codes == ("lost_modes",)


def test_irrelevant_hint_does_not_bias_evidence():
    run = nk.sample(
        build_box_model(lambda x: log_normal_pdf(x, 0, 0.15), 3), seed=1, hints=[0.9, 0.9, -0.9]
    )
    assert_right(run, -np.log(8))


def test_hint_finds_only_region_of_finite_likelihood():
    def log_likelihood(x):
        return np.where(
            np.abs(x - NARROW_MODE).max(1) < 1e-4, log_normal_pdf(x, NARROW_MODE, 1e-5), -np.inf
        )

    assert_right(
        nk.sample(build_box_model(log_likelihood, 3), seed=1, hints=NARROW_MODE), -np.log(8)
    )


def test_hints_for_named_priors():
    priors = {
        "scale": stats.loguniform(1e-9, 1e9),
        "k": 2.0,
        "x": lambda p: stats.norm(0, p["scale"]),
    }

    def needle(p):
        position = np.column_stack([np.log(p["scale"]), p["x"] / p["scale"]])
        return np.logaddexp(0, log_normal_pdf(position, [-7, 1], 1e-5) + np.log(100))

    model = nk.Model(needle, priors, vectorized=True)
    run = nk.sample(model, seed=1, hints={"scale": np.exp(-7), "x": np.exp(-7)})
    assert_right(run, np.log1p(100 * stats.norm.pdf(1) / np.log(1e18)))


@pytest.mark.parametrize(
    ("hints", "cause"),
    [
        ([0.1, 0.2], "needs 3 values"),
        ([0.1, 0.2, 7], "outside the prior"),
        ([0.1, 0.2, np.nan], "NaN"),
        ({"x0": 0.1, "y": 0.2}, "free parameters are"),
        ("peak", "must be numbers"),
    ],
)
def test_error_names_invalid_hint(hints, cause):
    with pytest.raises(nk.NestkitError, match=cause):
        nk.sample(build_box_model(log_likelihood_with_narrow_mode, 3), hints=hints)
