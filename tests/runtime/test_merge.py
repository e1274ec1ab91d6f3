from dataclasses import replace

import numpy as np
import pytest
from run_helpers import (
    FAST_OPTIONS,
    LOG_Z,
    assert_identical,
    build_model,
    gaussian,
    get_reference_run,
    normal_prior,
    sample,
)

import nestkit as nk


def sample_seeds(model, seeds, **options):
    return [nk.sample(model, **FAST_OPTIONS | options | {"seed": seed}) for seed in seeds]


def test_merged_run_is_accurate_and_more_precise():
    parts = [get_reference_run(seed=seed, vectorized=True) for seed in range(4)]
    merged = nk.merge(parts)
    assert merged.reliable
    for estimate, errors in (
        (merged, [run.log_z_error for run in parts]),
        (merged.nested, [run.nested.log_z_error for run in parts]),
    ):
        assert abs(estimate.log_z - LOG_Z) < 4 * estimate.log_z_error
        assert estimate.log_z_error == pytest.approx(np.sum(np.power(errors, -2)) ** -0.5, rel=0.1)
    assert merged.n_calls == sum(run.n_calls for run in parts)
    size = merged.effective_sample_size
    assert size == pytest.approx(sum(run.effective_sample_size for run in parts))
    assert np.exp(merged.log_weights).sum() == pytest.approx(1)
    assert abs(merged.summary()["x0"]["sd"] - np.sqrt(16 / 17)) < 4 / np.sqrt(2 * size)
    in_stages = nk.merge([nk.merge(parts[:1:-1]), nk.merge(parts[:2])])
    assert (in_stages.log_z, in_stages.nested.log_z) == pytest.approx(
        (merged.log_z, merged.nested.log_z), abs=1e-9
    )


def test_files_merge_like_their_runs(tmp_path):
    parts = [get_reference_run(), get_reference_run(seed=2, vectorized=True)]
    for run in parts:
        run.save(tmp_path / f"{run.seed}.h5")
    assert_identical(nk.merge(parts), nk.merge(sorted(tmp_path.glob("*.h5"))))


def test_merge_keeps_the_constraint_and_a_mode_across_a_periodic_boundary():
    circle = nk.Model(
        lambda x: 30 * np.cos(x[:, 0]) - 30,
        lambda u: 2 * np.pi * u,
        2,
        vectorized=True,
        periodic=[0],
        constraint=lambda x: x[:, 1] < 1,
    )
    merged = nk.merge(sample_seeds(circle, [1, 2]))
    assert len(merged.modes) == 1
    for estimate in (merged, merged.nested):
        assert abs(estimate.log_z - (np.log(np.i0(30)) - 30)) < 4 * estimate.log_z_error


def test_exact_runs_merge():
    merged = nk.merge(sample_seeds(nk.Model(lambda p: -2.0, {"a": 1.0}), [1, 2]))
    assert (merged.log_z, merged.log_z_error, merged.reliable) == (-2, 0, True)


def test_disagreeing_evidences_are_flagged_with_a_wider_error():
    first, second = get_reference_run(), get_reference_run(seed=2)
    merged = nk.merge([first, replace(second, log_z=second.log_z + 0.5)])
    assert "disagree" in merged.warnings[0]
    assert merged.log_z_error > 0.1


def test_missing_mode_is_flagged_where_evidences_agree():
    def log_bimodal(x):
        return np.logaddexp(gaussian(2 * (x - [3, 0])), gaussian(2 * (x + [3, 0])) - 1)  # noqa: RUF005

    first, second = sample_seeds(build_model(log_bimodal, vectorized=True), [1, 2], live_points=256)
    assert nk.merge([first, second]).reliable
    log_weights = np.where(second.samples[:, 0] > 0, second.log_weights, -np.inf)
    truncated = replace(second, log_weights=log_weights - np.logaddexp.reduce(log_weights))
    assert "run 2 lacks a mode" in nk.merge([first, truncated]).warnings[0]


def test_warnings_of_each_run_are_kept():
    merged = nk.merge([get_reference_run(), get_reference_run(seed=2, max_calls=700)])
    assert "Run 2: " in merged.warnings[-1]


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        (build_model(lambda x: gaussian(x) + 0.01), "likelihoods or data"),
        (build_model(lambda x: gaussian(x - 0.01)), "likelihoods or data"),
        (build_model(prior=lambda u: normal_prior(u) * [1, 1.01]), "prior or definition of x1"),
        (build_model(constraint=lambda x: x[0] < 6), "constraints"),
        (build_model(names=["a", "b"]), "parameters"),
    ],
)
def test_different_models_are_refused(other, cause):
    with pytest.raises(nk.NestkitError, match=f"different models: .*{cause}"):
        nk.merge([get_reference_run(), *sample_seeds(other, [2], max_calls=300)])


def test_small_noise_is_not_a_model_difference():
    rng = np.random.default_rng(0)
    noisy = build_model(lambda x: gaussian(x) + rng.normal(0, 0.002))
    assert nk.merge(sample_seeds(noisy, range(6), max_calls=200)).method == "merged"


def test_dependent_runs_are_refused():
    run, peer = get_reference_run(), nk.estimators.dynesty(build_model(), seed=5, nlive=25, dlogz=1)
    merged = nk.merge([run, peer])
    for pair in ([run, run], [run, sample(max_calls=300)], [merged, run], [merged, peer]):
        with pytest.raises(nk.NestkitError, match="same run"):
            nk.merge(pair)


@pytest.mark.parametrize("runs", [[], "run.h5", None, [(1.0, 0.1)]])
def test_invalid_arguments_are_refused(runs):
    with pytest.raises(nk.NestkitError, match="merge"):
        nk.merge(runs)


def sample_box(center, seed, slope=0.0, **options):
    """ln L is -inf outside a small box, which excludes every fingerprint point."""

    def log_likelihood(x):
        return np.where((np.abs(x - center) < 0.3).all(1), slope * x[:, 0], -np.inf)

    model = nk.Model(log_likelihood, lambda u: 10 * u - 5, len(center), vectorized=True)
    return nk.sample(model, seed=seed, **options)


@pytest.mark.parametrize("ndim", [1, 2])
def test_likelihoods_that_differ_only_in_the_posterior_are_not_merged(ndim):
    center = np.full(ndim, 1.2)
    first = sample_box(center, 1)
    assert max(first.options["model"]["log_likelihoods"]) == -1e300
    assert nk.merge([first, sample_box(center, 2)]).reliable
    for other in (sample_box(center, 2, slope=0.005), sample_box(center + 0.1, 2)):
        with pytest.raises(nk.NestkitError, match="likelihoods or data differ near"):
            nk.merge([first, other])


def test_different_posteriors_are_flagged_where_evidences_agree():
    first, second = get_reference_run(), get_reference_run(seed=2)
    tilted = replace(second, log_weights=second.log_weights + 0.7 * second.samples[:, 0])
    assert nk.merge([first, tilted]).warning_codes == ("posteriors_disagree",)


def test_run_without_a_finite_evidence_is_refused():
    run = get_reference_run()
    with pytest.raises(nk.NestkitError, match="Run 2 has ln Z = -inf"):
        nk.merge([run, replace(get_reference_run(seed=2), log_z=-np.inf)])
