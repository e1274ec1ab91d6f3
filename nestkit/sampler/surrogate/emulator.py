"""An emulator of ln L, fitted to the highest of the calls made so far.

A call's depth is its drop in log density from the highest call, in units of `get_bulk_depth`.
"""

from dataclasses import dataclass, replace
from operator import itemgetter

import numpy as np

from ...model.determinism import SENTINEL_THRESHOLD
from ...model.evaluator import Evaluator
from ...model.target import compute_safe_bounds
from ...numerics.points import LOG_ZERO, Points
from ...numerics.weights import log_standard_normal
from .coordinates import Coordinates, count_quadratic_terms, fit_coordinates
from .gaussian_process import BLOCK_SIZE, SOLVER_NOISE, GaussianProcess, fit_gaussian_process

MAX_TRAINING_DEPTH = 4.0  # lower calls say little about the posterior
MAX_FILLER_DEPTH = 100.0  # of the lower calls that complete too small a training set
EXACT_DEPTH = 0.7  # beyond it a call may be fitted loosely, so that cliffs do not distort the bulk
BARRIER_DEPTH = 1.5  # a low call that the regression puts above this depth becomes a barrier
BARRIER_PENALTY = 20.0  # in the upper bound of ln L, per unit of relative distance to a barrier
MAX_EXTRA_TRAINING_POINTS = 500  # beyond the minimum; a fit costs the cube of their number
TRUST_PENALTY = 3.0  # in ln L, per standard deviation of the prediction above `scale`
MAX_OPTIMISM, FRONTIER_SD = 2.0, 3.0  # the upper bound rises, then falls, with the predictive sd
TEMPERATURE_STEP = 1.5
GAIN_TO_SCALE, MAX_SCALE_GROWTH = 3.0, 4.0  # how the trust region grows along a slope


@dataclass(frozen=True, eq=False)
class Prediction:
    """`mean` and `sd` are the regression's.

    `points.log_l` is the emulated ln L, which falls off where `sd` is large. `upper_log_l` is an
    optimistic value that falls off later, and so marks where mass may have been cut off.
    """

    points: Points
    mean: np.ndarray
    sd: np.ndarray
    upper_log_l: np.ndarray


@dataclass(frozen=True, eq=False)
class Emulator:
    """ln L is `offset + scale * process`, so `scale` is the temperature that the fit resolves.

    `rows` are the indices of the training calls, highest first. `barriers` are the inputs of calls
    far below the training range that the regression would place inside it: a point nearer to one
    of them than to any training call is taken to have L = 0. Points are clipped to `bounds`.
    """

    coordinates: Coordinates
    process: GaussianProcess
    offset: float
    scale: float
    rows: np.ndarray
    bounds: np.ndarray
    barriers: np.ndarray

    @property
    def noise_sd(self) -> float:
        return self.scale * self.process.noise_sd

    def predict_points(self, z: np.ndarray, target: Evaluator) -> Prediction:
        """Emulate `target(z)`. The prior transform and the constraint are the true ones."""
        z = np.clip(z, *self.bounds)
        theta = target.parameters(z)
        x = self.coordinates.map_points(z, theta[:, target.model.free])
        mean, sd = self.process.predict_values(x)
        capped = np.minimum(mean, self.process.outputs.max() + get_bulk_depth(z.shape[1]) / 2)
        excess = np.maximum(sd - 1, 0)
        trusted = capped - excess * (TRUST_PENALTY + excess)
        upper = capped + np.minimum(sd, MAX_OPTIMISM) - np.maximum(sd - FRONTIER_SD, 0)
        is_excluded = ~target.is_allowed(theta)
        upper[is_excluded] = -np.inf
        if len(self.barriers):
            margins = _compute_min_distances(x, self.barriers)
            margins /= margins + _compute_min_distances(x, self.process.inputs) + 1e-300
            is_excluded |= margins < 0.5
            sd = np.maximum(sd, 1 - 3 * np.abs(margins - 0.5))
            upper -= BARRIER_PENALTY * np.maximum(0.4 - margins, 0)
        trusted[is_excluded] = -np.inf
        if target.model.noisy:  # the mean of ln L lies this far below ln of the mean of L
            trusted += 0.5 * self.process.noise_sd**2
        mean, trusted, upper = np.maximum(
            self.offset + self.scale * np.array([mean, trusted, upper]), LOG_ZERO
        )
        points = Points(z, theta, trusted, np.full(len(z), -np.inf))
        return Prediction(points, mean, self.scale * sd, upper)

    def compute_held_out_residuals(self) -> np.ndarray:
        """Return the true minus the predicted ln L at `rows`, each left out of the regression."""
        return self.scale * self.process.compute_held_out_residuals()


def get_bulk_depth(ndim: int) -> float:
    """Return the drop in log density within which a Gaussian has about 99% of its mass."""
    return ndim / 2 + np.sqrt(2 * ndim) + 2


def get_min_training_size(ndim: int) -> int:
    """Return the number of calls that over-determines a quadratic and its curvatures."""
    return count_quadratic_terms(ndim) + ndim + 4


def find_finite(points: Points) -> np.ndarray:
    """Return a mask of the points at which L is not zero."""
    return points.log_l > SENTINEL_THRESHOLD


def compute_log_targets(points: Points, temperature: float = 1.0) -> np.ndarray:
    """Return the unnormalised log density of the tempered posterior in latent space."""
    return points.log_l / temperature + log_standard_normal(points.z)


def fit_emulator(calls: Points, target: Evaluator, previous: Emulator | None) -> Emulator:
    """Fit at the lowest temperature whose posterior bulk holds enough of the `calls`."""
    free, finite = calls.theta[:, target.model.free], np.flatnonzero(find_finite(calls))
    min_size = min(get_min_training_size(calls.z.shape[1]), len(finite))
    scale = _choose_scale(calls[finite], min_size // 2)
    if previous:
        # A large gain since the last fit means a slope, and not yet a maximum.
        gain = _compute_depths(calls, previous.scale)[previous.rows[0]]
        scale = max(scale, previous.scale * min(GAIN_TO_SCALE * gain, MAX_SCALE_GROWTH))
    depths = _compute_depths(calls, scale)
    rows = _select_training_rows(depths, finite, min_size)
    offset, z = float(calls.log_l[rows[0]]), calls.z[rows]
    outputs = (calls.log_l[rows] - offset) / scale
    weights = 1 / np.sqrt(1 + depths[rows] ** 4)
    noise_profile = np.maximum(depths[rows] - EXACT_DEPTH, 0) ** 2
    start = previous.process.hyperparameters if previous else None
    is_positive, earlier = (free > 0).all(0), previous.coordinates if previous else None
    noise_guess, fits = max(SOLVER_NOISE, target.model.noisy / scale), []
    for coordinates in fit_coordinates(z, free[rows], outputs, weights, is_positive, earlier):
        inputs = coordinates.map_points(z, free[rows])
        fit = fit_gaussian_process(inputs, outputs, noise_profile, start, noise_guess)
        fits.append((*fit, coordinates))
    _, process, coordinates = min(fits, key=itemgetter(0))
    bounds = compute_safe_bounds(calls.z[depths < 1])
    emulator = Emulator(coordinates, process, offset, scale, rows, bounds, z[:0])
    return _add_barriers(emulator, calls, depths, target)


def _choose_scale(calls: Points, bulk_count: int) -> float:
    temperature, limit = 1.0, np.ptp(calls.log_l)
    while temperature < limit and np.sum(_compute_depths(calls, temperature) < 1) < bulk_count:
        temperature *= TEMPERATURE_STEP
    return temperature


def _compute_depths(calls: Points, temperature: float) -> np.ndarray:
    log_targets = compute_log_targets(calls, temperature)
    return (log_targets.max() - log_targets) / get_bulk_depth(calls.z.shape[1])


def _select_training_rows(depths: np.ndarray, finite: np.ndarray, min_size: int) -> np.ndarray:
    ranked = finite[np.argsort(depths[finite], kind="stable")]
    filled_size = min(min_size, np.sum(depths < MAX_FILLER_DEPTH))
    rows = ranked[: max(min_size // 2 + 1, filled_size, np.sum(depths < MAX_TRAINING_DEPTH))]
    if (excess := len(rows) - min_size - MAX_EXTRA_TRAINING_POINTS) > 0:
        # The calls in the bulk are the most redundant; the highest stays as the reference.
        rows = np.delete(rows, np.linspace(1, (len(rows) + excess) // 2, excess).astype(int))
    return rows


def _add_barriers(
    emulator: Emulator, calls: Points, depths: np.ndarray, target: Evaluator
) -> Emulator:
    low = calls[np.setdiff1d(np.flatnonzero(depths >= MAX_TRAINING_DEPTH), emulator.rows)]
    if not len(low) or target.model.noisy:  # one low estimate says little about L
        return emulator
    peak = compute_log_targets(calls[emulator.rows[:1]], emulator.scale)
    predicted = emulator.predict_points(low.z, target)
    upper = predicted.upper_log_l / emulator.scale + log_standard_normal(low.z)
    low = low[upper > peak - BARRIER_DEPTH * get_bulk_depth(calls.z.shape[1])]
    barriers = emulator.coordinates.map_points(low.z, low.theta[:, target.model.free])
    return replace(emulator, barriers=barriers)


def _compute_min_distances(x: np.ndarray, others: np.ndarray) -> np.ndarray:
    """A matrix product is several times faster than a k-d tree above a few dimensions."""
    norms, blocks = np.square(others).sum(1), np.array_split(x, 1 + len(x) // BLOCK_SIZE)
    squares = np.concatenate([(norms - 2 * block @ others.T).min(1) for block in blocks])
    return np.sqrt(np.maximum(squares + np.square(x).sum(1), 0))
