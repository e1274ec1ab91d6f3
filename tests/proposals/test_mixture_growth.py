"""Periodic components, the expanded quadratic form, and the splitting of components."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from nestkit.proposals.fitting import fit_gaussian
from nestkit.proposals.growth import grow_mixture
from nestkit.proposals.mixture import Mixture, sum_squares
from nestkit.proposals.protocol import EXTRA_UNIFORM_COUNT
from nestkit.proposals.weighted_sample import WeightedSample


def test_periodic_draws_match_density():
    factors = np.array([[[0.08, 0], [0.5, 0.4]], [[0.4, 0], [-0.3, 0.6]]])
    means = np.array([[0.97, 0], [0.2, 0.5]])
    mixture = Mixture(np.array([0.5, 0.5]), means, factors, periodic=(0,))
    uniforms = np.random.default_rng(1).random((40_000, 2 + EXTRA_UNIFORM_COUNT))
    z = mixture.map_uniforms(uniforms)
    is_kept = z[:, 0] != 0  # the rest lie over half a period from their mean
    counts = np.histogram2d(*z[is_kept].T, [10, 4], [(0, 1), (-2, 2)])[0]
    midpoints = (np.arange(200) + 0.5) / 200
    grid = np.stack(np.meshgrid(midpoints, 4 * midpoints - 2, indexing="ij"), -1).reshape(-1, 2)
    density = np.exp(mixture.compute_log_density(grid)).reshape(10, 20, 4, 50)
    expected = len(z) * 4 * density.sum((1, 3)) / len(grid)
    assert (np.abs(counts - expected) < 4 * np.sqrt(expected) + 2).all()


@given(st.integers(1, 6), st.integers(0, 1000), st.sampled_from([0.0, 1e3]))
@pytest.mark.parametrize("scale", [1, 1e-3, 1e-9])
def test_distances_equal_whitened_distances(scale, ndim, seed, centre):
    """At the smallest `scale` an expanded quadratic form would lose every digit."""
    rng, count = np.random.default_rng(seed), 20
    factors = scale * (np.eye(ndim) + np.tril(rng.normal(0, 0.3, (count, ndim, ndim)), -1))
    mixture = Mixture(np.full(count, 1 / count), rng.normal(centre, 1, (count, ndim)), factors)
    z = mixture.draw(300, rng)
    assert scale < 1 or mixture._quadratic_forms is not None
    expected = sum_squares(mixture.whiten(z))
    np.testing.assert_allclose(mixture.compute_distances(z), expected, rtol=1e-3, atol=1e-2)


def draw_parabola(count, rng):
    x, y = rng.standard_normal((2, count))
    log_density = stats.norm.logpdf(x) + stats.norm.logpdf(0.1 * y, scale=0.1)
    return np.column_stack([x, x**2 + 0.1 * y]), log_density


def draw_ring(count, rng):
    radii, angles = rng.normal(1, 0.03, count), rng.uniform(0, 2 * np.pi, count)
    log_density = stats.norm.logpdf(radii, 1, 0.03) - np.log(2 * np.pi * radii)
    return radii[:, None] * np.column_stack([np.cos(angles), np.sin(angles)]), log_density


def draw_gaussian(count, rng):
    z = rng.standard_normal((count, 2))
    return z, stats.norm.logpdf(z).sum(1)


def grow_from_gaussian(draw_target, rng):
    z, log_density = draw_target(3000, rng)
    sample = WeightedSample(z, np.ones(len(z)), log_density)
    return grow_mixture(fit_gaussian(z, sample.weights), sample, 6)


@pytest.mark.parametrize("draw_target", [draw_parabola, draw_ring])
def test_growth_follows_curved_target(draw_target):
    rng = np.random.default_rng(1)
    mixture = grow_from_gaussian(draw_target, rng)
    z, log_density = draw_target(2000, rng)
    divergence = np.mean(log_density - mixture.compute_log_density(z))
    assert divergence < 0.25  # that of one Gaussian exceeds 2
    assert mixture.weights.sum() == pytest.approx(1)


def test_growth_does_not_split_gaussian_target():
    assert len(grow_from_gaussian(draw_gaussian, np.random.default_rng(1))) == 1
