"""What `select_variables` returns."""

import textwrap
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import expit, logit

from ...errors import NestkitError
from ...numerics.weights import compute_effective_size, log_sum_exp, normalise
from ...results.estimate import Diagnostic, Estimate
from ...results.formatting import format_exponential
from ...results.posterior import Posterior
from ...results.table import Table
from ..comparison import Odds, compare
from ..prediction import Prediction, predict
from .family import Family, ParameterDraws
from .space import ModelPosterior, ModelSpace

NULL_NAME = "intercept only"
ERROR_TOLERANCE = 2  # an error of up to this many times `target_error` is still reliable
MIN_EFFECTIVE_FRACTION = 0.05  # of the draws that correct Laplace's method
MIN_REMAINDER = 1e-12  # of the probability outside the best models, which is a difference
PRINTED_MODEL_COUNT = 5


@dataclass(frozen=True)
class RankedModel:
    """One subset of the columns. `bayes_factor` is against the intercept alone."""

    names: tuple[Hashable, ...]
    probability: float
    probability_error: float
    bayes_factor: Odds


class VariableSelection:
    """The posterior over the subsets of a regression's columns, and averages under it."""

    def __init__(
        self,
        family: Family,
        space: ModelSpace,
        search: ModelPosterior,
        target_error: float,
        seed: int,
    ) -> None:
        self._family, self._design, self._space, self._search = family, family.design, space, search
        self._estimates: dict[bytes, Estimate] = {}
        self.method, self.seed = search.method, seed
        inclusion, errors = space.always.astype(float), np.zeros(len(space.always))
        inclusion[space.free_terms] = search.inclusion
        errors[space.free_terms] = search.inclusion_errors
        warnings = list[str](_check_convergence(self._design.names, errors, target_error))
        if not family.is_exact:
            weights = normalise(self._parameter_draws.log_weights)
            warnings += _check_weights(weights)
            # Each term's odds are corrected by the weights of the draws with it, over the others'.
            (upper, upper_errors), (lower, lower_errors) = (
                self._average_weights(search.model_draws == flag) for flag in (True, False)
            )
            inclusion = expit(logit(inclusion.clip(0, 1)) + upper - lower)
            correction_errors = inclusion * (1 - inclusion) * np.hypot(upper_errors, lower_errors)
            errors = np.hypot(errors, correction_errors)
        names = self._design.names
        self.inclusion_probabilities = dict(zip(names, inclusion.clip(0, 1).tolist()))
        self.inclusion_probability_errors = dict(zip(names, errors.tolist()))
        priors = np.where(space.always, 1.0, space.prior_inclusion)
        self.prior_inclusion_probabilities = dict(zip(names, priors.tolist()))
        self.best_models = self._rank_models()
        warnings += [w for estimate in self._estimates.values() for w in estimate.warnings][:1]
        self.warnings = tuple(warnings)

    @property
    def reliable(self) -> bool:
        return not self.warnings

    def get_bayes_factor(self, names: Any, against: Any = ()) -> Odds:
        """Return the Bayes factor of the model with exactly these columns.

        It is against the intercept alone, or the model with the columns in `against`.
        """
        models = [self._design.build_model(names, "names")]
        models.append(self._design.build_model(against, "against"))
        labels = [" + ".join(map(str, self._design.get_names(m))) or NULL_NAME for m in models]
        if labels[0] == labels[1] and (models[0] != models[1]).any():  # a column named "a + b"
            labels = [repr(self._design.get_names(model)) for model in models]
        return compare(dict(zip(labels, map(self._estimate_model, models)))).bayes_factor(*labels)

    @cached_property
    def posterior(self) -> Posterior:
        """Draws of the coefficients by name, from all models. An excluded column's is zero."""
        samples, log_weights = self._parameter_draws
        return Posterior(
            shapes=dict.fromkeys(self._family.parameter_names, ()),
            samples=samples,
            log_weights=log_weights - log_sum_exp(log_weights),
        )

    @cached_property
    def coefficients(self) -> Table:
        """The averaged coefficients: `coefficients["dose"]["mean"]`."""
        return Table(self.posterior.summary().rows, "coefficient")

    def predict(
        self, design: Any, *, size: Any = 1, n: int = 4000, seed: int | None = None
    ) -> Prediction:
        """Return the averaged predictive distribution of the response at the rows of `design`.

        `size` is the number of trials of a binomial response, or the exposure of a Poisson one.
        """
        columns = self._design.encode_rows(design)
        if np.size(size) not in (1, columns.shape[1]):
            raise NestkitError(f"size has {np.size(size)} values for {columns.shape[1]} new rows.")

        def build_predictive(draws: dict[str, np.ndarray]) -> Any:
            intercepts, *slopes = (draws[name] for name in self._family.parameter_names)
            predictor = intercepts[:, None] + np.transpose(slopes[: len(columns)]) @ columns
            return self._family.build_predictive(predictor, draws, size)

        return predict(build_predictive, self.posterior, (), n, seed)

    def table(self) -> Table:
        """Return the inclusion probabilities, the most probable column first."""
        probabilities, errors = self.inclusion_probabilities, self.inclusion_probability_errors
        rows = {
            str(name): {
                "prior": f"{self.prior_inclusion_probabilities[name]:.3g}",
                "inclusion probability": _format_error(f"{probabilities[name]:.4f}", errors[name]),
            }
            for name in sorted(probabilities, key=lambda name: -probabilities[name])
        }
        design = self._design
        lines = [f"{design.row_count:,} rows; {self.method}."]
        if design.column_count > self._space.max_size:
            lines.append(
                f"Models that are collinear or have over {self._space.max_size} columns have zero "
                "prior probability."
            )
        lines += [f"Warning: {warning}" for warning in self.warnings]
        return Table(rows, "column", [textwrap.fill(s, 96, subsequent_indent="  ") for s in lines])

    def tabulate_models(self) -> Table:
        """Return the first few of `best_models`."""
        rows = {
            str(rank): {
                "probability": _format_error(f"{model.probability:.4g}", model.probability_error),
                "Bayes factor": format_exponential(model.bayes_factor.log_value),
                "columns": model.bayes_factor.a,
            }
            for rank, model in enumerate(self.best_models[:PRINTED_MODEL_COUNT], 1)
        }
        return Table(rows, "model")

    def __repr__(self) -> str:
        return f"{self.tabulate_models()!r}\n\n{self.table()!r}"

    def _repr_html_(self) -> str:
        return self.tabulate_models()._repr_html_() + self.table()._repr_html_()

    @cached_property
    def _parameter_draws(self) -> ParameterDraws:
        rng = np.random.default_rng([self.seed, 1])
        return self._family.draw_parameters(self._search.model_draws, rng)

    def _estimate_model(self, model: np.ndarray) -> Estimate:
        """A model has a random stream of its own, so that the order of calls does not matter."""
        if model.tobytes() not in self._estimates:
            if (
                model @ self._design.widths > self._space.max_size
                or self._family.compute_log_bayes_factors(model[None])[0] == -np.inf
            ):
                raise NestkitError(
                    f"The model {list(self._design.get_names(model))!r:.300} is collinear, or "
                    f"leaves no residual degree of freedom in {self._design.row_count} rows."
                )
            rng = np.random.default_rng([self.seed, 2, *np.flatnonzero(model).tolist()])
            self._estimates[model.tobytes()] = self._family.estimate_bayes_factor(model, rng)
        return self._estimates[model.tobytes()]

    def _average_weights(self, is_selected: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the log mean importance weight in each column's draws, and its error."""
        log_weights = self._parameter_draws.log_weights
        weights = np.exp(log_weights - log_weights.max())
        # One more draw of average weight serves a column that selects no draw.
        counts = is_selected.sum(0) + 1
        means, squares = ((w @ is_selected + w.mean()) / counts for w in (weights, weights**2))
        errors = np.sqrt(np.maximum(squares / means**2 - 1, 0) / counts)
        return np.log(means) + log_weights.max(), errors

    def _rank_models(self) -> list[RankedModel]:
        """Compare the best models, by their reported Bayes factors, with the sum of all others."""
        search, models = self._search, self._search.best_models
        log_priors = self._space.compute_log_priors(models)
        log_sum = log_sum_exp(log_priors + self._family.compute_log_bayes_factors(models))
        remainder = max(-np.expm1(log_sum - search.log_normaliser), MIN_REMAINDER)
        log_others = search.log_normaliser + np.log(remainder)
        others_error = search.log_normaliser_error / remainder
        if not self._family.is_exact:
            is_other = np.all([(search.model_draws != model).any(1) for model in models], 0)
            correction, error = self._average_weights(is_other)
            log_others, others_error = log_others + correction, np.hypot(others_error, error)
        names = [self._design.get_names(model) for model in models]
        factors = [self.get_bayes_factor(columns) for columns in names]
        evidences = {
            str(index): (log_prior + factor.log_value, factor.log_error)
            for index, (log_prior, factor) in enumerate(zip(log_priors, factors))
        }
        comparison = compare(evidences | {"others": (log_others, others_error)})
        columns = comparison.probabilities.values(), comparison.probability_errors.values()
        ranked = [RankedModel(*fields) for fields in zip(names, *columns, factors)]
        order = [comparison.log_probabilities[key] for key in evidences]
        return [model for _, model in sorted(zip(order, ranked), key=lambda pair: -pair[0])]


def _check_convergence(names: list, errors: np.ndarray, target_error: float) -> list[Diagnostic]:
    if errors.max() <= ERROR_TOLERANCE * target_error:
        return []
    message = (
        f"The chains disagree: the inclusion probability of {names[errors.argmax()]!r} has an "
        f"error of {errors.max():.2g}, for target_error={target_error:g}. Raise max_steps, or use "
        'model_prior="beta-binomial", which favours the smaller models.'
    )
    return [Diagnostic("not_converged", message)]


def _check_weights(weights: np.ndarray) -> list[Diagnostic]:
    effective_size = compute_effective_size(weights)
    if effective_size >= MIN_EFFECTIVE_FRACTION * len(weights):
        return []
    message = (
        f"Laplace's method is poor for these data: {len(weights):,} draws that check it have an "
        f"effective size of {effective_size:.0f}. The predictors may separate the responses. Use "
        'prior="g", a smaller g or scale, or fewer columns.'
    )
    return [Diagnostic("uneven_weights", message)]


def _format_error(value: str, error: float) -> str:
    return f"{value} ± {error:.1g}" if error else value
