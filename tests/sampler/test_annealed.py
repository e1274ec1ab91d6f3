"""The annealed sampler, on numpy models with known evidence."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, special, stats

import nestkit as nk
from nestkit.numerics.weights import LOG_2PI
from nestkit.proposals.valleys import split_at_valleys
from nestkit.sampler.annealed import sampler
from nestkit.sampler.annealed.annealing import AnnealedBatch
from nestkit.sampler.annealed.estimate import AnnealedDraws
from nestkit.sampler.annealed.fitting import fit_transport
from nestkit.sampler.annealed.transport import TemperedDensity, evaluate_particles
from nestkit.sampler.kernels.hamiltonian import Particles, Trajectory, move_particles

OPTIONS = {"seed": 1, "target_error": 0.05, "progress": False}


def assert_close(run, expected):
    assert run.method == "annealed" and run.reliable, run.warnings
    assert abs(run.log_z - expected) < 4 * run.log_z_error < 0.2


def build_normal_means(size=8, gradient_factor=1.0, **options):
    """Returns the model and its ln Z. The priors of the means depend on their centre."""
    y = np.linspace(-1, 3, size)
    model = nk.Model(
        lambda p: stats.norm.logpdf(y, p["means"], 0.5).sum(-1),
        {
            "centre": stats.norm(0, 2),
            "means": lambda p: stats.norm(p["centre"][..., None] + np.zeros(size), 1),
        },
        vectorized=True,
        gradient=lambda p: {"means": gradient_factor * (y - p["means"]) / 0.25},
        **options,
    )
    return model, stats.multivariate_normal(cov=4 + 1.25 * np.eye(size)).logpdf(y)


def build_mixture(centres, weights):
    """A normalised mixture of unit normals."""

    def compute_terms(x):
        return np.log(weights) - 0.5 * (((x[:, None] - centres) ** 2 + LOG_2PI).sum(-1))

    return nk.Model.from_log_density(
        lambda x: special.logsumexp(compute_terms(x), 1),
        centres.shape[1],
        gradient=lambda x: special.softmax(compute_terms(x), 1) @ centres - x,
        vectorized=True,
    )


def test_dependent_named_priors_with_a_gradient_are_annealed():
    model, expected = build_normal_means()
    run = nk.sample(model, **OPTIONS)
    assert_close(run, expected)
    assert run.nested is None and len(run.modes) == 1 and run.effective_sample_size >= 400


def test_wrong_gradient_is_refused_by_parameter_name():
    with pytest.raises(nk.NestkitError, match="disagrees with finite differences along centre"):
        nk.sample(build_normal_means(gradient_factor=0.5)[0], **OPTIONS)


def test_correlated_density_far_from_the_origin():
    ndim, rng = 100, np.random.default_rng(0)
    factor = stats.ortho_group.rvs(ndim, random_state=rng) * np.geomspace(0.3, 30, ndim)
    precision = factor @ factor.T
    model = nk.Model.from_log_density(
        lambda x: -0.5 * (((x - 50) @ factor) ** 2).sum(1),
        ndim,
        gradient=lambda x: (50 - x) @ precision,
        vectorized=True,
    )
    expected = 0.5 * ndim * LOG_2PI - np.linalg.slogdet(factor)[1]
    assert_close(nk.sample(model, **OPTIONS), expected)


def test_evidence_includes_the_neck_of_a_funnel():
    """A random walk under noise of unknown scale. A tenth of the mass has almost no noise."""
    size, rng = 16, np.random.default_rng(5)
    y = np.cumsum(rng.normal(size=size)) + 1.5 * rng.normal(size=size)

    def compute_residuals(x):
        return (y - np.exp(x[:, :1]) * np.cumsum(x[:, 2:], 1)) * np.exp(-x[:, 1:2])

    def compute_log_density(x):
        log_l = -0.5 * (compute_residuals(x) ** 2 + LOG_2PI).sum(1) - size * x[:, 1]
        return log_l - 0.5 * (x**2 + LOG_2PI).sum(1)

    def compute_gradient(x):
        residuals = compute_residuals(x)
        steps = np.cumsum(residuals[:, ::-1], 1)[:, ::-1] * np.exp(x[:, :1] - x[:, 1:2])
        return np.column_stack([(steps * x[:, 2:]).sum(1), (residuals**2).sum(1) - size, steps]) - x

    values, vectors = np.linalg.eigh(np.minimum.outer(*2 * [np.arange(size)]) + 1)
    grid = np.stack(np.meshgrid(*2 * [np.arange(-6, 4, 0.05)]), -1)
    deviations = np.sqrt(np.exp(2 * grid) @ [values, np.ones(size)])
    terms = stats.norm.logpdf(y @ vectors, 0, deviations).sum(-1) + stats.norm.logpdf(grid).sum(-1)
    model = nk.Model.from_log_density(
        compute_log_density, size + 2, gradient=compute_gradient, vectorized=True
    )
    assert_close(nk.sample(model, **OPTIONS), special.logsumexp(terms) + 2 * np.log(0.05))


def test_separate_modes_get_their_weights():
    weights = np.array([0.6, 0.3, 0.1])
    run = nk.sample(
        build_mixture(4 * np.random.default_rng(0).normal(size=(3, 12)), weights), **OPTIONS
    )
    assert_close(run, 0)
    np.testing.assert_allclose([mode.fraction for mode in run.modes], weights, atol=0.06)


def test_hint_or_warm_start_adds_a_mode_that_no_chain_finds():
    centres = np.array([[0.0] * 8, [40.0] * 8])
    model = build_mixture(centres, np.array([0.5, 0.5]))
    hinted = nk.sample(model, hints=centres[1], **OPTIONS)
    assert_close(hinted, 0)
    assert_close(nk.sample(model, warm_start=hinted, **OPTIONS), 0)


def test_product_of_double_wells_needs_few_temperatures():
    def compute_log_well(x):
        return -(x**4) + 6 * x**2 + 0.5 * x

    model = nk.Model.from_log_density(
        lambda x: compute_log_well(x).sum(1),
        14,
        gradient=lambda x: -4 * x**3 + 12 * x + 0.5,
        vectorized=True,
    )
    run = nk.sample(model, **OPTIONS)
    assert_close(run, 14 * np.log(integrate.quad(lambda x: np.exp(compute_log_well(x)), -5, 5)[0]))
    assert run.diagnostics["temperatures"] < 200


def test_constraint_and_finite_differences():
    model = nk.Model(
        lambda x: stats.norm.logpdf(x, 0.5, 0.1).sum(1),
        lambda u: u,
        2,
        vectorized=True,
        constraint=lambda x: x[:, 0] < x[:, 1],
    )
    run = nk.sample(model, method="annealed", **OPTIONS | {"live_points": 64})
    assert_close(run, 0)


def test_log_density_without_a_gradient_uses_the_nested_sampler():
    model = nk.Model.from_log_density(lambda x: stats.t.logpdf(x, 5, 30).sum(1), 2, vectorized=True)
    run = nk.sample(model, **OPTIONS)
    assert run.method == "refined" and abs(run.log_z) < 4 * run.log_z_error
    expected = stats.t.logpdf(run.samples, 5, 30).sum(1)
    np.testing.assert_allclose(run.log_likelihoods, expected, atol=1e-9)


def test_interrupted_run_resumes_exactly_and_merges(tmp_path):
    model, path = (
        build_mixture(np.array([[3.0] * 7, [-3.0] * 7]), np.ones(2) / 2),
        tmp_path / "r.h5",
    )
    expected = nk.sample(model, **OPTIONS)
    for fraction in (0.02, 0.3, 0.8):
        partial = nk.sample(model, path=path, max_calls=int(fraction * expected.n_calls), **OPTIONS)
        assert "max_calls" in partial.warning_codes
    resumed = nk.sample(model, path=path, **OPTIONS)
    assert resumed.log_z == expected.log_z == nk.load(path).log_z
    np.testing.assert_array_equal(resumed.samples, expected.samples)
    refined = nk.sample(
        model, path=path, **OPTIONS | {"target_error": 0.01, "effective_samples": 1500}
    )
    assert refined.log_z_error <= 0.01 and refined.effective_sample_size >= 1500
    merged = nk.merge([expected, nk.sample(model, **OPTIONS | {"seed": 2})])
    assert merged.reliable and len(merged.modes) == 2


def test_too_many_dimensions_are_refused_before_any_call():
    model = nk.Model.from_log_density(pytest.fail, 4001, gradient=pytest.fail)
    with pytest.raises(nk.NestkitError, match="at most 4,000"):
        nk.sample(model)


def test_base_that_omits_a_mode_is_flagged(monkeypatch):
    def fit_one_mode(chains, probes=None):
        z, scores = np.vstack(chains.draws), np.vstack(chains.scores)
        transport = fit_transport(z[z[:, 0] > 0], scores[z[:, 0] > 0])
        return replace(chains, transport=transport, draws=(), scores=())

    monkeypatch.setattr(sampler, "refit_transport", fit_one_mode)
    monkeypatch.setattr(sampler, "MAX_RETRY_COUNT", 0)
    run = nk.sample(build_mixture(np.array([[5.0] * 7, [-5.0] * 7]), np.ones(2) / 2), **OPTIONS)
    assert run.log_z < -0.5 and "uncovered_mass" in run.warning_codes


def test_heavy_tailed_weights_are_flagged():
    noise = np.random.default_rng(0).standard_normal(1024)
    for spread, is_flagged in ((0.5, False), (4.0, True)):
        draws = AnnealedDraws(None, 1024, batches=(AnnealedBatch(noise, noise, spread * noise),))
        assert (draws.check_weights(0.05) is not None) == is_flagged


@given(st.integers(0, 1000))
def test_transport_has_exact_inverse_jacobian_and_force(seed):
    rng = np.random.default_rng(seed)
    log_scale, noise = rng.gamma(4, 0.25, (600, 1)), rng.standard_normal((600, 4))
    scores = np.hstack([3 / log_scale - 8 + (noise**2).sum(1)[:, None], -noise / np.exp(log_scale)])
    transport = fit_transport(np.hstack([log_scale, noise * np.exp(log_scale)]), scores, True)
    assert transport.hyperparameter_count >= 1
    fields = (transport.coefficients, transport.axes, transport.log_determinant)
    density = TemperedDensity(*fields, 0.7, transport.skew, 0 * transport.skew[0], None)
    u = rng.standard_normal(5) + 1e-6 * np.vstack([np.zeros(5), np.eye(5)])
    particles = evaluate_particles(lambda z: (np.sin(z).sum(1), np.cos(z)), density, u)
    np.testing.assert_allclose(transport.invert_points(particles.z), u, atol=1e-9)
    z, differences = particles.z[0], (particles.log_ratio[1:] - particles.log_ratio[0]) / 1e-6
    np.testing.assert_allclose(particles.force[0], differences, rtol=1e-3, atol=1e-2)
    log_jacobian = np.linalg.slogdet((particles.z[1:] - z) / 1e-6)[1]
    expected = 0.7 * np.sin(z).sum() + 0.5 * (u[0] @ u[0] - z @ z) + log_jacobian
    assert particles.log_ratio[0] == pytest.approx(expected, abs=1e-3)


def test_kernel_leaves_its_density_invariant_despite_large_steps():
    """With r = -4 u^2 and beta = 1/2 the density is N(0, 1/5)."""
    rng, count = np.random.default_rng(0), 20_000

    def evaluate(u):
        return Particles(u, -4 * (u**2).sum(1), -8 * u, u, u[:, 0], u)

    particles = evaluate(rng.standard_normal((count, 1)) / 5**0.5)
    for _ in range(5):
        noise, log_uniforms = rng.standard_normal((count, 1)), np.log(rng.random(count))
        trajectory = Trajectory(0.5, np.full(1, 2.0), 2, np.full(count, 1.2), noise, log_uniforms)
        particles, acceptance, _ = move_particles(evaluate, particles, trajectory)
    assert 0.3 < acceptance.mean() < 0.9
    assert stats.kstest(particles.u[:, 0] * 5**0.5, "norm").pvalue > 1e-3


def test_skewed_and_heavy_tailed_draws_are_one_mode():
    rng = np.random.default_rng(0)
    z = np.hstack([rng.lognormal(0, 1.5, (2000, 20)), rng.standard_t(1, (2000, 20))])
    assert not split_at_valleys(z, np.zeros(2000)).any()
