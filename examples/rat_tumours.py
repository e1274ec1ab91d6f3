"""Do 71 groups of rats share one tumour rate? The counts are from Tarone (1982)."""

from pathlib import Path

import numpy as np
from scipy.special import betaln, comb, xlog1py, xlogy

import nestkit as nk

table_path = Path(__file__).with_name("rat_tumours.csv")
tumours, rats = np.loadtxt(table_path, delimiter=",", skiprows=1, unpack=True)
healthy = rats - tumours
log_binomial_coefficients = np.log(comb(rats, tumours)).sum()


def compute_pooled_log_likelihood(x):
    return log_binomial_coefficients + (xlogy(tumours, x) + xlog1py(healthy, -x)).sum(-1)


def compute_hierarchical_log_likelihood(x):
    """Each group's rate is drawn from Beta(a, b), and is integrated out."""
    a, b = x[:, :1], x[:, 1:]
    return log_binomial_coefficients + (betaln(a + tumours, b + healthy) - betaln(a, b)).sum(-1)


def transform_hyperprior(u):
    """a / (a + b) and (a + b) ** -0.5 are uniform on (0, 1)."""
    mean, concentration = u[:, 0], u[:, 1] ** -2
    return np.column_stack([mean * concentration, (1 - mean) * concentration])


models = {
    "shared rate": nk.Model(
        compute_pooled_log_likelihood, lambda u: u, names=["rate"], vectorized=True
    ),
    "hierarchical": nk.Model(
        compute_hierarchical_log_likelihood, transform_hyperprior, names=["a", "b"], vectorized=True
    ),
}
runs = {name: nk.sample(model, seed=1, target_error=1e-4) for name, model in models.items()}
for name, run in runs.items():
    print(f"{name}: ln Z = {run.log_z:.3f} ± {run.log_z_error:.5f} from {run.n_calls:,} calls")
print(f"\n{nk.compare(runs)}")
