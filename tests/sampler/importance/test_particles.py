"""Pooling, splitting and thinning preserve expectations under the posterior, here N(0, 1)."""

import numpy as np
import pytest
from scipy import stats

from nestkit.numerics.points import Points
from nestkit.sampler.importance.particles import Particles

PROPOSAL = stats.norm(-0.5, 0.6)  # it almost never draws above 1.5
QUANTILES = np.array([-1, 0, 1, 2])


def create_points(z):
    return Points(z[:, None], z[:, None], np.zeros(len(z)), np.zeros(len(z)))


def compute_log_ratios(z):
    return stats.norm.logpdf(z) - PROPOSAL.logpdf(z)


def create_exact_particles(count):
    z = stats.norm.ppf((np.arange(count) + 0.5) / count)
    return Particles(create_points(z), np.full(count, 1 / count), compute_log_ratios(z))


def assert_standard_normal(particles, tolerance):
    cumulative = particles.masses @ (particles.points.z < QUANTILES)
    np.testing.assert_allclose(cumulative, stats.norm.cdf(QUANTILES), atol=tolerance)


def test_pool_preserves_expectations_and_raises_effective_size():
    old, z = create_exact_particles(500), PROPOSAL.ppf((np.arange(5000) + 0.5) / 5000)
    pooled = old.pool(create_points(z), compute_log_ratios(z))
    assert_standard_normal(pooled, 0.005)
    assert 1 / (pooled.masses @ pooled.masses) > 1000


@pytest.mark.parametrize("operation", [Particles.split, Particles.thin])
def test_resampling_preserves_expectations_and_favours_large_ratios(operation):
    particles = operation(create_exact_particles(200_000), 50_000, np.random.default_rng(1))
    assert_standard_normal(particles, 0.02)
    assert len(particles.points) <= 51_000
    assert (particles.points.z > 1.5).mean() > 0.3  # they hold 7% of the mass
