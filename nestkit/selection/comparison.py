"""Posterior model probabilities, Bayes factors and odds, with errors propagated from ln Z."""

import math
import textwrap
from bisect import bisect_right
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np

from ..errors import NestkitError
from ..model.data_id import known_to_differ, remove_element_labels
from ..numerics.weights import log_sum_exp
from ..results.estimate import Estimate
from ..results.formatting import format_exponential
from ..results.table import Table, Tabular

JEFFREYS_GRADES = ("not worth more than a bare mention", "substantial", "strong", "decisive")
LOG_GRADE_BOUNDARIES = tuple(map(math.log, (3.2, 10, 100)))
VERDICT_ERROR_COUNT = 2  # a boundary within this many standard errors is reported


@dataclass(frozen=True, repr=False)
class Odds:
    """A Bayes factor, or prior or posterior odds, of model `a` to model `b`.

    `bound` is +1 if the true value is at least this, -1 if at most, and None if it could be either.
    """

    a: str
    b: str
    log_value: float
    log_error: float
    reliable: bool = True
    bound: int | None = 0

    @property
    def value(self) -> float:
        """The ratio itself; infinity on overflow and zero on underflow."""
        with np.errstate(over="ignore"):
            return float(np.exp(self.log_value))

    def __float__(self) -> float:
        return self.value

    @property
    def favours(self) -> str:
        return self.a if self.log_value >= 0 else self.b

    @property
    def straddles(self) -> bool:
        """Whether a boundary of Jeffreys' scale lies within two standard errors."""
        return self._get_grade_index(-VERDICT_ERROR_COUNT) != self._get_grade_index(
            VERDICT_ERROR_COUNT
        )

    @property
    def verdict(self) -> str:
        """The strength on Jeffreys' scale of the support for the model that it `favours`."""
        if self.bound is None or self.bound * self.log_value < 0:
            return "undetermined, as a ln Z is only a lower bound"
        text = JEFFREYS_GRADES[self._get_grade_index(0)]
        if self.straddles:
            low, high = (
                JEFFREYS_GRADES[self._get_grade_index(k)]
                for k in (-VERDICT_ERROR_COUNT, VERDICT_ERROR_COUNT)
            )
            text += f", but the error straddles a boundary ({low} to {high})"
            if (
                abs(self.log_value) - VERDICT_ERROR_COUNT * self.log_error
                < -LOG_GRADE_BOUNDARIES[0]
            ):
                text += " and the other model may be the better"
        if self.bound:
            text = f"at least {text}, from a lower bound"
        return text if self.reliable else f"{text}; NOT RELIABLE"

    def _get_grade_index(self, error_count: int) -> int:
        log_strength = abs(self.log_value) + error_count * self.log_error
        return bisect_right(LOG_GRADE_BOUNDARIES, log_strength)

    def __repr__(self) -> str:
        return (
            f"{self.a} : {self.b} = {format_exponential(self.log_value)} "
            f"(ln = {self.log_value:.3f} ± {self.log_error:.3f}). "
            f"Support for {self.favours}: {self.verdict}."
        )


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Tabular):
    """The result of `compare`. `prior` holds the normalised prior weights."""

    results: Mapping[str, Estimate]
    prior: Mapping[str, float]

    @cached_property
    def _log_joint(self) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.array([r.log_z + np.log(self.prior[k]) for k, r in self.results.items()])

    @cached_property
    def _log_z_errors(self) -> np.ndarray:
        # The cap lets an infinite error be multiplied by a probability of zero.
        return np.fmin([result.log_z_error for result in self.results.values()], 1e100)

    @property
    def log_z(self) -> float:
        """The evidence of the mixed model, ln Σ π(M) Z."""
        return log_sum_exp(self._log_joint)

    @property
    def log_z_error(self) -> float:
        return float(np.linalg.norm(self._log_z_errors * list(self.probabilities.values())))

    @cached_property
    def log_probabilities(self) -> dict[str, float]:
        shifted = self._log_joint - self._log_joint.max()
        return dict(zip(self.results, (shifted - log_sum_exp(shifted)).tolist()))

    @cached_property
    def log_probability_errors(self) -> dict[str, float]:
        p = np.array(list(self.probabilities.values()))
        own_errors = _sum_others(p) * self._log_z_errors
        variances = own_errors**2 + _sum_others((p * self._log_z_errors) ** 2)
        return dict(zip(self.results, np.sqrt(variances).tolist()))

    @cached_property
    def probabilities(self) -> dict[str, float]:
        return {name: math.exp(value) for name, value in self.log_probabilities.items()}

    @cached_property
    def probability_errors(self) -> dict[str, float]:
        """To first order in the errors of ln Z, which are taken to be independent."""
        errors = self.log_probability_errors
        return {name: min(p * errors[name], 0.5) for name, p in self.probabilities.items()}

    @cached_property
    def ranking(self) -> list[str]:
        """The names, most probable first."""
        return sorted(self.results, key=lambda name: -self.log_probabilities[name])

    @property
    def best(self) -> str:
        return self.ranking[0]

    @property
    def warnings(self) -> tuple[str, ...]:
        messages = []
        for name, result in self.results.items():
            if not result.reliable:
                messages.append(f"The ln Z of {name} is not reliable. {' '.join(result.warnings)}")
            if result.kind == "lower bound":
                messages.append(f"The ln Z of {name} is only a lower bound, so it may rank higher.")
        return tuple(messages)

    @property
    def reliable(self) -> bool:
        return not self.warnings

    def bayes_factor(self, a: str, b: str) -> Odds:
        """Z(a) / Z(b)."""
        return self._compute_odds(a, b, 0.0)

    def prior_odds(self, a: str, b: str) -> Odds:
        self._check_names(a, b)
        with np.errstate(divide="ignore", invalid="ignore"):
            return Odds(a, b, float(np.log(self.prior[a]) - np.log(self.prior[b])), 0.0)

    def posterior_odds(self, a: str, b: str) -> Odds:
        """The prior odds times the Bayes factor."""
        return self._compute_odds(a, b, self.prior_odds(a, b).log_value)

    def _compute_odds(self, a: str, b: str, log_prior_odds: float) -> Odds:
        self._check_names(a, b)
        if a == b:
            return Odds(a, b, 0.0, 0.0)
        numerator, denominator = self.results[a], self.results[b]
        log_value = numerator.log_z - denominator.log_z + log_prior_odds
        if math.isnan(log_value):
            raise NestkitError(f"{a!r} and {b!r} both have probability zero, so they have no odds.")
        a_is_bound, b_is_bound = (r.kind == "lower bound" for r in (numerator, denominator))
        error = math.hypot(numerator.log_z_error, denominator.log_z_error)
        bound = None if a_is_bound and b_is_bound else a_is_bound - b_is_bound
        return Odds(a, b, log_value, error, numerator.reliable and denominator.reliable, bound)

    def _check_names(self, *names: str) -> None:
        for name in names:
            if name not in self.results:
                raise NestkitError(f"{name!r} is not among the models {list(self.results)}.")

    def format_probability(self, name: str) -> str:
        """Format the probability with the significant digits that its error supports."""
        value, error = self.probabilities[name], self.probability_errors[name]
        if not error:
            return format_exponential(self.log_probabilities[name])
        digits = math.floor(math.log10(value)) - math.floor(math.log10(error)) + 1
        return f"{value:#.{min(max(digits, 2), 4)}g} ± {error:.1g}"

    def table(self) -> Table:
        rows = {}
        for name in self.ranking:
            result, odds = self.results[name], self.bayes_factor(name, self.best)
            sign = "≥ " if result.kind == "lower bound" else ""
            rows[str(name)] = {
                "ln Z": f"{sign}{result.log_z:.3f} ± {result.log_z_error:.3f}",
                "prior": f"{self.prior[name]:.3g}",
                "probability": self.format_probability(name),
                "ln B to best": f"{odds.log_value:.3f} ± {odds.log_error:.3f}",
            }
        lines = [f"Most probable: {self.best}."]
        lines += [f"Bayes factor {self.bayes_factor(self.best, b)}" for b in self.ranking[1:2]]
        lines += [f"Warning: {warning}" for warning in self.warnings]
        return Table(rows, "model", [textwrap.fill(s, 96, subsequent_indent="  ") for s in lines])


def compare(results: Mapping[str, Any], prior: Mapping[str, float] | None = None) -> Comparison:
    """Compute the posterior probabilities of competing models of the same data.

    `results` maps a name to an estimate or a `(log_z, error)` pair. `prior` maps it to a weight;
    the weights are equal by default and need not sum to one.
    """
    if not isinstance(results, Mapping) or not results:
        raise NestkitError("compare needs a dict that maps each model's name to its result.")
    estimates = {name: _convert_estimate(name, result) for name, result in results.items()}
    if duplicates := [text for text, count in Counter(map(str, results)).items() if count > 1]:
        raise NestkitError(f"Two models would both be printed as {duplicates[0]!r}. Rename one.")
    names_by_data_id = {remove_element_labels(e.data_id): name for name, e in estimates.items()}
    for a, b in combinations(names_by_data_id, 2):
        if known_to_differ(a, b):
            raise NestkitError(
                f"{names_by_data_id[a]!r} and {names_by_data_id[b]!r} are results for different "
                "data (their data_id differs). Evidences can be compared only for the same data."
            )
    comparison = Comparison(estimates, _normalise_prior(list(estimates), prior))
    if comparison.log_z == -math.inf:
        raise NestkitError("Every model has zero evidence or zero prior weight.")
    return comparison


def _sum_others(values: np.ndarray) -> np.ndarray:
    """Return the sum of all other elements for each one. `sum() - values` would cancel."""
    padded = np.pad(values, 1)
    return padded.cumsum()[:-2] + padded[::-1].cumsum()[::-1][2:]


def _convert_estimate(name: str, result: Any) -> Estimate:
    if not isinstance(result, Estimate):
        try:
            log_z, error = np.asarray(result, float).tolist()
            result = Estimate(log_z=float(log_z), log_z_error=float(error), method="given")
        except TypeError, ValueError:
            raise NestkitError(
                f"The result for {name!r} must be a run, an estimate or a (log_z, error) pair, "
                f"not {result!r:.60}."
            ) from None
    # An interrupted run may report an infinite error.
    has_valid_error = 0 <= result.log_z_error < math.inf or not result.reliable
    if not (result.log_z < math.inf and has_valid_error):
        raise NestkitError(
            f"The result for {name!r} has ln Z = {result.log_z} ± {result.log_z_error}. ln Z "
            "cannot be NaN or +inf, and its error must be finite and not negative."
        )
    return result


def _normalise_prior(names: list[str], prior: Mapping[str, float] | None) -> dict[str, float]:
    if prior is None:
        return dict.fromkeys(names, 1 / len(names))
    if not isinstance(prior, Mapping) or set(prior) != set(names):
        raise NestkitError(f"prior must map each of {names} to a weight; got {prior!r}.")
    try:
        weights = np.array([float(prior[name]) for name in names])
    except TypeError, ValueError:
        weights = np.array([math.nan])
    if not ((weights >= 0).all() and 0 < weights.sum() < math.inf):
        raise NestkitError(f"Prior weights must be finite, not negative, not all zero: {prior!r}.")
    return dict(zip(names, (weights / weights.sum()).tolist()))
