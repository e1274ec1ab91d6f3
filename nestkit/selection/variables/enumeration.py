"""The posterior over models, by summing over all of them."""

import numpy as np

from ...numerics.weights import resample
from .family import Family
from .space import BEST_MODEL_COUNT, ModelPosterior, ModelSpace


def enumerate_posterior(
    family: Family, space: ModelSpace, rng: np.random.Generator
) -> ModelPosterior:
    weights = family.enumerate_models(space)
    weights += space.enumerate_log_priors()
    best_codes = np.argpartition(-weights, min(BEST_MODEL_COUNT, len(weights)) - 1)
    best_codes = best_codes[:BEST_MODEL_COUNT].copy()
    best_codes = best_codes[np.isfinite(weights[best_codes])]
    log_maximum = weights.max()
    weights -= log_maximum
    np.exp(weights, out=weights)
    drawn_codes = resample(weights, space.draw_count, rng)
    inclusion = np.empty(len(space.free_terms))
    for bit in reversed(range(len(inclusion))):
        without_term, with_term = weights.reshape(2, -1)
        inclusion[bit], weights = with_term.sum(), without_term + with_term
    return ModelPosterior(
        method=f"enumeration of {2 ** len(inclusion):,} models",
        inclusion=inclusion / weights[0],
        inclusion_errors=np.zeros(len(inclusion)),
        log_normaliser=float(log_maximum + np.log(weights[0])),
        log_normaliser_error=0.0,
        best_models=space.decode_models(best_codes),
        model_draws=space.decode_models(drawn_codes),
    )
