"""Binomial and Poisson responses: Laplace's method in the search, importance sampling to check it.

The intercept has a flat prior. The slopes have the generalised g-prior of Sabanés Bové & Held
(2011), whose precision is the Fisher information of the intercept-only fit divided by g.
"""

from typing import Any

import numpy as np

from ...numerics.pareto import estimate_pareto_shape
from ...results.estimate import Diagnostic, Estimate
from ..g_prior import GPrior
from .design import INTERCEPT, Design
from .family import ParameterDraws, iterate_batches
from .importance import ImportanceProposal
from .laplace import LaplaceFitter
from .least_squares import SubsetSolver
from .responses import Response
from .space import ModelSpace
from .sweep import SweptGram

TARGET_ERROR, MAX_ERROR = 0.01, 0.1  # on a sampled ln B
MIN_DRAWS, MAX_DRAWS = 512, 32_768
MAX_PARETO_SHAPE = 0.7  # Vehtari et al. (2024)
MAX_ENUMERATED_CELLS = 2**24  # models × rows; a larger space is faster by MCMC
MAX_CACHE_CELLS, CACHE_ENTRY_OVERHEAD = 2**24, 32  # in floats: 128 MB of visited models
MIN_ENUMERATED_TERMS = 10  # MCMC would visit most of a smaller space anyway


class GeneralisedLinearFamily:
    is_exact = False

    def __init__(self, design: Design, response: Response, prior: GPrior) -> None:
        self.design, self.response, self.prior = design, response, prior
        self.parameter_names = [INTERCEPT, *design.column_names]
        self.max_enumerated_terms = max(
            MIN_ENUMERATED_TERMS, int(np.log2(MAX_ENUMERATED_CELLS / max(design.row_count, 256)))
        )
        self.fitter = LaplaceFitter(design, response)
        self.null_information = response.null_weights.sum()
        self.cache: dict[bytes, np.ndarray] = {}
        self.search_cost = 0.0

    def enumerate_models(self, space: ModelSpace) -> np.ndarray:
        models = space.decode_models(np.arange(2 ** len(space.free_terms)))
        log_factors = space.compute_log_priors(models)
        is_allowed = np.isfinite(log_factors)
        log_factors[is_allowed] = self.compute_log_bayes_factors(models[is_allowed])
        return log_factors

    def compute_log_bayes_factors(self, models: np.ndarray) -> np.ndarray:
        log_factors = np.empty(len(models))
        for batch in iterate_batches(models @ self.design.widths, 4 * self.design.row_count):
            solver = SubsetSolver(self.design, models[batch])
            log_factors[batch] = self.fitter.expand_models(solver, self.prior).log_bayes_factors
        return log_factors

    def evaluate_neighbours(self, models: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        self.search_cost += 30 * len(models)
        keys = [row.tobytes() for row in np.packbits(models, 1)]
        if len(self.cache) * (models.shape[1] + CACHE_ENTRY_OVERHEAD) > MAX_CACHE_CELLS:
            self.cache.clear()
        if new := {key: row for row, key in enumerate(keys) if key not in self.cache}:
            self.cache.update(zip(new, self._estimate_neighbours(models[list(new.values())])))
        values = np.array([self.cache[key] for key in keys])
        return values[:, 0], values[:, 1:]

    def _estimate_neighbours(self, models: np.ndarray) -> np.ndarray:
        """Return ln B, then its approximate changes, from score and Wald tests."""
        design, solver = self.design, SubsetSolver(self.design, models)
        size, count = solver.indices.shape[1], design.column_count
        row_cost = 0.1 + 0.01 * size + 3e-4 * size**2 + 1e-4 * count
        column_cost = 0.05 + 1e-4 * (100 * size + size**2)
        self.search_cost += len(models) * (
            50 + size**2 / 5 + design.row_count * row_cost + count * column_cost
        )
        expansion = self.fitter.expand_models(solver, self.prior)
        modes = expansion.modes
        information = modes.information[:, 0, :1] / self.null_information
        slopes = information * design.scatter_values(expansion.indices, modes.parameters[:, 1:])
        values = slopes + modes.errors @ design.columns.T
        gains = SweptGram(solver, values, np.zeros(len(models))).compute_gains() / information
        g = information * np.exp(expansion.log_g[expansion.log_terms.argmax(1), None])
        penalties = np.where(models, -design.widths, design.widths) * np.log1p(g)
        changes = np.nan_to_num(0.5 * (gains * g / (1 + g) - penalties), nan=-np.inf)
        return np.column_stack([expansion.log_bayes_factors, changes])

    def estimate_bayes_factor(self, model: np.ndarray, rng: np.random.Generator) -> Estimate:
        if not model.any():
            return Estimate(log_z=0.0, log_z_error=0.0, method="closed form", kind="exact")
        proposal = ImportanceProposal(self.fitter, model[None], self.prior)
        log_weights, error = np.empty(0), np.inf
        while error > TARGET_ERROR and len(log_weights) < MAX_DRAWS:
            rows = np.zeros(max(len(log_weights), MIN_DRAWS), int)
            log_weights = np.append(log_weights, proposal.draw_parameters(rows, rng)[1])
            weights = np.exp(log_weights - log_weights.max())
            error = weights.std() / weights.mean() / np.sqrt(len(weights))
        warnings: tuple[Diagnostic, ...] = ()
        if error > TARGET_ERROR and (
            error > MAX_ERROR or estimate_pareto_shape(weights) > MAX_PARETO_SHAPE
        ):
            message = (
                f"The importance weights of the model {list(self.design.get_names(model))!r:.200} "
                "have a heavy tail, as when the predictors separate the responses. "
                'Use prior="g", a smaller g or scale, or fewer columns.'
            )
            warnings = (Diagnostic("heavy_tail", message),)
        log_correction = log_weights.max() + np.log(weights.mean())
        return Estimate(
            log_z=float(proposal.expansion.log_bayes_factors[0] + log_correction),
            log_z_error=float(error),
            method="importance sampling",
            n_calls=len(weights),
            warnings=warnings,
        )

    def draw_parameters(self, models: np.ndarray, rng: np.random.Generator) -> ParameterDraws:
        design = self.design
        distinct, owners = np.unique(models, axis=0, return_inverse=True)
        samples = np.empty((len(models), len(self.parameter_names)))
        log_weights = np.empty(len(models))
        for batch in iterate_batches(distinct @ design.widths, 4 * design.row_count):
            proposal = ImportanceProposal(self.fitter, distinct[batch], self.prior)
            draws, rows = np.nonzero(owners[:, None] == batch)
            samples[draws], log_weights[draws] = proposal.draw_parameters(rows, rng)
        return ParameterDraws(samples, log_weights)

    def build_predictive(self, predictor: np.ndarray, draws: Any, sizes: Any) -> Any:
        return self.response.build_predictive(predictor, sizes)
