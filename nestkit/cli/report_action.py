"""The action of `nestkit report`."""

from collections.abc import Collection, Mapping, Sequence

import click

import nestkit as nk

from ..storage.names import build_file_stems
from . import arguments, reports
from .sources import open_source


def report(
    files: Sequence[str],
    output: str,
    source: str | None = None,
    title: str = "Model comparison",
    sensitivity: bool = True,
    widths: Sequence[float] = (),
    priors: Sequence[str] = (),
    force: bool = False,
    **columns: str,
) -> reports.Report:
    paths = arguments.parse_named_files(files)
    arguments.check_not_input(output, [*paths.values(), *([source] if source else [])])
    if (widths or columns) and not source:
        raise click.UsageError(f"--{next(iter(columns), 'width')} needs --models.")
    models = None
    if source:
        all_models = open_source(source, **columns).models
        paths = _rename_by_model(paths, all_models)
        models = {name: all_models[name] for name in paths}
    nk.write_report(
        output,
        paths,
        models,
        title=title,
        prior=arguments.parse_prior_weights(priors),
        sensitivity=sensitivity,
        overwrite=force,
        **({"widths": widths} if widths else {}),
    )
    return reports.build_output_report({k: nk.load(path) for k, path in paths.items()}, [output])


def _rename_by_model(paths: Mapping[str, str], model_names: Collection[str]) -> dict[str, str]:
    """Key each file by its model, undoing the file names that `nestkit run` gives."""
    stems, renamed = build_file_stems(model_names), {}
    for name, path in paths.items():
        matches = [key for key, stem in stems.items() if f"-{name}".endswith(f"-{stem}")]
        if name in stems or len(stems) == 1:
            matches = [name] if name in stems else list(stems)
        if not matches or (match := max(matches, key=lambda key: len(stems[key]))) in renamed:
            raise click.UsageError(
                f"Cannot tell which model {path} belongs to. Give it as NAME=FILE, where NAME is "
                f"one of {', '.join(model_names)}."
            )
        renamed[match] = path
    return renamed
