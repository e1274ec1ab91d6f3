"""A `Transform` of each parameter, such as a logarithm, that makes its marginal most normal."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

Map = Callable[[np.ndarray], np.ndarray]

MIN_GAIN = 0.04  # nats per draw; a nonlinear map bends straight ridges, which has a cost
MAX_EXTRAPOLATION = 4.0  # in ln, past the last draw; keeps the user's functions from an overflow


class _Bijection(NamedTuple):
    """An increasing map. A `bounded` one acts on the unit interval."""

    forward: Map
    inverse: Map
    log_slope: Map
    bounded: bool


BIJECTIONS = (
    _Bijection(np.asarray, np.asarray, np.zeros_like, False),
    _Bijection(np.arcsinh, np.sinh, lambda u: -np.log(np.hypot(1, u)), False),
    _Bijection(np.log, np.exp, lambda u: -np.log(u), True),
    _Bijection(lambda u: -np.log1p(-u), lambda y: -np.expm1(-y), lambda u: -np.log1p(-u), True),
    _Bijection(logit, expit, lambda u: -np.log(u) - np.log1p(-u), True),
)


class MarginalTransform:
    """Maps that cover every one of `draws`, and suit the `sample` with its `weights`.

    Unless `nonlinear`, they only centre and scale.
    """

    def __init__(
        self, draws: np.ndarray, sample: np.ndarray, weights: np.ndarray, nonlinear: bool
    ) -> None:
        low, near_low, near_high, high = np.sort(draws, 0)[[0, 10, -11, -1]]
        # Ten spacings extend past a support boundary, and the last terms past rounding.
        low = low - (near_low - low) - 1e-12 * np.abs(low) - 1e-300
        high = high + (high - near_high) + 1e-12 * np.maximum(np.abs(high), high - low)
        first, middle, third = np.quantile(sample, [0.25, 0.5, 0.75], axis=0)
        spread = np.where(third > first, third - first, high - low)
        affine_maps = np.array([[middle, spread], [low, high - low]])[
            [int(s.bounded) for s in BIJECTIONS]
        ]
        weights, scores = weights / weights.sum(), []
        with np.errstate(all="ignore"):
            for bijection, (origin, unit) in zip(BIJECTIONS, affine_maps):
                u = (sample - origin) / unit
                y = bijection.forward(u)
                sd = np.sqrt(weights @ np.square(y - weights @ y))
                scores.append(weights @ bijection.log_slope(u) - np.log(unit * sd))
        scores[0] += MIN_GAIN
        self.chosen = np.nan_to_num(scores, nan=-np.inf).argmax(0) * nonlinear
        self.origin, self.unit = affine_maps[self.chosen, :, np.arange(draws.shape[1])].T
        ends = self.map_points(np.array([draws.min(0), draws.max(0)]))[0]
        self.bounds = ends + np.outer([-1, 1], np.where(self.chosen, MAX_EXTRAPOLATION, np.inf))

    def map_points(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        u = (x - self.origin) / self.unit
        return self._apply("forward", u), (self._apply("log_slope", u) - np.log(self.unit)).sum(1)

    def invert_points(self, y: np.ndarray) -> np.ndarray:
        return self.origin + self.unit * self._apply("inverse", y)

    def is_in_bounds(self, y: np.ndarray) -> np.ndarray:
        """Mark the rows that are near enough to the draws for `invert_points`."""
        return ((y > self.bounds[0]) & (y < self.bounds[1])).all(1)

    def _apply(self, part: str, values: np.ndarray) -> np.ndarray:
        result = np.empty_like(values)
        for index, bijection in enumerate(BIJECTIONS):
            result[:, self.chosen == index] = getattr(bijection, part)(
                values[:, self.chosen == index]
            )
        return result
