"""Small array helpers for weights kept as logarithms."""

import numpy as np

LOG_2PI = float(np.log(2 * np.pi))


def log_sum_exp(values: np.ndarray) -> float:
    """ln Σ exp(values). SciPy's costs 100 µs a call, which shows in the sampler's loop."""
    shift = values.max(initial=-np.inf)
    return float(shift + np.log(np.exp(values - shift).sum()) if np.isfinite(shift) else shift)


def normalise(log_weights: np.ndarray) -> np.ndarray:
    """Plain weights that sum to one."""
    weights = np.exp(log_weights - log_weights.max())
    return weights / weights.sum()


def compute_effective_size(weights: np.ndarray) -> float:
    """Kish's effective sample size of plain weights."""
    return float(weights.sum() ** 2 / (weights @ weights))


def resample(weights: np.ndarray, n: int, rng: np.random.Generator) -> np.ndarray:
    """`n` indices in proportion to `weights`, by systematic resampling, in increasing order."""
    edges = np.cumsum(weights)
    return np.searchsorted(edges, (np.arange(n) + rng.random()) / n * edges[-1])


def log_standard_normal(z: np.ndarray) -> np.ndarray:
    """The prior density in the latent space, for points in rows."""
    return -0.5 * (np.einsum("ij,ij->i", z, z) + z.shape[1] * LOG_2PI)
