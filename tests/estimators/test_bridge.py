"""`bridge` and `candidate` on MCMC draws."""

import emcee
import numpy as np
import pytest
import xarray
from scipy import signal, stats

import nestkit as nk
from nestkit.estimators import bridge, candidate

COUNTS = nk.models.Poisson([0, 1, 0], stats.gamma(2))
POSTERIOR = stats.gamma(3, scale=1 / 4)
TWO_MODES = nk.models.multimodal.gaussian_mixture([[-4], [4]], 0.3, [1, 3])

for_both_estimators = pytest.mark.parametrize("estimator", [bridge, candidate])


def draw_chains(seed, autocorrelation=0.0, shape=(4, 1000)):
    """Autocorrelated draws that follow POSTERIOR exactly."""
    noise = np.random.default_rng(seed).standard_normal((shape[0], shape[1] + 500))
    z = signal.lfilter([np.sqrt(1 - autocorrelation**2)], [1, -autocorrelation], noise)[:, 500:]
    return POSTERIOR.ppf(stats.norm.cdf(z))


def compute_sigmas(result, model):
    return (result.log_z - model.exact_log_z) / result.log_z_error


@for_both_estimators
@pytest.mark.parametrize(
    "layout",
    [np.asarray, np.transpose, np.ravel, lambda x: x.T.ravel()],
    ids=["chains", "steps first", "joined", "interleaved"],
)
def test_error_allows_for_autocorrelation(estimator, layout):
    results = [
        estimator(COUNTS, {"rate": layout(draw_chains(seed, 0.9, (8, 600)))}, seed=seed)
        for seed in range(8)
    ]
    sigmas = np.array([compute_sigmas(result, COUNTS) for result in results])
    assert sum(result.reliable for result in results) >= 7
    assert np.abs(sigmas).max() < 4 and 0.3 < np.sqrt(np.mean(sigmas**2)) < 1.6


@for_both_estimators
def test_real_emcee_chains(estimator):
    model = nk.validation.known_models()["linear 3"]

    def log_posterior(theta):
        return model.compute_log_prior(theta) + model.compute_log_likelihood(theta)

    sampler = emcee.EnsembleSampler(24, 3, log_posterior, vectorize=True)
    sampler.random_state = np.random.RandomState(1).get_state()
    sampler.run_mcmc(np.random.default_rng(1).normal(size=(24, 3)), 600)
    draws = {"coefficients": sampler.get_chain(), "lp__": 0}
    result = estimator(model, draws, seed=1)
    for same in (sampler.get_chain(), {"posterior": draws}):
        assert estimator(model, same, seed=1).log_z == result.log_z
    assert result.reliable and abs(compute_sigmas(result, model)) < 4 and result.log_z_error < 0.02


def test_resampled_simplex_draws_by_column_name():
    model = nk.models.Multinomial([12, 0, 3])
    shares = nk.sample(model, seed=1).draw(20_000, seed=1)["shares"]
    result = bridge(model, {f"shares[{i}]": shares[:, i] for i in range(3)}, seed=1)
    assert result.reliable and abs(compute_sigmas(result, model)) < 4


@pytest.mark.parametrize("unit", [1e-25, 1e25])
def test_result_is_independent_of_units(unit):
    model = nk.models.NormalMean([unit], unit, stats.norm(0, unit))
    draws = unit * np.random.default_rng(0).normal(0.5, 0.5**0.5, 2000)
    result = bridge(model, {"mean": draws}, seed=1)
    assert result.reliable and abs(compute_sigmas(result, model)) < 4


@pytest.mark.parametrize(
    "prior", [stats.halfcauchy(), stats.lognorm(3), stats.beta(0.3, 0.3), stats.cauchy()]
)
def test_skewed_bounded_and_heavy_tailed_draws(prior):
    model = nk.Model(lambda p: 0 * p["x"][:, 0], {"x": nk.priors.IID(prior, 3)}, vectorized=True)
    result = bridge(model, {"x": prior.rvs((4000, 3), random_state=0)}, seed=1)
    assert result.reliable and abs(result.log_z) < 4 * result.log_z_error < 0.04


def test_log_prior_may_ignore_its_support():
    model = nk.Model(
        lambda x: stats.norm.logpdf(x).sum(1),
        lambda u: 4 * u - 2,
        2,
        vectorized=True,
        log_prior=lambda x: np.full(len(x), -np.log(16)),
    )
    result = bridge(model, stats.truncnorm(-2, 2).rvs((8000, 2), random_state=0), seed=1)
    expected = 2 * np.log((2 * stats.norm.cdf(2) - 1) / 4)
    assert result.reliable and abs(result.log_z - expected) < 4 * result.log_z_error


@for_both_estimators
def test_draws_from_another_distribution_are_flagged(estimator):
    noise = np.random.default_rng(0).normal(0, 0.3, (4, 1000))
    stuck = noise + np.array([[-4], [4], [-4], [4]])
    assert "not mixed" in estimator(TWO_MODES, {"x0": stuck}, seed=1).warnings[0]
    assert "do not follow" in estimator(TWO_MODES, {"x0": stuck.T.ravel()}, seed=1).warnings[0]
    assert "do not follow" in estimator(COUNTS, {"rate": 2 * draw_chains(0)}, seed=1).warnings[0]
    sorted_draws = np.sort(stuck.ravel())
    assert not estimator(TWO_MODES, {"x0": sorted_draws}, seed=1).reliable


def test_unnormalised_log_prior_is_flagged():
    def model(log_prior):
        return nk.Model(
            lambda x: stats.norm.logpdf(x[:, 0]),
            stats.norm.ppf,
            1,
            vectorized=True,
            log_prior=log_prior,
        )

    draws = {"x0": np.random.default_rng(0).normal(0, 0.5**0.5, 2000)}
    assert bridge(model(lambda x: stats.norm.logpdf(x[:, 0])), draws, seed=1).reliable
    assert "+0.9" in bridge(model(lambda x: -0.5 * x[:, 0] ** 2), draws, seed=1).warnings[0]
    with pytest.raises(nk.NestkitError, match="log_prior"):
        bridge(model(None), draws)


@pytest.mark.parametrize(
    "draws, message",
    [
        (draw_chains(0), "dict of draws"),
        ({"lambda": draw_chains(0)}, "lack.*rate"),
        ({"rate": draw_chains(0)[:, :10]}, "at least 100"),
        ({"rate": np.ones(500)}, "hardly move"),
        ({"rate": np.full(500, np.nan)}, "NaN"),
        ({"rate": ["a"] * 500}, "numbers"),
        ({"rate": np.ones((4, 100, 2))}, "shape"),
        ({"rate": np.log(draw_chains(0))}, "another scale"),
    ],
)
def test_invalid_draws_error_names_cause(draws, message):
    with pytest.raises(nk.NestkitError, match=message):
        bridge(COUNTS, draws)


def round_draws(draws, number_format):
    if number_format is np.float32:
        return draws.astype(np.float32)
    return np.char.mod(number_format, draws).astype(float)


@pytest.mark.parametrize("number_format", ["%.17g", "%.6g", "%.4f", np.float32])
def test_rounded_sparse_simplex(number_format):
    counts, alpha = np.array([30, 0, 11, 0]), np.full(4, 0.2)
    model = nk.models.Multinomial(counts, nk.priors.Dirichlet(alpha))
    shares = round_draws(np.random.default_rng(1).dirichlet(counts + alpha, 3000), number_format)
    for estimator, draws in ((candidate, {"shares": shares}), (bridge, shares[:, :3])):
        result = estimator(model, draws, seed=1)
        assert (
            result.reliable and abs(compute_sigmas(result, model)) < 4 and result.log_z_error < 0.05
        )


@pytest.mark.parametrize("number_format", ["%.17g", "%.6g", "%.3f", np.float32])
def test_draws_rounded_onto_singular_bound(number_format):
    model = nk.models.Binomial(30, 30, stats.beta(0.1, 0.1))
    rates = round_draws(np.random.default_rng(1).beta(30.1, 0.1, 4000), number_format)
    assert (rates == 1).mean() > 0.02
    result = bridge(model, rates, seed=1)
    assert result.reliable and abs(compute_sigmas(result, model)) < 4 and result.log_z_error < 0.06


def test_rounding_may_tie_ordered_draws_or_cross_bound():
    prior = {"x": nk.priors.Ordered(stats.uniform(0, np.pi), 2)}
    draws = np.sort(np.random.default_rng(1).uniform(0, np.pi, (6000, 2))).round(2)
    draws[-1, 1] = 3.142
    result = bridge(nk.Model(lambda p: 0 * p["x"][:, 0], prior, vectorized=True), draws, seed=1)
    assert result.reliable and abs(result.log_z) < 4 * result.log_z_error


def test_rounding_wider_than_ridge_is_flagged():
    cov = np.array([[1, 1 - 1e-5], [1 - 1e-5, 1]])
    prior = {"x": nk.priors.MultivariateNormal(0, cov)}
    draws = np.random.default_rng(1).multivariate_normal([0, 0], cov, 2000).round(2)
    result = bridge(nk.Model(lambda p: 0 * p["x"][:, 0], prior, vectorized=True), draws, seed=1)
    assert "coarse_rounding" in result.warning_codes


def test_mode_that_no_chain_visited_is_flagged():
    def log_likelihood(p):
        return (6 * p["x"] ** 2 - p["x"] ** 4).sum(1)

    model = nk.Model(log_likelihood, {"x": nk.priors.IID(stats.norm(0, 2), 4)}, vectorized=True)
    grid = np.linspace(0.3, 3, 100_000)
    cdf = np.exp(log_likelihood({"x": grid[:, None]}) - grid**2 / 8).cumsum()
    draws = np.interp(np.random.default_rng(1).random((2000, 4)), cdf / cdf[-1], grid)
    assert bridge(model, draws, seed=1).warning_codes == ("unvisited_mass",)


def test_arviz_divergences_are_flagged():
    def build_tree(divergence_count):
        diverging = np.arange(4000).reshape(4, 1000) < divergence_count
        groups = {"posterior": {"rate": draw_chains(0)}, "sample_stats": {"diverging": diverging}}
        return xarray.DataTree.from_dict(
            {
                group: xarray.Dataset({k: (("chain", "draw"), v) for k, v in variables.items()})
                for group, variables in groups.items()
            }
        )

    result = bridge(COUNTS, build_tree(1), seed=1)
    assert result.reliable and abs(compute_sigmas(result, COUNTS)) < 4
    assert bridge(COUNTS, build_tree(40), seed=1).warning_codes == ("divergences",)


def test_more_dimensions_than_training_draws():
    ndim, rng = 500, np.random.default_rng(1)
    y = rng.normal(0, 2, ndim)
    model = nk.Model(
        lambda p: -0.5 * np.square(p["x"] - y).sum(1),
        {"x": nk.priors.IID(stats.norm(), ndim)},
        vectorized=True,
    )
    result = bridge(model, rng.normal(y / 2, 0.5**0.5, (4, 240, ndim)), seed=1)
    expected = -(y @ y) / 4 - ndim / 2 * np.log(2)
    assert result.reliable and abs(result.log_z - expected) < 4 * result.log_z_error < 0.6


def test_numpyro_model_that_user_traced_in_float32():
    jax, numpyro = pytest.importorskip("jax"), pytest.importorskip("numpyro")
    y = np.array([0.3, 1.1, -0.4]) + 2_460_000

    def program():
        mean = numpyro.sample("mean", numpyro.distributions.Normal(2_460_000, 2))
        numpyro.sample("y", numpyro.distributions.Normal(mean, 1), obs=y)

    traced = jax.jit(lambda x: numpyro.infer.util.log_density(program, (), {}, {"mean": x})[0])
    traced(0.0)
    draws = np.random.default_rng(1).normal(2_460_000 + 1 / 3.25, 3.25**-0.5, 2000)
    result = bridge(nk.adapters.from_numpyro(program), {"posterior": {"mean": draws}}, seed=1)
    expected = stats.multivariate_normal.logpdf(y - 2_460_000, cov=np.eye(3) + 4)
    assert result.reliable and abs(result.log_z - expected) < 4 * result.log_z_error
