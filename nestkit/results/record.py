"""The classic nested-sampling estimate, as a plain function of births and deaths."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..numerics.points import Points
from ..numerics.weights import log_sum_exp, normalise


def compute_log_shell_volumes(log_volumes: np.ndarray, live_counts: np.ndarray) -> np.ndarray:
    """Return ln of the prior volume that each death removes, from the volume that it leaves."""
    return log_volumes + np.log(np.expm1(1 / live_counts))


@dataclass(frozen=True, eq=False)
class Record:
    """Every point of one or more nested runs, by increasing ln L, the last live ones included.

    Points that tie die one at a time with no birth between them, which makes the shrinkage right
    for batches and plateaus alike (Fowlie, Handley & Su 2021).
    """

    points: Points

    @cached_property
    def live_counts(self) -> np.ndarray:
        """The number of live points just before each death."""
        born = np.searchsorted(np.sort(self.points.birth), self.points.log_l)
        return born - np.arange(len(born))

    @cached_property
    def log_volumes(self) -> np.ndarray:
        """The expected ln of the prior volume left after each death."""
        return -np.cumsum(1 / self.live_counts)

    @cached_property
    def log_weights(self) -> np.ndarray:
        """ln of each point's likelihood times the volume of its shell."""
        shells = compute_log_shell_volumes(self.log_volumes, self.live_counts)
        shells[-1] = self.log_volumes[-1] + 1 / self.live_counts[-1]  # all the remaining volume
        return self.points.log_l + shells

    @cached_property
    def log_z(self) -> float:
        return log_sum_exp(self.log_weights)

    @cached_property
    def weights(self) -> np.ndarray:
        return normalise(self.log_weights)

    @cached_property
    def insertion_ranks(self) -> np.ndarray:
        """The rank of each new point among the older live ones, in order of birth.

        They are uniform on (0, 1) for a correct sampler (Fowlie, Handley & Su 2020).
        """
        log_l, birth = self.points.log_l, self.points.birth
        order = np.argsort(birth, kind="stable")
        thresholds, starts = np.unique(birth[order], return_index=True)
        rng, live, ranks = np.random.default_rng(0), np.empty(0), [np.empty(0)]
        for threshold, new in zip(thresholds, np.split(log_l[order], starts[1:])):
            live = live[live > threshold]
            if len(live):
                low, high = (np.searchsorted(live, new, side) for side in ("left", "right"))
                positions = low + (high - low + 1) * rng.random(len(new))  # ties rank at random
                ranks.append(rng.permutation(positions) / (len(live) + 1))
            live = np.sort(np.concatenate([live, new]))
        return np.concatenate(ranks)

    @cached_property
    def log_z_error(self) -> float:
        """Each death's ln shrinkage has sd 1/n, and moves the evidence that lies above it."""
        above = 1 - np.cumsum(self.weights)
        floor = np.exp(self.points.log_l + self.log_volumes - self.log_z)
        return float(np.linalg.norm(((above - floor) / self.live_counts)[:-1]))
