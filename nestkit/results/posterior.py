"""Weighted posterior draws, with resampling and summary statistics."""

from dataclasses import dataclass

import numpy as np

from ..inputs.arguments import check_count, check_memory, choose_seed
from ..inputs.shapes import Shapes, get_column_names, unpack
from ..numerics.weights import compute_effective_size, normalise, resample
from .table import Table

QUANTILES = {"2.5%": 0.025, "50%": 0.5, "97.5%": 0.975}
RESAMPLING_ARRAY_COUNT = 3  # arrays of length n that resampling holds at once


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Posterior:
    """`samples` has one column per entry of `names`; `log_weights` are normalised."""

    shapes: Shapes
    samples: np.ndarray
    log_weights: np.ndarray

    @property
    def names(self) -> list[str]:
        return get_column_names(self.shapes)

    @property
    def weights(self) -> np.ndarray:
        return normalise(self.log_weights)

    @property
    def effective_sample_size(self) -> float:
        return compute_effective_size(self.weights)

    def draw(self, n: int | None = None, *, seed: int | None = None) -> dict[str, np.ndarray]:
        """Return `n` equal-weight draws by name; by default the effective sample size."""
        return unpack(self.shapes, self.samples[self.draw_rows(n, seed=seed)])

    def draw_rows(self, n: int | None = None, *, seed: int | None = None) -> np.ndarray:
        """Return the indices of the rows of `samples` that `draw` returns."""
        if n is None:
            n = round(self.effective_sample_size)
        n, rng = check_count("The number of draws", n, 1), np.random.default_rng(choose_seed(seed))
        # Every caller goes on to gather these rows.
        check_memory(f"n={n:,} draws", 8 * n * (self.samples.shape[1] + RESAMPLING_ARRAY_COUNT))
        return rng.permutation(resample(self.weights, n, rng))

    def summary(self) -> Table:
        """Return the mean, standard deviation and quantiles of every parameter."""
        weights = self.weights
        samples, weights = self.samples[weights > 0], weights[weights > 0]
        rows = {}
        for name, column in zip(self.names, np.ascontiguousarray(samples.T)):
            quantiles = compute_quantiles(column, weights, list(QUANTILES.values())).tolist()
            mean, sd = _compute_moments(column, weights, quantiles[1])
            rows[name] = {"mean": mean, "sd": sd, **dict(zip(QUANTILES, quantiles))}
        return Table(rows, footer=self._summary_footer())

    def _summary_footer(self) -> list[str]:
        return [f"Effective sample size {self.effective_sample_size:,.0f}"]


def compute_quantiles(values: np.ndarray, weights: np.ndarray, levels: list[float]) -> np.ndarray:
    """Invert the weighted empirical CDF. `np.quantile` sorts stably, which is slower."""
    order = values.argsort()
    cdf = weights[order].cumsum()
    return values[order[np.searchsorted(cdf / cdf[-1], levels)]]


def _compute_moments(values: np.ndarray, weights: np.ndarray, median: float) -> tuple[float, float]:
    """Return the mean and sd: exact for a fixed value, and without overflow at any scale."""
    if (values == median).all():
        return median, 0.0
    with np.errstate(invalid="ignore"):  # infinite values have no sd
        scale = np.abs(values - median).max()
        scaled = (values - median) / scale
        scaled_mean = weights @ scaled
        scaled_sd = np.sqrt(weights @ (scaled - scaled_mean) ** 2)
    return float(median + scale * scaled_mean), float(scale * scaled_sd)
