"""The settings of a run that decide its result, checked once."""

from dataclasses import dataclass

import numpy as np

from ..inputs.arguments import check_count, check_memory, check_number
from ..model import Model

DEFAULT_TARGET_ERROR = 0.01  # a Bayes factor to about 1%
COARSE_TARGET_ERROR = 0.03  # a larger target also selects a cheaper search for modes
LIVE_POINTS, COARSE_LIVE_POINTS = 256, 192  # they only locate the posterior, so few suffice
ANNEALED_CHAINS = 128  # the annealed sampler's live_points; one batch of a compiled model
HIGH_DIMENSIONS = 50  # above it live points are expensive, and would hit no small mode anyway
EFFECTIVE_SAMPLES, COARSE_EFFECTIVE_SAMPLES = 2000, 400  # means to 2% and 5% of the posterior sd
NOISY_FACTOR = 6  # on live points, which alone keep the modes when there is no mode search

MIN_TARGET_ERROR, MAX_TARGET_ERROR = 1e-5, 10
MIN_LIVE_POINTS, MAX_LIVE_POINTS = 32, 100_000
MAX_EFFECTIVE_SAMPLES = 10**7
PEAK_COPIES = 3  # measured: peak memory over the size of `effective_samples` rows
MIN_CALLS = 100  # covers the first step


@dataclass(frozen=True)
class Options:
    target_error: float
    method: str
    live_points: int
    effective_samples: int
    max_calls: int | None
    slow_likelihood: bool
    hints: tuple[tuple[float | None, ...], ...]

    def satisfies(self, requested: Options) -> bool:
        """Return True if a run that finished under these options also meets `requested`."""
        return (
            self.target_error <= requested.target_error
            and self.effective_samples >= requested.effective_samples
        )


def choose_options(
    model: Model,
    sampler_name: str,
    target_error: float,
    method: str,
    live_points: int | None,
    effective_samples: int | None,
    max_calls: int | None,
    slow_likelihood: bool,
    hints: tuple[tuple[float | None, ...], ...],
) -> Options:
    """Validate the arguments of `sample`, and fill in the defaults."""
    ndim = model.ndim
    target_error = check_number("target_error", target_error, MIN_TARGET_ERROR, MAX_TARGET_ERROR)
    if max_calls is not None:
        max_calls = check_count("max_calls", max_calls, MIN_CALLS)
    is_annealed = sampler_name == "annealed"
    if live_points is None and is_annealed:
        live_points = ANNEALED_CHAINS
    elif live_points is None:
        live_points = _choose_live_points(ndim, target_error) * (NOISY_FACTOR if model.noisy else 1)
    min_live_points = max(MIN_LIVE_POINTS, 0 if is_annealed else ndim + 2)
    live_points = check_count("live_points", live_points, min_live_points, MAX_LIVE_POINTS)
    if effective_samples is None:
        scaled = EFFECTIVE_SAMPLES * DEFAULT_TARGET_ERROR / target_error
        effective_samples = int(np.clip(scaled, COARSE_EFFECTIVE_SAMPLES, EFFECTIVE_SAMPLES))
    effective_samples = check_count(
        "effective_samples", effective_samples, 1, MAX_EFFECTIVE_SAMPLES
    )
    row_bytes = 8 * (ndim + len(model.names) + 3)  # z, theta, ln L, birth and weight
    check_memory(
        f"effective_samples={effective_samples:,}", PEAK_COPIES * effective_samples * row_bytes
    )
    slow = bool(slow_likelihood)
    return Options(target_error, method, live_points, effective_samples, max_calls, slow, hints)


def _choose_live_points(ndim: int, target_error: float) -> int:
    if ndim > HIGH_DIMENSIONS:
        return max(128, 64 * (1 + (ndim + 2) // 64))
    return COARSE_LIVE_POINTS if target_error > COARSE_TARGET_ERROR else LIVE_POINTS
