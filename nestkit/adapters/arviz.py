"""Equal-weight draws for ArviZ."""

from pathlib import Path
from typing import Any

import numpy as np

from ..errors import NestkitError
from ..inputs.shapes import unpack
from ..model import Model
from ..results.estimate import Estimate
from ..storage.files import PathLike, write_outputs
from ..version import __version__
from .exporting import check_model, check_posterior, import_optional, sanitise_names


def to_arviz(
    result: Any, n: int | None = None, *, model: Model | None = None, seed: int | None = None
) -> Any:
    """One chain of `n` draws, as an `xarray.DataTree`.

    With a pointwise `model` it has the `log_likelihood` group that `arviz.loo` needs.
    """
    posterior = check_posterior(result)
    theta = posterior.samples[posterior.draw_rows(n, seed=seed)]
    shapes = posterior.shapes
    axes = [f"{name}_dim_{i}" for name, shape in shapes.items() for i in range(len(shape))]
    names = sanitise_names(list(shapes), "/", ["chain", "draw", *axes])
    groups = {"posterior": dict(zip(names, (x[None] for x in unpack(shapes, theta).values())))}
    if model is not None:
        terms, program = _compute_pointwise(model, posterior, theta), model.as_program()
        sites = unpack(program.observation_shapes, terms) if program else {"observed": terms}
        site_names = sanitise_names(list(sites), "/", ["chain", "draw"])
        groups["log_likelihood"] = dict(zip(site_names, (x[None] for x in sites.values())))
    tree = import_optional("arviz").from_dict(groups)
    attributes = tree["posterior"].attrs
    attributes.update(inference_library="nestkit", inference_library_version=__version__)
    if isinstance(result, Estimate):
        attributes.update(log_z=result.log_z, log_z_error=result.log_z_error)
        attributes.update(reliable=int(result.reliable))  # netCDF has no booleans
    return tree


def write_arviz(
    result: Any,
    path: PathLike,
    n: int | None = None,
    *,
    model: Model | None = None,
    seed: int | None = None,
    overwrite: bool = False,
) -> None:
    """What `to_arviz` returns, as a file for `arviz.from_netcdf`."""
    tree = to_arviz(result, n, model=model, seed=seed)
    import_optional("h5netcdf")
    content = bytes(tree.to_netcdf(engine="h5netcdf"))
    write_outputs({path: content}, _is_earlier_export, overwrite=overwrite)


def _is_earlier_export(path: Path) -> bool:
    import h5py

    if not h5py.is_hdf5(path):
        return False
    with h5py.File(path, "r", locking=False) as file:
        library = file["posterior"].attrs.get("inference_library") if "posterior" in file else None
    return library in ("nestkit", b"nestkit")


def _compute_pointwise(model: Any, result: Any, theta: np.ndarray) -> np.ndarray:
    if not (isinstance(model, Model) and model.pointwise):
        raise NestkitError(
            "ArviZ needs one term of the likelihood per observation: a Model with pointwise=True. "
            "Leave out model= to export the draws alone."
        )
    return check_model(model, result).compute_pointwise_terms(theta)
