"""A batch of evaluated points."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

# The sentinel for ln L = -inf. That keeps -inf free to mean "born from the whole prior", so the
# points that a likelihood excludes die like any other plateau.
LOG_ZERO = -1e300

MIN_BATCH_SIZE = 32  # amortises a vectorised call's overhead, and wastes few padded rows


@dataclass(frozen=True, eq=False)
class Points:
    """Rows of latent coordinates, parameters, ln L, and the threshold each was drawn above."""

    z: np.ndarray
    theta: np.ndarray
    log_l: np.ndarray
    birth: np.ndarray

    def __len__(self) -> int:
        return len(self.log_l)

    def __getitem__(self, rows: np.ndarray | slice) -> Points:
        return Points(self.z[rows], self.theta[rows], self.log_l[rows], self.birth[rows])

    def with_birth(self, threshold: float) -> Points:
        return Points(self.z, self.theta, self.log_l, np.full(len(self), threshold))

    def sorted(self) -> Points:
        """Return the points by increasing ln L."""
        return self[np.argsort(self.log_l, kind="stable")]


def join(parts: Sequence[Points]) -> Points:
    columns = zip(*((part.z, part.theta, part.log_l, part.birth) for part in parts))
    return Points(*map(np.concatenate, columns))


def round_batch_size(requested_count: float) -> int:
    """Return the nearest positive multiple of `MIN_BATCH_SIZE`."""
    return MIN_BATCH_SIZE * max(1, round(requested_count / MIN_BATCH_SIZE))
