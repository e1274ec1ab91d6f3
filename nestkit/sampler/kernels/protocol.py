"""The interface of an MCMC kernel, the registry of kernels, and the tuning of chain length."""

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from ...model.target import Target
from ...numerics.points import Points
from ...proposals.transformed_mixture import TransformedMixture

# A value of `method=`, and its `Kernel`, which is imported on first use.
KERNELS = {
    "slice": "nestkit.sampler.kernels.slice:move_points",
}

MIN_STEPS = 3  # fewer leave a chain on a line or a plane through its start
MAX_STEPS_PER_DIMENSION = 1.2  # at autocorrelation 1; caps the cost where chains cannot mix
GROWTH_BOUNDS = (0.7, 2)  # the autocorrelation is noisy, and too short a chain is the worse error
AUTOCORRELATION_BOUNDS = (0.02, 0.98)  # a hundred chains resolve nothing closer to 0 or 1


@dataclass(frozen=True)
class KernelTuning:
    """The length of a chain, and its step size in the preconditioner's standard deviations."""

    step_count: int
    step_size: float = 6.0  # a slice bracket that spans most of a Gaussian contour


class Kernel(Protocol):
    def __call__(
        self,
        points: Points,
        target: Target,
        threshold: float | None,
        preconditioner: TransformedMixture,
        tuning: KernelTuning,
        rng: np.random.Generator,
    ) -> tuple[Points, KernelTuning]:
        """Move each point `tuning.step_count` times, and adapt `step_size` for the next call.

        The moves leave invariant the prior N(0, I) restricted to ln L > `threshold`, or the
        posterior if that is None. `points` is not modified.
        """


def adapt_step_count(
    tuning: KernelTuning,
    start: Points,
    end: Points,
    preconditioner: TransformedMixture,
    max_autocorrelation: float,
) -> KernelTuning:
    """Return the tuning under which `end` would correlate with `start` by `max_autocorrelation`."""
    ndim = start.z.shape[1]
    # In high dimensions a contour changes slowly, so position may decorrelate over several calls.
    mixing_time_factor = max(1, ndim / 10) ** 0.7
    correlations = _compute_autocorrelations(start, end, preconditioner)
    rates = -np.log(np.clip(correlations, *AUTOCORRELATION_BOUNDS))
    slowest = min(rates * [mixing_time_factor, mixing_time_factor, 1])
    growth = np.clip(-np.log(max_autocorrelation) / slowest, *GROWTH_BOUNDS)
    max_steps = MAX_STEPS_PER_DIMENSION / max_autocorrelation * ndim / mixing_time_factor
    step_count = np.clip(round(tuning.step_count * growth), MIN_STEPS, max_steps)
    return replace(tuning, step_count=int(step_count))


def _compute_autocorrelations(
    start: Points, end: Points, preconditioner: TransformedMixture
) -> list[float]:
    """Return the correlation of the chains' two ends in position, in radius and in ln L."""
    mixture, ends = (
        preconditioner.mixture,
        [preconditioner.to_coordinates(p.z) for p in (start, end)],
    )
    components = mixture.compute_log_components(ends[0]).argmax(0)
    before, after = (mixture.whiten(x)[components, :, np.arange(len(x))] for x in ends)
    radii = [np.einsum("ij,ij->i", y, y) for y in (before, after)]
    position = np.einsum("ij,ij->i", before, after) / (0.5 * (radii[0] + radii[1]) + 1e-300)
    return [position.mean(), _correlate_ranks(*radii), _correlate_ranks(start.log_l, end.log_l)]


def _correlate_ranks(first: np.ndarray, second: np.ndarray) -> float:
    a, b = (1.0 * np.searchsorted(np.sort(values), values) for values in (first, second))
    a, b = a - a.mean(), b - b.mean()
    return float(a @ b / np.sqrt((a @ a) * (b @ b) + 1))
