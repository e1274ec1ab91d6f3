import itertools

import numpy as np
import pytest
from scipy import special, stats

import nestkit as nk

Y = np.array([-3.1, -2.4, -2.9, 0.3, 2.8, 3.6])
MEAN_PRIOR = stats.norm(0, 3)


def enumerate_log_z(component_count, sd, concentration):
    """Sum over every allocation of the observations, with the means and weights integrated out."""
    labels = np.array(list(itertools.product(range(component_count), repeat=len(Y))))
    counts = (labels[..., None] == np.arange(component_count)).sum(1)
    total = component_count * concentration
    log_priors = np.log(special.poch(concentration, counts).prod(1) / special.poch(total, len(Y)))
    covariances = MEAN_PRIOR.var() * (labels[:, None] == labels[..., None]) + sd**2 * np.eye(len(Y))
    distances = np.linalg.solve(covariances, Y) @ Y
    return special.logsumexp(
        log_priors - (distances + np.linalg.slogdet(2 * np.pi * covariances)[1]) / 2
    )


@pytest.mark.parametrize(("component_count", "concentration"), [(1, 1), (2, 3), (3, 1)])
def test_evidence_matches_the_sum_over_allocations(component_count, concentration):
    model = nk.models.NormalMixture(
        Y, component_count, MEAN_PRIOR, 0.7, concentration=concentration
    )
    run = nk.sample(model, seed=1, target_error=0.03)
    assert run.reliable
    assert (
        abs(run.log_z - enumerate_log_z(component_count, 0.7, concentration)) < 4 * run.log_z_error
    )
    prediction = model.predict(run, seed=1)
    grid = np.linspace(-12, 12, 49)
    assert np.trapezoid(grid * prediction.density(grid), grid) == pytest.approx(
        prediction.mean, abs=0.1
    )


@pytest.mark.parametrize("shared_sd", [True, False])
def test_likelihood_matches_scipy_far_into_the_tails(shared_sd):
    model = nk.models.NormalMixture(100 * Y, 3, MEAN_PRIOR, stats.lognorm(1), shared_sd=shared_sd)
    p = model.draw_prior(3, seed=1)
    terms = stats.norm.logpdf(100 * Y, p["mean"][..., None], p["sd"].reshape(3, -1, 1))
    expected = special.logsumexp(terms, 1, p["weights"][..., None])
    np.testing.assert_allclose(model.log_terms(p), expected)


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: nk.models.NormalMixture(Y, 0, MEAN_PRIOR, 1), "n_components"),
        (lambda: nk.models.NormalMixture(Y, 2, MEAN_PRIOR, stats.norm()), "'sd' reaches"),
        (lambda: nk.models.NormalMixture(Y, 2, MEAN_PRIOR, 1, concentration=0), "concentration"),
        (lambda: nk.models.NormalMixture(Y, 2, 0.0, 1), "mean must be a univariate"),
        (
            lambda: nk.models.NormalMixture(Y, 2, MEAN_PRIOR, 1).with_priors({"mean": MEAN_PRIOR}),
            "'mean' has shape",
        ),
    ],
)
def test_invalid_arguments_are_refused(build, cause):
    with pytest.raises(nk.NestkitError, match=cause):
        build()
