"""The posterior in the coordinates of saved MCMC draws, which may be rounded or on a bound."""

from collections.abc import Mapping

import numpy as np
from scipy.special import softmax

from ..model.evaluator import MAX_BATCH_SIZE
from ..model.target import SAFE_LATENT_BOUND
from ..numerics.points import LOG_ZERO
from .chains import find_simplices, update_derived_entries
from .context import EstimatorContext
from .rounding import Rounding


class ParameterSpace:
    """Rows `x` hold the free parameters and the last component of each simplex.

    Rows `y` are what a density is fitted to: a simplex is replaced by its log ratios to its largest
    component, so that no component is computed by subtraction.

    A draw that was rounded onto a bound of the prior says only that it lay within the resolution
    of that bound, where the density may be singular. Such draws are censored: they count towards
    the posterior's mass, but the fitted density is restricted to within `limits`.
    """

    def __init__(self, context: EstimatorContext, columns: Mapping[str, np.ndarray]) -> None:
        self.context, self.model = context, (model := context.model)
        self.theta_simplices, self.mask = find_simplices(model), model.free.copy()
        self.mask[[indices[-1] for indices in self.theta_simplices]] = True
        self.simplices = [np.cumsum(self.mask)[indices] - 1 for indices in self.theta_simplices]
        self.names = np.array(model.names)[self.mask].tolist()
        self.x = np.zeros((next(iter(columns.values())).size, len(self.names)))
        self.roundings: list[Rounding] = []
        for values, name in zip(self.x.T, self.names):
            values[:] = columns[name].ravel() if name in columns else 0
            self.roundings.append(Rounding.infer(values) if name in columns else self.roundings[-1])
        self.limits = np.outer([-np.inf, np.inf], np.ones(len(self.names)))
        self.is_coordinate = np.ones(len(self.names), bool)
        self.references: list[int] = []
        for indices in self.simplices:
            self._prepare_simplex(indices, self.names[indices[-1]] in columns)
        self.prior_range = self._find_prior_range()
        self._find_limits()

    def _prepare_simplex(self, indices: np.ndarray, has_last: bool) -> None:
        self.limits[0, indices] = [self._get_resolution(i, 0.0) / 2 for i in indices]
        if not has_last:
            self.x[:, indices[-1]] = 1 - self.x[:, indices[:-1]].sum(1)
            resolutions = [self._get_resolution(i, self.x[:, i].max()) for i in indices[:-1]]
            self.limits[0, indices[-1]] = 2 * sum(resolutions)
        self.references.append(indices[self.x[:, indices].mean(0).argmax()])
        self.is_coordinate[self.references[-1]] = False

    def _get_resolution(self, column: int, value: float) -> float:
        return float(self.roundings[column].compute_resolution(np.array(value)))

    def _find_prior_range(self) -> np.ndarray | None:
        """A user's `log_prior` often ignores the support, so it is called only within this box."""
        if self.model.log_prior is None:
            return None
        corners = SAFE_LATENT_BOUND * self.context.rng.choice([-1.0, 1.0], (256, self.model.ndim))
        known = np.vstack([self.x, self.model.prior.transform(corners)[:, self.mask]])
        return np.array([known.min(0), known.max(0)])

    def _find_limits(self) -> None:
        """Set a limit wherever the extreme draw is within its resolution of the support's bound."""
        columns = np.flatnonzero(np.isinf(self.limits[0]))
        typical = self.x[np.isfinite(self.compute_log_prior(self.x[:MAX_BATCH_SIZE])).argmax()]
        for limits, sign in zip(self.limits, (-1, 1)):
            extremes = (self.x.max(0) if sign > 0 else self.x.min(0))[columns]
            steps = sign * np.array(
                [self._get_resolution(int(i), e) for i, e in zip(columns, extremes)]
            )
            is_supported = []
            for values in (extremes + steps, extremes - 2 * steps):
                probes = np.tile(typical, (len(columns), 1))
                probes[np.arange(len(columns)), columns] = values
                is_supported.append(np.isfinite(self.compute_log_prior(probes)))
            at_bound = ~is_supported[0] & is_supported[1]
            limits[columns[at_bound]] = (extremes - steps / 2)[at_bound]

    def is_censored(self, x: np.ndarray) -> np.ndarray:
        return ~((x > self.limits[0]) & (x < self.limits[1])).all(1)

    def dequantise(self, rows: np.ndarray | slice) -> np.ndarray:
        """Return the draws in `rows`, each moved uniformly within its rounding interval."""
        x = self.x[rows].copy()
        for values, rounding in zip(x.T, self.roundings):
            offsets = self.context.rng.uniform(-0.5, 0.5, len(x))
            values += offsets * np.minimum(rounding.compute_resolution(values), np.abs(values) + 1)
        return x

    def map_points(self, x: np.ndarray) -> np.ndarray:
        if not self.simplices:
            return x
        y = x.copy()
        for indices, reference in zip(self.simplices, self.references):
            logs = np.log(np.maximum(x[:, [*indices, reference]], np.finfo(float).tiny))
            y[:, indices] = logs[:, :-1] - logs[:, -1:]
        return y[:, self.is_coordinate]

    def invert_points(self, y: np.ndarray) -> np.ndarray:
        x = np.zeros((len(y), len(self.names)))
        x[:, self.is_coordinate] = y
        for indices in self.simplices:
            x[:, indices] = softmax(x[:, indices], 1)
        return x

    def build_theta(self, x: np.ndarray) -> np.ndarray:
        theta = self.model.complete_theta(x[:, self.model.free[self.mask]])
        if not self.simplices:
            return theta
        theta[:, self.mask] = x
        return update_derived_entries(self.model, theta)

    def compute_log_prior(self, x: np.ndarray) -> np.ndarray:
        values, rows = np.full(len(x), -np.inf), np.arange(len(x))
        if self.prior_range is not None:
            rows = rows[((x >= self.prior_range[0]) & (x <= self.prior_range[1])).all(1)]
        if len(rows):
            with np.errstate(all="ignore"):  # draws from the fitted density may leave the support
                values[rows] = self.model.compute_log_prior(self.build_theta(x[rows]))
        return values

    def compute_log_posterior(self, y: np.ndarray, has_likelihood: bool = True) -> np.ndarray:
        """Return the log density of y. It is -inf, with no likelihood call, outside `limits`."""
        batches = np.array_split(y, 1 + len(y) // MAX_BATCH_SIZE)
        return np.concatenate([self._evaluate_batch(batch, has_likelihood) for batch in batches])

    def _evaluate_batch(self, y: np.ndarray, has_likelihood: bool) -> np.ndarray:
        x = self.invert_points(y)
        values = np.where(self.is_censored(x), -np.inf, self.compute_log_prior(x))
        rows = np.flatnonzero(np.isfinite(values))
        for indices in self.simplices:
            values[rows] += np.log(x[rows][:, indices]).sum(1)
        if has_likelihood and len(rows):
            values[rows] += self.context.evaluate.compute_log_likelihood(self.build_theta(x[rows]))
        return np.where((values > LOG_ZERO) & (values < np.inf), values, -np.inf)
