"""New live points by rejection from a bound, with a Metropolis correction for what it omits."""

import numpy as np

from ...model.target import Target
from ...numerics.points import Points, join, round_batch_size
from .bound import Bound

MIN_YIELD = 0.85  # of the requested count; the rest would take another, small batch
COST_PRIOR_COUNT = 3  # accepted points that the bound's own cost estimate is worth
PROPOSAL_SURPLUS, EXTRA_PROPOSALS = 1.15, 16  # so that one round of proposals usually suffices
MAX_CALLS, MAX_PROPOSALS = 4096, 8192  # per round, between checks of the cost limit


def draw_by_rejection(
    bound: Bound,
    live: Points,
    threshold: float,
    requested_count: int,
    max_cost: float,
    target: Target,
    rng: np.random.Generator,
) -> Points:
    """Return about `requested_count` points above `threshold`; fewer past `max_cost` calls each."""
    batches, queue = [live[:0]], live.z[:0]
    count = n_calls = proposal_count = 0
    while count < MIN_YIELD * requested_count:
        cost = (n_calls + COST_PRIOR_COUNT * min(bound.cost, max_cost)) / (count + COST_PRIOR_COUNT)
        size = round_batch_size(min((requested_count - count) * cost, MAX_CALLS))
        budget = max_cost * (count + requested_count / 4) + size
        while len(queue) < size and n_calls + proposal_count * 2 * bound.proposal_cost <= budget:
            expected = int(PROPOSAL_SURPLUS * (size - len(queue)) / bound.acceptance_rate)
            round_size = min(expected + EXTRA_PROPOSALS, MAX_PROPOSALS)
            queue = np.concatenate([queue, bound.draw(round_size, rng)])
            proposal_count += round_size
        if len(queue) < size:
            break
        points, queue = target(queue[:size]), queue[size:]
        batches.append(points[points.log_l > threshold])
        count, n_calls = count + len(batches[-1]), n_calls + size
    return _apply_metropolis_correction(join(batches), bound, live, rng)


def _apply_metropolis_correction(
    proposed: Points, bound: Bound, live: Points, rng: np.random.Generator
) -> Points:
    """Treat each draw as an independence Metropolis move from a live point (Tierney 1994).

    A live point outside the bound then tends to be duplicated, so the omitted region keeps its
    fraction of the points, and the next bound encloses it.
    """
    if not len(proposed):
        return proposed
    rows = np.resize(rng.permutation(len(live)), len(proposed))
    log_ratios = bound.proposal.compute_log_ratios(bound.proposal.to_coordinates(proposed.z))
    log_alpha = bound.compute_penalty(log_ratios) - bound.compute_penalty(bound.live_ratios[rows])
    accepted = log_alpha > -rng.standard_exponential(len(proposed))
    return join([proposed[accepted], live[rows[~accepted]]])
