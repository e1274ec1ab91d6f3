"""Mass that a proposal omits is found by MCMC, and enters ln Z and its error."""

import numpy as np
import pytest
from evidence_helpers import build_proposal, log_normal_pdf
from scipy.special import ndtri

import nestkit as nk
from nestkit.model.evaluator import Evaluator
from nestkit.proposals.mixture import Mixture
from nestkit.proposals.unit_cube import PartialCubeMap
from nestkit.sampler.importance.coverage import explore_uncovered_mass
from nestkit.sampler.importance.draws import Draws
from nestkit.sampler.importance.estimate import estimate_evidence
from nestkit.sampler.importance.particles import Particles
from nestkit.sampler.importance.tempering import run_tempering

BOUNDS = np.outer([-5.0, 5.0], np.ones(3))
SD = 1e-3


def build_target(log_posterior):
    """Return a target whose latent posterior density is `log_posterior`, so that ln Z is 0."""

    def log_likelihood(z):
        return log_posterior(z) - log_normal_pdf(z, 0, 1)

    return Evaluator(nk.Model(log_likelihood, ndtri, 3, vectorized=True))


def draw_from_central_gaussian(target, rng):
    proposal = build_proposal(Mixture(np.ones(1), np.zeros((1, 3)), SD * np.eye(3)[None]))
    return Draws(proposal, BOUNDS, 64, 2048).add_batch(2048, target, rng)


def create_particles(points, draws):
    return Particles(
        points, np.full(len(points), 1 / len(points)), draws.compute_log_weights(points)
    )


def log_ridge_density(z):
    """A ridge through the proposal, 100 times as long."""
    return log_normal_pdf(z, 0, SD * np.array([100, 1, 1]))


def test_chains_find_mass_beyond_proposal():
    rng, target = np.random.default_rng(1), build_target(log_ridge_density)
    draws = draw_from_central_gaussian(target, rng)
    central = create_particles(target(rng.normal(0, SD, (1000, 3))), draws)
    central = Particles(central.points, central.masses, central.log_ratios - np.log(0.01))
    explored = explore_uncovered_mass(central, draws, np.log(0.01), 512, target, rng)
    assert central.compute_excess(100).sum() < 1e-3
    assert explored.compute_excess(100).sum() > 0.05


def test_chains_preserve_exact_uncovered_mass():
    rng, target = np.random.default_rng(1), build_target(log_ridge_density)
    draws = draw_from_central_gaussian(target, rng)
    exact = create_particles(target(rng.normal(0, SD * np.array([100, 1, 1]), (4000, 3))), draws)
    replicates = [explore_uncovered_mass(exact, draws, 0.0, 512, target, rng) for _ in range(12)]
    masses = np.array([particles.compute_excess(100).sum() for particles in replicates])
    error = masses.std(ddof=1) / np.sqrt(len(masses))
    assert masses.mean() == pytest.approx(exact.compute_excess(100).sum(), abs=4 * error)
    assert error < 0.02


def test_tempering_spreads_along_ridge_from_its_centre():
    rng, target = np.random.default_rng(1), build_target(log_ridge_density)
    central = Particles.create(target(rng.normal(0, SD, (1000, 3))))
    result = run_tempering(None, central, 0.0, 2048, PartialCubeMap(()), target, BOUNDS, rng)
    sds = result.held_out.points.z.std(0) / SD
    np.testing.assert_allclose(sds, [100, 1, 1], rtol=0.25)


@pytest.mark.parametrize("omitted_mass", [0.0, 0.1])
def test_estimate_includes_held_out_mass_in_log_z_and_error(omitted_mass):
    def log_posterior(z):
        masses = [1 - omitted_mass, omitted_mass + 1e-300]
        return np.logaddexp(*(np.log(m) + log_normal_pdf(z, c, SD) for m, c in zip(masses, [0, 1])))

    rng, target = np.random.default_rng(1), build_target(log_posterior)
    draws, z = draw_from_central_gaussian(target, rng), rng.normal(0, SD, (2000, 3))
    z[: round(omitted_mass * len(z))] += 1
    estimate = estimate_evidence(draws, create_particles(target(z), draws), 0.0, 0.01)
    assert draws.log_z == pytest.approx(np.log1p(-omitted_mass), abs=0.02)
    assert estimate.log_z == pytest.approx(0, abs=4 * estimate.sampling_error)
    assert estimate.uncovered_mass == pytest.approx(omitted_mass, abs=1e-3)
    assert estimate.log_z_error >= estimate.sampling_error + 0.1 * omitted_mass
    weights = np.exp(estimate.log_weights - estimate.log_weights.max())
    is_omitted = estimate.points.z[:, 0] > 0.5
    assert np.average(is_omitted, weights=weights) == pytest.approx(omitted_mass, abs=1e-3)
