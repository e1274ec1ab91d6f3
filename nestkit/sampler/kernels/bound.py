"""The bound around the live points: drawing from it, and choosing the cheapest of a few fits."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ...numerics.weights import log_sum_exp
from ...proposals.fitting import MAX_KMEANS_DIMENSIONS, Fit, fit_kmeans_mixture, fit_mixture, run_em
from ...proposals.mixture import Mixture
from ...proposals.transformed_mixture import TransformedMixture
from ...proposals.triangular_map import fit_triangular_map
from ...proposals.unit_cube import exceeds_cube_precision, fits_better_in_cube

EDGE_STEEPNESS = 3.0  # a soft edge lets the Metropolis correction reach what a hard one cuts off
MIN_COVERAGE = 0.97  # of the live points; enclosing every outlier would inflate the volume
TOP_FRACTION = 0.12  # of the live points by ln L; the next contours lie around them, so they get
TOP_MARGIN, MAX_MARGIN = 1, 2  # this margin in ln ratio, up to this much above MIN_COVERAGE
GOOD_COST, POOR_COST = 2.6, 5  # calls per new point: a refit cannot repay, and may repay, its time
MAX_COST_GROWTH = 1.4  # since the last full fit, before the next
MIN_SPLIT_GAIN = 0.01  # in mean ln density; a component must save about 1% of the calls
COMPONENT_PENALTY = 0.1  # power of the component count; charges for slower proposals
MAP_CALL_COST = 30  # a triangular map is so slow to fit that only such calls repay it
PROPOSAL_COST_DIMENSIONS = 120  # where a proposal takes as long as a cheap vectorised call
MIN_PROPOSAL_COST = 0.04  # in such calls; in few dimensions the overhead dominates
COMPONENTS_PER_UNIT_COST = 8  # each so many add the time of a one-component proposal
ACCEPTANCE_DRAWS, MIN_ACCEPTANCE = 256, 1e-3  # the estimate resolves no lower rate


@dataclass(frozen=True, eq=False)
class Bound:
    """The region where ln(prior / `proposal`) is below `level`, with a soft edge.

    Draws follow the prior times exp(-`compute_penalty`). `live_ratios` are the live points'
    leave-one-out ln ratios. `cost` per new point and `proposal_cost` are in likelihood calls.
    """

    proposal: TransformedMixture
    level: float
    live_ratios: np.ndarray
    proposal_cost: float = 0.0
    acceptance_rate: float = 1.0
    cost: float = 1.0

    def compute_penalty(self, log_ratios: np.ndarray) -> np.ndarray:
        return EDGE_STEEPNESS * np.maximum(log_ratios - self.level, 0)

    def propose(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return draws from `proposal`, and ln of the probability of keeping each."""
        x = self.proposal.draw(count, rng)
        log_ratios = self.proposal.compute_log_ratios(x)
        return x, log_ratios - self.level - self.compute_penalty(log_ratios)

    def draw(self, proposal_count: int, rng: np.random.Generator) -> np.ndarray:
        x, log_probabilities = self.propose(proposal_count, rng)
        kept = x[log_probabilities > -rng.standard_exponential(len(x))]
        return self.proposal.to_latent(rng.permutation(kept))


def choose_bound(
    z: np.ndarray,
    live_count: int,
    log_volume: float,
    previous: TransformedMixture | None,
    call_cost: float,
    rng: np.random.Generator,
) -> Bound:
    """Return the cheapest bound around the first `live_count` points, which are sorted by ln L.

    The other points only shape it. Slower fits are tried only when the faster ones are poor.
    `call_cost` is the assumed time of a call, in cheap vectorised calls.
    """
    ndim = z.shape[1]
    unit_cost = max(MIN_PROPOSAL_COST, (ndim / PROPOSAL_COST_DIMENSIONS) ** 2) / call_cost
    # Duplicates become one weighted point, so that leave-one-out removes them together.
    _, first, inverse, counts = np.unique(z @ np.cos(np.arange(ndim)), True, True, True)
    z, weights, bounds = z[first], counts.astype(float), []

    def add_bound(proposal: TransformedMixture, fit_points: Callable[[np.ndarray], Fit]) -> None:
        y, log_prior = proposal.transform(proposal.to_coordinates(z))
        fit = fit_points(y)
        ratios = (log_prior - fit.compute_held_out_log_density(y))[inverse[:live_count]]
        proposal = replace(proposal, mixture=fit.mixture, age=proposal.age + 1)
        proposal_cost = unit_cost * (1 + len(fit.mixture) / COMPONENTS_PER_UNIT_COST)
        bound = Bound(proposal, _choose_level(ratios), ratios, proposal_cost)
        rate = np.exp(log_sum_exp(bound.propose(ACCEPTANCE_DRAWS, rng)[1])) / ACCEPTANCE_DRAWS
        cost = np.exp(min(bound.level - log_volume, 50)) * (rate + proposal_cost)
        bounds.append(
            replace(bound, acceptance_rate=max(rate, MIN_ACCEPTANCE), cost=max(cost, 1.0))
        )

    def are_all_poor() -> bool:
        return min(bound.cost for bound in bounds) > POOR_COST

    if previous and not (previous.in_cube and exceeds_cube_precision(z)):
        mixture, age = previous.mixture, previous.age
        add_bound(previous, lambda y: run_em(mixture, y, weights, min(2, len(mixture))))
        # In high dimensions a contour changes slowly, so a fit stays valid for longer.
        has_degraded = bounds[0].cost > MAX_COST_GROWTH * previous.initial_cost and age > ndim // 10
        if bounds[0].cost < GOOD_COST or not (has_degraded or age >= 3 + ndim // 5):
            return bounds[0]
    standard = Mixture.create_standard_normal(ndim)
    unfitted = TransformedMixture(standard, fits_better_in_cube(z, weights))
    add_bound(unfitted, lambda y: fit_mixture(y, weights, MIN_SPLIT_GAIN))
    if are_all_poor() and ndim <= MAX_KMEANS_DIMENSIONS:
        add_bound(unfitted, lambda y: fit_kmeans_mixture(y, weights, rng))
    if are_all_poor() and ndim > 1 and call_cost >= MAP_CALL_COST:
        unfitted = TransformedMixture(standard, transport_map=fit_triangular_map(z, weights))
        add_bound(unfitted, lambda y: fit_mixture(y, weights, MIN_SPLIT_GAIN))
    best = min(bounds, key=lambda b: b.cost * len(b.proposal.mixture) ** COMPONENT_PENALTY)
    return replace(best, proposal=replace(best.proposal, age=0, initial_cost=best.cost))


def _choose_level(live_ratios: np.ndarray) -> float:
    rank = int(MIN_COVERAGE * (len(live_ratios) - 1))
    quantile = np.partition(live_ratios, rank)[rank]
    top = live_ratios[-1 - int(len(live_ratios) * TOP_FRACTION) :].max()
    return float(np.clip(top + TOP_MARGIN, quantile, quantile + MAX_MARGIN))
