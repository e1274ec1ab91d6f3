"""Quasi-Newton maximisation of the true log density, until it reaches the emulated mode."""

from collections import deque
from collections.abc import Generator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...model.determinism import SENTINEL_THRESHOLD
from ...model.evaluator import Evaluator
from ...model.target import compute_safe_bounds
from ...numerics.points import Points, join
from ...proposals.mixture import Mixture
from .emulator import MAX_TRAINING_DEPTH, Emulator, compute_log_targets, get_bulk_depth

STEP_MULTIPLES = np.array([0.5, 1.6])  # one batch serves as the line search
DIFFERENCE_STEP = 0.005  # as a fraction of the last step's length
SIGNAL_TO_NOISE = 10.0  # the least ratio of a finite difference to the noise in ln L
MAX_LATENT_STEP = 0.7  # in prior standard deviations, so that a step seldom changes basin
EXACT_TOLERANCE = 0.01  # of the drop from the peak: a prediction this good is no coincidence
NEAR_TOLERANCE = 0.25  # the same, within the training range
SEGMENT_FRACTIONS = np.linspace(0, 1, 12)
MIN_GAIN = 0.02  # in log density; an iteration that gains less has stalled
MAX_STALLS, MAX_ITERATIONS_PER_DIMENSION = 3, 10
MIN_QUEUED_CALLS, FILLER_CALLS = 12, 4  # enough for 8 workers, whatever their actual number

# Yields latent points and receives them evaluated. Returns the end point, unless it is explained,
# and whether the ascent converged.
type Ascent = Generator[np.ndarray, Points, tuple[Points, bool]]


class AscentResults(NamedTuple):
    """The `ends` outside the known mode, the `calls` on the way, and the evaluated `filler`."""

    ends: Points
    has_converged: bool
    calls: Points
    filler: Points


@dataclass(frozen=True, eq=False)
class KnownMode:
    """The emulated posterior, as a `mixture` and as one `gaussian`, with its top log density."""

    emulator: Emulator
    mixture: Mixture
    gaussian: Mixture
    peak: float
    target: Evaluator

    def find_explained(self, points: Points) -> np.ndarray:
        """Return a mask of the `points` that the emulator assigns to this mode.

        Far away it must predict them exactly. Nearby it may have been fitted to them, so it must
        also have no minimum between them and the bulk.
        """
        if not len(points):
            return np.zeros(0, bool)
        centres = self.mixture.means[self.mixture.compute_log_components(points.z).argmax(0)]
        segments = points.z + SEGMENT_FRACTIONS[:, None, None] * (centres - points.z)
        prediction = self.emulator.predict_points(np.concatenate(segments), self.target)
        profiles = compute_log_targets(prediction.points).reshape(len(segments), -1)
        rims = np.minimum(
            np.maximum.accumulate(profiles), np.maximum.accumulate(profiles[::-1])[::-1]
        )
        has_minimum = (profiles < rims - 1).any(0)
        drops = np.maximum(self.peak - compute_log_targets(points), 0)
        is_near = drops < MAX_TRAINING_DEPTH * get_bulk_depth(points.z.shape[1])
        tolerances = np.where(is_near, NEAR_TOLERANCE, EXACT_TOLERANCE) * drops
        residuals = points.log_l - prediction.mean[: len(points)]
        # The noise of an unbiased estimate of L has a long lower tail in ln L.
        residuals = np.where(is_near & self.target.model.noisy, residuals, np.abs(residuals))
        is_predicted = residuals < 1 + 3 * self.emulator.noise_sd + tolerances
        return is_predicted & ~(is_near & has_minimum)

    def compute_frame(self, z: np.ndarray) -> np.ndarray:
        """Return a covariance factor of the posterior, tempered until `z` is a typical draw."""
        temperature = max(1.0, self.gaussian.compute_distances(z[None])[0, 0] / len(z))
        axes, sds, _ = np.linalg.svd(self.gaussian.factors[0])
        return axes / np.sqrt(1 + np.maximum(sds**-2 - 1, 0) / temperature)


def maximise_starts(starts: Points, mode: KnownMode, filler: np.ndarray) -> AscentResults:
    """Maximise from each of `starts`, and evaluate the latent `filler` while few of them remain."""
    target, results, calls, filled = mode.target, [(starts[:0], True)], [starts[:0]], [starts[:0]]
    ascents = [_ascend(starts[i : i + 1], mode) for i in range(len(starts))]
    queue: deque[tuple[Ascent | None, np.ndarray]] = deque((a, next(a)) for a in ascents)
    while queue or len(filler):
        if len(filler) and sum(len(z) for _, z in queue) < MIN_QUEUED_CALLS:
            count = FILLER_CALLS if any(ascent for ascent, _ in queue) else len(filler)
            queue.append((None, filler[:count]))
            filler = filler[count:]
        # A vectorised likelihood gains from large batches, so there the starts advance together.
        group = [queue.popleft() for _ in range(len(queue) if target.model.vectorized else 1)]
        batch = np.concatenate([z for _, z in group])
        for z in (batch, *(z for _, z in queue)):
            target.prefetch(z)
        remaining = target(batch)
        for ascent, z in group:
            points, remaining = remaining[: len(z)], remaining[len(z) :]
            (calls if ascent else filled).append(points)
            try:
                if ascent:
                    queue.append((ascent, ascent.send(points)))
            except StopIteration as stop:
                results.append(stop.value)
    ends, convergences = zip(*results)
    return AscentResults(join(ends), all(convergences), join(calls), join(filled))


def _ascend(point: Points, mode: KnownMode) -> Ascent:
    """Limited-memory BFGS with forward differences, preconditioned by the tempered posterior."""
    ndim = point.z.shape[1]
    bounds = compute_safe_bounds(np.vstack([point.z, mode.gaussian.means]))
    history: deque[tuple[np.ndarray, np.ndarray]] = deque(maxlen=ndim + 4)
    length, stall_count = 1.0, 0  # the last step's length is in units of the frame
    for _ in range(MAX_ITERATIONS_PER_DIMENSION * (ndim + 4)):
        z, log_target = point.z[0], compute_log_targets(point)[0]
        frame = mode.compute_frame(z)
        drop = abs(mode.peak - log_target) + 1
        above_noise = min(SIGNAL_TO_NOISE * mode.emulator.noise_sd * np.sqrt(ndim) / drop, 0.3)
        offsets = max(DIFFERENCE_STEP * length, above_noise) * frame.T
        gains = compute_log_targets((yield z + offsets)) - log_target
        gradient = np.linalg.solve(offsets, np.where(gains > SENTINEL_THRESHOLD, gains, 0))
        history.append((z, gradient))
        # Polyak's step would reach the known peak's level if the slope persisted.
        slope = np.linalg.norm(gradient @ frame) + 1e-100
        first_length = min(drop / slope, 3 * length)
        direction = (
            _update_inverse_hessian(first_length / slope * frame @ frame.T, history) @ gradient
        )
        direction /= max(1.0, np.abs(direction).max() / MAX_LATENT_STEP)
        trials = yield np.clip(z + STEP_MULTIPLES[:, None] * direction, *bounds)
        gains = compute_log_targets(trials) - log_target
        best = int(gains.argmax())
        length = (
            float(np.linalg.norm(np.linalg.solve(frame, direction))) * STEP_MULTIPLES[best] + 1e-9
        )
        if gains[best] > 0:
            point = trials[best : best + 1]
            if mode.find_explained(point)[0]:
                return point[:0], True
        else:
            length /= 10
            history.clear()
        stall_count = 0 if gains[best] > MIN_GAIN else stall_count + 1
        if stall_count >= MAX_STALLS:
            break
    if mode.find_explained(point)[0]:
        return point[:0], True
    # Noise stalls an ascent anywhere, so there a stall says nothing about the maximum's height.
    return point, stall_count >= MAX_STALLS and not mode.target.model.noisy


def _update_inverse_hessian(
    matrix: np.ndarray, history: deque[tuple[np.ndarray, np.ndarray]]
) -> np.ndarray:
    """Apply the BFGS update for each step between the points and gradients in `history`."""
    for step, change in np.diff(np.array(history), axis=0):
        if (curvature := -step @ change) > 0:
            projector = np.eye(len(step)) + np.outer(step, change) / curvature
            matrix = projector @ matrix @ projector.T + np.outer(step, step) / curvature
    return matrix
