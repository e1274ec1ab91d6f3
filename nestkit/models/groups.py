"""The per-group posteriors of a hierarchical model."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..inputs.arguments import check_count, check_memory, choose_seed
from ..model.data_id import ElementLabel, compute_digest
from ..results.table import Table, Tabular
from ..selection.prediction import build_moments_table, check_posterior, compute_central_interval
from .plugin import Draws, Plugin

BYTES_PER_GROUP_DRAW = 48  # six float arrays of shape (draws, groups)


@dataclass(frozen=True, eq=False, repr=False)
class Groups(Tabular):
    """Each group's unpooled estimate and its shrunken posterior. `draws` is (draws, groups)."""

    observed: np.ndarray
    mean: np.ndarray
    sd: np.ndarray
    draws: np.ndarray

    def interval(self, level: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        return compute_central_interval(self.draws, level)

    def table(self) -> Table:
        return build_moments_table("group", self.mean, self.sd, self.draws, observed=self.observed)


def draw_hyperparameters(
    model: Plugin, result: Any, n: int, seed: int | None
) -> tuple[Draws, np.random.Generator]:
    """Return `n` posterior draws, and a generator for the groups' conditional draws."""
    n, seed, group_count = check_count("n", n, 1), choose_seed(seed), model.n_observations
    check_memory(f"n={n:,} with {group_count:,} groups", BYTES_PER_GROUP_DRAW * n * group_count)
    return check_posterior(result, model).draw(n, seed=seed), np.random.default_rng(seed)


def compute_marginal_moments(
    means: np.ndarray, variances: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the Rao-Blackwellised mean and sd, from moments given each hyperparameter draw."""
    return means.mean(0), np.sqrt(variances.mean(0) + means.var(0))


def label_groups(*columns: np.ndarray) -> list[ElementLabel]:
    """Identify each group by its own data, since other models may list them in another order."""
    return [ElementLabel(compute_digest(row[None])) for row in np.column_stack(columns)]
