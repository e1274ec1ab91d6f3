"""Fit a density f to the earlier half of the draws, and evaluate ln(p / f) on the later half."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from ..errors import NestkitError
from ..model.evaluator import MAX_BATCH_SIZE
from ..numerics.points import round_batch_size
from ..proposals.density import fit_density
from ..proposals.marginal_transform import MarginalTransform
from ..proposals.weighted_sample import WeightedSample
from .draws import WeightedDraws
from .gaussian import fit_shrunk_gaussian
from .ratios import LogRatios

MIN_FRESH_DRAWS, MAX_FRESH_DRAWS = 4096, 16_384
MIN_DISTINCT_DRAWS = 12  # `MarginalTransform` reads the eleventh from each end
MAX_MIXTURE_DIMENSIONS = 60  # above it, the draws cannot support more than one covariance


class FittedDensity(Protocol):
    def compute_log_density(self, z: np.ndarray) -> np.ndarray: ...

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray: ...


def compute_log_ratios(
    x: np.ndarray,
    draws: WeightedDraws,
    log_posterior: np.ndarray,
    compute_log_posterior: Callable[[np.ndarray], np.ndarray],
    rng: np.random.Generator,
    is_latent: bool = False,
) -> LogRatios:
    """`log_posterior` is needed for the later half only. It is +inf at any censored draw."""
    held_out = draws.split_halves()[1]
    usable = draws[log_posterior[draws.rows] != np.inf]
    training, validation = usable.split_halves()
    if min(len(training.rows), len(validation.rows)) < MIN_DISTINCT_DRAWS:
        raise NestkitError(
            "There are too few distinct draws to fit a density to. If most were rounded onto a "
            "bound of the prior, save them with more digits."
        )
    transform = MarginalTransform(x[usable.rows], x[training.rows], training.weights, not is_latent)
    y, log_jacobian = transform.map_points(x[validation.rows])
    effective_size = np.median([validation.estimate_effective_size(column) for column in y.T[:100]])
    candidates = _fit_candidates(
        transform.map_points(x[training.rows])[0], training, effective_size, rng
    )
    density, log_f = max(
        ((candidate, candidate.compute_log_density(y)) for candidate in candidates),
        key=lambda pair: validation.compute_mean(pair[1]),
    )
    at_draws = log_posterior[held_out.rows]
    at_draws[at_draws < np.inf] -= log_jacobian + log_f

    def evaluate_fresh_batch(count: int) -> np.ndarray:
        y, values = density.draw(count, rng), np.full(count, -np.inf)
        rows = transform.is_in_bounds(y)
        fresh = transform.invert_points(y[rows])
        values[rows] = compute_log_posterior(fresh) - transform.map_points(fresh)[1]
        return values - density.compute_log_density(y)

    count = round_batch_size(np.clip(2 * effective_size, MIN_FRESH_DRAWS, MAX_FRESH_DRAWS))
    at_fresh = [evaluate_fresh_batch(MAX_BATCH_SIZE) for _ in range(count // MAX_BATCH_SIZE)]
    return LogRatios(at_draws, np.concatenate(at_fresh), held_out)


def _fit_candidates(
    y: np.ndarray, draws: WeightedDraws, effective_size: float, rng: np.random.Generator
) -> list[FittedDensity]:
    ndim = y.shape[1]
    if ndim > MAX_MIXTURE_DIMENSIONS:
        return [fit_shrunk_gaussian(y, draws.weights, draws.times)]
    sample = WeightedSample.from_log_weights(y, np.log(draws.weights), np.zeros(len(y)))
    # The fit chooses its complexity from the total weight, which must not exceed the information.
    scale = min(1, max(effective_size, 10 * ndim) / sample.weights.sum())
    sample = WeightedSample(sample.z, scale * sample.weights, sample.log_target)
    sample = sample.thin(4000 + 200 * ndim, rng)
    density = fit_density(sample.z, sample.weights, use_map=True)
    # In many dimensions a transport map can overfit.
    return [density, fit_density(sample.z, sample.weights)] if density.transport_map else [density]
