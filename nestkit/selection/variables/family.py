"""What a response distribution provides to the search over models."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np

from ...results.estimate import Estimate
from .design import Design
from .space import ModelSpace

BATCH_CELLS = 2**19  # floats in the largest array of a batch, so that it stays in the cache


class ParameterDraws(NamedTuple):
    """One draw for each model in a batch, in the user's units, with its log importance weight.

    A weight's expectation is the model's Bayes factor over the value that the search used.
    """

    samples: np.ndarray
    log_weights: np.ndarray


class Family(Protocol):
    """`models` are boolean, as (models, terms). Bayes factors are against the intercept alone."""

    design: Design
    parameter_names: list[str]
    is_exact: bool  # whether the search's Bayes factors are exact
    max_enumerated_terms: int
    search_cost: float  # of `evaluate_neighbours` so far, in nominal microseconds: no clock is read

    def enumerate_models(self, space: ModelSpace) -> np.ndarray:
        """Return ln B of every model in `space`, by its code."""

    def compute_log_bayes_factors(self, models: np.ndarray) -> np.ndarray:
        """Return the ln B that the search uses; -inf for a singular model."""

    def evaluate_neighbours(self, models: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return that ln B, and its change on adding or dropping each term."""

    def estimate_bayes_factor(self, model: np.ndarray, rng: np.random.Generator) -> Estimate:
        """Return the ln B to report for one model."""

    def draw_parameters(self, models: np.ndarray, rng: np.random.Generator) -> ParameterDraws: ...

    def build_predictive(self, predictor: np.ndarray, draws: Any, sizes: Any) -> Any:
        """Return the distribution of new responses, given their linear `predictor`."""


def iterate_batches(sizes: np.ndarray, cells_per_column: int) -> Iterator[np.ndarray]:
    """Yield indices of models of similar size, few enough for their arrays to fit the cache."""
    order = np.argsort(-sizes, kind="stable")
    while len(order):
        count = max(1, BATCH_CELLS // (cells_per_column * (sizes[order[0]] + 1)))
        yield order[:count]
        order = order[count:]
