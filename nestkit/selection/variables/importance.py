"""Importance sampling of the parameters of generalised linear models."""

import numpy as np
from scipy.special import betaln

from ...numerics.weights import LOG_2PI
from ..g_prior import GPrior, draw_nodes
from .family import ParameterDraws, iterate_batches
from .laplace import LaplaceFitter
from .least_squares import SubsetSolver

DEFENSIVE_WEIGHT = 0.3  # of the heavy-tailed part of the proposal
MAX_TAIL_DF = 8.0  # for an axis with the curvature of the intercept-only fit
FLAT_PRIOR_FACTOR = 1e6  # on g: separated rows then add next to nothing to the curvature


class ImportanceProposal:
    """For each of a batch of models, its Laplace posterior mixed with independent t distributions.

    The coordinates are the expansion's u, then the intercept's standardised deviate. Where some
    rows are separated, as by a level without successes, the likelihood is flat along a ray and the
    posterior has the prior's tail. So the t distributions lie along the axes of a fit under a
    nearly flat prior, one of which is that ray, and an axis without curvature gets a Cauchy tail.
    """

    def __init__(self, fitter: LaplaceFitter, models: np.ndarray, prior: GPrior) -> None:
        self.design, self.response, self.prior = fitter.design, fitter.response, prior
        solver = SubsetSolver(self.design, models)
        self.expansion = near = far = fitter.expand_models(solver, prior)
        if prior.is_mixture:
            far = fitter.expand_models(solver, GPrior(FLAT_PRIOR_FACTOR * (1 + prior.g), False))
        self.sizes, width = models @ self.design.widths, near.linear.shape[1]
        # The axes of the padding have no curvature, so they come first.
        self.is_used = np.arange(width, -1, -1) <= self.sizes[:, None]
        self.pivots = near.modes.information[:, 0, 0]
        self.linear, self.curvature = _append(near.linear, 0), _append(near.curvature, 1)
        rotation = near.axes.mT @ self.design.gather_gram(near.indices) @ far.axes
        shear = np.vecmat(far.intercept_slopes - near.intercept_slopes, far.axes)
        self.tail_axes = np.pad(rotation, ((0, 0), (0, 1), (0, 1)))
        self.tail_axes[:, -1] = _append(shear * np.sqrt(self.pivots)[:, None], 1)
        self.tail_inverse = np.linalg.inv(self.tail_axes)
        self.tail_df = np.clip(MAX_TAIL_DF * _append(far.curvature, 1), 1, MAX_TAIL_DF)
        precision = self._compute_precision(np.arange(len(models)), near.log_terms.argmax(1))
        self.tail_centre = self.linear / precision
        self.tail_widths = (1 + 1 / self.tail_df) / np.sqrt(np.vecmat(precision, self.tail_axes**2))

    def draw_parameters(self, rows: np.ndarray, rng: np.random.Generator) -> ParameterDraws:
        """Draw once for each of `rows`, which index the models."""
        cells_per_draw = max(self.design.row_count, self.tail_axes[0].size)
        batches = iterate_batches(np.zeros(len(rows), int), 4 * cells_per_draw)
        parts = [self._draw_batch(rows[batch], rng) for batch in batches]
        return ParameterDraws(*map(np.concatenate, zip(*parts)))

    def _draw_batch(self, rows: np.ndarray, rng: np.random.Generator) -> ParameterDraws:
        design, expansion = self.design, self.expansion
        precision = self._compute_precision(rows, draw_nodes(expansion.log_terms[rows], rng))
        offsets = self.tail_widths[rows] * rng.standard_t(self.tail_df[rows])
        points = self.is_used[rows] * np.where(
            rng.random((len(rows), 1)) < DEFENSIVE_WEIGHT,
            self.tail_centre[rows] + np.matvec(self.tail_axes[rows], offsets),
            rng.normal(self.linear[rows] / precision, precision**-0.5),
        )
        slopes, pivots = np.matvec(expansion.axes[rows], points[:, :-1]), self.pivots[rows]
        mode = expansion.modes.parameters[rows]
        intercepts = mode[:, 0] + np.vecdot(expansion.intercept_slopes[rows], slopes - mode[:, 1:])
        intercepts += expansion.modes.gradients[rows, 0] / pivots + points[:, -1] / np.sqrt(pivots)
        indices = expansion.indices[rows]
        slopes, used = design.scatter_values(indices, slopes), np.unique(indices)
        predictor = intercepts[:, None] + slopes[:, used] @ design.columns[used]
        log_weights = self.response.compute_log_likelihoods(predictor) - self.response.null_log_z
        log_weights -= 0.5 * np.log(pivots) + expansion.log_bayes_factors[rows]
        log_weights += self._compute_log_prior_ratios(rows, points)
        return ParameterDraws(design.restore_units(intercepts, slopes), log_weights)

    def _compute_precision(self, rows: np.ndarray, nodes: np.ndarray) -> np.ndarray:
        precision = self.curvature[rows]
        precision[:, :-1] += np.exp(-self.expansion.log_g[nodes, None])
        return precision

    def _compute_log_prior_ratios(self, rows: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Return ln(prior / proposal) at `points`."""
        expansion, df, widths = self.expansion, self.tail_df[rows], self.tail_widths[rows]
        log_prior = self.prior.compute_log_density((points[:, :-1] ** 2).sum(1), self.sizes[rows])
        log_laplace = np.vecdot(points, self.linear[rows] - 0.5 * self.curvature[rows] * points)
        log_laplace += expansion.log_constants[rows] - expansion.log_bayes_factors[rows]
        offsets = np.matvec(self.tail_inverse[rows], points - self.tail_centre[rows]) / widths
        log_tails = -0.5 * (df + 1) * np.log1p(offsets**2 / df)
        log_tails -= betaln(0.5, df / 2) + np.log(widths * np.sqrt(df))
        return log_prior - np.logaddexp(
            np.log(1 - DEFENSIVE_WEIGHT) + log_laplace + log_prior - 0.5 * LOG_2PI,
            np.log(DEFENSIVE_WEIGHT) + np.vecdot(self.is_used[rows], log_tails),
        )


def _append(values: np.ndarray, last: float) -> np.ndarray:
    """Add the intercept's column."""
    return np.pad(values, ((0, 0), (0, 1)), constant_values=last)
