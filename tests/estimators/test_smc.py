import numpy as np
import pytest
from scipy import special, stats

import nestkit as nk
from nestkit.estimators import smc
from nestkit.estimators.ensemble import MOVE_SCALES, EnsembleProposal
from nestkit.numerics.weights import log_standard_normal


def build_mixture(ndim, centres, sds):
    def log_likelihood(x):
        terms = [
            -0.5 * np.square((x - c) / sd).sum(1) - ndim * np.log(sd) for c, sd in zip(centres, sds)
        ]
        return np.logaddexp.reduce(terms)

    return nk.Model(log_likelihood, lambda u: u, ndim, vectorized=True)


@pytest.mark.parametrize("move", [0, 2, 3, 27, len(MOVE_SCALES) - 1])
def test_each_move_leaves_target_invariant(move):
    rng = np.random.default_rng(1)
    proposal = EnsembleProposal.fit(rng.normal([1, 0], [0.7, 2], (500, 2)))
    z = rng.normal(0, 1.5, (20_000, 2))
    for _ in range(3):
        new_z, log_ratios = proposal.propose_points(z, np.full(len(z), move), rng)
        log_ratios += log_standard_normal(new_z / 1.5) - log_standard_normal(z / 1.5)
        accepted = np.log(rng.random(len(z))) < log_ratios
        z[accepted] = new_z[accepted]
    assert accepted.mean() > 0.1
    assert np.abs(z.mean(0)).max() < 0.045 and np.abs(z.std(0) - 1.5).max() < 0.03


def test_error_is_calibrated_where_most_of_prior_is_excluded():
    model = nk.Model(
        lambda x: np.where(x[:, 0] < 0.1, -20 * x[:, 1], -np.inf), lambda u: u, 2, vectorized=True
    )
    results = [smc(model, chains=512, seed=seed) for seed in range(5)]
    sigmas = np.array([(r.log_z - np.log(0.1 / 20)) / r.log_z_error for r in results])
    assert all(r.reliable and r.log_z_error < 0.03 for r in results)
    assert 0.3 < np.sqrt(np.mean(sigmas**2)) < 2


def test_narrow_mode_lost_by_tempering_is_found_by_ascent():
    result = smc(build_mixture(8, [0.3, 0.7], [0.02, 0.01]), chains=1024, seed=1)
    assert result.warning_codes == ("missed_mode",)


def test_rugged_likelihood_is_flagged():
    def log_likelihood(x):
        return 30 * np.sin(3000 * special.ndtr(x[:, 0])) * np.sin(777 * x[:, 0]) - x[:, 0] ** 2

    model = nk.Model(log_likelihood, stats.norm.ppf, 1, vectorized=True)
    assert smc(model, chains=64, seed=1).warning_codes == ("islands_disagree",)


def test_noisy_likelihood_is_accepted_only_by_smc():
    rng = np.random.default_rng(1)
    model = nk.Model(
        lambda x: -5 * x[:, 0] + rng.normal(-0.125, 0.5, len(x)),
        lambda u: u,
        1,
        vectorized=True,
        noisy=True,
    )
    result = smc(model, chains=512, seed=1)
    assert (
        result.reliable and abs(result.log_z - np.log(-np.expm1(-5) / 5)) < 4 * result.log_z_error
    )
    with pytest.raises(nk.NestkitError, match="noisy=True"):
        nk.estimators.quadrature(model)


def test_invalid_inputs_raise():
    with pytest.raises(nk.NestkitError, match="zero at nearly all"):
        smc(nk.Model(lambda x: -np.inf, lambda u: u, 1))
    with pytest.raises(nk.NestkitError, match="chains"):
        smc(build_mixture(1, [0.5], [0.1]), chains=10**12)
