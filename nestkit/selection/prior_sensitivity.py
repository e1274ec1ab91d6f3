"""ln Z, the Bayes factors and the ranking under other priors."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import NestkitError
from ..model import Model
from ..results.estimate import Estimate
from ..results.formatting import format_exponential
from ..results.run import Run
from ..results.table import Table, Tabular
from ..runtime.sampling import sample
from ..sampler.options import DEFAULT_TARGET_ERROR
from .comparison import Comparison, compare
from .prior_variants import choose_parameters, stretch_model, swap_priors
from .provenance import check_provenance
from .reweighting import reweight_run

STATED = "as stated"
DEFAULT_WIDTHS = (0.5, 2)
INHERITED_OPTIONS = ("method", "live_points", "slow_likelihood")
MAX_HINT_DEPTH = 300  # ln prior density below the centre's: 25 sigma, which a transform can reach


@dataclass(frozen=True)
class Occam:
    """ln Z = `fit` - `penalty`, in nats.

    `fit` is the posterior mean of ln L, and `penalty` the Kullback-Leibler divergence of the
    posterior from the prior. `log_factor` is ln(Z / L max), with L max from the best draw.
    """

    fit: float
    penalty: float
    log_factor: float


def occam(result: Any) -> Occam:
    """Split ln Z into the mean fit and the penalty for the prior mass that the data exclude."""
    if not _has_log_likelihoods(result):
        raise NestkitError(f"The Occam penalty needs a run or an exact result, not {result!r:.60}.")
    if result.log_z == -math.inf:
        return Occam(-math.inf, 0.0, 0.0)
    weights = result.weights
    log_ratios = result.log_likelihoods[weights > 0] - result.log_z
    penalty = max(0.0, float(weights[weights > 0] @ log_ratios))
    return Occam(result.log_z + penalty, penalty, min(0.0, -float(log_ratios.max())))


@dataclass(frozen=True, eq=False, repr=False)
class Sensitivity(Tabular):
    """One comparison for each choice of priors: `report["as stated"]`, `report["width × 2"]`.

    `widths` maps the label of each change of width to its factor. `varied` lists the parameters of
    each model whose width was changed, and `unvaried` the other ones that are not fixed.
    """

    comparisons: Mapping[str, Comparison]
    occam: Mapping[str, Occam]
    widths: Mapping[str, float]
    varied: Mapping[str, Sequence[str]]
    unvaried: Mapping[str, Sequence[str]]

    def __getitem__(self, label: str | float) -> Comparison:
        """Return a comparison by its label, or by its width factor."""
        labels: dict[str | float, Any] = {factor: name for name, factor in self.widths.items()}
        if (key := labels.get(label, label)) not in self.comparisons:
            raise NestkitError(f"{label!r} is not among {list(self.comparisons)}.")
        return self.comparisons[key]

    @property
    def stable(self) -> bool:
        """Whether the same model is the most probable under every prior tried."""
        return len({comparison.best for comparison in self.comparisons.values()}) == 1

    def table(self) -> Table:
        """Each ln Z, and the Bayes factor of the two models that lead under the stated priors."""
        leaders, rows = self[STATED].ranking[:2], {}
        for label, comparison in self.comparisons.items():
            row = rows[label] = {
                f"ln Z {name}": format_log_z(result) for name, result in comparison.results.items()
            }
            if len(leaders) == 2:
                odds = comparison.bayes_factor(*leaders)
                row[f"ln B {odds.a} : {odds.b}"] = f"{odds.log_value:.3f} ± {odds.log_error:.3f}"
                row["B"] = format_exponential(odds.log_value)
            row["ranking"] = " > ".join(map(str, comparison.ranking))
            row["P(first)"] = f"{comparison.probabilities[comparison.best]:.3f}"
        return Table(rows, "priors", self.list_notes())

    def list_notes(self) -> list[str]:
        """Return the warnings, what was varied, the Occam penalties and the conclusion."""
        notes = [
            f"Warning ({label}): {warning}"
            for label, comparison in self.comparisons.items()
            for warning in comparison.warnings
        ]
        results = (
            r for comparison in self.comparisons.values() for r in comparison.results.values()
        )
        if any(result.method == "reweighted" for result in results):
            notes.append("* Reweighted from the run under the stated priors.")
        for heading, parameters in (("changed", self.varied), ("NOT changed", self.unvaried)):
            if lists := [
                f"{', '.join(keys)} ({name})" for name, keys in parameters.items() if keys
            ]:
                notes.append(f"Widths {heading}: {'; '.join(lists)}.")
        if penalties := [f"{name} {occam.penalty:.2f}" for name, occam in self.occam.items()]:
            notes.append(f"Occam penalty as stated, in nats: {', '.join(penalties)}.")
        if len(self[STATED].results) > 1:
            outcome = (
                "is the same under all these priors" if self.stable else "DEPENDS ON THE PRIOR"
            )
            notes.append(f"The most probable model {outcome}.")
        return notes


def format_log_z(result: Estimate) -> str:
    return f"{result.log_z:.3f} ± {result.log_z_error:.3f}" + " *" * (result.method == "reweighted")


def sensitivity(
    models: Mapping[str, Model] | Model,
    results: Mapping[str, Any] | Estimate | None = None,
    *,
    widths: Sequence[float] | None = None,
    parameters: Sequence[str] | None = None,
    swaps: Mapping[str, Mapping[str, Any]] | None = None,
    prior: Mapping[str, float] | None = None,
    **options: Any,
) -> Sensitivity:
    """Compare the models again with their priors widened, narrowed or replaced.

    `widths` are factors on the width of `parameters`: by default, of every continuous prior.
    `swaps` maps a label to a dict of new priors by parameter, or of new models by name. With
    neither, the widths are halved and doubled. Each ln Z comes from a closed form, else from
    reweighting `results` where that is valid, else from `sample(**options)`, with the method, live
    points and hinted modes of the run in `results`.
    """
    if isinstance(models, Model):
        models = {"model": models}
        results = {"model": results} if isinstance(results, Estimate) else results
    if not isinstance(models, Mapping) or not all(isinstance(m, Model) for m in models.values()):
        raise NestkitError("sensitivity needs a dict that maps each name to its model.")
    results = {} if results is None else results
    if not isinstance(results, Mapping) or not set(results) <= set(models):
        raise NestkitError(f"results must be a dict with names among {list(models)}.")
    if not isinstance(swaps, Mapping | None):
        raise NestkitError("swaps must be written {label: {parameter: prior}}.")
    if "path" in options:
        raise NestkitError("sensitivity makes many runs, so it cannot save them under one path=.")
    factors = _label_factors(DEFAULT_WIDTHS if widths is None and not swaps else widths)
    varied, unvaried = choose_parameters(models, parameters) if factors else ({}, {})
    variants = {
        label: {name: stretch_model(model, varied[name], factor) for name, model in models.items()}
        for label, factor in factors.items()
    }
    for label, changes in (swaps or {}).items():
        if label == STATED or label in variants:
            raise NestkitError(f"The label {label!r} is in use; choose another for that swap.")
        variants[label] = swap_priors(models, changes)
    for name, result in results.items():
        if isinstance(result, Estimate):
            check_provenance(name, result, models[name])

    stated = {k: results[k] if k in results else _estimate(m, options) for k, m in models.items()}
    comparisons = {STATED: compare(stated, prior)}
    stated = dict(comparisons[STATED].results)
    for label, variant in variants.items():
        estimates = {
            name: _estimate(model, options, models[name], stated[name])
            for name, model in variant.items()
        }
        comparisons[label] = compare(estimates, prior)
    penalties = {name: occam(r) for name, r in stated.items() if _has_log_likelihoods(r)}
    return Sensitivity(comparisons, penalties, {STATED: 1.0, **factors}, varied, unvaried)


def _has_log_likelihoods(result: Any) -> bool:
    return getattr(result, "log_likelihoods", None) is not None


def _estimate(
    model: Any, options: Mapping[str, Any], stated_model: Model | None = None, stated: Any = None
) -> Estimate:
    """Return the evidence of `model` by the cheapest valid method."""
    if model is stated_model:
        return stated
    if getattr(model, "exact_log_z", None) is not None:
        return model.exact()
    target_error = options.get("target_error", DEFAULT_TARGET_ERROR)
    if stated_model and (result := reweight_run(stated, stated_model, model, target_error)):
        return result
    return sample(model, **{**_inherit_options(stated, model), **options})


def _inherit_options(run: Any, model: Model) -> dict[str, Any]:
    """Return the options with which a new run of `model` can find the modes that `run` found."""
    if not isinstance(run, Run) or run.names != model.names or run.latent.shape[1] != model.ndim:
        return {}
    options = {key: run.options[key] for key in INHERITED_OPTIONS if key in run.options}
    if run.options.get("hints") and model.priors:
        order = np.argsort(-run.log_likelihoods)
        mode_maxima = run.samples[order[np.unique(run.mode_labels[order], return_index=True)[1]]]
        mode_maxima = model.complete_theta(mode_maxima[:, model.free])
        typical = model.compute_log_prior(model.prior.transform(np.zeros((1, model.ndim))))
        is_reachable = model.compute_log_prior(mode_maxima) > typical - MAX_HINT_DEPTH - model.ndim
        options["hints"] = mode_maxima[is_reachable] if is_reachable.any() else None
    return options


def _label_factors(widths: Any) -> dict[str, float]:
    factors = [] if widths is None else np.atleast_1d(widths).tolist()
    if not all(isinstance(factor, int | float) and 0 < factor < math.inf for factor in factors):
        raise NestkitError(f"widths must be positive numbers, not {widths!r}.")
    labels = {f"width × {factor:g}": float(factor) for factor in factors if factor != 1}
    if len(labels) < len(set(factors) - {1}):
        raise NestkitError(f"widths must differ in their first six digits; got {widths!r}.")
    return labels
