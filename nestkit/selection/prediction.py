"""The posterior predictive distribution of new data."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
from scipy.special import logsumexp, ndtri

from ..errors import NestkitError
from ..inputs.arguments import check_count, check_memory, choose_seed
from ..model import Model
from ..priors.convert import convert_distribution
from ..priors.distribution import Distribution, InvalidPriorError, PointMass
from ..results.posterior import Posterior
from ..results.table import Table, Tabular
from .provenance import has_same_data

CHUNK_SIZE = 2**21  # density values held at once
BYTES_PER_VALUE = 32  # the distribution's parameters, the latent draws, the values and a temporary


@dataclass(frozen=True, eq=False, repr=False)
class Prediction(Tabular):
    """A posterior predictive distribution. `draws` has the draws on its first axis.

    For an average, `parts` holds each model's own prediction and `weights` its weight.
    `components` holds each model's weight and its distribution of new data at each posterior draw.
    """

    draws: np.ndarray
    components: Sequence[tuple[float, Distribution]]
    parts: Mapping[str, Prediction]
    weights: Mapping[str, float]

    @cached_property
    def mean(self) -> np.ndarray:
        if self.parts:
            return np.sum([w * self.parts[name].mean for name, w in self.weights.items()], 0)
        return self.draws.mean(0)

    @property
    def sd(self) -> np.ndarray:
        return self.draws.std(0)

    def interval(self, level: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        """Return the lower and upper bounds of the central interval."""
        return compute_central_interval(self.draws, level)

    def compute_log_density(self, y: Any) -> np.ndarray:
        """Return the ln of the marginal density, or probability, of each new value.

        `y` broadcasts against the shape of one draw, so a grid may go on a leading axis.
        """
        y, shape = np.asarray(y, float), self.draws.shape[1:]
        try:
            grid = np.broadcast_to(y, np.broadcast_shapes(y.shape, shape))
        except ValueError:
            raise NestkitError(f"y has shape {y.shape}, but a prediction has {shape}.") from None
        grid_shape = grid.shape[: grid.ndim - len(shape)]
        if grid.shape[len(grid_shape) :] != shape:  # a grid over a prediction of one value
            return self.compute_log_density(y.reshape(*y.shape, *shape)).reshape(grid.shape)
        rows = grid.reshape(-1, 1, *shape)
        chunk_count = max(1, min(len(rows), len(rows) * self.draws.size // CHUNK_SIZE))
        chunks = np.array_split(rows, chunk_count)
        result = np.concatenate([self._compute_log_density(chunk) for chunk in chunks])
        return result.reshape(grid_shape + result.shape[1:])

    def density(self, y: Any) -> np.ndarray:
        return np.exp(self.compute_log_density(y))

    def _compute_log_density(self, rows: np.ndarray) -> np.ndarray:
        terms = []
        for weight, distribution in self.components:
            if isinstance(distribution, PointMass):
                raise NestkitError(
                    "A density needs predictive functions that return distributions."
                )
            log_densities = distribution.compute_log_density(rows)
            terms.append(logsumexp(log_densities, 1) + np.log(weight / log_densities.shape[1]))
        return logsumexp(terms, 0)

    def table(self) -> Table:
        return build_moments_table("point", self.mean, self.sd, self.draws)


def predict(
    predictive: Callable[..., Any],
    posterior: Posterior,
    new: Sequence[Any],
    n: int,
    seed: Any,
    model_count: int = 1,
) -> Prediction:
    """Evaluate `predictive(draws, *new)` at `n` draws, for one of `model_count` models."""
    n, rng = check_count("The number of draws", n, 2), np.random.default_rng(choose_seed(seed))

    def build_distribution(draw_count: int) -> Distribution:
        draws = posterior.draw(draw_count, seed=int(rng.integers(2**63)))
        try:
            return convert_distribution(predictive(draws, *new), reused=False)
        except InvalidPriorError as exception:
            raise NestkitError(f"What the predictive function returned {exception}") from None

    # A small batch gives the size of the result before the memory is used.
    probe = build_distribution(3 if n == 2 else 2)
    value_count = math.prod(probe.parameter_shape[1:] + probe.event_shape)
    check_memory(
        f"n={n:,} draws of {value_count:,} predicted values from {model_count:,} model(s)",
        BYTES_PER_VALUE * n * value_count * model_count,
    )
    distribution = build_distribution(n)
    shape = distribution.parameter_shape
    if shape == probe.parameter_shape:  # it does not depend on the draws
        shape = (n, *shape)
    elif shape[:1] != (n,):
        raise NestkitError(
            f"For {n} draws the predictive function returned shape {shape}. The draws must be on "
            "the first axis: write p[name][:, None] to combine a parameter with an array."
        )
    with np.errstate(all="ignore"):
        values = distribution.transform(draw_stratified_normal(rng, (*shape, distribution.width)))
    if np.isnan(values).any():
        raise NestkitError("The predictive function gave NaN, or invalid parameters.")
    return Prediction(values, [(1.0, distribution)], {}, {})


def check_posterior(result: Any, model: Model) -> Posterior:
    """Return `result` if it has draws of the parameters of `model`, given the same data."""
    if not (
        isinstance(result, Posterior)
        and dict(result.shapes) == dict(model.shapes)
        and has_same_data(result, model)
    ):
        raise NestkitError(f"{result!r:.80} is not a posterior of this {type(model).__name__}.")
    return result


def draw_stratified_normal(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """Return a Latin hypercube of standard normal draws, stratified along the first axis."""
    midpoints = ndtri((np.arange(shape[0]) + 0.5) / shape[0])
    # Shuffling contiguous rows is faster than shuffling along the first axis.
    draws = np.broadcast_to(midpoints, (*shape[1:], shape[0])).copy()
    return np.moveaxis(rng.permuted(draws, axis=-1, out=draws), -1, 0)


def compute_central_interval(draws: np.ndarray, level: float) -> tuple[np.ndarray, np.ndarray]:
    if not isinstance(level, Real) or not 0 < level < 1:
        raise NestkitError(f"level must lie between 0 and 1, not {level!r}.")
    ranks = np.rint((len(draws) - 1) * np.array([0.5 - level / 2, 0.5 + level / 2])).astype(int)
    low, high = np.sort(draws, 0)[ranks]  # the vectorised sort beats np.quantile's partition
    return low, high


def build_moments_table(
    title: str, mean: np.ndarray, sd: np.ndarray, draws: np.ndarray, **leading_columns: np.ndarray
) -> Table:
    low, high = compute_central_interval(draws, 0.95)
    columns = {**leading_columns, "mean": mean, "sd": sd, "2.5%": low, "97.5%": high}
    rows = zip(*(np.ravel(column).tolist() for column in columns.values()))
    return Table({str(index): dict(zip(columns, row)) for index, row in enumerate(rows)}, title)
