"""One function per command, named after it, each a few calls of the API."""

import io
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

import nestkit as nk

from ..errors import NestkitError
from ..storage.figures import check_figure_path, write_figure
from ..storage.results import ensure_saved
from . import arguments, reports
from .reports import Report
from .sources import Source, open_source

COLUMN_OPTIONS = ("successes", "trials", "failures", "decimal", "keep_totals")
EXPORT_OPTIONS = {"csv": ("n", "weighted", "seed"), "arviz": ("n", "seed")}


def run(
    source: str, output: str | None = None, priors: Sequence[str] = (), **options: Any
) -> Report:
    opened = _open_for_sampling(source, options)
    models, weights = opened.models, arguments.parse_prior_weights(priors)
    # An invalid comparison is refused before any sampling.
    blank: dict[str, Any] = {"log_z": 0.0, "log_z_error": 0.0, "method": ""}
    nk.compare({k: nk.Estimate(**blank, data_id=m.data_id) for k, m in models.items()}, weights)
    results, errors = {}, []
    for name, path in arguments.build_output_paths(output, list(models)).items():
        if name in opened.closed_forms:
            results[name] = opened.closed_forms[name]
            _save_new_result(results[name], path, "Give another --output, or delete it.")
            continue
        verb = "Resuming" if path and path.is_file() else "Sampling"
        click.echo(f"{verb} {name} ({path or 'not saved; see --output'})", err=True)
        result = results[name] = nk.sample(models[name], path=path, **options)
        try:
            if path:
                ensure_saved(result, path)
        except NestkitError as error:
            errors.append(f"The result of {name} is not saved. {error}")
        if "interrupted" in result.warning_codes:
            report = reports.build_result_report(result) if len(models) == 1 else Report()
            return replace(report, is_interrupted=True, errors=errors)
    if len(results) == 1:
        return replace(reports.build_result_report(*results.values()), errors=errors)
    return replace(reports.build_comparison_report(nk.compare(results, weights)), errors=errors)


def batch(source: str, output: str | None = None, **options: Any) -> Report:
    models = _open_for_sampling(source, options).models
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* fits have no result")  # the report lists them
        return reports.build_batch_report(
            nk.sample_many(models, output_directory=output, **options)
        )


def show(file: str) -> Report:
    return reports.build_result_report(nk.load(file))


def compare(files: Sequence[str], priors: Sequence[str] = ()) -> Report:
    comparison = nk.compare(_load_results(files), arguments.parse_prior_weights(priors))
    return reports.build_comparison_report(comparison)


def check(
    source: str,
    run_path: str | None = None,
    estimators: Sequence[str] | None = None,
    figure_path: str | None = None,
    seed: int | None = None,
    force: bool = False,
    **columns: str,
) -> Report:
    models = open_source(source, **columns).models
    if run_path or figure_path:
        _require_one_model(models, "--run" if run_path else "--plot")
    if figure_path:
        arguments.check_not_input(figure_path, [source, run_path or source])
        check_figure_path(figure_path, overwrite=force)
    run = nk.load(run_path) if run_path else None
    if run_path and not isinstance(run, nk.Run):
        raise NestkitError(f"{run_path} holds no sampled run. Leave out --run.")
    checks = {
        name: nk.cross_check(model, seed=seed, run=run, methods=estimators)
        for name, model in models.items()
    }
    if figure_path:
        write_figure(nk.plots.cross_check(*checks.values()), figure_path, overwrite=force)
    return reports.build_check_report(checks, has_named_methods=bool(estimators))


def validate(
    seeds: int,
    source: str | None = None,
    log_z: float | None = None,
    estimators: Sequence[str] = nk.validation.ESTIMATORS,
) -> Report:
    models: dict[str, Any] = open_source(source).models if source else nk.validation.known_models()
    if log_z is not None:
        _require_one_model(models, "--log-z")
        models = {name: (model, log_z) for name, model in models.items()}
    elif unknown := [k for k, m in models.items() if getattr(m, "exact_log_z", None) is None]:
        raise NestkitError(f"{unknown[0]!r} has no known evidence. Give it as --log-z.")
    return reports.build_validation_report(nk.validation.validate(models, estimators, seeds=seeds))


def merge(files: Sequence[str], output: str | None = None, force: bool = False) -> Report:
    merged = nk.merge(files)
    if output and force:
        merged.save(output, overwrite=True)
    elif output:
        _save_new_result(merged, Path(output).expanduser(), "Give another --output, or --force.")
    return reports.build_result_report(merged)


def plot(
    files: Sequence[str],
    output: str,
    kind: str,
    parameters: Sequence[str] | None = None,
    priors: Sequence[str] = (),
    force: bool = False,
) -> Report:
    arguments.check_not_input(output, arguments.parse_named_files(files).values())
    check_figure_path(output, overwrite=force)
    results = _load_results(files)
    if kind == "probabilities":
        figure = nk.plots.probabilities(nk.compare(results, arguments.parse_prior_weights(priors)))
    elif kind in ("corner", "marginals"):
        shown = results if len(results) > 1 else next(iter(results.values()))
        figure = getattr(nk.plots, kind)(shown, parameters and list(parameters))
    elif len(results) == 1:
        figure = getattr(nk.plots, kind.replace("-", "_"))(*results.values())
    else:
        raise click.UsageError(f"--kind {kind} draws one run, not {len(results)}.")
    write_figure(figure, output, overwrite=force)
    return reports.build_output_report(results, [output])


def export(
    file: str,
    output: str = "-",
    file_format: str | None = None,
    force: bool = False,
    **options: Any,
) -> Report:
    result, suffix = nk.load(file), Path(output).suffix.lower()
    file_format = file_format or ("arviz" if suffix == ".nc" else "csv")
    if unused := [name for name in options if name not in EXPORT_OPTIONS.get(file_format, ())]:
        flag = "draws" if unused[0] == "n" else unused[0]
        raise click.UsageError(f"--{flag} does not apply to --format {file_format}.")
    if suffix in (".h5", ".hdf5", ".py"):
        raise click.UsageError(f"{output} is a name for a run or a model. Give another --output.")
    if output == "-":
        if file_format != "csv":
            raise click.UsageError(f"--format {file_format} needs --output.")
        nk.adapters.to_csv(result, text := io.StringIO(), **options)
        return reports.build_output_report({file: result}, [], text.getvalue().rstrip())
    arguments.check_not_input(output, [file])
    write = getattr(nk.adapters, "to_csv" if file_format == "csv" else f"write_{file_format}")
    paths = write(result, output, overwrite=force, **options)
    return reports.build_output_report({file: result}, paths or [output])


def _open_for_sampling(source: str, options: dict[str, Any]) -> Source:
    """Open `source`, and leave in `options` only the arguments of `sample`."""
    opened = open_source(source, **{k: options.pop(k) for k in COLUMN_OPTIONS if k in options})
    if "hints" in options:
        _require_one_model(opened.models, "--hint")
        options["hints"] = arguments.parse_hints(options["hints"])
    return opened


def _load_results(files: Sequence[str]) -> dict[str, Any]:
    return {name: nk.load(file) for name, file in arguments.parse_named_files(files).items()}


def _require_one_model(models: dict[str, Any], option: str) -> None:
    if len(models) > 1:
        raise click.UsageError(
            f"{option} is for one model. Add :NAME to the source, from {', '.join(models)}."
        )


def _save_new_result(result: nk.Estimate, path: Path | None, advice: str) -> None:
    """Unlike `nk.save`, this keeps another result of the same model too, such as an input."""
    if path is None:
        return
    if path.is_file() and path.stat().st_size and abs(nk.load(path).log_z - result.log_z) > 1e-9:
        raise NestkitError(f"{path} holds a different result. {advice}")
    nk.save(result, path)
    click.echo(f"Wrote {path}", err=True)
