"""bilby pins older numpy and dynesty, so `.ci/run` runs these in an environment of their own."""

import multiprocessing.pool
import os
import signal
import threading

import numpy as np
import pytest
from scipy import stats

import nestkit as nk

bilby = pytest.importorskip("bilby")
prior = bilby.core.prior

X = np.linspace(-1, 1, 20)
Y = np.random.default_rng(0).normal(0.7 * X + 0.3, 0.5)
DESIGN = np.column_stack([X, np.ones_like(X)])


def line(x, m, c):
    return m * x + c


def build_regression():
    return bilby.likelihood.GaussianLikelihood(X, Y, line, sigma=0.5)


def build_normal_priors():
    return {"m": prior.Gaussian(0, 2), "c": prior.Gaussian(0, 2)}


def compute_log_z(mean=(0, 0), cov=((4, 0), (0, 4))):
    marginal = stats.multivariate_normal(DESIGN @ mean, DESIGN @ cov @ DESIGN.T + 0.25 * np.eye(20))
    return marginal.logpdf(Y)


class Likelihood(bilby.Likelihood):
    def __init__(self, function, noise=np.nan):
        super().__init__()
        self.function, self.noise = function, noise

    def log_likelihood(self, parameters=None):
        return self.function(parameters)

    def noise_log_likelihood(self):
        return self.noise


@pytest.fixture
def run(tmp_path, monkeypatch):
    # bilby lists the installed packages for every result, which takes longer than the run.
    monkeypatch.setattr("bilby.core.sampler.env_package_list", lambda **_: None)
    monkeypatch.setattr(bilby.core.utils.command_line_args, "clean", False)
    handlers = {n: signal.getsignal(n) for n in (signal.SIGINT, signal.SIGTERM, signal.SIGALRM)}

    def run(likelihood, priors, **options):
        options = {"seed": 1, "target_error": 0.05, "outdir": str(tmp_path), **options}
        return bilby.run_sampler(likelihood, priors, sampler="nestkit", **options)

    yield run
    for number, handler in handlers.items():
        signal.signal(number, handler)


def assert_log_z_close(result, expected):
    assert result.meta_data["nestkit"]["reliable"]
    assert abs(result.log_evidence - expected) < 4 * result.log_evidence_err + 0.005


def test_regression_matches_the_closed_form(run, tmp_path):
    result = run(build_regression(), build_normal_priors(), target_error=0.01, nlive=300)
    assert_log_z_close(result, compute_log_z())
    cov = np.linalg.inv(DESIGN.T @ DESIGN / 0.25 + np.eye(2) / 4)
    draws = result.posterior[["m", "c"]]
    assert np.allclose(draws.mean(), cov @ DESIGN.T @ Y / 0.25, atol=0.02)
    assert np.allclose(draws.std(), np.sqrt(np.diag(cov)), rtol=0.1)
    first = result.posterior.iloc[0]
    assert first["log_likelihood"] == pytest.approx(build_regression().log_likelihood(dict(first)))
    saved = bilby.read_in_result(outdir=str(tmp_path), label="label")
    assert saved.log_evidence == result.log_evidence
    assert nk.load(tmp_path / "label_nestkit.h5").options["live_points"] == 300


@pytest.mark.parametrize("dict_type", ["PriorDict", "ConditionalPriorDict"])
def test_joint_prior_is_assigned_by_name(run, dict_type):
    mean, cov = np.array([1, -0.5]), np.array([[1, 0.2], [0.2, 0.25]])
    joint = prior.MultivariateGaussianDist(["m", "c"], mus=mean, covs=cov)
    priors = getattr(prior, dict_type)(
        {key: prior.MultivariateGaussian(joint, key) for key in "cm"}
    )
    assert_log_z_close(run(build_regression(), priors, save=False), compute_log_z(mean, cov))


def test_bounds_of_a_joint_prior_renormalise_it(run):
    joint = prior.MultivariateGaussianDist(["a", "b"], mus=[0, 0], bounds=[(0, 9), (-9, 9)])
    priors = {key: prior.MultivariateGaussian(joint, key) for key in "ab"}
    result = run(Likelihood(lambda p: p["a"]), priors, save=False)
    assert result.posterior["a"].min() > 0
    assert_log_z_close(result, 0.5 + np.log(2 * stats.norm.cdf(1)))


def test_joint_mixture_prior_with_a_conditional_prior_on_it(run):
    joint = prior.MultivariateGaussianDist(
        ["a", "b"], 2, mus=[[-1, 0], [1, 0]], covs=[np.eye(2)] * 2, weights=[0.25, 0.75]
    )
    priors = {"c": prior.ConditionalGaussian(lambda _, a: {"mu": a}, mu=0, sigma=1)}
    priors |= {key: prior.MultivariateGaussian(joint, key) for key in "ba"}
    with pytest.MonkeyPatch.context() as patch:  # bilby's own density fails on this combination
        patch.setattr(prior.ConditionalPriorDict, "ln_prob", lambda *_, **__: 0.0)
        likelihood = Likelihood(lambda p: stats.norm.logpdf(1, p["c"]))
        result = run(likelihood, prior.ConditionalPriorDict(priors), save=False)
    assert_log_z_close(result, np.log(stats.norm.pdf(1, [-1, 1], 3**0.5) @ [0.25, 0.75]))


def test_global_seed_repeats_a_run_and_sampling_time_is_the_total(run):
    results = []
    for label in ("first", "second", "second"):
        bilby.core.utils.random.seed(3)
        options = {"seed": None, "label": label, "save": False}
        results.append(run(build_regression(), build_normal_priors(), **options))
    assert len({result.log_evidence for result in results}) == 1
    assert results[2].sampling_time > results[1].sampling_time


def test_user_pool_evaluates_the_likelihood(run):
    thread_ids, regression = set(), build_regression()
    likelihood = Likelihood(
        lambda p: thread_ids.add(threading.get_ident()) or regression.log_likelihood(p)
    )
    with multiprocessing.pool.ThreadPool(2) as pool:
        assert_log_z_close(run(likelihood, build_normal_priors(), pool=pool), compute_log_z())
    assert thread_ids - {threading.get_ident()}


def test_constraint_renormalises_and_sees_fixed_parameters(run):
    priors = prior.PriorDict(
        {"a": prior.Uniform(0, 1), "b": prior.Uniform(0, 1), "shift": 1.0},
        conversion_function=lambda p: {**p, "gap": p["a"] - p["b"] + p.get("shift", 1.0)},
    )
    priors["gap"] = prior.Constraint(1, 2)
    result = run(Likelihood(lambda p: np.log(p["a"] * p["shift"])), priors)
    assert_log_z_close(result, np.log(2 / 3))
    assert (result.posterior["a"] > result.posterior["b"]).all()


def test_periodic_prior_with_a_noise_evidence(run, tmp_path):
    likelihood = Likelihood(lambda p: 30 * np.cos(p["phase"]), noise=-7.0)
    result = run(likelihood, {"phase": prior.Uniform(0, 2 * np.pi, boundary="periodic")})
    assert_log_z_close(result, np.log(np.i0(30)))
    assert result.log_bayes_factor == pytest.approx(result.log_evidence + 7)
    assert len(nk.load(tmp_path / "label_nestkit.h5").modes) == 1


def test_npool_budget_and_signal_leave_the_result_unchanged(run):
    reference = run(build_regression(), build_normal_priors(), label="whole")
    assert (
        run(build_regression(), build_normal_priors(), label="two", npool=2).log_evidence
        == reference.log_evidence
    )
    half = reference.num_likelihood_evaluations // 2
    assert not run(build_regression(), build_normal_priors(), max_calls=half).meta_data["nestkit"][
        "reliable"
    ]
    plain, calls = build_regression(), []

    def interrupted(p):
        calls.append(1)
        if len(calls) == 300:
            os.kill(os.getpid(), signal.SIGALRM)
        return plain.log_likelihood(p)

    with pytest.raises(SystemExit, match="77"):
        run(Likelihood(interrupted), build_normal_priors(), exit_code=77)
    assert (
        run(Likelihood(interrupted), build_normal_priors()).log_evidence == reference.log_evidence
    )
    assert len(calls) < 1.8 * half


def test_changed_prior_is_refused_until_a_clean_start(run):
    run(build_regression(), build_normal_priors())
    narrow = {"m": prior.Gaussian(0, 1), "c": prior.Gaussian(0, 2)}
    with pytest.raises(nk.NestkitError, match="prior"):
        run(build_regression(), narrow)
    assert_log_z_close(
        run(build_regression(), narrow, clean=True), compute_log_z(cov=np.diag([1, 4]))
    )
