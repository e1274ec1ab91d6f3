import itertools
import math
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, special, stats

import nestkit as nk
from nestkit.model.evaluator import Evaluator
from nestkit.priors import (
    IID,
    Angle,
    Dirichlet,
    InverseWishart,
    LKJCorrelation,
    Mixture,
    MultivariateNormal,
    Ordered,
    Wishart,
)
from nestkit.priors.stretching import stretch

COV = np.array([[4, 1.2, 0], [1.2, 1, -0.3], [0, -0.3, 2]])


def build_model(priors, **options):
    return nk.Model(lambda p: 0.0, priors, **options)


def compute_quantiles(prior, z):
    return build_model({"x": prior}).prior.transform(np.reshape(z, (-1, 1)).astype(float))[:, 0]


def assert_log_z(model, expected):
    run = nk.sample(model, seed=1, progress=False)
    assert run.reliable
    assert abs(run.log_z - expected) < 4 * run.log_z_error + 1e-4
    return run


class Parabola(stats.rv_continuous):
    def _pdf(self, x):
        return 3 * x * x


class Flat(stats.rv_continuous):
    def _pdf(self, x):
        return np.ones_like(x)


class Harmonic(stats.rv_discrete):
    def _pmf(self, k):
        return 1 / k


CONTINUOUS = [
    stats.norm(3, 2),
    stats.halfnorm(scale=2),
    stats.halfcauchy(scale=5),
    stats.expon(),
    stats.lognorm(0.5),
    stats.gamma(3),
    stats.invgamma(3),
    stats.t(4),
    stats.truncnorm(0, np.inf),
    stats.f(5, 9),  # SciPy's isf is ppf(1 - q) from here on
    stats.moyal(),
    stats.pearson3(0),
    stats.rice(1.0),
    stats.exponnorm(1.5),  # and has no ppf but a search
    stats.foldnorm(1.0),
    stats.Normal(mu=1, sigma=2),
    stats.exp(stats.Normal()),
    stats.truncate(stats.Normal(), 0),
    stats.Mixture([stats.Normal(mu=-3), stats.Normal(mu=3, sigma=0.5)], weights=[0.3, 0.7]),
]


@pytest.mark.parametrize("prior", CONTINUOUS)
def test_jacobian_matches_density_to_twelve_sigma(prior):
    z, step = np.array([-12, -8.5, -5, -1, 0.3, 5, 8.5, 12]), 1e-3
    derivative = (compute_quantiles(prior, z + step) - compute_quantiles(prior, z - step)) / (
        2 * step
    )
    np.testing.assert_allclose(
        np.log(derivative) + prior.logpdf(compute_quantiles(prior, z)),
        stats.norm.logpdf(z),
        atol=3e-3,
    )


@pytest.mark.parametrize("side", [-1, 1])
def test_evidence_of_mode_at_twelve_sigma(side):
    centre = side * 12.0
    model = nk.Model(
        lambda p: stats.norm.logpdf(p["x"], centre, 0.1), {"x": stats.norm()}, vectorized=True
    )
    assert_log_z(model, stats.norm.logpdf(centre, 0, np.hypot(1, 0.1)))


@pytest.mark.parametrize("family", [stats.poisson, lambda m: stats.f(m, 9)])
def test_dependent_prior_is_accurate_in_upper_tail(family):
    model = build_model({"m": stats.uniform(3, 4), "x": lambda p: family(p["m"])})
    m, x = model.prior.transform(np.array([[0.0, 12], [1, 9], [-1, 6]])).T
    q = special.ndtr([-12, -9, -6])
    assert (family(m).sf(x * (1 + 1e-9)) <= q).all()
    assert (family(m).sf(x * (1 - 1e-9)) > q).all()


@pytest.mark.parametrize(
    "prior",
    [
        stats.poisson(3.5),
        stats.randint(2, 7),
        stats.bernoulli(0.2),
        stats.betabinom(30, 2, 3),
        stats.geom(0.3, loc=2),
        stats.rv_discrete(values=([0.5, 2, 7], [0.2, 0.5, 0.3])),
        stats.poisson_binom([0.1, 0.6, 0.7]),
        stats.zipf(3),
        stats.skellam(15, 8),
        stats.truncpareto(2, np.inf),
        stats.nct(np.inf, 1),
        stats.beta(0.5, 0.5),
        stats.loguniform(1e-22, 1e30),
        stats.vonmises_line(2.0, loc=1),
        stats.rv_histogram(([1, 0, 3], [0, 1, 2, 3])),
        Parabola(a=0, b=1),
    ],
)
def test_quantiles_match_scipy(prior):
    z = np.linspace(-3, 3, 14)
    np.testing.assert_allclose(compute_quantiles(prior, z), prior.ppf(special.ndtr(z)), rtol=1e-4)


def test_eight_schools_with_dependent_priors():
    y, sd = np.array([28, 8, -3, 7, -1, 1, 18, 12]), np.array([15, 10, 16, 11, 9, 11, 10, 18])
    priors = {
        "mu": stats.norm(0, 5),
        "tau": stats.halfcauchy(scale=5),
        "effect": IID(lambda p: stats.norm(p["mu"], p["tau"]), 8),
    }
    model = nk.Model(
        lambda p: stats.norm.logpdf(y, p["effect"], sd).sum(-1), priors, vectorized=True
    )
    assert model.prior.entries["effect"].skip_freezing
    assert assert_log_z(model, -31.311).draw(5)["effect"].shape == (5, 8)


def test_three_level_hierarchy_covariances():
    draws = build_model(
        {
            "top": stats.norm(),
            "city": IID(lambda p: stats.Normal(mu=p["top"], sigma=2), 3),
            "ward": IID(lambda p: stats.norm(p["city"], 3), (4, 3)),
            "chosen": lambda p: stats.norm(p["city"][:, [0, 0, 2]], 1),
            "inside": lambda p: IID(stats.norm(p["top"], 1), 2),
        }
    ).draw_prior(20_000, seed=1)
    assert draws["ward"].shape == (20_000, 4, 3)
    cov = np.cov([draws["ward"][:, 0, 0], draws["ward"][:, 1, 0], draws["ward"][:, 0, 1]])
    np.testing.assert_allclose(cov[0], [14, 5, 1], atol=0.5)
    np.testing.assert_allclose(np.cov(draws["chosen"].T)[0], [6, 5, 1], atol=0.3)
    np.testing.assert_allclose(np.cov(draws["inside"].T)[0], [2, 1], atol=0.1)


def test_dependent_prior_reads_current_closure_values():
    scale = 1.0
    model = build_model({"a": 0.0, "b": lambda p: stats.norm(p["a"], scale)})
    scale = 5.0
    assert model.prior.transform(np.ones((1, 1)))[0, 1] == 5


def test_dependent_prior_may_use_any_scipy_api_and_mutate_argument():
    def prior(p):
        a = p["a"]
        a += 1
        return stats.Normal(mu=stats.gamma(a).mean()) * 2 + stats.norm.ppf(0.5)

    theta = build_model({"a": stats.uniform(), "b": prior}).prior.transform(np.zeros((2, 2)))
    np.testing.assert_allclose(theta, [[0.5, 3]] * 2, atol=1e-12)


def test_vague_scales_and_far_tails_stay_valid():
    model = build_model(
        {
            "variance": stats.invgamma(0.001, scale=0.001),
            "precision": stats.gamma(0.001, scale=1000),
            "log_sd": stats.norm(0, 10),
            "a": lambda p: stats.norm(0, np.sqrt(p["variance"])),
            "b": lambda p: stats.norm(0, p["precision"] ** -0.5),
            "c": lambda p: stats.norm(0, np.exp(p["log_sd"])),
        }
    )
    z = np.random.default_rng(1).standard_cauchy((2000, 6))
    assert not np.isnan(model.prior.transform(z)).any()


def test_fixed_and_derived_values():
    arguments = []
    model = nk.Model(
        lambda p: arguments.append(p) or 0.0,
        {"n": 3, "grid": np.array([1.0, 2]), "a": stats.uniform(), "twice": lambda p: 2 * p["a"]},
        derived={"pair": lambda p: [p["a"], p["n"]]},
    )
    assert model.names == ["n", "grid[0]", "grid[1]", "a", "twice", "pair[0]", "pair[1]"]
    assert (model.ndim, model.free.nonzero()[0].tolist()) == (1, [3])
    theta = Evaluator(model)(np.zeros((1, 1))).theta
    assert (
        theta.tolist()
        == model.complete_theta(theta[:, [3]]).tolist()
        == [[3, 1, 2, 0.5, 1, 0.5, 3]]
    )
    assert list(arguments[0]) == ["n", "grid", "a", "twice"]
    assert type(arguments[0]["n"]) is int


def test_derived_quantities_are_stored_with_draws():
    model = nk.Model(
        lambda x: -(x**2).sum(-1),
        lambda u: u,
        2,
        vectorized=True,
        derived={"s": lambda x: x.sum(1)},
    )
    draws = assert_log_z(model, 2 * math.log(math.sqrt(math.pi) / 2 * math.erf(1))).draw()
    np.testing.assert_allclose(draws["s"], draws["x0"] + draws["x1"])


@pytest.mark.parametrize("priors", [{}, {"a": 2.0}])
def test_no_free_parameters(priors):
    assert nk.sample(nk.Model(lambda p: -1.5, priors), progress=False).log_z == -1.5


@pytest.mark.parametrize(
    "prior",
    [
        MultivariateNormal([1, 2, 3], COV),
        stats.multivariate_normal([1, 2, 3], COV),
        stats.multivariate_t([1, 2, 3], COV, df=4),
        MultivariateNormal([0, 1], [[1, 2], [2, 4]]),
        Dirichlet([0.5, 2, 7]),
        stats.dirichlet([1, 1, 1, 1]),
        Ordered(stats.gamma(2), 3),
        IID(Dirichlet([2, 3, 1]), 2),
        LKJCorrelation(4, 2.5),
        IID(lambda p: LKJCorrelation(3, 2 * p["s"]), 2),
        Wishart(4.5, COV),
        lambda p: InverseWishart(5 + p["s"], p["s"][:, None, None] * COV),
        lambda p: Dirichlet(p["s"][:, None] * [1, 2, 3]),
        lambda p: MultivariateNormal(0, p["s"][:, None, None] * COV),
        IID(lambda p: Ordered(stats.norm(0, p["s"]), 2), 2),
        *(stretch(prior, 3) for prior in (stats.beta(2, 3), stats.gamma(4), stats.halfnorm())),
        *(
            stretch(prior, 0.3)
            for prior in (stats.uniform(-2, 5), stats.loguniform(1, 9), stats.t(3))
        ),
    ],
)
def test_density_matches_transform_jacobian(prior):
    model = build_model({"s": stats.lognorm(0.3), "x": prior})
    for z in np.random.default_rng(2).standard_normal((3, model.ndim)):
        steps = 1e-5 * np.eye(model.ndim)
        jacobian = (model.prior.transform(z + steps) - model.prior.transform(z - steps)) / 2e-5
        theta = model.prior.transform(z[None])
        expected = stats.norm.logpdf(z).sum() - np.linalg.slogdet(jacobian[:, model.free])[1]
        assert model.compute_log_prior(theta)[0] == pytest.approx(expected, abs=1e-5)
        np.testing.assert_allclose(model.complete_theta(theta[:, model.free]), theta)


def test_vector_densities_match_scipy():
    x = np.array([[0.2, 0.3, 0.5]])
    for prior in (stats.multivariate_normal([1, 2, 3], COV), stats.dirichlet([0.5, 2, 7])):
        assert build_model({"x": prior}).compute_log_prior(x)[0] == pytest.approx(
            prior.logpdf(x[0])
        )


def test_density_is_zero_outside_support_or_constraint():
    model = build_model(
        {"s": stats.expon(), "x": lambda p: stats.norm(0, p["s"])}, constraint=lambda p: p["x"] > 0
    )
    density = model.compute_log_prior(np.array([[-1.0, 1], [1, -1], [1, 1]]))
    assert density.tolist() == [-np.inf, -np.inf, pytest.approx(-1 + stats.norm.logpdf(1))]
    with pytest.raises(nk.NestkitError, match="log_prior="):
        nk.Model(lambda x: 0, lambda u: u, 1).compute_log_prior(np.zeros((1, 1)))


@given(st.lists(st.floats(-30, 30), min_size=6, max_size=6))
def test_simplex_sums_to_one_and_ordered_values_ascend(z):
    model = build_model({"w": Dirichlet([0.1, 1, 30, 2]), "x": Ordered(stats.norm(), 3)})
    theta = model.prior.transform(np.array([z]))[0]
    assert theta[:4].sum() == pytest.approx(1)
    assert (theta[:4] > 0).all()
    assert (np.diff(theta[4:]) >= 0).all()


def test_spike_and_slab():
    prior = Mixture([0.0, stats.norm(0, 3)], [0.7, 0.3])
    model = nk.Model(lambda p: stats.norm.logpdf(2, p["x"]), {"x": prior}, vectorized=True)
    spike, slab = 0.7 * stats.norm.pdf(2), 0.3 * stats.norm.pdf(2, 0, 10**0.5)
    run = assert_log_z(model, math.log(spike + slab))
    assert run.weights @ (run.samples[:, 0] == 0) == pytest.approx(spike / (spike + slab), abs=0.04)
    assert model.discrete.all()


def test_mixture_with_dependent_weights():
    def prior(p):
        return Mixture([stats.uniform(), stats.uniform(2, 2)], [p["w"], 1 - p["w"]])

    model = build_model({"w": stats.beta(1, 3), "x": prior})
    assert (model.draw_prior(10_000, seed=1)["x"] < 1).mean() == pytest.approx(0.25, abs=0.02)
    assert np.exp(model.compute_log_prior(np.array([[0.5, 3]]))) == pytest.approx(0.75 * 0.25)


def test_evidence_with_discrete_parameter():
    model = nk.Model(
        lambda p: stats.norm.logpdf(6.2, p["k"]), {"k": stats.poisson(3)}, vectorized=True
    )
    k = np.arange(50)
    assert_log_z(model, math.log(stats.poisson(3).pmf(k) @ stats.norm.pdf(6.2, k)))


@pytest.mark.parametrize("is_dependent", [False, True])
@pytest.mark.parametrize("exponent", [1.01, 1.2, 2])
def test_zipf_quantiles_match_hurwitz_zeta(exponent, is_dependent):
    z = np.linspace(-3, 2 if exponent < 1.1 else 7, 41)
    prior = (lambda p: stats.zipf(p["a"])) if is_dependent else stats.zipf(exponent)
    k = build_model({"a": exponent, "k": prior}).prior.transform(z[:, None])[:, 1]
    at_least, above = (special.zeta(exponent, x) / special.zeta(exponent) for x in (k, k + 1))
    assert (above <= special.ndtr(-z) * (1 + 1e-4)).all()
    assert (at_least >= special.ndtr(-z) * (1 - 1e-4)).all()


@pytest.mark.parametrize("family", [stats.yulesimon, lambda a: stats.betabinom(20, a, 2)])
def test_dependent_discrete_prior_without_ppf(family):
    z = np.column_stack([np.linspace(-1, 1, 5), np.linspace(-2, 2, 5)])
    a, k = (
        build_model({"a": stats.uniform(1, 3), "k": lambda p: family(p["a"])}).prior.transform(z).T
    )
    assert k.tolist() == family(a).ppf(special.ndtr(z[:, 1])).tolist()


@pytest.mark.parametrize(
    "prior", [stats.gamma(0.05), stats.beta(2, 0.5), stats.t(1), stats.laplace()]
)
def test_spline_quantiles_match_scipy_between_nodes(prior):
    z = np.random.default_rng(1).uniform(-5.5, 4, 2000)
    np.testing.assert_allclose(
        special.ndtri(prior.cdf(compute_quantiles(prior, z))), z, rtol=0, atol=1e-6
    )


def test_ordered_discrete_prior_is_sorted_iid_draws_with_ties():
    parent = stats.binom(3, 0.4)
    model = build_model({"k": Ordered(parent, 3)})
    states = np.array(list(itertools.product(range(4), repeat=3)), float)
    sorted_states, inverse = np.unique(np.sort(states), axis=0, return_inverse=True)
    expected = np.bincount(inverse, parent.pmf(states).prod(1))
    assert np.exp(model.compute_log_prior(sorted_states)) == pytest.approx(expected)
    counts = (model.draw_prior(20_000, seed=1)["k"][:, None] == sorted_states).all(-1).sum(0)
    assert stats.chisquare(counts, 20_000 * expected).pvalue > 1e-3
    assert model.discrete.all()


@pytest.mark.parametrize("is_strict", [False, True])
def test_change_point_evidence_matches_enumeration(is_strict):
    y = np.array([0.2, -0.4, 0.1, 1.3, 0.8, 1.1, 2.4, 1.7])

    def log_likelihood(p):
        return stats.norm.logpdf(y, (np.arange(8) >= p["k"][..., None]).sum(1)).sum(-1)

    constraint = (lambda p: (np.diff(p["k"]) > 0).all(-1)) if is_strict else None
    prior = {"k": Ordered(stats.randint(1, 8), 2)}
    pairs = (
        itertools.combinations(range(1, 8), 2)
        if is_strict
        else itertools.product(*[range(1, 8)] * 2)
    )
    expected = np.log(np.exp(log_likelihood({"k": np.array(list(pairs))})).mean())
    assert_log_z(nk.Model(log_likelihood, prior, vectorized=True, constraint=constraint), expected)


def test_periodic_coordinates():
    priors = {"c": 1.0, "a": stats.norm(), "b": Angle(), "d": IID(stats.uniform(0, 360), 2)}
    assert build_model(priors).prior.periodic == (1,)
    assert build_model(priors, periodic=["d"]).prior.periodic == (1, 2, 3)
    assert build_model(priors, periodic=[4]).prior.periodic == (1, 3)
    for key in ("a", "c", "e", 9):
        with pytest.raises(nk.NestkitError, match="periodic"):
            build_model(priors, periodic=[key])


def test_constraint_renormalises_prior_and_adds_error():
    model = nk.Model(
        lambda p: stats.norm.logpdf(1, p["x"]),
        {"x": stats.norm()},
        vectorized=True,
        constraint=lambda p: p["x"] > 1,
    )
    mass, error = model.estimate_log_prior_mass(np.random.default_rng(1), 0.005)
    assert 0.003 < error <= 0.005
    assert abs(mass - stats.norm.logsf(1)) < 4 * error
    integral = integrate.quad(lambda x: stats.norm.pdf(x) * stats.norm.pdf(1, x), 1, 20)[0]
    assert_log_z(model, math.log(integral) - stats.norm.logsf(1))
    draws = model.draw_prior(3000, seed=1)["x"]
    assert len(draws) == 3000
    assert draws.min() > 1


def test_unsatisfiable_constraint_raises(monkeypatch):
    monkeypatch.setattr("nestkit.model.constraint.MAX_RANDOM_NUMBERS", 100_000)
    model = build_model({"x": stats.uniform()}, vectorized=True, constraint=lambda p: p["x"] > 2)
    for call in (
        model.draw_prior,
        lambda: model.estimate_log_prior_mass(np.random.default_rng(1), 0.01),
    ):
        with pytest.raises(nk.NestkitError, match="constraint allowed 0 of"):
            call()


@pytest.mark.parametrize(
    "prior",
    [
        stats.uniform(0, np.inf),
        stats.uniform(2, -1),
        stats.norm(0, np.inf),
        stats.norm(0, 0),
        stats.norm(np.nan, 1),
        stats.loguniform(0, 1),
        stats.loguniform(1, np.inf),
        stats.beta(0, 0),
        stats.gamma(0),
        stats.gamma(np.inf),
        stats.beta(np.inf, 1),
        stats.poisson(np.inf),
        Harmonic(a=1),
        stats.poisson(-1),
        stats.Normal(sigma=-1),
        stats.Uniform(a=0, b=np.inf),
        Flat(a=0),
        Flat(a=0, b=3),
        MultivariateNormal([0, 0], [[1, 2], [2, 1]]),
        Mixture([stats.norm(), stats.norm(0, -1)], [1, 1e-9]),
        lambda p: stats.norm(0, p["a"]),
        None,
    ],
)
def test_improper_prior_error_names_entry(prior):
    with pytest.raises(nk.NestkitError, match=r"'slope'.*evidence does not exist"):
        build_model({"a": stats.norm(), "slope": prior})


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        (lambda p: stats.norm(p["later"]), "'later', which does not come before it"),
        (lambda p: stats.norm(p["typo"]), "'typo', which is not among"),
        (lambda p: stats.norm(np.random.default_rng().normal(p["a"])), "random numbers"),
        (lambda p: np.random.default_rng().normal(p["a"]), "random numbers"),
        (lambda p: stats.norm(p["a"].mean()), "mixes the points"),
        (lambda p: stats.norm(p["a"][0]), "mixes the points"),
        (lambda p: stats.norm(math.exp(p["a"])), "called with a batch"),
        (lambda p: None, "`return` missing"),
        (IID(stats.norm([1, 2, 3]), 4), r"size=\(4, 3\)"),
        (IID(stats.norm(), 10**9), "at most"),
        ((0, 1), "stats.uniform"),
        (stats.gamma, "without its parameters"),
        ("normal", "must be a scipy.stats"),
        (np.nan, "NaN"),
    ],
)
def test_invalid_prior_error_names_cause(prior, message):
    with pytest.raises(nk.NestkitError, match=message):
        build_model({"a": stats.norm(), "b": prior, "later": stats.norm()})


def test_model_with_named_priors_pickles():
    model = nk.Model(len, {"a": stats.exponnorm(1), "b": IID(stats.gamma(2), 2)})
    z = np.ones((2, 3))
    assert (pickle.loads(pickle.dumps(model)).prior.transform(z) == model.prior.transform(z)).all()


@pytest.mark.parametrize(("a", "b"), [(2e8, 5e8), (3, 2e14), (2e14, 1e6)])
def test_beta_with_huge_shapes(a, b):
    z, prior = np.array([-2, 0.5, 3]), stats.beta(a, b)
    np.testing.assert_allclose(
        compute_quantiles(prior, z), prior.ppf(special.ndtr(z)), 0, 2e-3 * prior.std()
    )


def test_stacked_entries_keep_their_parameters():
    priors = [
        *(stats.norm(i, 1 + i) for i in (0, 1)),
        *(stats.gamma(shape, scale=scale) for shape, scale in ((2, 1), (3, 1), (2, 5))),
        *(stats.loguniform(1, high) for high in (10, 100)),
        *(stats.uniform(low, 2) for low in (-2, 5)),
    ]
    z = np.random.default_rng(1).standard_normal((9, 9))
    expected = np.transpose([p.ppf(special.ndtr(column)) for p, column in zip(priors, z.T)])
    np.testing.assert_allclose(
        build_model(dict(zip("abcdefghi", priors))).prior.transform(z), expected
    )
