"""Parsing command-line arguments into the values that the API takes."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import click

from ..storage.names import build_file_stems


def parse_prior_weights(priors: Sequence[str]) -> dict[str, float] | None:
    try:
        weights = {name: float(weight) for name, weight in (p.rsplit("=", 1) for p in priors)}
    except ValueError:
        raise click.UsageError("--prior takes NAME=WEIGHT, such as null=0.9.") from None
    if len(weights) < len(priors):
        raise click.UsageError("--prior is given twice for one model.")
    return weights or None


def parse_hints(hints: Sequence[str]) -> Any:
    """Return rows of numbers, or a dict of columns by name."""
    rows = [[cell.rpartition("=") for cell in hint.split(",")] for hint in hints]
    names = [name.strip() for name, _, _ in rows[0]]
    try:
        values = [[float(value) for _, _, value in row] for row in rows]
    except ValueError:
        raise click.UsageError("--hint takes numbers, such as 1.5,2 or a=1.5,b=2.") from None
    if any([name.strip() for name, _, _ in row] != names for row in rows):
        raise click.UsageError("Every --hint must list the same parameters in the same order.")
    if not any(names):
        return values
    if len(set(names)) < len(names):
        raise click.UsageError("A --hint must name each parameter once.")
    return {name: list(column) for name, column in zip(names, zip(*values))}


def build_output_paths(output: str | None, names: list[str]) -> dict[str, Path | None]:
    """Return the file of each model."""
    if output is None:
        return dict.fromkeys(names)
    path, stems = Path(output).expanduser(), build_file_stems(names)
    if output.endswith(("/", os.sep)) or path.is_dir():
        path.mkdir(parents=True, exist_ok=True)
        return {name: path / f"{stem}.h5" for name, stem in stems.items()}
    if len(names) == 1:
        return {names[0]: path}
    return {
        name: path.with_name(f"{path.stem}-{stem}{path.suffix or '.h5'}")
        for name, stem in stems.items()
    }


def parse_named_files(files: Sequence[str]) -> dict[str, str]:
    """Name each file by the NAME of NAME=FILE, else by its stem if unique, else by its path."""
    stem_counts = Counter(Path(file).stem for file in files)
    named: dict[str, str] = {}
    real_paths = set()
    for file in files:
        argument, name = file, Path(file).stem if stem_counts[Path(file).stem] == 1 else file
        if "=" in argument and not os.path.exists(argument):
            name, file = argument.split("=", 1)
        if name in named or os.path.realpath(file) in real_paths:
            raise click.UsageError(f"{argument} repeats an earlier name or file.")
        named[name] = file
        real_paths.add(os.path.realpath(file))
    return named


def check_not_input(output: str, inputs: Iterable[str]) -> None:
    """Not even --force replaces an input."""
    real_output, *real_inputs = (os.path.realpath(os.path.expanduser(p)) for p in (output, *inputs))
    if real_output in real_inputs:
        raise click.UsageError(f"{output} is an input of this command. Give another name.")
