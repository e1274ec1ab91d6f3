"""Weighted tempered Gibbs sampling over models (Zanella & Roberts 2019).

Each move has a rate that makes a continuous-time process reversible, and a visit is weighted by
its expected duration. Rates come from the Bayes factors of all neighbours of a model. A Metropolis
step corrects for rates that are only approximate; with exact rates it accepts every flip.
"""

from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from .family import Family
from .space import ModelSpace

EXPLORATION_RATE = 5.0  # Zanella & Roberts' k: the total rate of flips that the data do not favour
SWAP_PARTNER_COUNT, MIN_SWAP_CORRELATION = 3, 0.7  # weaker pairs mix well by single flips
MAX_LOG_ODDS = 300.0  # keeps rates finite
MAX_APPROXIMATE_ODDS = 20.0  # an overestimated rate traps a chain for that many rejected steps
MIN_RATE_FACTOR, MIN_MEAN_SD = 0.15, 1e-3  # a term that looked settled must still be flipped


class Visit(NamedTuple):
    """One state of each chain. `inclusion` is already multiplied by `durations`."""

    packed_models: np.ndarray
    log_posteriors: np.ndarray
    durations: np.ndarray
    inclusion: np.ndarray


@dataclass
class Chains:
    """`inclusion` is each free term's probability given the others, as the family estimates it."""

    models: np.ndarray
    log_posteriors: np.ndarray
    rates: np.ndarray
    inclusion: np.ndarray

    def copy_rows(self, rows: np.ndarray, source: Chains, source_rows: np.ndarray) -> None:
        for field in fields(self):
            getattr(self, field.name)[rows] = getattr(source, field.name)[source_rows]


class Kernel:
    """Move i flips the terms `moves[i]`: one free term, or a correlated pair that is swapped."""

    def __init__(self, family: Family, space: ModelSpace) -> None:
        self.family, self.space = family, space
        self.pairs, self.swap_rates = _find_swap_pairs(space)
        self.moves = np.vstack([np.column_stack([space.free_terms] * 2), self.pairs])
        self.rate_factors = np.ones(len(self.moves))

    def adapt_rates(self, inclusion_sds: np.ndarray) -> None:
        """Favour the terms whose conditional probabilities vary, since they have the errors."""
        factors = np.zeros(len(self.space.always))
        factors[self.space.free_terms] = inclusion_sds / max(inclusion_sds.mean(), MIN_MEAN_SD)
        self.rate_factors = factors[self.moves].max(1) + MIN_RATE_FACTOR

    def compute_log_odds(self, models: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the log posteriors, and the log odds of flipping each free term."""
        space = self.space
        log_factors, changes = self.family.evaluate_neighbours(models)
        log_priors = space.compute_log_priors(models)
        log_odds = changes[:, space.free_terms] + space.compute_flipped_log_priors(models)
        log_odds -= np.where(np.isfinite(log_priors), log_priors, 0)[:, None]
        return log_factors + log_priors, log_odds

    def evaluate_models(self, models: np.ndarray) -> Chains:
        log_posteriors, log_odds = self.compute_log_odds(models)
        is_included = models[:, self.space.free_terms]
        odds = np.exp(np.minimum(log_odds, MAX_LOG_ODDS))
        inclusion = np.where(is_included, 1, odds) / (1 + odds)
        if not self.family.is_exact:
            odds = np.minimum(odds, MAX_APPROXIMATE_ODDS)
        flip_rates = (inclusion + EXPLORATION_RATE / odds.shape[1]) * (1 + odds)
        can_swap = models[:, self.pairs[:, 0]] != models[:, self.pairs[:, 1]]
        rates = np.hstack([flip_rates, can_swap * self.swap_rates]) * self.rate_factors
        return Chains(models, log_posteriors, rates, inclusion)

    def advance_chains(self, chains: Chains, rng: np.random.Generator) -> Visit:
        """Move every chain in place, and return the visit that it has finished."""
        rows, cumulative = np.arange(len(chains.models)), chains.rates.cumsum(1)
        moves = (cumulative < rng.random((len(rows), 1)) * cumulative[:, -1:]).sum(1)
        models = chains.models.copy()
        models[rows[:, None], self.moves[moves]] ^= True
        proposed = self.evaluate_models(models)
        log_odds = proposed.log_posteriors - chains.log_posteriors
        durations = 1 / cumulative[:, -1]
        visit = Visit(
            np.packbits(chains.models, 1),
            chains.log_posteriors.copy(),
            durations,
            durations[:, None] * chains.inclusion,
        )
        # A proposed flip reveals the error in that term's estimated probability. Dividing it by
        # the flip's rate removes the bias of the estimates, and adds little variance.
        (flipped,) = np.nonzero(moves < len(self.space.free_terms))
        entries = flipped, moves[flipped]
        signs = np.where(models[flipped, self.space.free_terms[moves[flipped]]], 1, -1)
        errors = expit(signs * log_odds[flipped]) - chains.inclusion[entries]
        visit.inclusion[entries] += errors / chains.rates[entries]
        log_ratios = log_odds + np.log(proposed.rates[rows, moves] / chains.rates[rows, moves])
        is_accepted = log_ratios > -rng.standard_exponential(len(rows))
        chains.copy_rows(is_accepted, proposed, is_accepted)
        return visit


def _find_swap_pairs(space: ModelSpace) -> tuple[np.ndarray, np.ndarray]:
    """Return the pairs of free terms that could replace each other, and the rate of each swap."""
    design, free = space.design, space.free_terms
    starts = design.widths.cumsum() - design.widths
    correlations = np.abs(design.gram[:-1, :-1])
    for axis in (0, 1):
        correlations = np.maximum.reduceat(correlations, starts, axis).take(free, axis)
    np.fill_diagonal(correlations, 0)
    partners = np.argsort(-correlations, axis=1)[:, :SWAP_PARTNER_COUNT]
    pairs = np.column_stack([np.arange(len(free)).repeat(partners.shape[1]), partners.ravel()])
    pairs = np.unique(np.sort(pairs), axis=0)
    pairs = pairs[correlations[*pairs.T] > MIN_SWAP_CORRELATION]
    return free[pairs], correlations[*pairs.T] ** 4 / SWAP_PARTNER_COUNT
