"""The commands that analyse a CSV table: `select`, `ttest` and `meta`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
import numpy as np
import scipy

import nestkit as nk

from ..errors import NestkitError
from ..inputs.arguments import check_number, choose_seed
from ..results.table import Table
from ..selection import Odds
from ..selection.t_test import compute_t_statistic
from ..storage.figures import check_figure_path, write_figure
from . import reports
from .arguments import check_not_input
from .counts import read_count_column
from .csv_layout import Roles, normalise_name
from .csv_table import CsvTable, list_items, open_table
from .reports import Report

READER_OPTIONS = ("decimal", "keep_totals")
ROW_NAME_HEADERS = ("", "unnamed 0", "rownames")  # as R and pandas save their row names
SUCCESS_LABELS = ("yes", "y", "true", "success", "positive")
META_COLUMN_NAMES = {
    "effect": ("effect", "yi", "estimate", "effect size", "es", "te", "y"),
    "se": ("se", "sei", "sete", "standard error", "std error", "stderr"),
    "variance": ("variance", "vi", "var"),
}
SELECTION_FIELDS = (
    "inclusion_probabilities",
    "inclusion_probability_errors",
    "method",
    "reliable",
    "warnings",
    "seed",
)
TAU_SCALE_RATIO = 0.5  # studies seldom differ by as much as a plausible effect


def select(
    file: str,
    response: str,
    predictors: Sequence[str] = (),
    excluded: Sequence[str] = (),
    always: Sequence[str] = (),
    factors: Sequence[str] = (),
    figure_path: str | None = None,
    force: bool = False,
    **options: Any,
) -> Report:
    if figure_path:
        check_not_input(figure_path, [file])
        check_figure_path(figure_path, overwrite=force)
    roles = {"response": response} | _pop_options(options, ("trials", "exposure"))
    with _open_table(file, options, roles) as table:
        fixed_columns = [table.find_column("always", choice) for choice in always]
        factor_columns = [table.find_column("factor", choice) for choice in factors]
        columns = _choose_predictors(table, predictors, excluded, fixed_columns + factor_columns)
        numeric = [c for c in columns if c not in factor_columns and table.is_numeric(c)]
        if summed := numeric + list(filter(table.is_numeric, table.columns.values())):
            table.remove_totals(summed)
        design = {
            table.get_name(c): table.read_numbers(c)
            if c in numeric
            else table.read_labels(c, c in factor_columns)
            for c in columns
        }
        y, description = _read_response(table, options.get("family", "normal"))
        if "trials" in roles:
            options["trials"] = read_count_column(table, table.columns["trials"])
        if "exposure" in roles:
            options["exposure"] = _read_positive(table, table.columns["exposure"])
        factor_names = [table.get_name(column) for column in columns if column not in numeric]
        description += f", and the predictors {list_items(list(map(repr, design)))}."
        if factor_names:
            counts = [f"{name!r} ({len(set(design[name]))} levels)" for name in factor_names]
            description += f" Factors: {list_items(counts)}."
        _echo_description(table, description)
    always = [table.get_name(column) for column in fixed_columns]
    selection = nk.select_variables(design, y, always=always, factors=factor_names, **options)
    if figure_path:
        write_figure(nk.plots.inclusion(selection), figure_path, overwrite=force)
        click.echo(f"Wrote {figure_path}", err=True)
    data = reports.get_fields(selection, SELECTION_FIELDS)
    data["best_models"] = [
        vars(model) | {"bayes_factor": _describe_odds(model.bayes_factor)}
        for model in selection.best_models
    ]
    data["coefficients"] = selection.coefficients.rows
    return Report(f"{selection}\n\n{selection.coefficients}", data, selection.reliable)


def ttest(file: str, paired: bool = False, mu: float = 0.0, **options: Any) -> Report:
    roles = _pop_options(options, ("x", "y", "group", "subject"))
    if "y" in roles and "group" in roles:
        raise click.UsageError("Give --y or --group, not both.")
    if "subject" in roles and "group" not in roles:
        raise click.UsageError("--subject pairs the rows of two groups, so it needs --group.")
    paired = paired or "subject" in roles
    with _open_table(file, options, roles) as table:
        table.remove_totals([table.columns[role] for role in ("x", "y") if role in roles])
        samples = _split_groups(table) if "group" in roles else _read_samples(table, paired)
        description = " minus ".join(
            f"{name} ({len(values):,})" for name, values in samples.items()
        )
        if paired:
            description += ", paired by " + ("subject" if "subject" in roles else "row order")
        _echo_description(table, f"{description}.")
    t, sizes = compute_t_statistic(*samples.values(), paired=paired, mu=mu)
    odds = nk.selection.compare_t_statistic(t, *sizes, **options)
    df = sum(sizes) - len(sizes)
    data = {"t": t, "degrees_of_freedom": df, "bayes_factor": _describe_odds(odds)}
    return Report(f"t = {t:.5g} with {df:,} degrees of freedom\nBayes factor {odds}", data)


def meta(
    file: str,
    effect_scale: float | None = None,
    tau_scale: float | None = None,
    seed: int | None = None,
    **options: Any,
) -> Report:
    effects, errors = _read_studies(file, options)
    if effect_scale is None:
        effect_scale = float(f"{np.sqrt(np.mean(effects**2 + errors**2)):.2g}")
    effect_scale = check_number("--effect-scale", effect_scale, 1e-100, 1e100)
    tau_scale = TAU_SCALE_RATIO * effect_scale if tau_scale is None else tau_scale
    tau_scale = check_number("--tau-scale", tau_scale, 1e-100, 1e100)
    mu, tau, seed = (
        scipy.stats.norm(0, effect_scale),
        scipy.stats.halfnorm(0, tau_scale),
        choose_seed(seed),
    )
    priors = {
        "random effects": (mu, tau),
        "fixed effect": (mu, 0.0),
        "random effects, mean 0": (0.0, tau),
        "no effect": (0.0, 0.0),
    }
    models = {name: nk.models.HierarchicalNormal(effects, errors, *p) for name, p in priors.items()}
    results = {name: nk.sample(model, seed=seed) for name, model in models.items()}
    comparison = nk.compare(results)
    factors = {
        "effect": _compare_groups(results, "effect", ["random effects", "fixed effect"]),
        "heterogeneity": _compare_groups(
            results, "heterogeneity", ["random effects", "random effects, mean 0"]
        ),
    }
    run = results["random effects"]
    new_study = models["random effects"].new_group(run, seed=seed).table()["0"]
    rows = {name: {key: row[key] for key in new_study} for name, row in run.summary().rows.items()}
    estimates = Table(rows | {"new study": new_study}, "random effects")
    report = reports.build_comparison_report(comparison)
    lines = [
        f"Priors: mu ~ Normal(0, {effect_scale:g}), tau ~ HalfNormal({tau_scale:g}).",
        f"\n{estimates}\n\n{report.text}\n",
        *(f"Averaged Bayes factor {odds}" for odds in factors.values()),
    ]
    data = report.data | {
        "parameters": estimates.rows,
        "bayes_factors": {name: _describe_odds(odds) for name, odds in factors.items()},
        "effect_scale": effect_scale,
        "tau_scale": tau_scale,
        "seed": seed,
    }
    return replace(report, text="\n".join(lines), data=data)


def _pop_options(options: dict[str, Any], names: Sequence[str]) -> dict[str, Any]:
    return {name: options.pop(name) for name in names if name in options}


def _open_table(file: str, options: dict[str, Any], *alternatives: Roles) -> Any:
    return open_table(
        Path(file).expanduser(), *alternatives, **_pop_options(options, READER_OPTIONS)
    )


def _echo_description(table: CsvTable, description: str) -> None:
    click.echo(f"Read {len(table.rows):,} rows: {description}{table.describe_unused()}", err=True)


def _describe_odds(odds: Odds) -> dict[str, Any]:
    return reports.get_fields(odds, ("value", "log_value", "log_error", "favours", "verdict"))


def _read_positive(table: CsvTable, column: int) -> np.ndarray:
    values = table.read_numbers(column)
    table.check_values(column, values > 0, "positive")
    return values


def _choose_predictors(
    table: CsvTable, chosen: Sequence[str], excluded: Sequence[str], required: list[int]
) -> list[int]:
    """By default these are all the other columns that vary, except for row names."""
    columns = [table.find_column("predictor", choice) for choice in chosen] or [
        column
        for column in range(table.width)
        if column not in table.columns.values()
        and len(set(table.get_cells(column))) > 1
        and not (
            table.header and column == 0 and normalise_name(table.header[0]) in ROW_NAME_HEADERS
        )
    ]
    omitted = {table.find_column("exclude", choice) for choice in excluded}
    columns = sorted({*columns, *required} - omitted)
    names = [table.get_name(column) for column in {*columns, *table.columns.values()}]
    for role, column in table.columns.items():
        if column in columns:
            raise NestkitError(f"{table.get_name(column)!r} is the {role}, so it is no predictor.")
    if len(set(names)) < len(names):
        raise NestkitError(f"Two columns are named {max(names, key=names.count)!r}. Rename one.")
    if not columns:
        raise NestkitError("No column is left as a predictor.")
    return columns


def _read_response(table: CsvTable, family: str) -> tuple[np.ndarray, str]:
    column = table.columns["response"]
    description = f"the response {table.get_name(column)!r}"
    if family == "normal":
        return table.read_numbers(column), description
    if family == "poisson" or table.is_numeric(column):
        return read_count_column(table, column), description
    labels, levels = _read_two_levels(table, column)
    success = max(levels, key=lambda level: (level.casefold() in SUCCESS_LABELS, level))
    return labels == success, f"{description} with {success!r} as a success"


def _read_two_levels(table: CsvTable, column: int) -> tuple[np.ndarray, list[str]]:
    """Return the labels, and the two levels in numerical or else alphabetical order."""
    labels = table.read_labels(column)
    keys = table.read_numbers(column) if table.is_numeric(column) else map(str.casefold, labels)
    levels = [label for _, label in sorted(set(zip(keys, labels)))]
    if len(levels) != 2:
        raise NestkitError(
            f"{table.get_name(column)!r} must have two levels, but has {len(levels)}: "
            f"{list_items(list(map(repr, levels)))}."
        )
    return np.array(labels, object), levels


def _read_samples(table: CsvTable, paired: bool) -> dict[str, np.ndarray]:
    """Read each sample from its column. Of two unpaired ones, the shorter ends in empty cells."""
    samples = {
        role: table.read_numbers(column, empty=np.nan) for role, column in table.columns.items()
    }
    is_filled = ~np.isnan(list(samples.values()))
    for column, flags in zip(table.columns.values(), is_filled):
        may_be_empty = np.logical_and.accumulate(~flags[::-1])[::-1] & is_filled.any(0)
        for index in np.flatnonzero(~flags & (paired | ~may_be_empty))[:1]:
            raise table.build_error(index, column, "the value is missing")
    return {
        f"{role} = {table.get_name(column)!r}": samples[role][flags]
        for (role, column), flags in zip(table.columns.items(), is_filled)
    }


def _split_groups(table: CsvTable) -> dict[str, np.ndarray]:
    values = table.read_numbers(table.columns["x"])
    labels, levels = _read_two_levels(table, table.columns["group"])
    if "subject" in table.columns:
        subjects = np.array(table.read_labels(table.columns["subject"], is_literal=True))
        names, codes = np.unique(subjects, return_inverse=True)
        for level in levels:
            counts = np.bincount(codes[labels == level], minlength=len(names))
            for index in np.flatnonzero(counts != 1)[:1]:
                raise NestkitError(
                    f"Subject {str(names[index])!r} has {counts[index]} rows in group {level!r}; "
                    "a paired test needs one."
                )
        values, labels = values[codes.argsort()], labels[codes.argsort()]
    name = table.get_name(table.columns["x"])
    return {f"{name!r} in group {level!r}": values[labels == level] for level in levels}


def _read_studies(file: str, options: dict[str, Any]) -> tuple[np.ndarray, np.ndarray]:
    """Return each study's effect and its standard error."""
    if "se" in options and "variance" in options:
        raise click.UsageError("Give --se or --variance, not both.")
    error_roles = [role for role in ("se", "variance") if role in options] or ["se", "variance"]
    alternatives = [
        {role: options.get(role, META_COLUMN_NAMES[role]) for role in ("effect", error_role)}
        for error_role in error_roles
    ]
    with _open_table(file, options, *alternatives) as table:
        effect_column, error_column = table.columns.values()
        table.remove_totals([effect_column, error_column])
        effects, errors = table.read_numbers(effect_column), _read_positive(table, error_column)
        _echo_description(table, f"{table.describe_roles()}.")
    return effects, np.sqrt(errors) if "variance" in table.columns else errors


def _compare_groups(results: dict[str, Any], name: str, members: list[str]) -> Odds:
    """Return the Bayes factor of the mixture of the models in `members` to that of the others."""
    mixtures = {}
    for label, is_member in ((name, True), (f"no {name}", False)):
        mixture = nk.compare({k: r for k, r in results.items() if (k in members) == is_member})
        mixtures[label] = nk.Estimate(
            log_z=mixture.log_z,
            log_z_error=mixture.log_z_error,
            method="mixture",
            warnings=mixture.warnings,
        )
    return nk.compare(mixtures).bayes_factor(*mixtures)
