"""Slice sampling (Neal 2003) with shrinkage and no stepping out, on many chains at once."""

from dataclasses import replace

import numpy as np

from ...model.target import Target, compute_safe_bounds, evaluate_truncated
from ...numerics.points import MIN_BATCH_SIZE, Points
from ...proposals.mixture import compute_responsibilities
from ...proposals.transformed_mixture import TransformedMixture
from .protocol import KernelTuning

MAX_BRACKET_CONTRACTIONS = 40  # at about 1e-12 of the initial width, keep the current point
TARGET_CONTRACTIONS = 1.0  # per step; fewer mean short moves, more mean wasted calls
ADAPTATION_RATE, WIDTH_CHANGE_BOUNDS = 0.7, (0.3, 2)  # damped, since the count is noisy
WIDTH_BOUNDS = (0.01, 30)  # on a plateau the adaptation would diverge
MAX_PREFETCH_DEPTH = 8  # later contractions are seldom needed


def move_points(
    points: Points,
    target: Target,
    threshold: float | None,
    preconditioner: TransformedMixture,
    tuning: KernelTuning,
    rng: np.random.Generator,
) -> tuple[Points, KernelTuning]:
    """A `Kernel` whose step size is the width of the initial bracket."""
    chains = _Chains(points, preconditioner, threshold, tuning.step_size, rng)
    chains.start_step(np.arange(len(points)))
    trial_count = 0
    while pending := int(np.count_nonzero(chains.step_counts < tuning.step_count)):
        # Whole batches, slowest chains first, so that all finish together.
        size = pending - pending % MIN_BATCH_SIZE or 2 ** int(np.log2(pending))
        rows = np.argsort(chains.step_counts, kind="stable")[:size]
        trial_count += chains.try_moves(rows, target)
    contractions = trial_count / (len(points) * tuning.step_count) - 1
    change = np.exp(ADAPTATION_RATE * (TARGET_CONTRACTIONS - contractions))
    width = np.clip(tuning.step_size * np.clip(change, *WIDTH_CHANGE_BOUNDS), *WIDTH_BOUNDS)
    return chains.points, replace(tuning, step_size=float(width))


class _Chains:
    """Each step follows an axis of a mixture component, drawn by its responsibility for the point.

    That responsibility is a factor of the sliced density, which keeps the move reversible.
    """

    def __init__(
        self,
        start: Points,
        preconditioner: TransformedMixture,
        threshold: float | None,
        width: float,
        rng: np.random.Generator,
    ) -> None:
        n, ndim = start.z.shape
        self.points, self.x = start[np.arange(n)], preconditioner.to_coordinates(start.z).copy()
        self.preconditioner, self.threshold = preconditioner, threshold
        self.mixture = mixture = preconditioner.mixture
        self.width, self.rng, self.bounds = width, rng, compute_safe_bounds(start.z)
        # A chain cycles through one of two bases: the factor's columns, or a rotation of them.
        rotation = np.linalg.qr(rng.standard_normal((ndim, ndim)))[0]
        self.axes = np.concatenate([mixture.factors.mT, rotation @ mixture.factors.mT], 1)
        self.basis_offset, self.first_axis = rng.integers([[2], [ndim]], size=(2, n)) * [
            [ndim],
            [1],
        ]
        self.responsibilities = self._compute_responsibilities(self.x)
        self.step_counts, self.contraction_counts, self.component = np.zeros((3, n), int)
        self.low, self.high, self.min_log_l, self.min_responsibility = np.zeros((4, n))
        self.direction = np.zeros((n, ndim))

    def _compute_responsibilities(self, x: np.ndarray) -> np.ndarray:
        return compute_responsibilities(self.mixture.compute_log_components(x))[1]

    def start_step(self, rows: np.ndarray) -> None:
        """Draw a direction, a slice and a bracket."""
        n, rng = len(rows), self.rng
        if len(self.mixture) > 1:
            component = (np.cumsum(self.responsibilities[:-1, rows], 0) < rng.random(n)).sum(0)
            self.component[rows] = component
            self.min_responsibility[rows] = self.responsibilities[component, rows] * rng.random(n)
        axis = (self.first_axis[rows] + self.step_counts[rows]) % self.mixture.ndim
        direction = self.axes[self.component[rows], self.basis_offset[rows] + axis]
        if self.threshold is None:
            self.min_log_l[rows] = self.points.log_l[rows] - rng.standard_exponential(n)
        else:
            self.min_log_l[rows] = self.threshold
        prior_low, prior_high = self.preconditioner.compute_prior_slice(
            self.x[rows], direction, rng
        )
        low = -self.width * rng.random(n)
        self.low[rows] = np.maximum(low, prior_low)
        self.high[rows] = np.minimum(low + self.width, prior_high)
        self.direction[rows], self.contraction_counts[rows] = direction, 0

    def try_moves(self, rows: np.ndarray, target: Target) -> int:
        """Evaluate one batch of trials, and return how many of them were used.

        A short batch is filled by prefetching the trials that would follow a rejection.
        """
        n, depth = len(rows), min(max(1, MIN_BATCH_SIZE // len(rows)), MAX_PREFETCH_DEPTH)
        low, high, jumps = self.low[rows], self.high[rows], self.rng.random((depth, n))
        for jump in jumps:
            jump[:] = low + (high - low) * jump
            low, high = np.where(jump < 0, jump, low), np.where(jump < 0, high, jump)
        self.low[rows], self.high[rows] = low, high
        x = (self.x[rows] + jumps[:, :, None] * self.direction[rows]).reshape(depth * n, -1)
        trials = evaluate_truncated(target, self.preconditioner.to_latent(x), self.bounds)
        in_slice = trials.log_l.reshape(depth, n) > self.min_log_l[rows]
        if len(self.mixture) > 1:
            responsibilities = self._compute_responsibilities(x)
            own = responsibilities[self.component[rows], np.arange(depth * n).reshape(depth, n)]
            in_slice &= own > self.min_responsibility[rows]
        accepted, first = in_slice.any(0), in_slice.argmax(0)
        moved, chosen = rows[accepted], (first * n + np.arange(n))[accepted]
        self.x[moved] = x[chosen]
        self.points.z[moved] = trials.z[chosen]
        self.points.theta[moved] = trials.theta[chosen]
        self.points.log_l[moved] = trials.log_l[chosen]
        if len(self.mixture) > 1:
            self.responsibilities[:, moved] = responsibilities[:, chosen]
        self.contraction_counts[rows] += depth
        finished = rows[accepted | (self.contraction_counts[rows] >= MAX_BRACKET_CONTRACTIONS)]
        self.step_counts[finished] += 1
        self.start_step(finished)
        return n if depth == 1 else int(np.where(accepted, first + 1, depth).sum())
