"""Exact identities of the regression, the coordinates and the correction."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import approx_fprime

from nestkit.numerics.points import Points
from nestkit.sampler.surrogate.coordinates import fit_coordinates
from nestkit.sampler.surrogate.correction import Correction
from nestkit.sampler.surrogate.gaussian_process import GaussianProcess, fit_gaussian_process


def build_process(seed, ndim):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((25, ndim))
    hyperparameters = np.append([-1, 0, -2, -2], rng.uniform(0, 1, ndim))
    return GaussianProcess(x, np.sin(x).sum(1), rng.random(25), hyperparameters)


@settings(max_examples=10, derandomize=True, deadline=None)
@given(st.integers(0, 1000), st.integers(1, 4))
def test_loss_gradient_matches_finite_differences(seed, ndim):
    process = build_process(seed, ndim)
    expected = approx_fprime(
        process.hyperparameters,
        lambda values: replace(process, hyperparameters=values).compute_loss()[0],
        1e-5,
    )
    np.testing.assert_allclose(process.compute_loss()[1], expected, atol=5e-3)


def test_held_out_residual_matches_a_refit():
    process = build_process(0, 3)
    rest = GaussianProcess(
        process.inputs[1:], process.outputs[1:], process.noise_profile[1:], process.hyperparameters
    )
    expected = process.outputs[0] - rest.predict_values(process.inputs[:1])[0][0]
    assert process.compute_held_out_residuals()[0] == pytest.approx(expected, abs=1e-6)


def test_quadratic_is_extrapolated_exactly():
    x = np.random.default_rng(0).standard_normal((60, 3))
    x[30:] *= 5
    y = x[:, 0] * x[:, 1] - x[:, 2] ** 2 + x[:, 0]
    mean, _ = fit_gaussian_process(x[:30], y[:30], np.zeros(30))[1].predict_values(x[30:])
    np.testing.assert_allclose(mean, y[30:], atol=0.05)


def test_curvature_turns_a_log_amplitude_into_the_amplitude():
    z = np.random.default_rng(0).standard_normal((40, 2))
    y = -((np.exp(z[:, 0]) - 2 + z[:, 1]) ** 2)
    coordinates = fit_coordinates(z, z, y, np.ones(40), np.zeros(2, bool), None)[-1]
    np.testing.assert_allclose(coordinates.curvatures / coordinates.scale, [1, 0], atol=0.01)


def test_pooled_corrections_average_the_evidence_by_calls():
    def build_correction(count, emulated_log_z):
        log_l = np.random.default_rng(count).normal(0, 0.1, count)
        points = Points(np.zeros((count, 1)), np.zeros((count, 1)), log_l, log_l)
        return Correction(points, 0 * log_l, np.full(count, -np.log(count)), emulated_log_z, 0, 0)

    first, second = build_correction(10, 0.02), build_correction(30, -0.01)
    expected = np.log(0.25 * np.exp(first.log_z) + 0.75 * np.exp(second.log_z))
    assert (first + second).log_z == pytest.approx(expected, abs=1e-12)
