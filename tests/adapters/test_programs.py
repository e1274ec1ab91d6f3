"""NumPyro and PyMC models, against the real libraries."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pymc as pm
import pytest
from numpyro import handlers
from numpyro.contrib.control_flow import scan
from scipy import integrate, stats

import nestkit as nk
from nestkit.model import site_transforms
from nestkit.sampler.annealed import moves

Y = np.array([0.3, -1.1, 2.4, 0.9])


def compute_density_mismatch(model, point_count=3):
    """ln p(theta) less the density that the transform and the prior ratio imply."""
    mismatches = []
    for z in np.random.default_rng(0).standard_normal((point_count, model.ndim)):
        offsets = 1e-6 * np.eye(model.ndim)
        change = model.prior.transform(z + offsets) - model.prior.transform(z - offsets)
        log_jacobian = np.linalg.slogdet(change[:, model.free] / 2e-6)[1]
        implied = stats.norm.logpdf(z).sum() - log_jacobian + model.compute_log_prior_ratio(z[None])
        mismatches.append(model.compute_log_prior(model.prior.transform(z[None])) - implied)
    return np.abs(mismatches).max()


def test_numpyro_transforms_and_ratios_give_the_prior_density():
    def model():
        scale = numpyro.sample("scale", dist.HalfCauchy(2))
        shape = numpyro.sample("shape", dist.InverseGamma(3, 2))
        with numpyro.plate("pair", 2):
            numpyro.sample("beta", dist.Beta(shape, 0.7))
        numpyro.sample("student", dist.StudentT(2 + shape, 1, scale))
        numpyro.sample("uniform", dist.Uniform(-1, scale))
        numpyro.sample("truncated", dist.TruncatedNormal(1, scale, low=0))
        numpyro.sample("laplace", dist.Laplace(1, 2))
        numpyro.sample("simplex", dist.Dirichlet(np.array([0.5, 1, 4])))
        numpyro.sample("weibull", dist.Weibull(2, 3))
        numpyro.sample("correlation", dist.LKJCholesky(3, 2.0))
        ordering = dist.transforms.OrderedTransform()
        numpyro.sample("cuts", dist.TransformedDistribution(dist.Normal().expand([2]), ordering))

        def step(previous, y):
            state = numpyro.sample("state", dist.Normal(previous, scale))
            numpyro.sample("y", dist.Normal(state, 1), obs=y)
            return state, None

        scan(step, 0.0, jnp.asarray(Y))

    converted = nk.adapters.from_numpyro(model)
    assert converted.shapes["correlation"] == (3, 3) and converted.shapes["state"] == (4,)
    assert converted.ndim == converted.free.sum() == 20
    assert compute_density_mismatch(converted) < 1e-5


def test_pymc_transforms_and_ratios_give_the_prior_density():
    with pm.Model() as model:
        scale = pm.HalfStudentT("scale", nu=3, sigma=2)
        pm.InverseGamma("variance", 3, scale)
        pm.Gamma("rate", 0.5, 3)
        pm.Exponential("time", scale)
        pm.MvNormal("pair", np.zeros(2), chol=np.array([[1, 0], [0.5, 2]]))
        pm.VonMises("angle", 0, 2)
        cuts = pm.Normal("cuts", 1, scale, shape=3, transform=pm.distributions.transforms.ordered)
        pm.Deterministic("span", cuts[2] - cuts[0])
        pm.Normal("y", cuts[0], 1, observed=Y)
    converted = nk.adapters.from_pymc(model)
    assert list(converted.shapes)[-2:] == ["cuts", "span"]
    assert compute_density_mismatch(converted) < 1e-5
    theta = converted.prior.transform(np.zeros((1, converted.ndim)))
    expected = stats.norm.logpdf(Y, theta[0, converted.names.index("cuts[0]")])
    np.testing.assert_allclose(converted.compute_pointwise_terms(theta)[0], expected)


def test_prior_ratio_has_mean_one_for_extreme_shapes_and_orderings():
    @jax.jit
    def compute_log_ratios(z, shape, unordered):
        ratios = [
            site_transforms.transform_gamma(z, shape, 1.0)[1],
            site_transforms.transform_beta(z, shape, 3 * shape)[1],
        ]
        return ratios, site_transforms.transform_ordered(unordered)[1]

    z = np.linspace(-9, 9, 20_001)
    unordered = np.random.default_rng(0).standard_normal((20_000, 4))
    for shape in (1e-3, 0.5, 30.0, 1e20):
        with jax.enable_x64(True):
            ratios, order_ratio = jax.tree.map(np.exp, compute_log_ratios(z, shape, unordered))
        np.testing.assert_allclose(np.trapezoid(ratios * stats.norm.pdf(z), z), 1, rtol=1e-5)
    assert abs(order_ratio.mean() - 1) < 4 * stats.sem(order_ratio)


def test_scales_and_masks_apply_to_named_pointwise_terms():
    def model(y, *, mask):
        mean = numpyro.sample("mean", dist.Normal())
        numpyro.deterministic("twice", 2 * mean)
        with handlers.scale(scale=3.0):
            numpyro.sample("scaled", dist.Normal(mean), obs=y)
        with handlers.mask(mask=mask):
            numpyro.sample("masked", dist.Normal(mean).expand([4]), obs=y)

    converted = nk.adapters.from_numpyro(model, Y, mask=Y > 0)
    assert converted.observation_shapes == {"scaled": (4,), "masked": (3,)}
    theta = converted.prior.transform(np.array([[0.5]]))
    assert theta.tolist() == [[0.5, 1.0]]
    terms = stats.norm.logpdf(Y, 0.5)
    np.testing.assert_allclose(
        converted.compute_pointwise_terms(theta)[0], [*3 * terms, *terms[Y > 0]]
    )
    assert converted.compute_gradient(np.array([[0.5]])) == pytest.approx(
        3 * (Y - 0.5).sum() + (Y - 0.5)[Y > 0].sum()
    )


def sample_scaled_site():
    with handlers.scale(scale=2.0):
        numpyro.sample("bad", dist.Normal())


def sample_subsampled_plate():
    with numpyro.plate("bad", 10, subsample_size=5):
        pass


@pytest.mark.parametrize(
    ("add_site", "reason"),
    [
        (
            lambda: numpyro.sample("bad", dist.ImproperUniform(dist.constraints.real, (), ())),
            "impr",
        ),
        (lambda: numpyro.sample("bad", dist.Normal().mask(False)), "improper"),
        (lambda: numpyro.sample("bad", dist.Bernoulli(0.5)), "discrete"),
        (sample_scaled_site, "not normalised"),
        (sample_subsampled_plate, "subsampling"),
    ],
)
def test_numpyro_site_without_evidence_is_refused_by_name(add_site, reason):
    def model():
        add_site()
        numpyro.sample("y", dist.Normal(), obs=0.0)

    with pytest.raises(nk.NestkitError, match=f"'bad'.*{reason}"):
        nk.adapters.from_numpyro(model)


@pytest.mark.parametrize(
    ("add_variable", "reason"),
    [
        (lambda: pm.HalfFlat("bad"), "improper"),
        (lambda: pm.GaussianRandomWalk("bad", init_dist=pm.Flat.dist(), steps=3), "improper"),
        (lambda: pm.Poisson("bad", 3), "discrete"),
        (lambda: pm.Normal("bad", transform=pm.distributions.transforms.log), "restricts"),
        (lambda: pm.Normal("bad", [0, 1], transform=pm.distributions.transforms.ordered), "restr"),
    ],
)
def test_pymc_variable_without_evidence_is_refused_by_name(add_variable, reason):
    with pm.Model() as model, warnings.catch_warnings(action="ignore"):
        add_variable()
        pm.Normal("y", observed=0.0)
    with pytest.raises(nk.NestkitError, match=f"'bad'.*{reason}"):
        nk.adapters.from_pymc(model)


def test_three_ways_to_write_a_model_give_its_evidence(monkeypatch):
    y = np.array([2.8, 0.8, -0.3, 0.7, -0.1, 0.1, 1.8, 1.2])

    def numpyro_model():
        scale = numpyro.sample("scale", dist.HalfNormal(2))
        with numpyro.plate("groups", 8):
            effect = numpyro.sample("effect", dist.Normal(0, scale))
            numpyro.sample("y", dist.Normal(effect, 0.6), obs=y)

    with pm.Model() as pymc_model:
        effect = pm.Normal("effect", 0, pm.HalfNormal("scale", 2), shape=8)
        pm.Normal("y", effect, 0.6, observed=y)
    priors = {
        "scale": stats.halfnorm(0, 2),
        "effect": lambda p: stats.norm(0, np.multiply.outer(p["scale"], np.ones(8))),
    }
    named = nk.Model(
        lambda p: jax.scipy.stats.norm.logpdf(y, p["effect"], 0.6),
        priors,
        pointwise=True,
        gradient="jax",
    )
    expected = integrate.quad(
        lambda s: stats.halfnorm.pdf(s, 0, 2) * stats.norm.pdf(y, 0, np.hypot(s, 0.6)).prod(), 0, 20
    )[0]
    options = {"seed": 0, "target_error": 0.05}
    runs = [nk.sample(model, **options) for model in (nk.adapters.from_pymc(pymc_model), named)]
    monkeypatch.setattr(moves, "MIN_COMPILED_CALLS", 0)  # the path that an accelerator takes
    model = nk.adapters.from_numpyro(numpyro_model)
    runs.append(run := nk.sample(model, **options))
    for each in runs:
        assert each.reliable and abs(each.log_z - np.log(expected)) < 4 * each.log_z_error
        assert each.draw(5)["effect"].shape == (5, 8)
    np.testing.assert_allclose(run.log_likelihoods, model.compute_log_likelihood(run.samples))
    assert nk.adapters.to_arviz(run, 50, model=model)["log_likelihood"]["y"].shape == (1, 50, 8)
