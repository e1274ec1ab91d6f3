"""How many normal components? The data are simulated from three."""

import numpy as np
from scipy import stats

import nestkit as nk

rng = np.random.default_rng(1)
y = rng.normal(rng.choice([-4, 0, 5], size=60, p=[0.3, 0.5, 0.2]), 1)

# Every model has the same priors for a component, so the number of components is all that differs.
mean, sd = stats.norm(0, 5), stats.lognorm(0.5)
models = {f"K = {k}": nk.models.NormalMixture(y, k, mean, sd, shared_sd=True) for k in (1, 2, 3, 4)}
runs = {name: nk.sample(model, seed=1, target_error=0.1) for name, model in models.items()}

# A spare component can take a small weight or copy another one, so ln Z levels off above the true
# K and does not fall quickly. A Poisson(1) prior on K asks for evidence of each further component.
prior = {name: stats.poisson.pmf(model.n_components, 1) for name, model in models.items()}
comparison = nk.compare(runs, prior)
print(comparison, runs[comparison.best].summary(), sep="\n\n")
print()
prediction = nk.average(runs, models, prior=prior).predict(seed=1)
print(
    f"Averaged over K, a new value is above 3 with probability {(prediction.draws > 3).mean():.2f}"
)
