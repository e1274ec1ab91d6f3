"""Normal responses, whose Bayes factors depend on a model through R² and its size alone."""

from typing import Any

import numpy as np
import scipy

from ...errors import NestkitError
from ...results.estimate import Estimate
from ..g_prior import GPrior, compute_log_likelihood_ratios, draw_nodes
from .design import INTERCEPT, NOISE_SD, Design, standardise_values
from .family import BATCH_CELLS, ParameterDraws, iterate_batches
from .least_squares import MAX_VARIANCE_INFLATION, MIN_LOADING, SubsetSolver
from .space import ModelSpace
from .sweep import SweptGram

MIN_RESIDUAL = 1e-24  # 1 - R² of an exact fit: the residuals are 1e-12 of the response
SPLINE_STEP = 0.01  # in the coordinate of `_OccamTable`, for an error in ln B of about 1e-8
MIN_FLIP_RESIDUAL = 1e-12  # relative to the current residual, from which it is a difference
MAX_DRIFT = 1e-4  # in ln B, from rounding in the updates between factorisations
MIN_SPARE_ROWS = 32  # updates between factorisations, beyond one for each column in a model


class NormalFamily:
    """A flat prior on the intercept and on ln sd, and the g-prior on the slopes."""

    is_exact = True
    max_enumerated_terms = 24  # 16 million models take a few seconds and 128 MB for each array

    def __init__(self, design: Design, y: np.ndarray, prior: GPrior) -> None:
        self.design, self.prior = design, prior
        self.parameter_names = [INTERCEPT, *design.column_names, NOISE_SD]
        stacked = np.vstack([design.columns, y])
        self.y_mean, self.y_norm = standardise_values("y", stacked[-1], design.row_weights)
        # QR compresses the rows, and keeps the digits of 1 - R² that a Gram matrix would lose.
        factor = np.linalg.qr(stacked.T, "r")
        self.columns, self.response = np.ascontiguousarray(factor[:, :-1].T), factor[:, -1]
        self.cross_products = self.columns @ self.response
        self.occam_table = _OccamTable(prior, design)
        self.swept_gram: SweptGram | None = None
        self.search_cost = 0.0
        if design.column_count < design.row_count - 1:
            self._fit_model(np.ones(len(design.terms), bool))

    def enumerate_models(self, space: ModelSpace) -> np.ndarray:
        """Decide one term at a time, keeping the triangular factor of the undecided columns.

        Including a column deletes the factor's first row and column. Excluding it deletes the
        column, and Givens rotations restore the triangle (Smith & Bremner 1989). Half of all
        factors are 2 × 2, so a model costs a few operations on average.
        """
        design = self.design
        order = [*np.flatnonzero(space.always), *space.free_terms[::-1]]
        columns = np.concatenate([np.flatnonzero(design.column_terms == term) for term in order])
        factor = np.linalg.qr(np.vstack([self.columns[columns], self.response]).T, "r")
        factor = np.pad(factor, ((0, len(columns) + 1 - len(factor)), (0, 0)))
        log_factors = np.empty(2 ** len(space.free_terms))
        fixed_size = space.always @ design.widths
        root = _include_columns(factor[:, :, None], fixed_size)
        stack: list[tuple] = [
            (root, np.array([fixed_size]), np.zeros(1, int), len(space.free_terms))
        ]
        while stack:
            factors, sizes, codes, bit_count = stack.pop()
            if not bit_count:
                log_factors[codes] = self._convert_residuals(factors[0, 0] ** 2, sizes)
                continue
            bit = bit_count - 1
            width = design.widths[space.free_terms[bit]]
            children: list[tuple] = [
                (_include_columns(factors, width), sizes + width, codes | 1 << bit),
                (_exclude_columns(factors, width), sizes, codes),
            ]
            if 16 * factors.size < BATCH_CELLS:
                children = [tuple(np.concatenate(parts, -1) for parts in zip(*children))]
            stack += [(*child, bit) for child in children]
        return log_factors

    def compute_log_bayes_factors(self, models: np.ndarray) -> np.ndarray:
        sizes, residuals = models @ self.design.widths, np.empty(len(models))
        for batch in iterate_batches(sizes, len(self.response)):
            residuals[batch] = self._fit_models(SubsetSolver(self.design, models[batch]))[2]
        return self._convert_residuals(residuals, sizes)

    def evaluate_neighbours(self, models: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Consecutive batches of a search differ by a few flips, so the last one is updated."""
        swept, widths = self.swept_gram, self.design.widths
        size, column_count = (models @ widths).max(), self.design.column_count
        self.search_cost += len(models) * (25 + column_count * (0.15 + 0.002 * size))
        if not (swept and swept.update_models(models) and self._is_consistent(swept)):
            row_cost = 1e-4 * (size**2 + 100 * size + 2 * len(self.response))
            self.search_cost += len(models) * (size**2 / 30 + column_count * row_cost)
            solver = SubsetSolver(self.design, models)
            slopes, errors, residuals = self._fit_models(solver)
            values = slopes + errors @ self.columns.T
            spare_rows = MIN_SPARE_ROWS + solver.indices.shape[1]
            swept = self.swept_gram = SweptGram(solver, values, residuals, spare_rows)
        residuals, sizes = swept.residuals[:, None], (models @ widths)[:, None]
        flipped = np.maximum(residuals - swept.compute_gains(), MIN_FLIP_RESIDUAL * residuals)
        log_factors = self._convert_residuals(
            np.hstack([residuals, flipped]),
            np.hstack([sizes, sizes + np.where(models, -widths, widths)]),
        )
        current = log_factors[:, 0]
        return current, log_factors[:, 1:] - np.where(np.isfinite(current), current, 0)[:, None]

    def estimate_bayes_factor(self, model: np.ndarray, rng: np.random.Generator) -> Estimate:
        ratio, row_count = _compute_signal_ratios(self._fit_model(model)), self.design.row_count
        log_factor = compute_log_likelihood_ratios(ratio, row_count)
        log_factor += self.prior.compute_log_occam_factors(
            ratio, model[None] @ self.design.widths, row_count
        )
        method = "quadrature" if self.prior.is_mixture else "closed form"
        return Estimate(log_z=log_factor.item(), log_z_error=0.0, method=method, kind="exact")

    def draw_parameters(self, models: np.ndarray, rng: np.random.Generator) -> ParameterDraws:
        """Draw g, the noise, the slopes and the intercept in turn, each from its conditional."""
        design, sizes = self.design, models @ self.design.widths
        samples = np.empty((len(models), len(self.parameter_names)))
        for batch in iterate_batches(sizes, len(self.response)):
            solver = SubsetSolver(design, models[batch])
            slopes, _, residuals = self._fit_models(solver)
            log_g, log_terms = self.prior.compute_log_integrand(
                _compute_signal_ratios(residuals), sizes[batch], design.row_count
            )
            g = np.exp(log_g[draw_nodes(log_terms, rng)])
            squares = (1 + g * residuals) / (1 + g)
            sd = np.sqrt(squares / rng.chisquare(design.row_count - 1, len(batch)))
            root = np.linalg.cholesky(design.gather_gram(solver.indices))
            normals = rng.standard_normal((*solver.indices.shape, 1))
            noise = design.scatter_values(solver.indices, np.linalg.solve(root.mT, normals)[..., 0])
            shrinkage = (g / (1 + g))[:, None]
            slopes = shrinkage * slopes + np.sqrt(shrinkage) * sd[:, None] * noise
            intercepts = rng.normal(0, sd / np.sqrt(design.row_count))
            samples[batch] = np.column_stack([design.restore_units(intercepts, slopes), sd])
        samples *= self.y_norm
        samples[:, 0] += self.y_mean
        return ParameterDraws(samples, np.zeros(len(models)))

    def build_predictive(self, predictor: np.ndarray, draws: Any, sizes: Any) -> Any:
        return scipy.stats.norm(predictor, draws[NOISE_SD][:, None])

    def _is_consistent(self, swept: SweptGram) -> bool:
        """Whether the updated 1 - R² is still that of the residuals of the updated slopes."""
        is_included = swept.models[:, self.design.column_terms]
        used = np.flatnonzero(is_included.any(0))
        errors = self.response - (swept.values[:, used] * is_included[:, used]) @ self.columns[used]
        drift = np.abs(np.vecdot(errors, errors) - swept.residuals)
        return (self.design.row_count * drift < MAX_DRIFT * swept.residuals).all()

    def _fit_models(self, solver: SubsetSolver) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the slopes, the compressed residual vectors, and 1 - R² (NaN if singular)."""
        slopes = solver.solve_slopes(self.cross_products)
        errors = self.response - slopes @ self.columns
        return slopes, errors, np.where(solver.is_singular, np.nan, np.vecdot(errors, errors))

    def _fit_model(self, model: np.ndarray) -> np.ndarray:
        """Return 1 - R² of one model by QR, and refuse an exact fit."""
        columns = np.flatnonzero(model[self.design.column_terms])
        factor = np.linalg.qr(np.vstack([self.columns[columns], self.response]).T, "r")
        residual = factor[-1:, -1] ** 2 if len(columns) else np.ones(1)
        if residual[0] < MIN_RESIDUAL:
            slopes = np.abs(scipy.linalg.solve_triangular(factor[:-1, :-1], factor[:-1, -1]))
            used = columns[slopes > MIN_LOADING * slopes.max()]
            raise NestkitError(
                f"y is an exact linear function of the columns "
                f"{[self.design.column_names[index] for index in used]!r:.600}, so there is no "
                "noise to weigh the models against. Is the response among the predictors?"
            )
        return residual

    def _convert_residuals(self, residuals: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """Return ln B from 1 - R², which is NaN for a singular model."""
        is_singular, row_count = np.isnan(residuals), self.design.row_count
        ratios = _compute_signal_ratios(residuals)
        log_factors = compute_log_likelihood_ratios(ratios, row_count)
        log_factors += self.occam_table.interpolate(ratios, sizes)
        log_factors[is_singular] = -np.inf
        return log_factors


class _OccamTable:
    """Cubic splines of the log Occam factor, one for each model size, built on first use.

    The coordinate is ln(1 + ln(1 + n × signal ratio / (1 + g))), in which a few hundred knots cover
    every R².
    """

    def __init__(self, prior: GPrior, design: Design) -> None:
        self.prior, self.row_count = prior, design.row_count
        self.unit = self.row_count / (1 + prior.g)
        end = np.log1p(np.log1p(self.unit / MIN_RESIDUAL))
        self.knots = np.arange(0, end + 2 * SPLINE_STEP, SPLINE_STEP)
        self.coefficients = np.zeros((4, design.column_count + 1, len(self.knots) - 1))
        self.is_built = np.arange(design.column_count + 1) == 0

    def interpolate(self, signal_ratios: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        if not self.is_built[sizes].all():
            for size in np.unique(sizes[~self.is_built[sizes]]):
                self._build_spline(size)
        positions = np.log1p(np.log1p(self.unit * signal_ratios))
        intervals = (positions / SPLINE_STEP).astype(int)
        offsets = positions - SPLINE_STEP * intervals
        indices = sizes * (len(self.knots) - 1) + intervals
        values = self.coefficients[0].take(indices)
        for coefficients in self.coefficients[1:]:
            values *= offsets
            values += coefficients.take(indices)
        return values

    def _build_spline(self, size: int) -> None:
        ratios = np.expm1(np.expm1(self.knots)) / self.unit
        values = self.prior.compute_log_occam_factors(ratios, np.array([size]), self.row_count)
        self.coefficients[:, size] = scipy.interpolate.CubicSpline(self.knots, values).c
        self.is_built[size] = True


def _compute_signal_ratios(residuals: np.ndarray) -> np.ndarray:
    """Return R² / (1 - R²); 0 for NaN."""
    return 1 / np.maximum(np.fmin(residuals, 1.0), MIN_RESIDUAL) - 1


def _include_columns(factors: np.ndarray, count: int) -> np.ndarray:
    """`factors` are (rows, columns, models). A singular model's factor becomes NaN."""
    is_regular = (factors.diagonal()[:, :count] ** 2 > 1 / MAX_VARIANCE_INFLATION).all(1)
    remaining = factors[count:, count:]
    return remaining if is_regular.all() else np.where(is_regular, remaining, np.nan)


def _exclude_columns(factors: np.ndarray, count: int) -> np.ndarray:
    for _ in range(count):
        carried, factors = factors[0, 1:], factors[1:, 1:].copy()
        for index, row in enumerate(factors):
            row = row[index:]
            # The offset keeps the rotation defined where both entries are zero.
            pivot = row[0] + 1e-100
            norm = np.sqrt(pivot**2 + carried[0] ** 2)
            cosine, sine = pivot / norm, carried[0] / norm
            row[0], row[1:], carried = (
                norm,
                cosine * row[1:] + sine * carried[1:],
                cosine * carried[1:] - sine * row[1:],
            )
    return factors
