"""Every kernel leaves its target invariant, even under a preconditioner that fits it badly."""

from pkgutil import resolve_name

import numpy as np
import pytest
from scipy import stats
from scipy.special import ndtr, ndtri

import nestkit as nk
from nestkit.model.evaluator import Evaluator
from nestkit.proposals.mixture import Mixture
from nestkit.proposals.transformed_mixture import TransformedMixture
from nestkit.sampler.kernels.bound import Bound
from nestkit.sampler.kernels.protocol import KERNELS, KernelTuning, adapt_step_count
from nestkit.sampler.kernels.rejection import draw_by_rejection

MIN_P_VALUE = 1e-4
THRESHOLD = -0.5  # the contour is |z0| < 1
CONTOUR = stats.truncnorm(-1, 1)


def create_target():
    return Evaluator(nk.Model(lambda x: -0.5 * x[:, 0] ** 2, ndtri, 2, vectorized=True))


def draw_exact_points(marginal, count, rng):
    z = np.column_stack([marginal.rvs(count, random_state=rng), rng.standard_normal(count)])
    return create_target()(z)


def create_unequal_components(in_cube):
    means, scales = np.array([[-0.4, 0], [0.4, 0]]), np.array([0.08, 1.0])
    if in_cube:
        means, scales = ndtr(means), 0.4 * scales
    mixture = Mixture(np.array([0.7, 0.3]), means, scales[:, None, None] * np.diag([1.0, 3.0]))
    return TransformedMixture(mixture, in_cube)


@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.parametrize("in_cube", [False, True])
@pytest.mark.parametrize(
    ("threshold", "marginal"), [(THRESHOLD, CONTOUR), (None, stats.norm(0, 0.5**0.5))]
)
def test_kernel_preserves_target(name, in_cube, threshold, marginal):
    rng = np.random.default_rng(1)
    start = draw_exact_points(marginal, 4096, rng)
    original_z, preconditioner = start.z.copy(), create_unequal_components(in_cube)
    kernel = resolve_name(KERNELS[name])
    end, _ = kernel(start, create_target(), threshold, preconditioner, KernelTuning(12, 3.0), rng)
    assert stats.kstest(end.z[:, 0], marginal.cdf).pvalue > MIN_P_VALUE
    assert stats.kstest(end.z[:, 1], stats.norm.cdf).pvalue > MIN_P_VALUE
    assert (end.z != start.z).any(1).mean() > 0.5
    np.testing.assert_allclose(end.log_l, -0.5 * end.z[:, 0] ** 2, atol=1e-9)
    np.testing.assert_array_equal(start.z, original_z)


def test_rejection_is_uniform_under_bound_that_omits_part_of_contour():
    rng = np.random.default_rng(1)
    live = draw_exact_points(CONTOUR, 4096, rng)
    mixture = Mixture(np.ones(1), np.array([[0.5, 0]]), np.diag([0.3, 1.0])[None])
    proposal = TransformedMixture(mixture)
    log_ratios = proposal.compute_log_ratios(live.z)
    bound = Bound(proposal, float(np.median(log_ratios)), log_ratios)
    new = draw_by_rejection(bound, live, THRESHOLD, 2000, 100, create_target(), rng)
    assert len(new) > 1500
    assert 0.3 < np.isin(new.z[:, 0], live.z[:, 0]).mean() < 0.7
    assert stats.kstest(new.z[:, 0], CONTOUR.cdf).pvalue > MIN_P_VALUE


def test_step_count_follows_autocorrelation():
    rng, tuning = np.random.default_rng(1), KernelTuning(5)
    start, independent = (draw_exact_points(CONTOUR, 512, rng) for _ in range(2))
    preconditioner = TransformedMixture(Mixture.create_standard_normal(2))
    assert adapt_step_count(tuning, start, start, preconditioner, 0.3).step_count > 5
    assert adapt_step_count(tuning, start, independent, preconditioner, 0.3).step_count < 5
