"""Shared by the exports: optional imports, output paths, and names that other libraries accept."""

import importlib
import io
import os
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import NestkitError
from ..model import Model
from ..model.data_id import known_to_differ
from ..results.posterior import Posterior
from ..storage.files import SIGNATURE, PathLike, has_signature, write_outputs

ANESTHETIC_RESERVED_NAMES = ("logL", "logL_birth", "nlive", "weights", "logP", "chain")


def import_optional(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise NestkitError(f"This export needs {name}: pip install {name} ({error}).") from error


def check_posterior(result: Any) -> Posterior:
    if not isinstance(result, Posterior):
        raise NestkitError(
            f"An export needs a run or another result with draws, not {result!r:.80}."
        )
    if not result.names:
        raise NestkitError("This result has no parameters, so there are no draws to export.")
    return result


def check_model(model: Any, result: Any) -> Model:
    """Return `model` if it can be the model of `result`."""
    if not isinstance(model, Model):
        raise NestkitError(f"model must be an nk.Model, not {type(model).__name__}.")
    data_id = getattr(result, "data_id", None)
    if model.names != result.names or known_to_differ(model.data_id, data_id):
        raise NestkitError("The result has other parameters or data than this model.")
    return model


def add_suffix(root: PathLike, suffix: str) -> Path:
    if not isinstance(root, str | os.PathLike) or not os.path.basename(root):
        raise NestkitError(f"An export needs a file name, not {root!r:.60}.")
    return Path(os.path.expanduser(root) + suffix)


def write_chain_files(
    root: PathLike, suffix: str, rows: np.ndarray, companions: Mapping[str, str], overwrite: bool
) -> list[Path]:
    """Write `rows` at full precision to ROOT + `suffix`, and the `companions` by their suffixes.

    The companions' formats have no comments, so the signature of the table covers them all.
    """
    np.savetxt(table := io.StringIO(), rows, "%.17g", header=SIGNATURE)
    contents = {suffix: table.getvalue(), **companions}
    paths = [add_suffix(root, suffix) for suffix in contents]
    write_outputs(
        dict(zip(paths, contents.values())),
        lambda _: paths[0].is_file() and has_signature(paths[0]),
        overwrite=overwrite,
    )
    return paths


def sanitise_names(names: Sequence[str], illegal: str, reserved: Collection[str]) -> list[str]:
    """Replace matches of the pattern `illegal` by "_", and append "_" until names are unique."""
    used, sanitised = {*names, *reserved}, []
    for name in names:
        new_name = re.sub(illegal, "_", name) or "_"
        if new_name != name or name in reserved:
            while new_name in used:
                new_name += "_"
        used.add(new_name)
        sanitised.append(new_name)
    return sanitised


def build_chain_labels(names: Sequence[str]) -> dict[str, str]:
    """Map names that GetDist and anesthetic accept to LaTeX that shows the original names."""

    def escape_latex(name: str) -> str:
        name = re.sub(r"""[\\^~#!&'"`]""", "?", name)  # their files or matplotlib cannot keep these
        return r"\mathrm{" + re.sub(r"([_$%{} ])", r"\\\1", re.sub(r"\s", " ", name or " ")) + "}"

    sanitised = sanitise_names(names, r"[\s*?]", ANESTHETIC_RESERVED_NAMES)
    return dict(zip(sanitised, map(escape_latex, names)))


def format_paramnames(names: Sequence[str]) -> str:
    return "".join(f"{name}\t{label}\n" for name, label in build_chain_labels(names).items())
