"""Non-centring maps, in JAX, from standard normal `z` to the distributions of a program's sites.

Each returns the value and the log prior ratio: ln of the site's density over the density of the
mapped `z`. It is zero for a quantile function. Gamma, Beta and Student quantiles are iterative and
have no derivatives in their shapes, so those maps approximate the signed root of the deviance
in closed form, and the ratio makes the result exact.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from jax.scipy import special

type Array = Any
type Mapped = tuple[Array, Array]
type SiteTransform = Callable[..., Mapped]

LOG_ROOT_2PI = 0.5 * math.log(2 * math.pi)
MIN_POSITIVE, MAX_FRACTION = np.finfo(float).tiny, 1 - np.finfo(float).epsneg
DEVIANCE_SCALE = 2.4  # matches the skewness, and both tails, of the logarithm of a Gamma variable
UNMATCHED_SCALE = 2.0  # in unconstrained coordinates, for a family without a map of its own


def transform_normal(z: Array, location: Array, scale: Array) -> Mapped:
    return location + scale * z, 0.0


def transform_log_normal(z: Array, location: Array, scale: Array) -> Mapped:
    return jnp.exp(location + scale * z), 0.0


def transform_multivariate_normal(z: Array, location: Array, cholesky: Array) -> Mapped:
    return location + jnp.einsum("...ij,...j->...i", cholesky, z), 0.0


def transform_uniform(z: Array, low: Array, high: Array) -> Mapped:
    tail = (high - low) * special.erfc(jnp.where(z < 0, -z, z) / math.sqrt(2)) / 2
    return jnp.where(z < 0, low + tail, high - tail), 0.0


def transform_truncated_normal(
    z: Array, location: Array, scale: Array, low: Array, high: Array
) -> Mapped:
    def standardise(bound: Array) -> Array:  # an infinite bound must not reach the derivatives
        is_finite = jnp.isfinite(bound)
        return jnp.where(is_finite, (jnp.where(is_finite, bound, 0) - location) / scale, bound)

    low, high = standardise(low), standardise(high)
    below, above = (
        special.ndtr(sign * low) * special.ndtr(-z) + special.ndtr(sign * high) * special.ndtr(z)
        for sign in (1, -1)
    )
    quantile = special.ndtri(jnp.where(below < above, below, above))
    return location + scale * jnp.where(below < above, quantile, -quantile), 0.0


def transform_laplace(z: Array, location: Array, scale: Array) -> Mapped:
    sign = jnp.where(z < 0, -1.0, 1.0)
    return location - scale * sign * (special.log_ndtr(-sign * z) + math.log(2)), 0.0


def transform_gamma(z: Array, shape: Array, scale: Array) -> Mapped:
    log_value, log_ratio = _transform_log_gamma(z, shape)
    return _clip_positive(shape * scale * jnp.exp(log_value)), log_ratio


def transform_inverse_gamma(z: Array, shape: Array, scale: Array) -> Mapped:
    log_value, log_ratio = _transform_log_gamma(-z, shape)
    return _clip_positive(scale / shape * jnp.exp(-log_value)), log_ratio


def transform_half_normal(z: Array, scale: Array) -> Mapped:
    log_square, log_ratio = _transform_log_gamma(z, 0.5)
    return _clip_positive(scale * jnp.exp(log_square / 2)), log_ratio


def transform_beta(z: Array, alpha: Array, beta: Array) -> Mapped:
    logit, log_ratio = _transform_logit_beta(z, alpha, beta)
    return jnp.clip(jax.nn.sigmoid(logit), MIN_POSITIVE, MAX_FRACTION), log_ratio


def transform_half_student(z: Array, degrees: Array, scale: Array) -> Mapped:
    logit, log_ratio = _transform_logit_beta(z, 0.5, degrees / 2)
    return _clip_positive(scale * degrees**0.5 * jnp.exp(logit / 2)), log_ratio


def transform_student(z: Array, degrees: Array, location: Array, scale: Array) -> Mapped:
    """t = sqrt(degrees) sinh(logit / 2), for the logit of a symmetric Beta variable."""
    logit, log_ratio = _transform_logit_beta(z, degrees / 2, degrees / 2)
    return location + scale * degrees**0.5 * jnp.sinh(logit / 2), log_ratio


def transform_dirichlet(z: Array, concentration: Array) -> Mapped:
    """Stick breaking; `z` has one entry fewer than `concentration`."""
    remaining = jnp.cumsum(concentration[..., :0:-1], -1)[..., ::-1]
    logit, log_ratio = _transform_logit_beta(z, concentration[..., :-1], remaining)
    zero = jnp.zeros_like(logit[..., :1])
    log_rest = jnp.concatenate([zero, jnp.cumsum(jax.nn.log_sigmoid(-logit), -1)], -1)
    log_value = log_rest + jnp.concatenate([jax.nn.log_sigmoid(logit), zero], -1)
    return _clip_positive(jnp.exp(log_value)), log_ratio.sum(-1)


def transform_unconstrained(z: Array) -> Mapped:
    """Map to the real line with Lebesgue measure; the caller adds its density and Jacobian."""
    return UNMATCHED_SCALE * z, math.log(UNMATCHED_SCALE) - _compute_log_normal(z)


def transform_ordered(z: Array) -> Mapped:
    """Map to the order statistics of independent standard normals, along the last axis."""
    count = z.shape[-1]
    mean_gaps = np.diff(scipy.special.ndtri((np.arange(count) + 0.625) / (count + 0.25)))  # Blom
    log_gaps, log_ratio = _transform_log_gamma(z[..., 1:], 1.0)
    gaps = mean_gaps * jnp.exp(log_gaps)
    offsets = jnp.concatenate([jnp.zeros_like(z[..., :1]), jnp.cumsum(gaps, -1)], -1)
    centred = offsets - offsets.mean(-1, keepdims=True)
    # The mean is exactly N(0, 1 / count), and independent of the gaps.
    log_gap_density = _compute_log_normal(centred).sum(-1) + LOG_ROOT_2PI - math.log(count) / 2
    log_exponential = -gaps / mean_gaps - np.log(mean_gaps)
    log_ratio = math.lgamma(count + 1) + log_gap_density + (log_ratio - log_exponential).sum(-1)
    return centred + z[..., :1] / math.sqrt(count), log_ratio


def _clip_positive(value: Array) -> Array:
    return jnp.maximum(value, MIN_POSITIVE)


def _compute_log_normal(z: Array) -> Array:
    return -0.5 * z * z - LOG_ROOT_2PI


def _invert_deviance(root: Array) -> tuple[Mapped, Mapped]:
    """Approximate y and its slope, where exp(y) - 1 - y = root^2 / 2; and the same at -root."""
    quadratic = DEVIANCE_SCALE**2 / 8
    linear = DEVIANCE_SCALE - 2 - 2 * quadratic
    x = root / DEVIANCE_SCALE
    hypotenuse, sign = jnp.sqrt(1 + x * x), jnp.where(x < 0, -1.0, 1.0)
    # expm1 and asinh, kept accurate near zero: a huge shape multiplies their rounding errors.
    excess = x * x / (1 + hypotenuse)
    angle = sign * jnp.log1p(sign * x + excess)

    def evaluate(x: Array, angle: Array) -> Mapped:
        v = excess - x  # expm1(-angle)
        slope = 2 + (1 + v) * (linear + 2 * quadratic * (1 + v))
        y = 2 * angle - v * (linear + quadratic * (2 + v))
        return y, slope / (DEVIANCE_SCALE * hypotenuse)

    return evaluate(x, angle), evaluate(-x, -angle)


def _compute_stirling_error(shape: Array) -> Array:
    """ln Gamma(shape) less Stirling's formula. Differences of huge ln Gamma values lose digits."""
    # Constant shapes are evaluated here, which shortens compilation.
    xp, functions = (jnp, special) if isinstance(shape, jax.Array) else (np, scipy.special)
    small = xp.minimum(shape, 1000.0)  # above this, the first term of the series is exact to 1e-11
    error = functions.gammaln(small) - (small - 0.5) * xp.log(small) + small - LOG_ROOT_2PI
    return error + (1 / shape - 1 / small) / 12


def _compute_root_mean(shape: Array) -> Array:
    """The signed root's mean for a Gamma variable, interpolated between its limits in `shape`."""
    return -((9 * shape + 2 / math.pi) ** -0.5)


def _transform_log_gamma(z: Array, shape: Array) -> Mapped:
    """Map to ln(G / shape), for G ~ Gamma(shape)."""
    (y, slope), _ = _invert_deviance((z + _compute_root_mean(shape)) * shape**-0.5)
    deviance = shape * (jnp.expm1(y) - y)
    return y, jnp.log(slope) + 0.5 * z * z - deviance - _compute_stirling_error(shape)


def _transform_logit_beta(z: Array, alpha: Array, beta: Array) -> Mapped:
    total = alpha + beta
    mean, complement = alpha / total, beta / total
    precision = alpha * complement
    root = z + (complement - mean) * _compute_root_mean(precision)
    (left, left_slope), (right, right_slope) = _invert_deviance(root * precision**-0.5)
    offset = complement * left - mean * right
    is_above = offset > 0
    distance = jnp.where(is_above, offset, -offset)
    deviance = jnp.where(is_above, beta, alpha) * distance + total * jnp.log1p(
        jnp.where(is_above, complement, mean) * jnp.expm1(-distance)
    )
    error = _compute_stirling_error
    log_constant = error(total) - error(alpha) - error(beta)
    log_slope = jnp.log(complement * left_slope + mean * right_slope)
    return jnp.log(alpha / beta) + offset, log_slope + 0.5 * z * z - deviance + log_constant
