"""The nested stage alone counts a planted spike, and a small region above a plateau."""

import numpy as np

import nestkit as nk


def run_nested_stage(log_likelihood):
    model = nk.Model(log_likelihood, lambda u: 2 * u - 1, 2, vectorized=True)
    return nk.sample(model, seed=1, target_error=0.1).nested


def test_spike_search_counts_spike_on_broad_mode():
    def log_likelihood(x):
        terms = [-0.5 * (x * x).sum(1) / sd**2 - np.log(2 * np.pi * sd**2) for sd in (0.2, 0.001)]
        return np.logaddexp(terms[0], terms[1] + np.log(100))

    nested = run_nested_stage(log_likelihood)
    assert abs(nested.log_z - np.log(101 / 4)) < 4 * nested.log_z_error < 2.5


def test_plateau_search_counts_region_that_initial_draws_miss():
    nested = run_nested_stage(lambda x: 20.0 * (np.abs(x - 0.4).max(1) < 0.012))
    assert abs(nested.log_z - (20 + 2 * np.log(0.012))) < 4 * nested.log_z_error < 2.5
