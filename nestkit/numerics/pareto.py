"""The tail index of importance weights."""

import numpy as np


def estimate_pareto_shape(weights: np.ndarray) -> float:
    """The generalised Pareto shape k of the largest weights (Zhang & Stephens 2009).

    Below 0.5 the weights have a variance; above 0.7 their mean converges too slowly to be of use
    (Vehtari et al. 2024).
    """
    n = int(min(len(weights) / 5, 3 * np.sqrt(len(weights))))
    largest = np.sort(np.partition(weights, -n - 1)[-n - 1 :])
    excess = largest[1:] - largest[0]
    if n < 5 or excess[n // 4] <= 0:
        return 0.0
    m = 30 + int(np.sqrt(n))
    thetas = 1 / excess[-1] + (1 - np.sqrt(m / (np.arange(m) + 0.5))) / (3 * excess[n // 4])
    shapes = np.log1p(-thetas[:, None] * excess).mean(1)
    log_likelihoods = n * (np.log(-thetas / shapes) - shapes - 1)
    theta = np.average(thetas, weights=np.exp(log_likelihoods - log_likelihoods.max()))
    return float(np.log1p(-theta * excess).mean())
