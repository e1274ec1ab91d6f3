"""Laplace's method for batches of generalised linear models, with g integrated out."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...numerics.weights import LOG_2PI
from ..g_prior import GPrior, sum_nodes
from .design import Design
from .least_squares import SubsetSolver
from .responses import Response

MAX_NEWTON_STEPS = 200  # separated data need about one step for each e-fold of the slopes
NEWTON_TOLERANCE = 1e-3  # remaining gain in ln L; the quadratic expansion accounts for it


class _Modes(NamedTuple):
    """The posterior mode of each model at one value of g. The intercept comes first."""

    parameters: np.ndarray
    log_likelihoods: np.ndarray
    gradients: np.ndarray
    information: np.ndarray
    errors: np.ndarray


@dataclass(frozen=True)
class Expansion:
    """Each model's log likelihood to second order, with the intercept integrated out.

    With slopes = `axes` @ u, the prior of u is N(0, g I), and the log likelihood is `log_constants`
    plus Σ (`linear` u - `curvature` u² / 2). `log_terms` are the terms of ln B at each `log_g`.
    """

    indices: np.ndarray
    modes: _Modes
    axes: np.ndarray
    intercept_slopes: np.ndarray  # the change in the intercept's mode with each slope
    linear: np.ndarray
    curvature: np.ndarray
    log_g: np.ndarray
    log_constants: np.ndarray
    log_terms: np.ndarray
    log_bayes_factors: np.ndarray


class LaplaceFitter:
    def __init__(self, design: Design, response: Response) -> None:
        self.design, self.response = design, response
        self.columns = np.vstack([design.columns, np.ones(design.row_count)])
        self.null_log_likelihood = self.response.compute_log_likelihoods(
            np.full(design.row_count, response.null_intercept)
        )
        # Each fit starts from the projection of the best linear predictor so far on its columns.
        self.best_log_factor, self.best_intercept = 0.0, response.null_intercept
        self.best_products = np.zeros(design.column_count + 1)

    def expand_models(self, solver: SubsetSolver, prior: GPrior) -> Expansion:
        # A singular model is fitted as the intercept alone, and its result is discarded.
        indices = np.where(solver.is_singular[:, None], self.design.column_count, solver.indices)
        gram, is_used = self.design.gather_gram(indices), indices < self.design.column_count
        projections = np.matvec(solver.inverse, self.best_products[solver.indices]) * is_used
        starts = np.insert(projections, 0, self.best_intercept, axis=1)
        modes = self._find_modes(indices, gram, starts, prior)
        pivot, coupling = modes.information[:, 0, 0], modes.information[:, 0, 1:]
        ratios = coupling / pivot[:, None]
        information = modes.information[:, 1:, 1:] - ratios[:, :, None] * coupling[:, None]
        gradients = modes.gradients[:, 1:] - ratios * modes.gradients[:, :1]
        whitening = np.linalg.inv(np.linalg.cholesky(gram))
        curvature, rotation = np.linalg.eigh(whitening @ information @ whitening.mT)
        axes, curvature = whitening.mT @ rotation, np.maximum(curvature, 0)
        mode = np.vecmat(np.matvec(gram, modes.parameters[:, 1:]), axes)
        slope = np.vecmat(gradients, axes)
        constant = modes.log_likelihoods - np.vecdot(mode, slope + 0.5 * curvature * mode)
        constant += 0.5 * (modes.gradients[:, 0] ** 2 / pivot + LOG_2PI - np.log(pivot))
        constant -= self.response.null_log_z
        linear = slope + curvature * mode
        log_g, log_g_weights = prior.build_grid(is_used.sum(1), np.vecdot(mode, mode).max())
        g = np.exp(log_g)[:, None]
        inflation = 1 + g * curvature[:, None]
        log_terms = 0.5 * (g * linear[:, None] ** 2 / inflation - np.log(inflation)).sum(2)
        log_terms += log_g_weights + constant[:, None]
        log_factors = np.where(solver.is_singular, -np.inf, sum_nodes(log_terms))
        if log_factors[best := log_factors.argmax()] > self.best_log_factor:
            self.best_log_factor, self.best_intercept = log_factors[best], modes.parameters[best, 0]
            self.best_products = modes.parameters[best, 1:] @ self.design.gram[indices[best]]
        return Expansion(
            indices,
            modes,
            axes,
            -ratios,
            linear,
            curvature,
            log_g,
            constant,
            log_terms,
            log_factors,
        )

    def _find_modes(
        self, indices: np.ndarray, gram: np.ndarray, starts: np.ndarray, prior: GPrior
    ) -> _Modes:
        """Newton's method with step halving. Under the JZS prior g follows the slopes, by EM.

        The first step is from the intercept-only fit to `starts`.
        """
        model_count, response = len(indices), self.response
        sizes = (indices < self.design.column_count).sum(1)
        columns = self.columns[np.insert(indices, 0, -1, axis=1)]
        precision = np.pad(gram, ((0, 0), (1, 0), (1, 0)))
        parameters = np.zeros_like(starts)
        parameters[:, 0] = response.null_intercept
        steps, g = starts - parameters, np.full(model_count, prior.g)
        objective = np.full(model_count, self.null_log_likelihood)
        modes = _Modes(
            np.empty_like(parameters),
            np.empty(model_count),
            np.empty_like(parameters),
            np.empty_like(precision),
            np.empty((model_count, self.design.row_count)),
        )
        active = np.arange(model_count)
        tolerance = NEWTON_TOLERANCE + 1e-13 * abs(self.null_log_likelihood)  # for rounding
        for iteration in range(MAX_NEWTON_STEPS):
            trial = parameters + steps
            predictor = np.vecmat(trial, columns)
            log_likelihoods = self.response.compute_log_likelihoods(predictor)
            pulls = np.matvec(precision, trial)
            squares = np.vecdot(trial, pulls)
            is_better = log_likelihoods - 0.5 * squares / g >= objective - tolerance
            if prior.is_mixture:
                g = np.where(is_better, (prior.g + squares) / (sizes + 1), g)
            means, variances = response.compute_moments(np.where(is_better[:, None], predictor, 0))
            errors = response.y - means
            gradients = np.matvec(columns, errors)
            information = (columns * variances[:, None]) @ columns.mT
            ascent = gradients - pulls / g[:, None]
            hessians = information + precision / g[:, None, None]
            newton_steps = np.linalg.solve(hessians, ascent[..., None])[..., 0]
            parameters[is_better] = trial[is_better]
            objective = np.where(is_better, log_likelihoods - 0.5 * squares / g, objective)
            # A start that is worse than the intercept-only fit is abandoned.
            steps = np.where(is_better[:, None], newton_steps, steps / 2 if iteration else 0)
            for stored, new in zip(modes, (trial, log_likelihoods, gradients, information, errors)):
                stored[active[is_better]] = new[is_better]
            is_active = ~is_better | (np.vecdot(ascent, newton_steps) > 2 * tolerance)
            if not is_active.any():
                break
            if not is_active.all():
                active, columns, precision, parameters, steps, g, objective, sizes = (
                    array[is_active]
                    for array in (
                        active,
                        columns,
                        precision,
                        parameters,
                        steps,
                        g,
                        objective,
                        sizes,
                    )
                )
        return modes
