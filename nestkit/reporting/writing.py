"""`write_report`: from results and models to one file."""

import hashlib
import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..errors import NestkitError
from ..model import Model
from ..results.estimate import Estimate
from ..results.run import Run
from ..selection import Comparison, Sensitivity, compare
from ..selection import sensitivity as compute_sensitivity
from ..selection.provenance import check_provenance
from ..storage import load
from ..storage.files import SIGNATURE, PathLike, check_output, resolve_path, write_outputs
from ..storage.results import AGREEMENT_SIGMAS, get_versions, read_versions
from . import sections
from .document import Block, Heading
from .latex import render_latex
from .markdown import render_markdown
from .webpage import render_html

# By suffix: the renderer, and the template of a comment.
FORMATS = {
    ".md": (render_markdown, "<!-- {} -->"),
    ".tex": (render_latex, "% {}"),
    ".html": (render_html, "<!-- {} -->"),
}


def write_report(
    path: PathLike,
    results: Any,
    models: Mapping[str, Model] | Model | None = None,
    *,
    title: str = "Model comparison",
    prior: Mapping[str, float] | None = None,
    sensitivity: Sensitivity | bool = True,
    overwrite: bool = False,
    **options: Any,
) -> None:
    """Write the evidences, Bayes factors, priors, diagnostics, posteriors, seeds and versions.

    path: ends in .md, .tex or .html. An earlier report is replaced unless it has been edited.
    results: as for `compare`, or the files of results, or a comparison, or one result.
    models: by name. They add the priors, and the Bayes factors under other priors.
    prior: the models' prior weights.
    sensitivity: False skips that analysis, which may make two more runs of each model. It may also
        be a result of `nk.sensitivity`. Otherwise `options`, such as `widths`, go to that function.
    overwrite: replace any existing file.
    """
    output_path = resolve_path(path)
    if (suffix := Path(path).suffix.lower()) not in FORMATS:
        raise NestkitError(f"A report's name must end in one of {', '.join(FORMATS)}; got {path}.")
    check_output(output_path, _is_unedited_report, overwrite=overwrite)
    if isinstance(results, Comparison):
        results, prior = results.results, results.prior if prior is None else prior
    elif isinstance(results, Estimate | str | os.PathLike):
        results = {"model": results}
    if not isinstance(results, Mapping) or not results:
        raise NestkitError("results must be a dict that maps each model's name to its result.")
    files = {name: file for name, file in results.items() if isinstance(file, str | os.PathLike)}
    comparison = compare({**results, **{name: load(file) for name, file in files.items()}}, prior)
    models = _check_models(models, comparison)
    analysis = _get_sensitivity(sensitivity, models, comparison, options)

    blocks: list[Block] = [Heading(1, str(title)), *sections.describe_evidences(comparison)]
    blocks += sections.describe_sensitivity(analysis, comparison.best)
    for rank, name in enumerate(comparison.ranking):
        blocks += sections.describe_model(name, comparison.results[name], models.get(name), rank)
    versions = {f"the file of {name}": read_versions(file) for name, file in files.items()}
    blocks += sections.describe_versions({"this report": get_versions(), **versions})
    render, comment = FORMATS[suffix]
    body = render(blocks).encode()
    header = comment.format(_format_signature(body)).encode()
    write_outputs({output_path: header + b"\n" + body}, _is_unedited_report, overwrite=overwrite)


def _format_signature(body: bytes) -> str:
    return f"{SIGNATURE}; checksum {hashlib.sha256(body).hexdigest()[:16]}"


def _is_unedited_report(path: Path) -> bool:
    """Unlike an export, a report is a draft that its user may have edited."""
    with path.open("rb") as file:
        header = file.readline(200)
        return SIGNATURE.encode() in header and _format_signature(file.read()).encode() in header


def _check_models(models: Any, comparison: Comparison) -> Mapping[str, Model]:
    names: Sequence[str] = list(comparison.results)
    if isinstance(models, Model) and len(names) == 1:
        models = {names[0]: models}
    models = {} if models is None else models
    if not isinstance(models, Mapping) or not all(isinstance(m, Model) for m in models.values()):
        raise NestkitError("models must be a dict that maps each name to its nk.Model.")
    for name, model in models.items():
        if name not in names:
            raise NestkitError(f"The model {name!r} has no result; the results are {names}.")
        check_provenance(name, comparison.results[name], model)
    return models


def _get_sensitivity(
    sensitivity: Any, models: Mapping[str, Model], comparison: Comparison, options: dict[str, Any]
) -> Sensitivity | str:
    """Return the analysis, or the reason why there is none."""
    results = comparison.results
    if options and not (sensitivity is True and len(models) == len(results)):
        raise NestkitError(
            f"{next(iter(options))}= is not an option of write_report, or is for a sensitivity "
            "analysis, which needs sensitivity=True and a model for every result."
        )
    if isinstance(sensitivity, Sensitivity):
        stated = sensitivity["as stated"]
        if set(stated.results) != set(results) or dict(stated.prior) != dict(comparison.prior):
            raise NestkitError("sensitivity has other models or prior weights than the results.")
        for name, result in results.items():
            other = stated.results[name]
            tolerance = AGREEMENT_SIGMAS * math.hypot(result.log_z_error, other.log_z_error)
            if not math.isclose(result.log_z, other.log_z, abs_tol=tolerance):
                raise NestkitError(f"sensitivity has another ln Z for {name!r} than the results.")
        return sensitivity
    if not isinstance(sensitivity, bool):
        raise NestkitError("sensitivity must be True, False or the result of nk.sensitivity.")
    if not sensitivity or len(models) < len(results):
        return "It needs a model for every result." if sensitivity else "It was not requested."
    runs = [result for result in results.values() if isinstance(result, Run)]
    # The same results give the same report.
    defaults: dict[str, Any] = {"seed": (runs[0].seed or 0) if runs else 0}
    if targets := [run.options["target_error"] for run in runs if "target_error" in run.options]:
        defaults["target_error"] = max(targets)
    try:
        return compute_sensitivity(models, results, prior=comparison.prior, **defaults | options)
    except NestkitError as exception:
        if options:
            raise
        return str(exception)  # such as a prior transform, which has no width to change
