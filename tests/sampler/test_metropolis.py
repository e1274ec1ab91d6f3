"""Each move of a `Population` leaves its target invariant, under proposals that fit it badly."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import ndtr, ndtri

import nestkit as nk
from nestkit.model.evaluator import Evaluator
from nestkit.proposals.composite import MappedMixture
from nestkit.proposals.mixture import Mixture
from nestkit.proposals.triangular_map import fit_triangular_map
from nestkit.proposals.unit_cube import PartialCubeMap
from nestkit.sampler.kernels.metropolis import Population

CHAIN_COUNT, MIN_P_VALUE = 4096, 1e-4
BOUNDS = np.array([[-7.0, -7], [7, 7]])
# The marginal of z0 under ln L = -1.5 z0², and the arguments that select it. z1 is standard normal.
TARGETS = {
    "tempered": (stats.norm(0, 2.5**-0.5), {"beta": 0.5}),
    "contour": (stats.truncnorm(-1, 1), {"beta": 0.0, "threshold": -1.5}),
}


def build_unequal_components():
    factors = np.array([np.diag([0.15, 0.4]), [[1, 0], [0.5, 1.5]]])
    mixture = Mixture(np.array([0.7, 0.3]), np.array([[-0.4, 0], [0.4, 0.5]]), factors)
    return MappedMixture(mixture, PartialCubeMap(()))


def build_mapped_gaussian():
    x, y = np.random.default_rng(0).standard_normal((2, 1000))
    funnel = np.column_stack([x, 0.3 * x**2 + np.exp(0.8 * x) * y])
    transport_map = fit_triangular_map(funnel, np.ones(len(funnel)))
    return MappedMixture(Mixture.create_standard_normal(2), transport_map)


def build_periodic_components():
    factors = np.array([np.diag([0.6, 0.1]), [[0.8, 0], [0.2, 0.35]]])
    means = np.array([[0, 0.95], [0.2, 0.2]])
    mixture = Mixture(np.array([0.4, 0.6]), means, factors, periodic=(1,))
    return MappedMixture(mixture, PartialCubeMap((1,), is_periodic=True))


PROPOSAL_BUILDERS = [build_unequal_components, build_mapped_gaussian, build_periodic_components]


def create_population(target_name):
    (marginal, options), rng = TARGETS[target_name], np.random.default_rng(1)
    target = Evaluator(nk.Model(lambda x: -1.5 * x[:, 0] ** 2, ndtri, 2, vectorized=True))
    z0 = marginal.rvs(CHAIN_COUNT, random_state=rng)
    start = target(np.column_stack([z0, rng.standard_normal(CHAIN_COUNT)]))
    return start, Population(start, target, BOUNDS, rng, **options)


def assert_invariant(start, population, target_name):
    end = population.points
    assert (end.z != start.z).any(1).mean() > 0.7
    assert stats.kstest(end.z[:, 0], TARGETS[target_name][0].cdf).pvalue > MIN_P_VALUE
    assert stats.kstest(end.z[:, 1], stats.norm.cdf).pvalue > MIN_P_VALUE
    np.testing.assert_allclose(end.theta, end.z, atol=1e-6)
    np.testing.assert_allclose(end.log_l, -1.5 * end.z[:, 0] ** 2, atol=1e-6)


@pytest.mark.parametrize("target_name", TARGETS)
@pytest.mark.parametrize("build_proposal", PROPOSAL_BUILDERS)
@pytest.mark.parametrize(("move", "step_count"), [("move_locally", 25), ("move_independently", 10)])
def test_move_preserves_target(move, step_count, build_proposal, target_name):
    start, population = create_population(target_name)
    getattr(population, move)(build_proposal(), step_count)
    assert_invariant(start, population, target_name)


@pytest.mark.parametrize("target_name", TARGETS)
@pytest.mark.parametrize("reference_count", [1, 100])
def test_move_without_proposal_preserves_target(reference_count, target_name):
    """One reference point gives no differences, which leaves only the moves along an axis."""
    start, population = create_population(target_name)
    reference = np.random.default_rng(2).exponential(size=(reference_count, 2))
    for _ in range(20):
        population.move_without_proposal(reference)
    assert_invariant(start, population, target_name)


def test_local_moves_cross_periodic_boundary():
    start, population = create_population("tempered")
    factors = np.diag([1, 0.02])[None]
    mixture = Mixture(np.ones(1), np.zeros((1, 2)), factors, periodic=(1,))
    population.move_locally(MappedMixture(mixture, PartialCubeMap((1,), is_periodic=True)), 5)
    before, after = ndtr(start.z[:, 1]), ndtr(population.points.z[:, 1])
    assert (after[before < 0.01] > 0.9).mean() > 0.1
