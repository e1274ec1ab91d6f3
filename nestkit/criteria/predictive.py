"""Criteria from the whole posterior: a run, an exact posterior, or a dict of MCMC draws."""

from contextlib import suppress
from warnings import catch_warnings

import numpy as np

from ..errors import NestkitError
from ..estimators.chains import Draws, read_theta
from ..estimators.context import EstimatorContext, check_model, get_inherited_warnings
from ..estimators.draws import MIN_WEIGHT
from ..model import Model
from ..numerics.weights import compute_effective_size, log_sum_exp, normalise, resample
from ..results.estimate import Diagnostic
from ..results.posterior import Posterior
from ..results.run import Run
from .criterion import Criterion, check_pointwise
from .penalised import count_observations

MAX_DRAWS, MIN_DRAWS = 20_000, 1000
MAX_TERMS = 2 * 10**7  # draws times observations; more observations get fewer draws
MAX_OBSERVATIONS = 250_000
MAX_VARIANCE, MAX_PARETO_K = 0.4, 0.7  # Vehtari, Gelman & Gabry 2017
MIN_ESS_FRACTION = 0.1  # unsmoothed weights are accepted if they keep this of the effective size
MIN_MAIN_MODE_FRACTION = 0.9  # with less, the posterior mean may lie between modes


def dic(model: Model, posterior: Posterior | Draws) -> Criterion:
    """The deviance information criterion: the mean deviance plus p_D.

    p_D is the mean deviance less the deviance at the posterior mean, so it depends on the scale
    on which the parameters are stated.
    """
    theta, weights, warnings = _read_draws(model, posterior, "DIC", MAX_DRAWS)
    if model.discrete.any():
        raise NestkitError("DIC needs the posterior mean, which a discrete parameter cannot take.")
    blocks = np.array_split(theta, 1 + len(theta) // 1024)
    mean_log_l = weights @ np.concatenate([model.compute_log_likelihood(block) for block in blocks])
    centre = model.complete_theta((weights @ theta[:, model.free])[None])
    effective = 2 * float(model.compute_log_likelihood(centre)[0] - mean_log_l)
    if effective < -1e-6 or (
        isinstance(posterior, Run) and posterior.modes[0].fraction < MIN_MAIN_MODE_FRACTION
    ):
        message = "The posterior mean does not represent this posterior. Use LOO or WAIC."
        warnings.append(Diagnostic("unrepresentative_mean", message))
    return Criterion("DIC", float(effective - 2 * mean_log_l), effective, tuple(warnings))


def waic(model: Model, posterior: Posterior | Draws) -> Criterion:
    """Watanabe's criterion, with the posterior variance of each ln likelihood as its penalty."""
    terms, weights, warnings = _compute_terms(model, posterior, "WAIC")
    variances = np.array([weights @ np.square(row - weights @ row) for row in terms])
    if count := np.count_nonzero(variances > MAX_VARIANCE):
        message = (
            f"The ln likelihood of {count} of the observations has a posterior variance above "
            f"{MAX_VARIANCE}. Use LOO."
        )
        warnings.append(Diagnostic("high_variance", message))
    pointwise = -2 * (_compute_log_means(terms, weights) - variances)
    return Criterion(
        "WAIC", float(pointwise.sum()), float(variances.sum()), tuple(warnings), pointwise
    )


def loo(model: Model, posterior: Posterior | Draws) -> Criterion:
    """Leave-one-out cross-validation by Pareto-smoothed importance sampling."""
    terms, weights, warnings = _compute_terms(model, posterior, "LOO")
    log_weights = np.log(weights)
    elpd, shapes = np.array([_estimate_loo_term(row, log_weights) for row in terms]).T
    # The draws' own weights can mimic a heavy tail, so a high k is refitted to resampled draws.
    effective_size = round(compute_effective_size(weights))
    rows = _resample_rows(weights, effective_size)
    # Few draws cannot support a heavy tail (Vehtari et al. 2024).
    max_k = min(1 - 1 / np.log10(max(effective_size, 10)), MAX_PARETO_K)
    for i in np.flatnonzero(shapes > max_k):
        elpd[i], shapes[i] = _estimate_loo_term(terms[i, rows], np.zeros(len(rows)))
    if len(indices := np.flatnonzero(shapes > max_k)):
        message = (
            f"Pareto k is above {max_k:.2f}, the limit for {effective_size:,} draws, for "
            f"{len(indices)} of the observations, first at index {indices[0]}. They are too "
            "influential: use more draws if k is below 0.7, refit without them one at a time, or "
            "integrate out their own parameters."
        )
        warnings.append(Diagnostic("high_pareto_k", message))
    effective = float((_compute_log_means(terms, weights) - elpd).sum())
    return Criterion("LOO", -2 * float(elpd.sum()), effective, tuple(warnings), -2 * elpd, shapes)


def _estimate_loo_term(log_l: np.ndarray, log_weights: np.ndarray) -> tuple[float, float]:
    """Return one observation's ln predictive density given the others, and its Pareto k."""
    from arviz_stats.base import array_stats

    ratios = log_weights - log_l
    with suppress(ValueError, IndexError), catch_warnings(action="ignore"):
        smoothed, shape = array_stats.psislw(-ratios)  # it negates what it is given
        if np.isfinite(shape) and not np.isnan(smoothed).any():
            return log_sum_exp(smoothed + log_l), float(shape)
    # A tail that is short or full of ties has no fit. Raw weights suffice if they are even.
    ess_fraction = compute_effective_size(normalise(ratios)) / compute_effective_size(
        normalise(log_weights)
    )
    return log_sum_exp(log_weights) - log_sum_exp(
        ratios
    ), 0.0 if ess_fraction > MIN_ESS_FRACTION else np.inf


def _compute_log_means(terms: np.ndarray, weights: np.ndarray) -> np.ndarray:
    log_weights = np.log(weights)
    return np.array([log_sum_exp(row + log_weights) for row in terms])


def _compute_terms(
    model: Model, posterior: Posterior | Draws, name: str
) -> tuple[np.ndarray, np.ndarray, list[Diagnostic]]:
    """Return ln likelihoods as (observations, draws), the draws' weights, and any warnings."""
    check_pointwise(check_model(model, name), name)
    n = count_observations(model, None, name)
    if n > MAX_OBSERVATIONS:
        raise NestkitError(
            f"{name} takes at most {MAX_OBSERVATIONS:,} observations, and there are {n:,}. With "
            "so many, TIC gives nearly the same value."
        )
    max_count = int(np.clip(MAX_TERMS // n, MIN_DRAWS, MAX_DRAWS))
    theta, weights, warnings = _read_draws(model, posterior, name, max_count)
    terms, step = np.empty((n, len(theta))), 1 + 2**18 // n
    for start in range(0, len(theta), step):
        terms[:, start : start + step] = model.compute_pointwise_terms(
            theta[start : start + step]
        ).T
    if not np.isfinite([terms.min(), terms.max()]).all():
        raise NestkitError("The ln likelihood is not finite at some draws. Are they this model's?")
    return terms, weights, warnings


def _read_draws(
    model: Model, posterior: Posterior | Draws, name: str, max_count: int
) -> tuple[np.ndarray, np.ndarray, list[Diagnostic]]:
    """Return at most `max_count` rows of parameters, their weights, and any warnings."""
    context, warnings = EstimatorContext(model, name, 0), []
    if isinstance(posterior, Run):
        warnings = get_inherited_warnings(context.get_pilot_run(posterior))
    if isinstance(posterior, Posterior):
        if posterior.names != model.names:
            raise NestkitError(f"The draws are of {posterior.names}, not of {model.names}.")
        theta, weights = posterior.samples, posterior.weights
    else:
        theta = (
            read_theta(model, posterior) if model.ndim else model.complete_theta(np.empty((1, 0)))
        )
        weights = normalise(np.zeros(len(theta)))
    if np.count_nonzero(weights > MIN_WEIGHT) > max_count:
        theta, weights = (
            theta[_resample_rows(weights, max_count)],
            np.full(max_count, 1 / max_count),
        )
    return theta[weights > MIN_WEIGHT], weights[weights > MIN_WEIGHT], warnings


def _resample_rows(weights: np.ndarray, n: int) -> np.ndarray:
    """Resample `n` rows. The shuffle keeps the systematic steps from aliasing with a pattern."""
    rng = np.random.default_rng(0)
    order = rng.permutation(len(weights))
    return order[resample(weights[order], n, rng)]
