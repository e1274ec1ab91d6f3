"""Bayesian model averaging of predictions and parameters."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from ..errors import NestkitError
from ..inputs.arguments import check_memory, choose_seed
from ..inputs.shapes import unpack
from ..model.data_id import ElementLabel, get_element_labels
from ..numerics.weights import resample
from ..results.posterior import Posterior
from ..results.table import Table, Tabular
from .comparison import Comparison, compare
from .prediction import Prediction, predict
from .provenance import has_same_data


@dataclass(frozen=True, eq=False, repr=False)
class Average(Tabular):
    """The result of `average`. `weights` are those of the retained models, and sum to one."""

    comparison: Comparison
    weights: Mapping[str, float]
    models: Mapping[str, Any]

    @property
    def log_z(self) -> float:
        """The evidence of the mixed model, ln Σ π(M) Z, the dropped models included."""
        return self.comparison.log_z

    @property
    def log_z_error(self) -> float:
        return self.comparison.log_z_error

    @property
    def dropped(self) -> dict[str, float]:
        """The posterior probabilities of the dropped models."""
        return {k: p for k, p in self.comparison.probabilities.items() if k not in self.weights}

    def predict(self, *new: Any, n: int = 4000, seed: int | None = None) -> Prediction:
        """Return the mixture of the models' posterior predictives, each of which gets `new`."""
        rng, parts = np.random.default_rng(choose_seed(seed)), {}
        if new and new[0] is not None:
            self._check_predictors(new[0])
        for name in self.weights:
            predictive, posterior = self._get_predictive(name), self._get_posterior(name)
            parts[name] = predict(predictive, posterior, new, n, rng, len(self.weights))
        _get_common_shape({name: part.draws for name, part in parts.items()}, "predictions")
        counts = np.bincount(resample(np.array(list(self.weights.values())), int(n), rng))
        draws = np.concatenate([part.draws[:count] for part, count in zip(parts.values(), counts)])
        components = [(w, parts[name].components[0][1]) for name, w in self.weights.items()]
        return Prediction(rng.permutation(draws), components, parts, self.weights)

    def quantity(self, what: str | Callable[[Any], Any], absent: float | None = None) -> Posterior:
        """Return the averaged posterior of a parameter, a named predictor or a function of draws.

        `absent` is the value in a model that lacks it, such as 0 for a coefficient. Regressions
        on different predictors give one column of "coefficients" per predictor name.
        """
        posteriors = {name: self._get_posterior(name) for name in self.weights}
        draws = {name: self._get_named_draws(name) for name in self.weights}
        if callable(what):
            for name, posterior in posteriors.items():
                values = np.asarray(what({k: v.copy() for k, v in draws[name].items()}), float)
                if values.shape[:1] != posterior.log_weights.shape:
                    raise NestkitError("A quantity's function must return one value per draw.")
                draws[name] = {"value": values}
            keys = ["value"]
        else:
            keys = self._match_elements(what)
        shapes = {}
        for key in keys:
            present = {name: values[key] for name, values in draws.items() if key in values}
            if not present:
                raise NestkitError(f"None of the retained models has a parameter {key!r}.")
            if absent is None and (missing := [name for name in draws if name not in present]):
                raise NestkitError(
                    f"{missing[0]!r} has no parameter {key!r}. Give its value as absent=."
                )
            shapes[key] = _get_common_shape(present, "values")

        log_weights = [p.log_weights + np.log(self.weights[k]) for k, p in posteriors.items()]
        row_ends = np.cumsum([len(part) for part in log_weights]).tolist()
        shape = row_ends[-1], sum(map(math.prod, shapes.values()))
        check_memory(f"Pooling {len(draws):,} models without drop_below", 8 * math.prod(shape))
        samples = np.full(shape, absent, float)
        for key, columns in unpack(shapes, samples).items():  # views of `samples`
            for name, start, end in zip(draws, [0, *row_ends], row_ends):
                if key in draws[name]:
                    columns[start:end] = draws[name][key]
        return Posterior(shapes=shapes, samples=samples, log_weights=np.concatenate(log_weights))

    def _get_posterior(self, name: str) -> Posterior:
        result = self.comparison.results[name]
        if not isinstance(result, Posterior):
            raise NestkitError(f"The result for {name!r} has no posterior draws to average.")
        return result

    def _get_labels(self, name: str) -> dict[str, list[ElementLabel]]:
        return get_element_labels(self.comparison.results[name].data_id)

    def _get_named_draws(self, name: str) -> dict[str, np.ndarray]:
        """Return the draws of each parameter, and of each element that has a name of its own."""
        posterior = self._get_posterior(name)
        draws = unpack(posterior.shapes, posterior.samples)
        for parameter, labels in self._get_labels(name).items():
            for index, label in enumerate(labels):
                if label.name is not None:
                    draws.setdefault(label.name, draws[parameter][:, index])
        return draws

    def _match_elements(self, key: str) -> list[str]:
        """Return the keys to pool: `key`, or its elements' names if they differ between models."""
        all_labels = {name: self._get_labels(name) for name in self.weights}
        labels = {name: by_key[key] for name, by_key in all_labels.items() if key in by_key}
        keys = [key]
        if len({tuple(label.digest for label in own) for own in labels.values()}) > 1:
            for name, own in labels.items():
                parameters = self._get_posterior(name).shapes
                if any(label.name is None or label.name in parameters for label in own):
                    raise NestkitError(
                        f"The elements of {key!r} refer to different predictors or groups in "
                        f"different models, and those of {name!r} have no names of their own. Give "
                        "each design as a dict or a data frame, and list groups in one order."
                    )
            keys = list(dict.fromkeys(str(label.name) for own in labels.values() for label in own))
        first_seen: dict[str | None, tuple[str, str]] = {}
        for name, by_key in all_labels.items():
            for label in (label for own in by_key.values() for label in own if label.name in keys):
                digest, first_name = first_seen.setdefault(label.name, (label.digest, name))
                if digest != label.digest:
                    raise NestkitError(
                        f"The predictor {label.name!r} has different values in {first_name!r} and "
                        f"{name!r}, so its coefficients cannot be pooled. Rename one."
                    )
        return keys

    def _get_predictive(self, name: str) -> Callable[..., Any]:
        model: Any = self.models.get(name)
        if not callable(predictive := getattr(model, "predictive", model)):
            raise NestkitError(
                f"To predict, pass average(results, models) a plug-in model or a function "
                f"predictive(draws, new) for {name!r}."
            )
        if hasattr(model, "data_id") and not has_same_data(self.comparison.results[name], model):
            raise NestkitError(f"The result for {name!r} has other data than its model.")
        return predictive

    def _check_predictors(self, table: Any) -> None:
        """Raise if regressions would read the same column of `table` as different predictors."""
        names_by_digests = {
            tuple(label.digest for label in predictors.labels): name
            for name in self.weights
            if (predictors := getattr(self.models.get(name), "predictors", None))
            and not predictors.is_matched_by_name(table)
        }
        if len(names_by_digests) > 1:
            first, second, *_ = names_by_digests.values()
            raise NestkitError(
                f"{first!r} and {second!r} have different predictors, so one array cannot give the "
                "new values of both. Give the predictors, in the models and here, as a dict or a "
                "data frame."
            )

    def table(self) -> Table:
        table = self.comparison.table()
        rows = {
            str(name): {**table[str(name)], "weight": self.weights.get(name, "dropped")}
            for name in self.comparison.ranking
        }
        evidence = f"Mixed model: ln Z = {self.log_z:.3f} ± {self.log_z_error:.3f}"
        return Table(rows, "model", [evidence, *table.footer])


def average(
    results: Mapping[str, Any],
    models: Mapping[str, Any] | None = None,
    *,
    prior: Mapping[str, float] | None = None,
    drop_below: float = 0.0,
) -> Average:
    """Mix competing models, weighted by their posterior probabilities.

    `results` and `prior` are as for `compare`. For predictions, `models` maps each name to a
    plug-in model or to a function `predictive(draws, new)`, which returns the distribution of new
    data with the draws on its first axis. Models less probable than `drop_below` are dropped.
    """
    comparison = compare(results, prior)
    if not isinstance(drop_below, Real) or not 0 <= drop_below < 1:
        raise NestkitError(f"drop_below must be a probability below 1, not {drop_below!r}.")
    if models is not None and not isinstance(models, Mapping):
        raise NestkitError("models must be a dict with the same names as the results.")
    retained = {
        name: p
        for name, p in comparison.probabilities.items()
        if (p > 0 and p >= drop_below) or name == comparison.best
    }
    total = sum(retained.values())
    return Average(
        comparison, {name: p / total for name, p in retained.items()}, dict(models or {})
    )


def _get_common_shape(arrays: Mapping[str, np.ndarray], description: str) -> tuple[int, ...]:
    shapes = {name: array.shape[1:] for name, array in arrays.items()}
    if len(set(shapes.values())) > 1:
        raise NestkitError(f"The models give {description} of different shapes: {shapes}.")
    return next(iter(shapes.values()))
