"""How many draws a pilot, and the final estimate, take."""

from dataclasses import replace

import numpy as np

from ...proposals.composite import CompositeProposal
from ..options import DEFAULT_TARGET_ERROR, EFFECTIVE_SAMPLES, Options
from ..protocol import StepContext
from .draws import Draws
from .estimate import ImportanceEstimate

REPLICATE_COUNT, PILOT_REPLICATE_COUNT = 32, 12  # their scatter gives the error to 13% and 21%
ERROR_SAFETY_FACTOR, SIZE_SAFETY_FACTOR = 0.9, 1.05  # so that planned draws seldom fall short
DRAWS_PER_COMPONENT, MAX_PILOT_SIZE = 8, 24_000
CHEAP_PILOT_SIZE = 4096  # up to it a pilot always grows, since a fit costs more than its draws
EVEN_EFFICIENCY = 0.9  # such a pilot cannot be lucky, and joins the final draws
MARGIN_EFFICIENCY = 0.8
MIN_CHEAP_DRAWS = 16_384  # uneven weights may have a tail that fewer would not show
DRAWS_PER_UNCOVERED_MASS = 5e6  # reaches the limit below at 6%
MAX_FINAL_DRAWS = 300_000  # at the default options; beyond it, a larger error is reported
MAX_STORED_VALUES = 2 * 10**8  # 1.6 GB


def plan_pilot(proposal: CompositeProposal, bounds: np.ndarray, size: float) -> Draws:
    size = min(max(size, DRAWS_PER_COMPONENT * proposal.component_count), MAX_PILOT_SIZE)
    lattice_size = _choose_lattice_size(size, PILOT_REPLICATE_COUNT)
    return Draws(proposal, bounds, lattice_size, lattice_size * round(size / lattice_size))


def choose_next_pilot_size(pilot: Draws, required_count: float) -> int:
    """Grow towards half of the final draws, by at most a factor of two."""
    size = max(required_count / 2, min(1.5 * pilot.count, CHEAP_PILOT_SIZE))
    return int(min(np.clip(size, pilot.count, 2 * pilot.count), MAX_PILOT_SIZE))


def estimate_required_draws(draws: Draws, estimate: ImportanceEstimate, options: Options) -> float:
    """No error much below that of the uncovered mass is worth drawing for."""
    allowed_variance = max(
        (ERROR_SAFETY_FACTOR * options.target_error) ** 2 - estimate.uncovered_error**2,
        max(options.target_error, estimate.uncovered_error) ** 2 / 4,
    )
    for_size = SIZE_SAFETY_FACTOR * options.effective_samples / estimate.effective_size
    return draws.count * max(estimate.sampling_error**2 / allowed_variance, for_size)


def get_max_draws(ndim: int, options: Options) -> float:
    demand = max(
        1,
        (DEFAULT_TARGET_ERROR / options.target_error) ** 2,
        options.effective_samples / EFFECTIVE_SAMPLES,
    )
    max_stored = max(MAX_STORED_VALUES / (2 * ndim + 3), 2 * options.effective_samples)
    return min(MAX_FINAL_DRAWS * demand, max_stored)


def plan_final_draws(pilot: Draws, estimate: ImportanceEstimate, context: StepContext) -> Draws:
    """Uneven weights get twice the draws: stopping for lack of a large one would bias ln Z low."""
    options = context.options
    size, efficiency = (
        estimate_required_draws(pilot, estimate, options),
        estimate.effective_size / pilot.count,
    )
    if efficiency > EVEN_EFFICIENCY and options.effective_samples > 0.7 * size:
        return _request_draws(pilot, max(size, REPLICATE_COUNT * pilot.lattice_size))
    # Where the effective size decides, a nearly even pilot has already met the error with margin.
    has_margin = efficiency > MARGIN_EFFICIENCY and options.effective_samples > 0.7 * size
    is_doubled = efficiency < EVEN_EFFICIENCY and not has_margin
    # More draws also raise the truncation, which lowers the uncovered mass.
    scale = min(DEFAULT_TARGET_ERROR / options.target_error, 1) ** 2
    min_size = scale * MIN_CHEAP_DRAWS / context.call_cost
    min_size = max(min_size, DRAWS_PER_UNCOVERED_MASS * scale * estimate.uncovered_mass)
    size = min(
        max(size * (1 + is_doubled), min_size), get_max_draws(pilot.bounds.shape[1], options)
    )
    lattice_size = _choose_lattice_size(size, REPLICATE_COUNT)
    draws = Draws(pilot.proposal, pilot.bounds, lattice_size, 0)
    return _request_draws(draws, max(size, REPLICATE_COUNT * lattice_size))


def extend_final_draws(draws: Draws, estimate: ImportanceEstimate, options: Options) -> Draws:
    """Request more draws if the error or the effective size misses its target."""
    is_precise = estimate.log_z_error <= options.target_error
    if is_precise and estimate.effective_size >= options.effective_samples:
        return draws
    required = estimate_required_draws(draws, estimate, options)
    return _request_draws(
        draws, min(required, 3 * draws.count, get_max_draws(draws.bounds.shape[1], options))
    )


def _request_draws(draws: Draws, size: float) -> Draws:
    count = draws.lattice_size * int(np.ceil(size / draws.lattice_size))
    return replace(draws, requested_count=max(draws.count, count))


def _choose_lattice_size(size: float, replicate_count: int) -> int:
    return int(2 ** np.clip(np.floor(np.log2(max(size, 1) / replicate_count)), 3, 11))
