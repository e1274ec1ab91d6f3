"""The content of a report."""

import math
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from .. import plots
from ..model import Model
from ..model.data_id import get_element_labels, remove_element_labels
from ..priors.cube import CubePrior
from ..results.estimate import Estimate
from ..results.formatting import format_exponential
from ..results.posterior import Posterior
from ..results.run import Run
from ..results.table import Table
from ..selection import Comparison, Odds, Sensitivity, occam
from ..selection.prior_sensitivity import format_log_z
from .document import Block, Figure, Grid, Heading, Paragraph
from .prior_text import describe_function, describe_prior

MAX_MODEL_FIGURES = 8  # only the leading models get a posterior figure
MAX_CORNER_PARAMETERS, MAX_MARGINALS = 6, 24  # what is legible at the width of a page
PRIOR_DRAW_COUNT = 4000
SETTINGS = ("sampler", "method", "target_error", "live_points", "max_calls", "slow_likelihood")


def describe_evidences(comparison: Comparison) -> Iterator[Block]:
    yield Heading(2, "Evidence")
    best, has_alternatives = comparison.best, len(comparison.results) > 1
    if has_alternatives:
        probability = comparison.format_probability(best)
        yield Paragraph(f"The most probable model is {best}, with probability {probability}.")
    yield from (Paragraph(f"Warning: {warning}") for warning in comparison.warnings)
    rows = [["model", "ln Z", "method", "reliable", "prior probability", "posterior probability"]]
    for name in comparison.ranking:
        result = comparison.results[name]
        reliable = "not checked" if result.method == "given" else "yes" if result.reliable else "NO"
        probabilities = f"{comparison.prior[name]:.3g}", comparison.format_probability(name)
        rows.append([str(name), _format_estimate(result), result.method, reliable, *probabilities])
    yield Grid(rows, ["left", "right", "left", "left", "right", "right"])
    yield Paragraph("Logarithms are natural. Each ± is one standard error of the computation.")
    if has_alternatives:
        yield Figure("Model probabilities", partial(plots.probabilities, comparison))
        yield Heading(2, "Bayes factors")
        yield Paragraph(f"Each is the evidence of {best} over that of the other model.")
        rows = [["other model", "ln B", "B", "favours", "on Jeffreys' scale"]]
        for name in comparison.ranking[1:]:
            odds = comparison.bayes_factor(best, name)
            rows.append([str(name), *_format_odds(odds), str(odds.favours), odds.verdict])
        yield Grid(rows, ["left", "right", "right", "left", "left"])


def describe_sensitivity(sensitivity: Sensitivity | str, best: str) -> Iterator[Block]:
    """`sensitivity` is the analysis, or the reason why there is none."""
    yield Heading(2, "Sensitivity to the priors")
    if isinstance(sensitivity, str):
        yield Paragraph(f"Not computed. {sensitivity}")
        return
    yield Paragraph(f"B is the evidence of {best} over that of the model in the row.")
    rows = [["priors", "model", "ln Z", "ln B", "B", "probability"]]
    for label, comparison in sensitivity.comparisons.items():
        for index, (name, result) in enumerate(comparison.results.items()):
            odds = ("", "") if name == best else _format_odds(comparison.bayes_factor(best, name))
            cells = str(name), format_log_z(result), *odds, comparison.format_probability(name)
            rows.append(["" if index else str(label), *cells])
    yield Grid(rows, ["left", "left", *["right"] * 4])
    yield from map(Paragraph, sensitivity.list_notes())
    yield Figure("ln Z under each prior", partial(plots.sensitivity, sensitivity))


def describe_model(name: str, result: Estimate, model: Model | None, rank: int) -> Iterator[Block]:
    yield Heading(2, f"Model {name}")
    yield Heading(3, "Priors")
    yield from _describe_priors(model) if model else [Paragraph("The model was not given.")]
    yield Heading(3, "Diagnostics")
    yield Grid([["quantity", "value"], *map(list, _list_diagnostics(result))])
    for code, warning in zip(result.warning_codes, result.warnings):
        yield Paragraph(f"Warning ({code}): {warning}")
    if not isinstance(result, Posterior) or not result.names or result.log_z == -math.inf:
        return
    yield Heading(3, "Posterior")
    labels = {
        f"{key}[{index}]": f"{key}[{index}] ({label.name})"
        for key, elements in get_element_labels(result.data_id).items()
        for index, label in enumerate(elements)
        if label.name
    }
    rows = {labels.get(key, key): row for key, row in result.summary().rows.items()}
    yield Grid(*Table(rows, "parameter").format_cells())
    with np.errstate(invalid="ignore"):  # infinite or NaN draws, which are not plotted
        ranges = np.ptp(result.samples[result.weights > 0], 0)
    varying = [key for key, size in zip(result.names, ranges) if 0 < size < np.inf]
    if varying and rank < MAX_MODEL_FIGURES:
        plot = plots.corner if len(varying) <= MAX_CORNER_PARAMETERS else plots.marginals
        yield Figure(f"Posterior of {name}", partial(plot, result, varying[:MAX_MARGINALS]))


def describe_versions(versions: Mapping[str, Mapping[str, str]]) -> Iterator[Block]:
    yield Heading(2, "Versions")
    yield Grid(*Table(versions, "of").format_cells())


def _format_estimate(result: Estimate) -> str:
    # An error below 0.0005 would be shown as that of a closed form.
    decimals = 3 if result.log_z_error >= 1e-3 or not result.log_z_error else 5
    bound = "≥ " if result.kind == "lower bound" else ""
    return f"{bound}{result.log_z:.{decimals}f} ± {result.log_z_error:.{decimals}f}"


def _format_odds(odds: Odds) -> tuple[str, str]:
    return f"{odds.log_value:.3f} ± {odds.log_error:.3f}", format_exponential(odds.log_value)


def _describe_priors(model: Model) -> Iterator[Block]:
    prior = getattr(model.prior, "inner", model.prior)
    if model.priors:
        rows = [[name, describe_prior(entry)] for name, entry in model.priors.items()]
        yield Grid([["parameter", "prior"], *rows])
    elif isinstance(prior, CubePrior):
        yield Paragraph(f"Transform of the unit cube: {describe_function(prior.function)}.")
        yield Paragraph(f"Statistics of {PRIOR_DRAW_COUNT:,} draws from the prior:")
        draws = model.draw_prior(PRIOR_DRAW_COUNT, seed=0)
        samples = np.hstack([values.reshape(PRIOR_DRAW_COUNT, -1) for values in draws.values()])
        prior_draws = Posterior(
            shapes=model.shapes, samples=samples, log_weights=np.zeros(len(samples))
        )
        yield Grid(*Table(prior_draws.summary().rows, "parameter").format_cells())
    else:
        yield Paragraph("The priors are part of the model's code." if model.ndim else "None.")
    if model.constraint:
        yield Paragraph(f"Constraint, renormalised: {describe_function(model.constraint)}.")
    if model.periodic_names:
        yield Paragraph(f"Periodic: {', '.join(model.periodic_names)}.")


def _list_diagnostics(result: Any) -> Iterator[tuple[str, str]]:
    yield "ln Z", f"{_format_estimate(result)} ({result.method})"
    if result.n_calls:
        yield "likelihood calls", f"{result.n_calls:,}"
    if getattr(result, "log_likelihoods", None) is not None and result.log_z > -math.inf:
        yield "effective sample size", f"{result.effective_sample_size:,.0f}"
        yield "information gain", f"{occam(result).penalty:.2f} nats"
    if isinstance(result, Run):
        if result.nested:
            yield "ln Z by nested sampling alone", _format_estimate(result.nested)
        if len(result.modes) > 1:
            yield "weights of the modes", ", ".join(f"{mode.fraction:.3g}" for mode in result.modes)
        for key, value in result.diagnostics.items():
            yield (
                key.replace("_", " "),
                f"{value:,.0f}" if float(value).is_integer() else f"{value:.3g}",
            )
        yield "seed", str(result.seed)
        settings = [f"{k}={result.options[k]}" for k in SETTINGS if result.options.get(k)]
        settings += [f"{len(hints)} hints"] if (hints := result.options.get("hints")) else []
        yield "settings", ", ".join(settings)
    if result.data_id is not None:
        yield "data_id", str(remove_element_labels(result.data_id))
