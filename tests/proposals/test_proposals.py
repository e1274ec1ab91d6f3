"""Transforms invert and have the right Jacobian; draws match their densities."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from nestkit.proposals.density import Density
from nestkit.proposals.fitting import fit_mixture
from nestkit.proposals.lattice import generate_shifted_lattices
from nestkit.proposals.marginal_transform import MarginalTransform
from nestkit.proposals.mixture import Mixture
from nestkit.proposals.protocol import EXTRA_UNIFORM_COUNT
from nestkit.proposals.triangular_map import TriangularMap, fit_triangular_map
from nestkit.proposals.unit_cube import UnitCubeMap
from nestkit.proposals.variance_reduction import cover_undersampled_points


def draw_curved_funnel(count, rng):
    x, y = rng.gamma(5, 0.4, count) - 2, rng.standard_normal(count)
    return np.column_stack([x, 0.3 * x**2 + 0.3 * np.exp(0.4 * x) * y - 1])


Z, WEIGHTS = draw_curved_funnel(2000, np.random.default_rng(0)), np.ones(2000)
MAP = fit_triangular_map(Z, WEIGHTS)
TRANSFORMS = {
    "cube": UnitCubeMap(),
    "cube with linear tails": UnitCubeMap(1.0),
    "triangular": MAP,
    "triangular in cube": replace(MAP, in_cube=True),
    "triangular without components": TriangularMap.create_cube_map(2),
    "marginal": MarginalTransform(Z, Z, WEIGHTS, True),
}
FACTORS = np.array([[[0.5, 0], [0.3, 0.4]], [[1.5, 0], [-0.5, 1.0]]])
MIXTURE = Mixture(np.array([0.7, 0.3]), np.array([[0.0, 0], [1, -1]]), FACTORS, 0.3)
PROPOSALS = {
    "mixture": MIXTURE,
    "mapped": Density(MIXTURE, MIXTURE, MAP),
    "with extra": Density(MIXTURE, MIXTURE, MAP, replace(MIXTURE, weights=np.array([0.1, 0.3]))),
}


@pytest.mark.parametrize("name", TRANSFORMS)
@given(st.integers(0, len(Z) - 1))
def test_transform_inverts_and_has_exact_jacobian(name, row):
    transform, z, steps = TRANSFORMS[name], Z[row][None], 1e-6 * np.eye(2)
    y, log_jacobian = transform.map_points(z)
    np.testing.assert_allclose(transform.invert_points(y), z, atol=1e-8)
    jacobian = (transform.map_points(z + steps)[0] - transform.map_points(z - steps)[0]) / 2e-6
    assert np.linalg.slogdet(jacobian)[1] == pytest.approx(log_jacobian[0], abs=1e-4)


def test_triangular_map_gaussianises_curved_funnel():
    y = MAP.map_points(draw_curved_funnel(2000, np.random.default_rng(1)))[0]
    radii = np.square(stats.zscore(y)).sum(1)
    assert stats.kstest(radii, stats.chi2(2).cdf).statistic < 0.05


def assert_draws_match_density(z, proposal):
    """Compare the count in each of nine cells with the integral of the density over it."""
    axis = np.arange(-3, 3, 0.02) + 0.01
    grid = np.stack(np.meshgrid(axis, axis, indexing="ij"), -1).reshape(-1, 2)
    density = np.exp(proposal.compute_log_density(grid)).reshape(3, 100, 3, 100)
    expected = len(z) * density.sum((1, 3)) * 0.02**2
    counts = np.histogram2d(*z.T, [[-3, -1, 1, 3]] * 2)[0]
    assert (np.abs(counts - expected) < 4 * np.sqrt(expected) + 2).all()


@pytest.mark.parametrize("name", PROPOSALS)
def test_mapped_uniforms_match_density(name):
    uniforms = generate_shifted_lattices(512, 80, 2 + EXTRA_UNIFORM_COUNT, np.random.default_rng(1))
    assert_draws_match_density(PROPOSALS[name].map_uniforms(uniforms), PROPOSALS[name])


def test_random_draws_match_density():
    assert_draws_match_density(MIXTURE.draw(40_000, np.random.default_rng(1)), MIXTURE)


@pytest.mark.parametrize(("separation", "expected_weights"), [(0, [1]), (8, [0.25, 0.75])])
def test_fit_finds_number_and_weights_of_components(separation, expected_weights):
    z = np.random.default_rng(1).standard_normal((800, 3))
    z[:200, 0] += separation
    weights = fit_mixture(z, np.ones(800), 0.01).mixture.weights
    assert sorted(weights) == pytest.approx(expected_weights, abs=0.01)


def test_undersampled_mode_gets_component():
    rng, standard = np.random.default_rng(1), Mixture.create_standard_normal(2)
    z = np.vstack([rng.standard_normal((1990, 2)), rng.normal([5, 0], 0.1, (10, 2))])
    target = standard.blend(
        Mixture(np.ones(1), np.array([[5.0, 0]]), 0.1 * standard.factors), 0.005
    )
    log_target = target.compute_log_density(z)
    mixture = cover_undersampled_points(standard, z, WEIGHTS, log_target)
    assert np.exp(log_target - mixture.compute_log_density(z)).max() < 6
