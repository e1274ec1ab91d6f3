"""Draw docs/figure.png: a posterior with aliased modes, the candidate models, and their average."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from scipy import stats

import nestkit as nk

# Simulated: a sinusoid observed at nearly even intervals, so that its frequency has an alias.
rng, sd = np.random.default_rng(3), 0.5
t = np.arange(-7, 7) + rng.normal(0, 0.02, 14)
y = rng.normal(1.2 * np.sin(2 * np.pi * 0.16 * t + 2), sd)


def compute_sinusoid(t, p):
    return p["amplitude"] * np.sin(2 * np.pi * p["frequency"] * t + p["phase"])


priors = {"frequency": stats.uniform(), "amplitude": stats.halfnorm(), "phase": nk.priors.Angle()}
curves = {
    "wave": (compute_sinusoid, priors),
    "wave + drift": (
        lambda t, p: compute_sinusoid(t, p) + p["b"] * t,
        {**priors, "b": stats.norm(0, 0.1)},
    ),
    "noise": (lambda t, p: 0.0, {}),
}
models = {name: nk.models.Regression(t, y, *curve, sd) for name, curve in curves.items()}
runs = {name: nk.sample(model, seed=1, effective_samples=20_000) for name, model in models.items()}
mixture = nk.average(runs, models)

figure = plt.figure(figsize=(10, 4.2), layout="constrained")
left, right = figure.subfigures(1, 2, width_ratios=[4.2, 5.8])
nk.plots.corner(runs["wave"], ["frequency", "amplitude"], figure=left)
top, bottom = right.subfigures(2, 1, height_ratios=[1, 1.7])
nk.plots.probabilities(mixture, ax=top.subplots())
prediction_times = np.arange(-7, 15)
ax = bottom.subplots()
nk.plots.predictions(
    mixture.predict(prediction_times, seed=1), prediction_times, data=(t, y, sd), ax=ax
)
ax.set_xlabel("time")
figure.savefig(Path(__file__).parents[1] / "docs" / "figure.png", dpi=100)
