"""What every estimator needs: the log posterior, a pilot run, a call count and a result."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from ..errors import NestkitError
from ..inputs.arguments import choose_seed
from ..model import Model
from ..model.evaluator import Evaluator
from ..model.target import compute_safe_bounds, evaluate_log_posterior
from ..numerics.points import LOG_ZERO, MIN_BATCH_SIZE, Points
from ..numerics.weights import log_standard_normal
from ..proposals.fitting import fit_gaussian
from ..proposals.weighted_sample import WeightedSample
from ..results.estimate import Diagnostic, Estimate, Kind
from ..results.identity import find_likelihood_difference, select_posterior_points
from ..results.run import Run
from ..runtime.sampling import sample

COARSE_PILOT_ERROR = 0.05  # for a pilot run that only supplies start points
PRIOR_MASS_ERROR = 0.002  # below the error of any estimator but quadrature
LOG_L_TOLERANCE = 0.01  # a larger difference at a run's draws means another model
BOUNDS_MARGIN = 1.5  # in prior standard deviations, around a run's draws
NOISE_TOLERANT_METHODS = ("smc", "cross_check")  # tempering is a pseudo-marginal method


class EstimatorContext:
    """One estimator's model, random generator and evaluator."""

    def __init__(self, model: Model, method: str, seed: int | None) -> None:
        self.model, self.method = check_model(model, method), method
        if model.noisy and method not in NOISE_TOLERANT_METHODS:
            raise NestkitError(
                f"{method} needs exact values of ln L, and the model has noisy=True. Use nk.sample "
                "or nk.estimators.smc."
            )
        self.seed = choose_seed(seed)
        self.rng = np.random.default_rng([self.seed, *method.encode()])
        self.evaluate = Evaluator(model)
        self.bounds = compute_safe_bounds(np.zeros((1, model.ndim)))

    def compute_log_posterior(self, z: np.ndarray) -> np.ndarray:
        """Return the unnormalised log posterior density in the latent space."""
        log_posterior = evaluate_log_posterior(self.evaluate, z, self.bounds)
        return np.where(log_posterior > LOG_ZERO, log_posterior, -np.inf)

    def compute_run_log_posterior(self, run: Run) -> np.ndarray:
        """The same at the draws of `run`, from their stored values unless those are emulated."""
        if run.drop_emulated_draws() is not run:
            return self.compute_log_posterior(run.latent)
        return run.latent_log_likelihoods + log_standard_normal(run.latent)

    def get_pilot_run(self, run: Run | None, *, is_coarse: bool = False) -> Run:
        """Return `run`, checked against the model, or a new run whose calls are counted.

        A coarse run searches less for modes, so it must not back a claim of a small error.
        """
        if run is None:
            options: dict[str, Any] = {"target_error": COARSE_PILOT_ERROR} if is_coarse else {}
            run = sample(self.model, seed=self.seed, progress=False, **options)
            self.evaluate.n_calls += run.n_calls
        elif not isinstance(run, Run):
            raise NestkitError(f"{self.method} takes an nk.Run, not {type(run).__name__}.")
        elif not self.model.noisy:
            stored = select_posterior_points(run.drop_emulated_draws(), MIN_BATCH_SIZE)
            self.check_points(stored, "run")
        self.bounds = compute_safe_bounds(run.latent[run.draw_rows(2048, seed=0)], BOUNDS_MARGIN)
        return run

    def check_points(self, stored: Points, source: str) -> None:
        """Raise unless the model reproduces ln L at the `stored` points of a run or a fit."""
        if stored.z.shape[1] != self.model.ndim:
            raise NestkitError(
                f"The {source} has {stored.z.shape[1]} free parameters and the model has "
                f"{self.model.ndim}. Pass a {source} of this model."
            )
        if difference := find_likelihood_difference(stored, self.evaluate, LOG_L_TOLERANCE):
            raise NestkitError(
                f"The {source} comes from another likelihood, prior or data set: {difference}."
            )

    def estimate_log_prior_mass(self) -> tuple[float, float]:
        return self.model.estimate_log_prior_mass(self.rng, PRIOR_MASS_ERROR)

    def build_estimate(
        self, log_integral: float, error: float, warnings: Iterable[str], kind: Kind = "estimate"
    ) -> Estimate:
        """Return the result for the log integral of the posterior, before any constraint."""
        log_mass, mass_error = self.estimate_log_prior_mass()
        rounding_error = 0.0 if kind == "exact" else 1e-9 + 1e-14 * abs(log_integral)
        return Estimate(
            log_z=float(log_integral - log_mass),
            log_z_error=float(np.hypot(error + rounding_error, mass_error)),
            method=self.method,
            kind=kind,
            n_calls=self.evaluate.n_calls,
            warnings=tuple(warnings),
            data_id=self.model.data_id,
        )

    def build_exact_estimate(self) -> Estimate:
        """With no free parameters, the evidence is the likelihood."""
        log_l = self.compute_log_posterior(np.empty((1, 0)))[0]
        return self.build_estimate(log_l, 0.0, (), "exact")


def check_model(model: Model, caller: str) -> Model:
    if not isinstance(model, Model):
        raise NestkitError(f"{caller} takes an nk.Model, not {type(model).__name__}.")
    return model


def get_inherited_warnings(run: Run) -> list[Diagnostic]:
    """Return the warning for an estimate that depends on `run`, if that is not reliable."""
    return [
        Diagnostic("unreliable_run", f"The run that it uses is not reliable. {warning}")
        for warning in run.warnings[:1]
    ]


def select_main_mode(run: Run) -> np.ndarray:
    """Return a mask of the draws in the mode with the most mass."""
    return run.mode_labels == np.bincount(run.mode_labels, run.weights).argmax()


def find_best_draw(context: EstimatorContext, run: Run, rows: np.ndarray) -> np.ndarray:
    """Return the latent point of highest posterior density among the masked `rows`."""
    return run.latent[np.where(rows, context.compute_run_log_posterior(run), -np.inf).argmax()]


def fit_latent_gaussian(run: Run, rows: np.ndarray | slice) -> tuple[np.ndarray, np.ndarray]:
    """Return the latent mean of `rows`, and a triangular factor of their covariance."""
    draws = WeightedSample.from_log_weights(
        run.latent[rows], run.log_weights[rows], run.latent_log_likelihoods[rows]
    )
    gaussian = fit_gaussian(draws.z, draws.weights)
    return gaussian.means[0], gaussian.factors[0]
