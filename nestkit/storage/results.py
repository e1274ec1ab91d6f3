"""Formats 1 and 2: an estimate or a run, field by field. Every later release must read them."""

import platform
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import scipy

from ..errors import NestkitError
from ..model.data_id import known_to_differ
from ..numerics.points import Points
from ..results.estimate import Diagnostic, Estimate
from ..results.identity import find_run_difference
from ..results.overlap import have_different_posteriors
from ..results.posterior import Posterior
from ..results.record import Record
from ..results.run import Run, UnfinishedRun
from ..version import __version__
from .datasets import read_array, read_json, write_array, write_json
from .files import PathLike, is_missing_or_empty, lock_file, resolve_path
from .hdf5 import Group, create_file, open_file
from .trees import write_tree

AGREEMENT_SIGMAS = 5  # two values of ln Z further apart are of different models
ORIGIN_KEYS = ("model", "sampler", "algorithm_version")
RUN_ARRAYS = ("latent", "log_likelihoods", "mode_labels")
OPTIONAL_ARRAYS = ("failed_samples", "log_prior_ratios")
RECORD_ARRAYS = {"latent": "z", "samples": "theta", "log_likelihoods": "log_l", "births": "birth"}


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class EstimateWithDraws(Estimate, Posterior):
    """A stored estimate that has a posterior but is not a run, such as a closed form's."""

    log_likelihoods: np.ndarray | None


def load(path: PathLike) -> Any:
    """The run or other estimate in a file, finished or in progress. No code in it is run."""
    with open_file(resolve_path(path)) as file:
        return read_result(file)


def save(result: Estimate, path: PathLike, *, overwrite: bool = False) -> None:
    """Write a result. It replaces an earlier result of the same model, and no other file.

    overwrite: also replace a finished result of another model.
    """
    if not isinstance(result, Estimate):
        raise NestkitError(f"save takes a run or an estimate, not {type(result).__name__}.")
    path = resolve_path(path)
    with lock_file(path):
        is_same = _is_stored(result, path)
        if not is_same and not is_missing_or_empty(path):
            _check_replaceable(_load_for_replacement(path), result, path, overwrite)
        with create_file(path) as file:
            write_result(file, result)
            if isinstance(result, UnfinishedRun):
                write_snapshot(file, result.snapshot)
            elif is_same:
                with open_file(path) as old_file:
                    if "resume" in old_file:
                        old_file.copy("resume", file)


def ensure_saved(run: Run, path: PathLike) -> None:
    """Save `run` unless `path` holds it. Unlike `sample`, raise if the save fails."""
    try:
        if not _is_stored(run, resolve_path(path)):
            save(run, path)
    except NestkitError as error:
        vars(error)["partial_run"] = run
        raise


def _is_stored(result: Estimate, path: Path) -> bool:
    with suppress(NestkitError), open_file(path) as file:
        return _describe_estimate(_read_estimate(file)) == _describe_estimate(result)
    return False


def _load_for_replacement(path: Path) -> Estimate:
    try:
        return load(path)
    except NestkitError as error:
        raise NestkitError(f"{error} It was not replaced; give another path.") from None


def _describe_estimate(result: Estimate) -> str:
    """Text, so that NaN equals NaN."""
    numbers = float(result.log_z), float(result.log_z_error), int(result.n_calls)
    return repr((*numbers, result.method, result.data_id))


def _check_replaceable(stored: Estimate, result: Estimate, path: Path, overwrite: bool) -> None:
    if _is_unfinished(stored):
        if not _is_continuation(stored, result):  # as after a full disk
            raise NestkitError(
                f"{path} is the checkpoint of an unfinished run, which saving would destroy. "
                "Give another path, or delete the file."
            )
    elif not overwrite and (reason := _find_reason_to_keep(stored, result)):
        raise NestkitError(
            f"{path} holds a different result: {reason}. It was not replaced. Give another path, "
            "or pass overwrite=True (--force)."
        )


def _is_unfinished(result: Estimate) -> bool:
    return isinstance(result, Run) and bool(result.options.get("unfinished"))


def _is_continuation(stored: Estimate, result: Estimate) -> bool:
    return (
        isinstance(stored, Run)
        and isinstance(result, Run)
        and result.seed == stored.seed
        and result.n_calls >= stored.n_calls
        and all(result.options.get(key) == stored.options.get(key) for key in ORIGIN_KEYS)
        and not find_run_difference(stored, result)
    )


def _find_reason_to_keep(stored: Estimate, result: Estimate) -> str | None:
    """Return None only if `result` is evidently a new result for the model of `stored`."""
    if _is_unfinished(result) and not _is_continuation(stored, result):
        return "it is finished, and this run is not"
    if isinstance(stored, Run) and isinstance(result, Run):
        if difference := find_run_difference(stored, result):
            return f"the two runs are of different models ({difference})"
        if stored.reliable and have_different_posteriors(stored, result):
            return "the two posteriors differ"
        if not stored.reliable and "model" in stored.options.keys() & result.options.keys():
            return None
    elif stored.method != result.method or isinstance(stored, Run):
        return f"its method is {stored.method!r}"
    elif getattr(stored, "names", None) != getattr(result, "names", None):
        return "it has other parameters"
    elif known_to_differ(stored.data_id, result.data_id):
        return "it is for other data"
    tolerance = AGREEMENT_SIGMAS * np.hypot(stored.log_z_error, result.log_z_error)
    is_close = np.isclose(stored.log_z, result.log_z, rtol=1e-9, atol=np.nan_to_num(tolerance))
    return None if is_close else f"its ln Z is {stored.log_z:.3f}, not {result.log_z:.3f}"


def write_result(file: Group, result: Estimate) -> None:
    about = {"versions": get_versions()}
    if isinstance(result, Posterior):
        about |= {"names": result.names, "shapes": list(result.shapes.items())}
        for name in ("samples", "log_weights", *OPTIONAL_ARRAYS, *RUN_ARRAYS):
            if (values := getattr(result, name, None)) is not None:
                write_array(file, name, values)
    if isinstance(result, Run):
        about |= {
            "seed": result.seed,
            "options": result.options,
            "diagnostics": result.diagnostics,
        }
        if result.nested and result.record:
            _write_estimate(file.create_group("nested"), result.nested, {})
            for name, field in RECORD_ARRAYS.items():
                write_array(file, f"record/{name}", getattr(result.record.points, field))
        else:
            file.attrs["format_version"] = 2  # format 1 requires both in a run
    _write_estimate(file, result, about)


def write_snapshot(file: Group, snapshot: object) -> None:
    """This part is outside format 1: a release whose state has other fields ignores it."""
    write_tree(file.create_group("resume"), snapshot)


def read_result(file: Group) -> Estimate:
    estimate, about = _read_estimate(file), read_json(file, "about")
    if "shapes" not in about:
        return estimate
    fields: dict[str, Any] = vars(estimate) | {
        "shapes": {name: tuple(shape) for name, shape in about["shapes"]},
        "samples": read_array(file, "samples"),
        "log_weights": read_array(file, "log_weights"),
    }
    if "options" not in about:
        log_l = read_array(file, "log_likelihoods") if "log_likelihoods" in file else None
        return EstimateWithDraws(**fields, log_likelihoods=log_l)
    fields |= {name: read_array(file, name) for name in RUN_ARRAYS}
    fields |= {name: read_array(file, name) for name in OPTIONAL_ARRAYS if name in file}
    if "record" in file or file.attrs["format_version"] == 1:
        record = {key: read_array(file, f"record/{name}") for name, key in RECORD_ARRAYS.items()}
        fields |= {"nested": _read_estimate(file["nested"]), "record": Record(Points(**record))}
    return Run(
        **fields,
        seed=about["seed"],
        options=about["options"],
        diagnostics=about["diagnostics"],
    )


def _write_estimate(group: Group, estimate: Estimate, extra: dict[str, Any]) -> None:
    group.attrs.update(
        log_z=float(estimate.log_z),
        log_z_error=float(estimate.log_z_error),
        n_calls=int(estimate.n_calls),
    )
    about = {
        "method": estimate.method,
        "kind": estimate.kind,
        "warnings": estimate.warnings,
        "warning_codes": estimate.warning_codes,
        "data_id": estimate.data_id,
    }
    write_json(group, "about", about | extra)


def _read_estimate(group: Group) -> Estimate:
    about = read_json(group, "about")
    codes = about.get("warning_codes", ["other"] * len(about["warnings"]))
    return Estimate(
        log_z=float(group.attrs["log_z"]),
        log_z_error=float(group.attrs["log_z_error"]),
        n_calls=int(group.attrs["n_calls"]),
        method=about["method"],
        kind=about["kind"],
        warnings=tuple(map(Diagnostic, codes, about["warnings"], strict=True)),
        data_id=about["data_id"],
    )


def read_versions(path: PathLike) -> dict[str, str]:
    """Return the versions of nestkit and its libraries that wrote the file."""
    with open_file(resolve_path(path)) as file:
        return read_json(file, "about")["versions"]


def get_versions() -> Any:
    return {
        "nestkit": __version__,
        "python": platform.python_version(),
        "numpy": np.__version__,
        "scipy": scipy.__version__,
    }
