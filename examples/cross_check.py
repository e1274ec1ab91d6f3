"""Check one evidence by every method, on a posterior with two modes.

A detector sees only the square of an amplitude, so the data cannot tell its sign. Laplace's
approximation fits one of the two modes, and is flagged. The data are simulated.
"""

import numpy as np
from scipy import stats

import nestkit as nk

rng = np.random.default_rng(0)
time = np.linspace(0, 4, 20)
power = 1.5**2 * np.exp(-time / 2) + rng.normal(0, 0.3, time.size)


def log_likelihood(p):
    expected = p["amplitude"][:, None] ** 2 * np.exp(-time / p["lifetime"][:, None])
    return stats.norm.logpdf(power, expected, 0.3).sum(-1)


priors = {"amplitude": stats.norm(0, 2), "lifetime": stats.loguniform(0.1, 10)}
check = nk.cross_check(nk.Model(log_likelihood, priors, vectorized=True), seed=1)
print(check)

bias = check.estimates["refined"].log_z - check.estimates["laplace"].log_z
print(f"\nLaplace is {bias:.2f} too low; losing one of two equal modes costs ln 2 = 0.69.")
