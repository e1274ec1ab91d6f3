"""Three curves through ten simulated points: compare them, then predict with all three."""

import numpy as np
from scipy import stats

import nestkit as nk

x, sd = np.arange(1.0, 11), 0.5
y = np.random.default_rng(1).normal(0.28 * x, sd)

slope = stats.norm(0.3, 0.1)
curves = {
    "line": (lambda x, p: p["a"] * x, {"a": slope}),
    "parabola": (
        lambda x, p: p["a"] * x + p["b"] * x**2,
        {"a": slope, "b": stats.norm(0.02, 0.01)},
    ),
    "exponential": (lambda x, p: np.exp(p["a"] * x), {"a": stats.norm(0.1, 0.01)}),
}
models = {name: nk.models.Regression(x, y, *curve, sd) for name, curve in curves.items()}
runs = {name: nk.sample(model, seed=1) for name, model in models.items()}

mixture = nk.average(runs, models)
print(mixture)
print("\nNew measurements at x = 5, 12 and 15:")
print(mixture.predict([5, 12, 15], seed=1))
print("\nDid the priors decide it?")
print(nk.sensitivity(models, runs, seed=1))
