"""The posterior over models from parallel chains, with errors from the scatter between them."""

import numpy as np

from ...numerics.weights import log_sum_exp, resample
from .family import Family
from .kernel import Chains, Kernel, Visit
from .space import BEST_MODEL_COUNT, ModelPosterior, ModelSpace

CHAIN_COUNT = 32  # their scatter gives each error to about 13%
MIN_ROUND_STEPS = 100  # per chain
ROUND_GROWTH = 1.25  # of the step count between checks; frequent checks would bias the error low
BURN_IN_STEPS_PER_TERM = 4  # per term in the current models, each of which takes a step to add
RESTART_SD_COUNT, MIN_RESTART_GAP = 6.0, 10.0  # in log posterior, below the best chain's mean
MAX_ELIMINATION_COLUMNS = 1_000  # backward elimination costs the cube of the column count
ELIMINATION_FRACTION = 0.2  # of the unsupported terms, dropped at once
MAX_RECORDED_STEPS = 1_024  # per chain
DEFAULT_BUDGET = 3e7  # of `Family.search_cost`: with the final draws, under a minute
IMPORTANCE_DRAW_COUNT = 2_048  # for the normaliser of a diffuse posterior
MAX_RECAPTURE_ERROR = 0.05  # on the log normaliser; above it, importance sampling is tried too


class _History:
    """Each chain's weighted sums, and a random subset of the steps.

    A regular subset would be biased, because a flip changes the parity of a model's size.
    """

    def __init__(self, term_count: int) -> None:
        self.step_count, self.recorded_fraction = 0, 1.0
        self.durations, self.inclusion = np.zeros(CHAIN_COUNT), np.zeros((CHAIN_COUNT, term_count))
        self.steps: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []

    def record_step(self, visit: Visit, rng: np.random.Generator) -> None:
        self.step_count += 1
        self.durations += visit.durations
        self.inclusion += visit.inclusion
        if rng.random() < self.recorded_fraction:
            self.steps.append(visit[:3])
        if len(self.steps) > MAX_RECORDED_STEPS:
            self.steps = [step for step in self.steps if rng.random() < 0.5]
            self.recorded_fraction /= 2

    def stack_steps(self) -> list[np.ndarray]:
        """Return the packed models, log posteriors and durations, as (chains, steps, ...)."""
        return [np.stack(part, 1) for part in zip(*self.steps)]


def sample_posterior(
    family: Family,
    space: ModelSpace,
    target_error: float,
    max_steps: int | None,
    rng: np.random.Generator,
) -> ModelPosterior:
    kernel = Kernel(family, space)
    chains = _burn_in_chains(kernel, rng)
    history, errors = _History(len(space.free_terms)), np.array([np.inf])
    next_check, is_exhausted = 2 * _count_burn_in_steps(chains), False
    while errors.max() > target_error and not is_exhausted:
        history.record_step(kernel.advance_chains(chains, rng), rng)
        step_count = CHAIN_COUNT * history.step_count
        is_exhausted = history.step_count >= MIN_ROUND_STEPS and (
            step_count >= max_steps if max_steps else family.search_cost > DEFAULT_BUDGET
        )
        if is_exhausted or history.step_count >= next_check:
            inclusion, errors = _estimate_ratio(history.inclusion, history.durations)
            next_check = int(ROUND_GROWTH * next_check)
    draw_count = min(space.draw_count, step_count)  # each drawn model is fitted again
    packed, log_posteriors, durations = history.stack_steps()
    packed = packed.reshape(-1, packed.shape[2])

    def unpack_models(rows: np.ndarray) -> np.ndarray:
        return np.unpackbits(packed[rows], 1, len(space.always)).astype(bool)

    keys = packed.view(f"V{packed.shape[1]}").ravel()
    _, first_rows, identities = np.unique(keys, return_index=True, return_inverse=True)
    distinct_log_posteriors = log_posteriors.ravel()[first_rows]
    log_normaliser = _estimate_normaliser_by_recapture(
        identities.reshape(durations.shape), distinct_log_posteriors, durations
    )
    if log_normaliser[1] > MAX_RECAPTURE_ERROR:
        sampled = _estimate_normaliser_by_importance(family, space, inclusion, rng)
        log_normaliser = min(log_normaliser, sampled, key=lambda estimate: estimate[1])
    best_models = unpack_models(first_rows[np.argsort(-distinct_log_posteriors)[:BEST_MODEL_COUNT]])
    return ModelPosterior(
        f"MCMC of {step_count:,} steps",
        inclusion.clip(0, 1),
        errors,
        *log_normaliser,
        best_models=_improve_best_models(kernel, best_models),
        model_draws=unpack_models(resample(durations.ravel(), draw_count, rng)),
    )


def _count_burn_in_steps(chains: Chains) -> int:
    return MIN_ROUND_STEPS + BURN_IN_STEPS_PER_TERM * int(chains.models.sum(1).max())


def _burn_in_chains(kernel: Kernel, rng: np.random.Generator) -> Chains:
    """Start from both ends, since terms that matter only together are found only from the top.

    Chains that stay in a negligible mode are then restarted from the others, and the rates adapted.
    """
    space = kernel.space
    models = np.tile(space.always, (CHAIN_COUNT, 1))
    if space.design.column_count <= min(space.max_size, MAX_ELIMINATION_COLUMNS):
        models[::2] = _eliminate_terms(kernel)
    chains, step_count = kernel.evaluate_models(models), 0
    while step_count < _count_burn_in_steps(chains):
        history = _History(len(space.free_terms))
        for _ in range(MIN_ROUND_STEPS):
            history.record_step(kernel.advance_chains(chains, rng), rng)
        step_count += MIN_ROUND_STEPS
    _, log_posteriors, durations = history.stack_steps()
    means = np.average(log_posteriors, 1, durations)
    sd = np.sqrt(np.median(np.average((log_posteriors - means[:, None]) ** 2, 1, durations)))
    is_stuck = means < means.max() - max(MIN_RESTART_GAP, RESTART_SD_COUNT * sd)
    chains.copy_rows(is_stuck, chains, rng.choice(np.flatnonzero(~is_stuck), is_stuck.sum()))
    moments = np.zeros((3, len(space.free_terms)))
    for _ in range(_count_burn_in_steps(chains) if is_stuck.any() else MIN_ROUND_STEPS):
        powers = chains.inclusion ** np.arange(3)[:, None, None]
        moments += kernel.advance_chains(chains, rng).durations @ powers
    variances = moments[2] / moments[0] - (moments[1] / moments[0]) ** 2
    kernel.adapt_rates(np.sqrt(np.abs(variances)))
    return kernel.evaluate_models(chains.models)


def _eliminate_terms(kernel: Kernel) -> np.ndarray:
    """Return the model that backward elimination reaches from the full one.

    The model prior is ignored, since the beta-binomial one has a mode at the full model.
    """
    model, free = np.ones_like(kernel.space.always), kernel.space.free_terms
    while True:
        changes = np.where(model, kernel.family.evaluate_neighbours(model[None])[1][0], 0)[free]
        if not (count := int(np.ceil(ELIMINATION_FRACTION * (changes > 0).sum()))):
            return model
        model[free[np.argsort(-changes)[:count]]] = False


def _improve_best_models(kernel: Kernel, models: np.ndarray) -> np.ndarray:
    """Add the best model's neighbours until it is a local maximum, which no chain need visit."""
    family, space = kernel.family, kernel.space
    while True:
        best = models[0]
        terms = np.argsort(-kernel.compute_log_odds(best[None])[1][0])[:BEST_MODEL_COUNT]
        neighbours = best ^ (np.arange(len(best)) == space.free_terms[terms, None])
        models = np.unique(np.vstack([models, neighbours]), axis=0)
        log_posteriors = family.compute_log_bayes_factors(models) + space.compute_log_priors(models)
        order = np.argsort(-log_posteriors, kind="stable")[:BEST_MODEL_COUNT]
        models = models[order[np.isfinite(log_posteriors[order])]]
        if (models[0] == best).all():
            return models


def _estimate_ratio(sums: np.ndarray, durations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the weighted mean over chains, which are on the first axis, and its error."""
    mean = sums.sum(0) / durations.sum()
    deviations = (sums - durations[:, None] * mean) / durations.mean()
    return mean, deviations.std(0, ddof=1) / np.sqrt(len(sums))


def _estimate_normaliser_by_recapture(
    identities: np.ndarray, log_posteriors: np.ndarray, durations: np.ndarray
) -> tuple[float, float]:
    """Return the log normaliser and its error, after George & McCulloch (1997).

    It is the summed posterior of the models that half of the chains visited, over the fraction of
    time that the other half spend in them.
    """
    half = CHAIN_COUNT // 2
    captured = np.unique(identities[:half])
    recaptured = (np.isin(identities[half:], captured) * durations[half:]).sum(1, keepdims=True)
    (fraction,), (error,) = _estimate_ratio(recaptured, durations[half:].sum(1))
    if not fraction:
        return np.nan, np.inf
    return log_sum_exp(log_posteriors[captured]) - np.log(fraction), error / fraction


def _estimate_normaliser_by_importance(
    family: Family, space: ModelSpace, inclusion: np.ndarray, rng: np.random.Generator
) -> tuple[float, float]:
    """Return the same from models whose terms are drawn independently, at their `inclusion`."""
    inclusion = np.clip(inclusion, 0.1 / len(inclusion), 1 - 0.1 / len(inclusion))
    free = rng.random((IMPORTANCE_DRAW_COUNT, len(inclusion))) < inclusion
    models = np.tile(space.always, (len(free), 1))
    models[:, space.free_terms] = free
    log_weights = family.compute_log_bayes_factors(models) + space.compute_log_priors(models)
    log_weights -= np.log(np.where(free, inclusion, 1 - inclusion)).sum(1)
    log_mean = log_sum_exp(log_weights) - np.log(len(free))
    return log_mean, np.exp(log_weights - log_mean).std() / np.sqrt(len(free))
