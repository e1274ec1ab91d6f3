"""A likelihood written in JAX: which of two logistic regressions fits? It needs `jax`."""

import jax
import numpy as np
from scipy import stats

import nestkit as nk

# Simulated: of eight predictors, only the first three matter.
rng = np.random.default_rng(1)
predictors = rng.normal(size=(500, 8))
signs = np.sign(predictors[:, :3] @ [1.0, -0.7, 0.5] + rng.logistic(size=500))


def build_logistic_regression(column_count):
    design = signs[:, None] * predictors[:, :column_count]

    def compute_log_likelihood(p):  # of one point; nestkit batches, compiles and differentiates it
        return jax.nn.log_sigmoid(design @ p["slopes"]).sum()

    priors = {"slopes": nk.priors.IID(stats.norm(0, 1), column_count)}
    return nk.Model(compute_log_likelihood, priors, gradient="jax")


runs = {f"{n} predictors": nk.sample(build_logistic_regression(n), seed=1) for n in (3, 8)}
print(nk.compare(runs))
