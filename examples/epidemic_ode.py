"""The evidence of an epidemic model, where each likelihood call solves an ODE."""

import numpy as np
from scipy import stats
from scipy.integrate import solve_ivp

import nestkit as nk

POPULATION = 1000
DAYS = np.arange(1, 23)


def solve_infected(infection_rate, recovery_rate, initial_count):
    """Return the number infected on each of `DAYS` in the SIR model."""

    def compute_rates(time, state):
        infections = infection_rate * state[0] * state[1] / POPULATION
        return -infections, infections - recovery_rate * state[1]

    start = (POPULATION - initial_count, initial_count)
    solution = solve_ivp(compute_rates, (0, DAYS[-1]), start, "LSODA", DAYS, rtol=1e-6)
    if not solution.success:
        raise RuntimeError(solution.message)
    return solution.y[1]


counts = np.random.default_rng(0).poisson(solve_infected(1.0, 0.3, 3.0))
priors = {
    "infection_rate": stats.lognorm(0.7, scale=0.8),
    "recovery_rate": stats.lognorm(0.7, scale=0.25),
    "initial_count": stats.loguniform(0.5, 20),
}


def build_model(day_count):
    def log_likelihood(p):
        return stats.poisson.logpmf(counts, solve_infected(**p))[:day_count].sum()

    return nk.Model(log_likelihood, priors, on_error="exclude")


first = nk.sample(build_model(20), method="surrogate", seed=1)
print(first)

# Two more days of data: the first run supplies the training points and the search for modes.
updated = nk.sample(build_model(22), method="surrogate", warm_start=first, seed=2)
print(repr(updated))
