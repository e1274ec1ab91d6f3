"""Read MCMC draws from an array, a mapping by name or an ArviZ object."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..errors import NestkitError
from ..inputs.shapes import get_column_names
from ..model import Model
from ..priors.derived import DerivedPrior
from ..priors.distribution import PointMass
from ..priors.named import NamedPrior

Draws = Mapping[str, Any] | np.ndarray

MIN_DRAWS = 100
MAX_DRAWS = 50_000  # longer chains are thinned, since each draw costs a likelihood call


def get_arviz_group(model: Model, draws: Any, name: str) -> Any:
    """Return the group `name` of an ArviZ object, or None."""
    is_grouped = hasattr(draws, "keys") and "posterior" in draws and "posterior" not in model.shapes
    return draws[name] if is_grouped and name in draws else None


def read_columns(model: Model, draws: Any) -> dict[str, np.ndarray]:
    """Return the draws of each of `model.names` that is present, with shape (chains, steps)."""
    required = np.array(model.names)[model.free].tolist()
    if isinstance(draws, np.ndarray) and draws.ndim > 1 and draws.shape[-1] == len(required):
        draws = dict(zip(required, np.moveaxis(draws, -1, 0)))
    elif isinstance(draws, np.ndarray) and draws.ndim == len(required) == 1:
        draws = {required[0]: draws}
    if not hasattr(draws, "keys"):
        raise NestkitError(
            f"The posterior must be an nk.Run, a dict of draws by name, or an array with "
            f"{required[:8]} on its last axis, not {type(draws).__name__}"
            f"{getattr(draws, 'shape', '')}."
        )
    if (group := get_arviz_group(model, draws, "posterior")) is not None:
        draws = group
    columns: dict[str, np.ndarray] = {}
    for name, shape in model.shapes.items():
        elements = get_column_names({name: shape})
        if name in draws:
            values = _convert_draws(name, draws[name], shape)
            flat = values.reshape(*values.shape[: values.ndim - len(shape)], len(elements))
            columns.update(zip(elements, np.moveaxis(flat, -1, 0)))
        else:
            columns.update({e: _convert_draws(e, draws[e], ()) for e in elements if e in draws})
    if missing := [name for name in required if name not in columns]:
        raise NestkitError(f"The draws lack {missing[:8]}; they have {list(draws.keys())[:20]}.")
    first = columns[required[0]]
    for name in required:
        if columns[name].shape != first.shape:
            raise NestkitError(
                f"The draws of {name!r} have shape {columns[name].shape}, but those of "
                f"{required[0]!r} have {first.shape}."
            )
        if not np.isfinite(columns[name]).all():
            raise NestkitError(f"The draws of {name!r} contain NaN or infinity.")
    if first.size < MIN_DRAWS:
        raise NestkitError(f"There are {first.size} draws, and at least {MIN_DRAWS} are needed.")
    # emcee puts steps first, and only xarray names its axes.
    is_transposed = first.ndim == 2 and len(first) > first.shape[1] and not hasattr(draws, "dims")
    # An odd stride keeps every chain of an interleaved array, if their number is a power of two.
    stride = -(-first.size // MAX_DRAWS) | 1 if first.size > MAX_DRAWS else 1
    return {
        name: np.atleast_2d(values.T if is_transposed else values)[:, ::stride]
        for name, values in columns.items()
        if values.shape == first.shape
    }


def read_theta(model: Model, draws: Any) -> np.ndarray:
    """Return full rows of theta. A simplex keeps a supplied last component, however small."""
    columns = read_columns(model, draws)
    free = np.array(model.names)[model.free].tolist()
    theta = model.complete_theta(
        np.stack([columns[name].ravel() for name in free], -1, dtype=float)
    )
    for *_, last in find_simplices(model):
        name = model.names[last]
        theta[:, last] = columns[name].ravel() if name in columns else np.maximum(theta[:, last], 0)
    return update_derived_entries(model, theta)


def find_simplices(model: Model) -> list[np.ndarray]:
    """Return the columns of theta for each vector whose last component is one minus the others."""
    theta, simplices, start = model.prior.transform(np.full((1, model.ndim), 0.3))[0], [], 0
    for shape in model.shapes.values():
        indices = start + np.arange(np.prod(shape, dtype=int))
        start += len(indices)
        if shape and shape[-1] > 1:
            simplices += [
                row
                for row in indices.reshape(-1, shape[-1])
                if model.free[row[:-1]].all() and not model.free[row[-1]]
                if (theta[row] > 0).all() and abs(theta[row].sum() - 1) < 1e-9
            ]
    return simplices


def update_derived_entries(model: Model, theta: np.ndarray) -> np.ndarray:
    """Recompute, in place, the derived entries of a named prior, which the likelihood may read."""
    prior = model.prior.inner if isinstance(model.prior, DerivedPrior) else model.prior
    if isinstance(prior, NamedPrior):
        prior.complete_entries(theta, PointMass)
    return theta


def _convert_draws(name: str, values: Any, shape: tuple[int, ...]) -> np.ndarray:
    try:
        array = np.asarray(values)
        array = array if array.dtype == np.float32 else array.astype(float, copy=False)
    except TypeError, ValueError:
        raise NestkitError(f"The draws of {name!r} must be an array of numbers.") from None
    leading_axis_count = array.ndim - len(shape)
    if leading_axis_count not in (1, 2) or array.shape[leading_axis_count:] != shape:
        raise NestkitError(
            f"The draws of {name!r} have shape {array.shape}. They need a draw axis, or a chain "
            f"axis and a draw axis, and then the parameter's own shape, {shape}."
        )
    return array
