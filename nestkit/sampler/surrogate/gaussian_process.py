"""Gaussian process regression with a quadratic trend and input-dependent noise.

scikit-learn's regressor builds an (n, n, hyperparameters) tensor for each gradient and cannot learn
the scale of a given noise profile, so the few formulas needed (Rasmussen & Williams 2006, chapters
2 and 5) are written here on SciPy's LAPACK wrappers.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import blas, lapack

# The hyperparameters are logarithms: four amplitudes, then one length scale per input.
QUADRATIC, SIGNAL, NOISE, PROFILE_NOISE = range(4)
AMPLITUDE_MEANS = np.log([0.3, 1.0, 1e-3, 0.03])
AMPLITUDE_SDS = np.array([1.5, 3.0, 3.0, 3.0])
AMPLITUDE_BOUNDS = np.log([[1e-3, 30], [1e-5, 2000], [3e-5, 30], [1e-6, 30]])
LENGTH_SD, LENGTH_RANGE = 1.0, 3.5  # of a log length scale about its prior mean
TREND_VARIANCE = 25.0  # of the constant, linear and radial terms, which every ln L has
JITTER = 1e-14  # relative to the diagonal; keeps the Cholesky factorisation stable
SOLVER_NOISE = 0.02  # in ln L; about the most that passes as deterministic
MAX_ITERATIONS = 20
BLOCK_SIZE = 512  # rows predicted at once, so that the kernel block stays in the cache


@dataclass(frozen=True, eq=False)
class GaussianProcess:
    """The posterior given `outputs` at whitened `inputs`.

    The noise variance of row i is `noise² + (profile_noise * noise_profile[i])²`.
    """

    inputs: np.ndarray
    outputs: np.ndarray
    noise_profile: np.ndarray
    hyperparameters: np.ndarray

    @property
    def noise_sd(self) -> float:
        """The part of the noise that does not depend on the input."""
        return float(np.exp(self.hyperparameters[NOISE]))

    def predict_values(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and the standard deviation of the noise-free function at rows `x`."""
        means, variances = np.empty(len(x)), self._compute_prior_variances(x)
        for start in range(0, len(x), BLOCK_SIZE):
            rows = slice(start, start + BLOCK_SIZE)
            kernel = self._compute_kernel(x[rows])[0]
            means[rows] = kernel @ self._coefficients
            whitened = blas.dtrmm(1.0, self._inverse_factor, kernel.T, lower=1, overwrite_b=1)
            variances[rows] -= np.einsum("ij,ij->j", whitened, whitened)
        return means, np.sqrt(np.maximum(variances, 0))

    def compute_held_out_residuals(self) -> np.ndarray:
        """Return each output minus its prediction from all the other rows."""
        return self._coefficients / np.square(self._inverse_factor).sum(0)

    def compute_loss(self) -> tuple[float, np.ndarray]:
        """Return minus the log posterior of the hyperparameters, and its gradient."""
        kernel, squared_products, correlations = self._compute_kernel(self.inputs)
        factor = self._factorise_kernel(kernel)
        coefficients = lapack.dpotrs(factor, self.outputs, lower=1)[0]
        loss = 0.5 * coefficients @ self.outputs + np.log(factor.diagonal()).sum()
        lower = lapack.dpotri(factor, lower=1, overwrite_c=1)[0]
        sensitivity = lower + lower.T - np.diag(lower.diagonal())
        sensitivity -= np.outer(coefficients, coefficients)
        variances, diagonal = np.exp(2 * self.hyperparameters[:4]), sensitivity.diagonal().copy()
        quadratic_term = np.vdot(sensitivity, squared_products)
        sensitivity *= correlations
        terms = [
            quadratic_term,
            sensitivity.sum(),
            diagonal.sum(),
            diagonal @ self.noise_profile**2,
        ]
        sensitivity *= correlations
        x = self.inputs * np.exp(-self.hyperparameters[4:])
        length_terms = sensitivity.sum(0) @ (x * x) - (x * (sensitivity @ x)).sum(0)
        gradient = np.concatenate([variances * terms, 2 * variances[SIGNAL] * length_terms])
        means, sds = _get_hyperprior(x.shape[1])
        scores = (self.hyperparameters - means) / sds
        return loss + 0.5 * scores @ scores, gradient + scores / sds

    @cached_property
    def _inverse_factor(self) -> np.ndarray:
        factor = self._factorise_kernel(self._compute_kernel(self.inputs)[0])
        return lapack.dtrtri(factor, lower=1, overwrite_c=1)[0]

    @cached_property
    def _coefficients(self) -> np.ndarray:
        return self._inverse_factor.T @ (self._inverse_factor @ self.outputs)

    def _factorise_kernel(self, kernel: np.ndarray) -> np.ndarray:
        noise, profile_noise = np.exp(self.hyperparameters[[NOISE, PROFILE_NOISE]])
        variances = noise**2 + (profile_noise * self.noise_profile) ** 2
        np.fill_diagonal(kernel, kernel.diagonal() * (1 + JITTER * len(kernel)) + variances)
        return np.asfortranarray(np.linalg.cholesky(kernel))

    def _compute_kernel(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the covariances with `inputs`, and their unscaled quadratic and stationary parts.

        The stationary part is the inverse quadratic, which is analytic and mixes length scales.
        """
        quadratic, signal = np.exp(2 * self.hyperparameters[[QUADRATIC, SIGNAL]])
        scales = np.exp(-self.hyperparameters[4:])
        left, right = _append_norms(x * scales), _append_norms(self.inputs * scales)
        right = np.column_stack([-2 * right[:, :-2], right[:, -1], 1 + right[:, -2]])
        correlations = 1 / np.maximum(left @ right.T, 1)
        squared_products = np.square(x @ self.inputs.T)
        kernel = (TREND_VARIANCE * _build_trend(x)) @ _build_trend(self.inputs).T
        kernel += quadratic * squared_products
        kernel += signal * correlations
        return kernel, squared_products, correlations

    def _compute_prior_variances(self, x: np.ndarray) -> np.ndarray:
        quadratic, signal = np.exp(2 * self.hyperparameters[[QUADRATIC, SIGNAL]])
        trend = TREND_VARIANCE * np.square(_build_trend(x)).sum(1)
        return trend + quadratic * np.square(x).sum(1) ** 2 + signal


def fit_gaussian_process(
    inputs: np.ndarray,
    outputs: np.ndarray,
    noise_profile: np.ndarray,
    previous: np.ndarray | None = None,
    noise_guess: float = SOLVER_NOISE,
) -> tuple[float, GaussianProcess]:
    """Maximise the posterior of the hyperparameters, and return the loss with the process.

    The loss is flat in a noise that is far too small, so the search starts from the best of the
    prior mean, the `previous` hyperparameters, and a nearly quadratic fit with `noise_guess`.
    """
    from scipy.optimize import minimize

    means = _get_hyperprior(inputs.shape[1])[0]
    process = GaussianProcess(inputs, outputs, noise_profile, means)

    def compute_loss(hyperparameters: np.ndarray) -> tuple[float, np.ndarray]:
        loss, gradient = replace(process, hyperparameters=hyperparameters).compute_loss()
        return loss / len(outputs), gradient / len(outputs)

    smooth = means.copy()
    smooth[[SIGNAL, NOISE, PROFILE_NOISE]] = np.log([0.3, noise_guess, noise_guess])
    starts = [means, smooth] if previous is None else [means, smooth, previous]
    start = min(starts, key=lambda hyperparameters: compute_loss(hyperparameters)[0])
    bounds = np.vstack([AMPLITUDE_BOUNDS, means[4:, None] + [-LENGTH_RANGE, LENGTH_RANGE]])
    options = {"maxfun": MAX_ITERATIONS, "gtol": 0.3 / len(outputs)}
    result = minimize(compute_loss, start, jac=True, bounds=bounds, options=options)
    return result.fun, replace(process, hyperparameters=result.x)


def _get_hyperprior(ndim: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the means and standard deviations of the normal prior on the hyperparameters."""
    typical_distance = np.sqrt(2 * ndim)
    means = np.append(AMPLITUDE_MEANS, np.full(ndim, np.log(3 * typical_distance)))
    return means, np.append(AMPLITUDE_SDS, np.full(ndim, LENGTH_SD))


def _append_norms(x: np.ndarray) -> np.ndarray:
    return np.column_stack([x, np.square(x).sum(1), np.ones(len(x))])


def _build_trend(x: np.ndarray) -> np.ndarray:
    return np.column_stack([x, np.square(x).sum(1) / 4, np.full(len(x), 4.0)])
