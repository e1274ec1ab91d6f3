"""The models that a SOURCE argument names: in a Python file, from a table, or built in."""

import inspect
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import module_from_spec
from pathlib import Path
from types import ModuleType
from typing import Any

import click

from ..errors import NestkitError
from ..model import Model
from ..models import HierarchicalBinomial, PooledBinomial, SeparateBinomial
from ..results.estimate import Estimate
from ..validation import known_models
from .counts import read_counts

MODULE_NAME = "__nestkit_model__"


@dataclass(frozen=True)
class Source:
    """`closed_forms` has the results of the models that need no sampling."""

    models: dict[str, Model]
    closed_forms: dict[str, Estimate] = field(default_factory=dict)


def open_source(source: str, **columns: str) -> Source:
    file, name = _split_source(source)
    path = Path(file).expanduser()
    is_table = path.exists() and not path.is_dir() and path.suffix.lower() != ".py"
    if columns and path.exists() and not is_table:
        option = next(iter(columns)).replace("_", "-")
        raise click.UsageError(f"--{option} is for a table, and {file} is not one.")
    if is_table:
        return _load_table_models(path, name, columns)
    if path.is_file():
        return Source(_load_python_models(path, name))
    built_in = {key.replace(" ", "-"): model for key, model in known_models().items()}
    if source in built_in:
        return Source({source: built_in[source]})
    others = "" if path.suffix else f" The built-in models are {', '.join(built_in)}."
    raise NestkitError(f"There is no file {file}.{others}")


def _split_source(source: str) -> tuple[str, str | None]:
    """Split FILE:NAME, where either part may contain colons."""
    for i, character in reversed(list(enumerate(f"{source}:"))):
        if character == ":" and os.path.isfile(os.path.expanduser(source[:i])):
            return source[:i], source[i + 1 :] or None
    return source, None


def _load_table_models(path: Path, name: str | None, columns: dict[str, str]) -> Source:
    counts = read_counts(path, **columns)
    click.echo(counts.description, err=True)
    model_classes: dict[str, Any] = {
        "hierarchical": HierarchicalBinomial,
        "pooled": PooledBinomial,
        "separate": SeparateBinomial,
    }
    if name is not None and name not in model_classes:
        raise NestkitError(
            f"A table has no model {name!r}; choose from {', '.join(model_classes)}."
        )
    chosen = [name] if name else model_classes
    models = {key: model_classes[key](counts.successes, counts.trials) for key in chosen}
    return Source(models, {key: models[key].exact() for key in models if key != "hierarchical"})


def _load_python_models(path: Path, name: str | None) -> dict[str, Model]:
    variables = vars(_execute_file(path))
    found = _find_all_models(variables)
    if name is None and found:
        return found
    if name in found:
        return {str(name): found[str(name)]}
    if name in variables:
        value = variables[name]
        if chosen := _find_models(
            str(name), value() if _is_callable_without_arguments(value) else value
        ):
            return chosen
        raise NestkitError(f"{name!r} in {path} is not an nk.Model, nor a dict of them.")
    if found:
        raise NestkitError(f"{path} has no model {name!r}; choose from {', '.join(found)}.")
    raise NestkitError(
        f"{path} defines no model. Add a line such as `model = nk.Model(log_likelihood, prior)`, "
        "outside any function and outside `if __name__ == '__main__'`."
    )


def _is_callable_without_arguments(value: Any) -> bool:
    try:
        inspect.signature(value).bind()
    except TypeError, ValueError:
        return False
    return True


def _execute_file(path: Path) -> ModuleType:
    """Run the file as `python FILE` would, but not as `__main__`."""
    import cloudpickle

    loader = SourceFileLoader(MODULE_NAME, str(path.absolute()))
    module = sys.modules[MODULE_NAME] = module_from_spec(ModuleSpec(MODULE_NAME, loader))
    module.__file__ = loader.path
    cloudpickle.register_pickle_by_value(module)  # so workers do not execute the file again
    sys.path.insert(0, str(path.resolve().parent))
    sys.argv = [str(path)]
    exec(compile(path.read_bytes(), module.__file__, "exec"), vars(module))
    return module


def _find_all_models(variables: Mapping[str, Any]) -> dict[str, Model]:
    """Each model once, under its key in a dict if it has one. `models` overrides the rest."""
    if chosen := _find_models("models", variables.get("models")):
        return chosen
    found: dict[str, Model] = {}
    public = [(name, value) for name, value in variables.items() if not name.startswith("_")]
    public.sort(key=lambda item: (not isinstance(item[1], Mapping), not isinstance(item[1], Model)))
    for variable, value in public:
        for name, model in _find_models(variable, value).items():
            if not any(model is other for other in found.values()):
                found[f"{variable}.{name}" if name in found else name] = model
    return found


def _find_models(name: str, value: Any) -> dict[str, Model]:
    if isinstance(value, Model):
        return {name: value}
    if isinstance(value, list | tuple) and value and isinstance(value[0], Model):
        value = {f"{name}-{i}": item for i, item in enumerate(value)}
    if not isinstance(value, dict):
        return {}
    return {str(key): item for key, item in value.items() if isinstance(item, Model)}
