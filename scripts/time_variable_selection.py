"""Time `nk.select_variables`, and measure its MCMC against exact inclusion probabilities.

Run it as `OPENBLAS_NUM_THREADS=1 python scripts/time_variable_selection.py [SEED]`.
"""

import sys
import time

import numpy as np
from scipy import special, stats

import nestkit as nk

ROW_COUNT, BLOCK_SIZE = 1000, 10


def simulate_design(column_count, correlation, rng):
    """Return centred columns in mutually orthogonal blocks, with AR(1) correlation within each."""
    columns = rng.normal(size=(ROW_COUNT, column_count))
    columns = np.linalg.qr(columns - columns.mean(0)).Q * ROW_COUNT**0.5
    for index in range(column_count):
        if index % BLOCK_SIZE:
            columns[:, index] *= (1 - correlation**2) ** 0.5
            columns[:, index] += correlation * columns[:, index - 1]
    return columns


def simulate_predictor(columns, rng):
    """Return a linear predictor in which one column in ten has a slope, from 0.05 to 0.3."""
    count = max(3, columns.shape[1] // 10)
    return rng.permutation(columns, axis=1)[:, :count] @ np.linspace(0.05, 0.3, count)


def compute_exact_inclusion(columns, y):
    """Return the inclusion probabilities under the default priors, for orthogonal blocks.

    With w = g / (1 + g), (1 - w R²)^(-a) is a gamma mixture of exp(s R²), which is a product over
    blocks. So each block is enumerated alone, at each node of a grid in g and s.
    """
    y, shape = (y - y.mean()) / np.linalg.norm(y - y.mean()), (ROW_COUNT - 1) / 2
    models = (np.arange(2**BLOCK_SIZE)[:, None] >> np.arange(BLOCK_SIZE) & 1).astype(bool)
    blocks = np.split(columns, columns.shape[1] // BLOCK_SIZE, 1)
    explained = np.array(
        [[np.sum((y @ np.linalg.qr(b[:, m]).Q) ** 2) for m in models] for b in blocks]
    )
    g = np.exp(np.arange(0, 12, 0.1))[:, None]
    s = np.arange(0.2 * shape, 1.4 * shape / (1 - explained[:, -1].sum()), 0.4 * shape**0.5)
    log_weights = stats.invgamma.logpdf(g, 0.5, scale=ROW_COUNT / 2) + np.log(g)
    log_weights = log_weights + stats.gamma.logpdf(s, shape, scale=g / (1 + g))
    penalties, conditionals = (1 + g) ** (-models.sum(1) / 2), []
    for values in explained:
        fits = np.exp((values - values[-1])[:, None] * s)
        totals = penalties @ fits
        log_weights += np.log(totals) + values[-1] * s
        conditionals += [(penalties * has_column) @ fits / totals for has_column in models.T]
    return np.tensordot(conditionals, special.softmax(log_weights))


def time_selection(columns, y, **options):
    start = time.process_time()
    selection = nk.select_variables(dict(enumerate(columns.T)), y, **options)
    seconds, error = (
        time.process_time() - start,
        max(selection.inclusion_probability_errors.values()),
    )
    print(f"{seconds:6.2f} CPU s  {selection.method}, largest stated error {error:.4f}", end="")
    print("" if selection.reliable else ", NOT RELIABLE")
    return selection


def main(seed):
    rng = np.random.default_rng(seed)
    nk.select_variables({"x": rng.normal(size=9)}, rng.normal(size=9))  # loads the modules
    for column_count, correlation in [(15, 0.5), (22, 0.5), (24, 0.5), (200, 0.0), (200, 0.9)]:
        print(f"normal, {column_count} columns, correlation {correlation}")
        columns = simulate_design(column_count, correlation, rng)
        y = simulate_predictor(columns, rng) + rng.normal(size=ROW_COUNT)
        selection = time_selection(columns, y, seed=seed)
        if column_count % BLOCK_SIZE == 0:
            deviations = [*selection.inclusion_probabilities.values()] - compute_exact_inclusion(
                columns, y
            )
            scores = deviations / np.maximum(
                [*selection.inclusion_probability_errors.values()], 1e-6
            )
            print(f"        largest deviation {abs(deviations).max():.4f}", end=", ")
            print(f"root mean square {np.mean(scores**2) ** 0.5:.2f} stated errors")
    for column_count in (10, 30):
        print(f"binomial, {column_count} columns, correlation 0.5")
        columns = simulate_design(column_count, 0.5, rng)
        y = rng.random(ROW_COUNT) < special.expit(2 * simulate_predictor(columns, rng))
        time_selection(columns, y, family="binomial", seed=seed)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1)
