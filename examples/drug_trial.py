"""Does drug B lengthen survival? Patients in hospitals in cities. The data are simulated.

Survival times are exponential, and follow-up ends after three years. The ln hazard of a hospital
scatters about that of its city, and a city's about the national one.
"""

import numpy as np
from scipy import stats

import nestkit as nk

CITIES, HOSPITALS, PATIENTS, FOLLOW_UP = 3, 3, 40, 3.0  # hospitals per city; patients per arm

rng = np.random.default_rng(1)
true_log_hazard = rng.normal(rng.normal(-1, 0.3, CITIES), 0.2, (HOSPITALS, CITIES))
true_hazard = np.exp(true_log_hazard[..., None] + [0, -0.4])  # drugs A and B on the last axis
times = rng.exponential(1 / true_hazard, (PATIENTS, *true_hazard.shape))
deaths, years = (times < FOLLOW_UP).sum(0), np.minimum(times, FOLLOW_UP).sum(0)


def log_likelihood(p):
    log_hazard = p["hospital"][..., None] + p["effect"][:, None, None, None] * [0, 1]
    with np.errstate(over="ignore"):
        return (deaths * log_hazard - years * np.exp(log_hazard)).sum((1, 2, 3))


priors = {
    "effect": stats.norm(0, 0.5),  # ln of the hazard of B over that of A
    "hazard_ratio": lambda p: np.exp(p["effect"]),
    "nation": stats.norm(-1, 1),
    "city_sd": stats.halfnorm(scale=0.5),
    "hospital_sd": stats.halfnorm(scale=0.5),
    "city": nk.priors.IID(lambda p: stats.norm(p["nation"], p["city_sd"]), CITIES),
    "hospital": nk.priors.IID(
        lambda p: stats.norm(p["city"], p["hospital_sd"][:, None]), (HOSPITALS, CITIES)
    ),
}
effect_model = nk.Model(log_likelihood, priors, vectorized=True)
models = {"drugs differ": effect_model, "drugs alike": effect_model.with_priors({"effect": 0.0})}
runs = {name: nk.sample(model, seed=1, target_error=0.1) for name, model in models.items()}

print(f"Simulated trial: {times.size} patients, {deaths.sum()} deaths, true hazard ratio 0.67\n")
print(nk.compare(runs))
print("\nAveraged over both models:")
print(nk.average(runs).quantity("hazard_ratio").summary())
