"""Six heads in six tosses: is the coin fair, or biased towards heads?"""

from scipy import stats

import nestkit as nk

models = {
    "fair": nk.models.Binomial(6, 6, prior=0.5),
    "biased": nk.models.Binomial(6, 6, prior=stats.uniform(0.5, 0.5)),  # from 0.5, of width 0.5
}
results = {name: model.exact() for name, model in models.items()}
print(nk.compare(results))

print("\nThe same by sampling:")
runs = {name: nk.sample(model, seed=1) for name, model in models.items()}
print(nk.compare(runs).bayes_factor("biased", "fair"))

print("\nIf only one coin in a hundred is biased:")
print(nk.compare(results, prior={"fair": 99, "biased": 1}).posterior_odds("biased", "fair"))

toss = nk.average(results, models).predict(1, seed=1)
print(f"\nWith equal weights, the next toss is heads with probability {toss.density(1):.3f}")
