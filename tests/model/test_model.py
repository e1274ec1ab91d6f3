"""Accepted return values of user functions, and the error messages for invalid ones."""

import math
import traceback

import numpy as np
import pytest
from scipy import special, stats

import nestkit as nk
from nestkit.model.evaluator import Evaluator
from nestkit.results.posterior import Posterior

Z = np.random.default_rng(1).standard_normal((32, 2))
THETA = 10 * special.ndtr(Z) - 5
BOX = {"a": stats.uniform(-5, 10), "b": stats.uniform(-5, 10)}


def transform_to_box(u):
    return 10 * u - 5


def compute_log_l(x):
    return -0.5 * (x**2).sum(-1)


def run_sampler(model):
    return nk.sample(model, seed=1, target_error=0.05, progress=False)


def assert_matches_reference(model):
    points = Evaluator(model)(Z)
    np.testing.assert_allclose(points.theta, THETA, atol=1e-6)
    np.testing.assert_allclose(points.log_l, compute_log_l(THETA), atol=1e-5)


def reuse_buffer(buffer):
    def fill_buffer(values):
        buffer[:] = np.atleast_1d(values)
        return buffer

    return fill_buffer


@pytest.mark.parametrize(
    "wrap",
    [
        float,
        np.float32,
        np.longdouble,
        np.array,
        np.atleast_1d,
        np.atleast_2d,
        lambda v: [v],
        lambda v: (v,),
        lambda v: np.array([v]) if v > -5 else v,
        reuse_buffer(np.zeros(1)),
        reuse_buffer([0.0]),
    ],
)
def test_scalar_likelihood_return_types(wrap):
    assert_matches_reference(nk.Model(lambda x: wrap(compute_log_l(x)), transform_to_box, 2))
    assert_matches_reference(nk.Model(lambda p: wrap(compute_log_l(np.array([*p.values()]))), BOX))


@pytest.mark.parametrize(
    "wrap", [list, tuple, np.float32, np.ma.array, np.atleast_2d, lambda v: v[:, None]]
)
def test_vectorized_likelihood_return_types(wrap):
    assert_matches_reference(
        nk.Model(lambda x: wrap(compute_log_l(x)), transform_to_box, 2, vectorized=True)
    )


@pytest.mark.parametrize(
    "wrap",
    [
        list,
        tuple,
        np.float32,
        np.atleast_2d,
        lambda x: x[::-1].copy()[::-1],
        lambda x: x.astype(">f8"),
        lambda x: x if x[0] > 0 else list(x),
        reuse_buffer(np.zeros(2)),
        reuse_buffer([0.0, 0.0]),
    ],
)
def test_transform_return_types(wrap):
    assert_matches_reference(nk.Model(compute_log_l, lambda u: wrap(transform_to_box(u)), 2))


@pytest.mark.parametrize("vectorized", [False, True])
def test_functions_may_overwrite_their_argument(vectorized):
    def transform(u):
        u *= 10
        u -= 5
        return u

    def likelihood(x):
        x **= 2
        return -0.5 * x.sum(-1)

    def constraint(x):
        x[:] = 1
        return x[..., 0] > 0

    assert_matches_reference(
        nk.Model(likelihood, transform, 2, vectorized=vectorized, constraint=constraint)
    )
    priors = {"x": nk.priors.IID(BOX["a"], 2)}
    assert_matches_reference(
        nk.Model(lambda p: likelihood(p.pop("x")), priors, vectorized=vectorized)
    )


@pytest.mark.parametrize("vectorized", [False, True])
def test_one_parameter(vectorized):
    run = run_sampler(
        nk.Model(compute_log_l, lambda u: transform_to_box(u[..., 0]), 1, vectorized=vectorized)
    )
    assert abs(run.log_z - math.log(math.sqrt(2 * math.pi) / 10)) < 4 * run.log_z_error


def test_pointwise_likelihood_may_return_scalar_negative_infinity():
    model = nk.Model(
        lambda x: -0.5 * x**2 if x[0] > 0 else -np.inf, transform_to_box, 2, pointwise=True
    )
    inside = THETA[:, 0] > 0
    expected = np.where(inside, compute_log_l(THETA), -np.inf)
    np.testing.assert_allclose(model.compute_log_likelihood(THETA), expected)
    assert (model.compute_log_likelihood(THETA[~inside]) == -np.inf).all()


@pytest.mark.parametrize(
    ("likelihood", "transform", "vectorized", "message"),
    [
        (lambda x: None, transform_to_box, False, "log-likelihood returned None.*`return` missing"),
        (lambda x: None, transform_to_box, True, "`return` missing"),
        (lambda x: 0.0 if x[0] < 3 else None, transform_to_box, False, "`return` missing"),
        (compute_log_l, lambda u: None, False, "transform returned None"),
        (lambda x: compute_log_l(x).sum(), transform_to_box, True, "sum over the whole batch"),
        (lambda x: -(x[0] ** 2) - x[1] ** 2, transform_to_box, True, r"x\[:, i\]"),
        (lambda x: compute_log_l(x - x.mean(0)), transform_to_box, True, "other rows"),
        (lambda x: -(x**2), transform_to_box, False, "pointwise=True"),
        (lambda x: (compute_log_l(x), x), transform_to_box, False, "derived="),
        (lambda x: (compute_log_l(x), x), transform_to_box, True, "derived="),
        (
            lambda x: (compute_log_l(x), {"chi2": 1.0}),
            transform_to_box,
            False,
            "tuple that contains the dict.*derived=",
        ),
        (lambda x: (compute_log_l(x), {"chi2": 1.0}), transform_to_box, True, "derived="),
        (
            lambda x: (compute_log_l(x), "label"),
            transform_to_box,
            False,
            "tuple that contains the str 'label'",
        ),
        (
            lambda x: (compute_log_l(x), None),
            transform_to_box,
            False,
            "tuple that contains the NoneType",
        ),
        (lambda x: (compute_log_l(x), 1.0), transform_to_box, False, "derived="),
        (lambda x: (compute_log_l(x), compute_log_l(x)), transform_to_box, True, "derived="),
        (lambda x: {"log_l": 1.0}, transform_to_box, False, "real numbers, not {'log_l'"),
        (lambda x: "1.5", transform_to_box, False, "real numbers, not '1.5'"),
        (lambda x: compute_log_l(x) + 0j, transform_to_box, True, "real numbers"),
        (lambda x: np.ma.log(x[:, 0]), transform_to_box, True, "NaN at x0=-"),
        (lambda x: np.where(x[:, 0] > 4, np.inf, 0), transform_to_box, True, r"\+inf at x0=4\."),
        (
            lambda x: np.where(compute_log_l(x) > -1e-5, np.nan, 1e4 * compute_log_l(x)),
            transform_to_box,
            True,
            "NaN at x0=",
        ),
        (lambda x, data: 0.0, transform_to_box, False, r"takes \(x, data\)"),
        (compute_log_l, lambda u: np.append(u, 1), False, "ndim=2 values"),
        (compute_log_l, lambda u: u[0], False, "ndim=2 values"),
        (compute_log_l, lambda u: (u[:, 0], u[:, 1]), True, "last axis"),
        (compute_log_l, lambda u: stats.norm(0, -1).ppf(u), True, "transform returned NaN at u="),
        (compute_log_l, lambda u: u * [1, np.inf], False, "'x1' infinite.*evidence does not exist"),
        (compute_log_l, lambda u: np.random.default_rng().random(2), False, "random"),
        (transform_to_box, compute_log_l, False, "ndim=2 values"),
    ],
)
def test_invalid_function_error_names_cause(likelihood, transform, vectorized, message):
    with pytest.raises(nk.NestkitError, match=message):
        run_sampler(nk.Model(likelihood, transform, 2, vectorized=vectorized))


def test_likelihood_that_is_zero_everywhere_raises():
    with pytest.raises(nk.NestkitError, match="-inf at all"):
        run_sampler(
            nk.Model(lambda x: np.full(len(x), -np.inf), transform_to_box, 1, vectorized=True)
        )


def test_transform_may_overflow_in_tail():
    model = nk.Model(compute_log_l, lambda u: np.where(u > 0.9, np.inf, u), 2, vectorized=True)
    assert np.isinf(model.prior.transform(Z)).sum() == (special.ndtr(Z) > 0.9).sum() > 0


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((BOX, compute_log_l), {}, "The order is"),
        ((compute_log_l, transform_to_box), {}, "needs ndim"),
        ((compute_log_l, transform_to_box, 2.5), {}, "needs ndim"),
        ((compute_log_l, transform_to_box, 10**6), {}, "at most"),
        ((compute_log_l, list(BOX.values())), {}, "dict of distributions"),
        ((compute_log_l, BOX, 3), {}, "2 free parameters"),
        ((compute_log_l, transform_to_box, 2), {"names": ["a"]}, "1 names"),
        ((compute_log_l, transform_to_box), {"names": ["a", "a"]}, "distinct"),
        ((compute_log_l, transform_to_box, 2), {"periodic": [2]}, "periodic"),
        ((compute_log_l, transform_to_box, 2), {"constraint": True}, "must be a function"),
        ((lambda a, b: 0.0, BOX), {}, "a dict of them"),
        ((compute_log_l, {"a": np.zeros(2), "a[0]": 1.0}), {}, "Two parameters"),
    ],
)
def test_invalid_model_arguments_raise(arguments, options, message):
    with pytest.raises(nk.NestkitError, match=message):
        nk.Model(*arguments, **options)


@pytest.mark.parametrize("vectorized", [False, True])
@pytest.mark.parametrize("exception_type", [ZeroDivisionError, StopIteration])
def test_user_exception_keeps_traceback_and_names_point(vectorized, exception_type):
    failing_value = THETA[:, 0].max()

    def raise_at_one_point(p):
        if np.any(p["a"] == failing_value):
            raise exception_type("user error")
        return p["a"]

    with pytest.raises(exception_type, match="user error") as caught:
        nk.Model(raise_at_one_point, BOX, vectorized=vectorized).compute_log_likelihood(THETA)
    assert traceback.extract_tb(caught.tb)[-1].name == "raise_at_one_point"
    assert f"a={float(failing_value)!r}" in caught.value.__notes__[0]


def test_scalar_function_marked_vectorized_gets_batch_axis_note():
    with pytest.raises(TypeError) as caught:
        Evaluator(nk.Model(math.hypot, transform_to_box, 2, vectorized=True))(Z)
    assert "leading batch axis" in caught.value.__notes__[0]


@pytest.mark.parametrize("scale", [1e-200, 1.0, 1e200])
def test_summary_at_extreme_scales(scale):
    posterior = Posterior(
        shapes={"a": (), "fixed": ()},
        samples=np.array([[scale, np.inf], [5 * scale, np.inf]]),
        log_weights=np.log([0.75, 0.25]),
    )
    table = posterior.summary()
    assert list(table) == ["a", "fixed"]
    np.testing.assert_allclose(
        [table["a"]["mean"], table["a"]["sd"]], [2 * scale, math.sqrt(3) * scale]
    )
    assert (table["fixed"]["mean"], table["fixed"]["sd"]) == (np.inf, 0)
    for options in ({"n": 0}, {"n": 2.5}, {"seed": -1}):
        with pytest.raises(nk.NestkitError):
            posterior.draw(**options)
