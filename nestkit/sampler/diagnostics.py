"""The checks of the default sampler. Each returns a `Diagnostic`, or None if it passes."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..errors import NestkitError
from ..model import Model
from ..numerics.pareto import estimate_pareto_shape
from ..numerics.points import LOG_ZERO
from ..numerics.weights import normalise
from ..priors.cube import CubePrior
from ..results.estimate import Diagnostic
from ..results.record import Record
from .importance.estimate import ImportanceEstimate
from .mode_search.search import ModeSearch
from .nested.state import NestedState
from .nested.step import SENTINEL_LOG_L

NEGLIGIBLE_FRACTION = 0.01  # of Z; it moves ln Z by the default target error
MAX_KOLMOGOROV_STATISTIC = 2.5  # exceeded by 1e-5 of correct runs
RANK_TOLERANCE = 0.02  # a smaller deviation does not matter, however significant
MAX_UNDISCOVERED_FRACTION = 0.025  # of Z; less is added to the error instead
MAX_UNCOVERED_FRACTION = 0.2  # of Z; MCMC does not measure more to within its stated error
MAX_PARETO_SHAPE = 0.7  # Vehtari et al. (2024)
MIN_EFFECTIVE_SIZE = 30  # fewer draws do not determine an error
MIN_DOMINANT_WEIGHT = 8  # in mean weights; smaller ones are harmless whatever their Pareto shape
MAX_DISAGREEMENT = 4.0  # standard errors; exceeded by 6e-5 of correct runs
NESTED_BIAS = 1.0  # in ln Z; correlated live points can cause this much beyond their stated error
MAX_HINT_WEIGHT = 1e3  # noise of a usable size never raises one weight this far
MAX_CUBE_LATENT, MAX_NAMED_LATENT = 7.7, 36.0  # where 1 - u, and u, run out of float64 digits


def check_stall(nested: NestedState) -> Diagnostic | None:
    if not nested.is_stalled or nested.log_remainder < np.log(NEGLIGIBLE_FRACTION):
        return None
    return Diagnostic(
        "stalled",
        "Rejection sampling stalled before it reached the posterior mode: almost no proposal "
        'exceeded the likelihood threshold. Use method="auto" or "slice".',
    )


def check_noisy_hints(log_ratios: np.ndarray) -> Diagnostic | None:
    """`log_ratios` are the log importance weights at the hints, relative to their mean."""
    if (log_ratios < np.log(MAX_HINT_WEIGHT)).all():
        return None
    return Diagnostic(
        "unreached_hint",
        "A hint lies on a mode that the nested run did not reach, and a noisy likelihood cannot be "
        "maximised from there. Sample that mode in a run of its own, with a narrower prior.",
    )


def check_sentinel(record: Record) -> Diagnostic | None:
    """For a constant likelihood. A sentinel is a huge whole number; a computed value is not."""
    log_l = float(record.points.log_l[0])
    if log_l >= SENTINEL_LOG_L or not log_l.is_integer():
        return None
    value = "-inf" if log_l == LOG_ZERO else f"{log_l:g}, apparently a sentinel for -inf,"
    message = (
        f"The log-likelihood was {value} at all of {len(record.points):,} points drawn from the "
        "prior. Check it, narrow the prior to where it is finite, or pass such a point in hints."
    )
    if log_l == LOG_ZERO:
        raise NestkitError(message)
    return Diagnostic("sentinel", message)


def check_insertion_ranks(record: Record) -> Diagnostic | None:
    """For `Run.nested` only: the refined ln Z does not assume uniform live points."""
    ranks = np.sort(record.insertion_ranks)
    n = max(len(ranks), 1)
    deviation = np.abs(ranks - (np.arange(len(ranks)) + 0.5) / n).max(initial=0)
    if deviation < MAX_KOLMOGOROV_STATISTIC / np.sqrt(n) + RANK_TOLERANCE:
        return None
    return Diagnostic(
        "insertion_ranks",
        "The insertion-rank test failed: new live points were not uniform within the likelihood "
        "contour, so the nested estimate may be biased. The refined ln Z does not depend on it.",
    )


def check_lost_mass(record: Record, log_z: float) -> Diagnostic | None:
    """For `Run.nested` only."""
    if log_z - record.log_z < MAX_DISAGREEMENT * record.log_z_error + NEGLIGIBLE_FRACTION:
        return None
    return Diagnostic(
        "lost_modes",
        f"The nested estimate omits about {-np.expm1(record.log_z - log_z):.0%} of the evidence. "
        "The refined ln Z includes it.",
    )


@dataclass(frozen=True, eq=False)
class CheckInputs:
    """What is known once the importance stage has draws."""

    model: Model
    target_error: float
    record: Record | None  # None after a warm start
    search: ModeSearch
    estimate: ImportanceEstimate


def check_undiscovered_modes(inputs: CheckInputs) -> Diagnostic | None:
    fraction = inputs.search.undiscovered_mass
    if inputs.search.is_converged or fraction < max(MAX_UNDISCOVERED_FRACTION, inputs.target_error):
        return None
    return Diagnostic(
        "new_modes",
        f"The mode search was still finding new modes at its limit, the last with {fraction:.0%} "
        "of the evidence, so ln Z is a lower bound. Remove a symmetry of the model, as with an "
        "Ordered prior, or narrow the prior.",
    )


def check_line_scans(inputs: CheckInputs) -> Diagnostic | None:
    if inputs.search.is_resolved:
        return None
    return Diagnostic(
        "rugged",
        "The likelihood has more local maxima along one line than the mode search can resolve, so "
        "a higher mode may be missing. Narrow the prior of the period or frequency, or divide its "
        "range among several runs. If the cause is numerical noise, reduce that.",
    )


def check_uncovered_mass(inputs: CheckInputs) -> Diagnostic | None:
    if (fraction := inputs.estimate.uncovered_mass) < MAX_UNCOVERED_FRACTION:
        return None
    return Diagnostic(
        "uncovered_mass",
        f"MCMC chains found {fraction:.0%} of the posterior where the importance proposal almost "
        "never draws. ln Z includes it, but its error may be too small. Reparameterise the model "
        "to make the posterior less curved.",
    )


def check_heavy_tail(inputs: CheckInputs) -> Diagnostic | None:
    """Large weights matter if the coverage check did not foresee them, and they move ln Z."""
    estimate, weights = inputs.estimate, normalise(inputs.estimate.log_weights)
    tolerance = max(inputs.target_error, estimate.log_z_error / 2)
    is_dominant = weights.max() > max(tolerance, MIN_DOMINANT_WEIGHT / len(weights))
    is_heavy = is_dominant and estimate_pareto_shape(weights) > MAX_PARETO_SHAPE
    is_unforeseen = weights.max() > estimate.uncovered_mass - estimate.unexpected_mass
    is_suspect = (is_heavy and is_unforeseen) or estimate.unexpected_mass > 2 * inputs.target_error
    if estimate.effective_size >= MIN_EFFECTIVE_SIZE and not is_suspect:
        return None
    return Diagnostic(
        "heavy_tail",
        f"The importance weights have a heavy tail (one draw holds {weights.max():.1%} of the "
        "evidence), so ln Z may be too low and its error too small. Reparameterise the model.",
    )


def check_stage_agreement(inputs: CheckInputs) -> Diagnostic | None:
    """The refined ln Z may exceed the nested one by any mass that the live points lost."""
    record, estimate = inputs.record, inputs.estimate
    if record is None:
        return None
    gap, error = record.log_z - estimate.log_z, np.hypot(record.log_z_error, estimate.log_z_error)
    if gap < MAX_DISAGREEMENT * error + NESTED_BIAS:
        return None
    return Diagnostic(
        "stage_disagreement",
        f"The two stages disagree: the refined ln Z is {gap:.2f} below the nested one, whose "
        f"error is {record.log_z_error:.2f}. It may have missed part of the posterior. Increase "
        "live_points, or check with nk.cross_check.",
    )


def check_prior_tail(inputs: CheckInputs) -> Diagnostic | None:
    estimate = inputs.estimate
    return check_latent_range(inputs.model, estimate.points.z, normalise(estimate.log_weights))


def check_latent_range(model: Model, z: np.ndarray, weights: np.ndarray) -> Diagnostic | None:
    is_cube = isinstance(getattr(model.prior, "inner", model.prior), CubePrior)
    is_beyond = (z < -MAX_NAMED_LATENT) | (z > (MAX_CUBE_LATENT if is_cube else MAX_NAMED_LATENT))
    if not is_cube and not model.priors:  # a program's map has no limit if draws lie well past it
        is_beyond &= np.abs(z) < MAX_NAMED_LATENT + 3
    if weights @ is_beyond.any(1) < NEGLIGIBLE_FRACTION:
        return None
    return Diagnostic(
        "prior_tail",
        "The posterior lies further into the prior's tail than floating point can resolve (8 sigma "
        "upward for a transform of the unit cube, 37 for named priors), so ln Z is too low. "
        "Widen or move the prior, or state it as named priors.",
    )


# Run on the final draws, in the order of their warnings.
FINAL_CHECKS: list[Callable[[CheckInputs], Diagnostic | None]] = [
    check_undiscovered_modes,
    check_line_scans,
    check_uncovered_mass,
    check_heavy_tail,
    check_stage_agreement,
    check_prior_tail,
]
