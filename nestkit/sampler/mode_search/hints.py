"""Points that the user knows to lie on modes: reading them, and mapping them to latent points."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ...errors import NestkitError
from ...inputs.shapes import unpack
from ...model import Model
from ...model.evaluator import Evaluator
from ...numerics.points import Points
from ..inversion import invert_parameters

type Hints = tuple[tuple[float | None, ...], ...]  # None for a parameter that is not given

MAX_HINTS = 128
MAX_COMPLETIONS = 1024  # over all hints


def read_hints(model: Model, hints: Any) -> Hints:
    """Return rows of the free parameters. Of a long chain, those furthest apart are kept."""
    if hints is None:
        return ()
    try:
        rows = _read_rows(model, hints)
    except (TypeError, ValueError, AttributeError) as exception:
        raise NestkitError(
            "hints must be numbers: one point, rows of points, or a dict of values by name "
            f"({exception})."
        ) from None
    if len(rows) > MAX_HINTS:
        scaled = np.nan_to_num(rows) / (np.nan_to_num(rows).std(0) + 1e-300)
        chosen, distances = [0], np.full(len(rows), np.inf)
        while len(chosen) < MAX_HINTS:
            distances = np.minimum(distances, np.square(scaled - scaled[chosen[-1]]).sum(1))
            chosen.append(int(distances.argmax()))
        rows = rows[chosen]
    return tuple(
        tuple(None if np.isnan(value) else value for value in row) for row in rows.tolist()
    )


def invert_hints(model: Model, hints: Hints, rng: np.random.Generator) -> np.ndarray:
    """Return a latent point for each hint, with the missing parameters drawn from the prior."""
    rows = np.array(hints, float)
    z, is_inverted = invert_parameters(model, rows, rng)
    # A dependent prior may admit a hint for only some values of the missing parameters.
    kinds = np.unique(np.nan_to_num(rows, nan=np.inf), axis=0, return_inverse=True)[1]
    if not (is_feasible := np.bincount(kinds, is_inverted)[kinds] > 0).all():
        pairs = zip(np.array(model.names)[model.free], hints[is_feasible.argmin()])
        point = ", ".join(f"{name}={value!r}" for name, value in pairs if value is not None)
        raise NestkitError(
            f"The hint {point:.200} seems to lie outside the prior. Hints are values of the "
            "parameters, as the likelihood gets them."
        )
    return z


def evaluate_hints(
    hints: Hints, completion_count: int, target: Evaluator, rng: np.random.Generator
) -> Points:
    """Evaluate each hint. For one that omits parameters, keep the best of its completions."""
    completion_count = min(completion_count, MAX_COMPLETIONS // len(hints))
    counts = [completion_count if None in hint else 1 for hint in hints]
    owners = np.arange(len(hints)).repeat(counts)
    points = target(invert_hints(target.model, tuple(hints[i] for i in owners), rng))
    return points[np.lexsort((points.log_l, owners))[np.cumsum(counts) - 1]]


def _read_rows(model: Model, hints: Any) -> np.ndarray:
    """Return rows of the free parameters, with NaN for those that a dict omits."""
    free = model.free
    if isinstance(hints, list | tuple) and hints and isinstance(hints[0], Mapping):
        return np.concatenate([_read_rows(model, hint) for hint in hints])
    if hasattr(hints, "keys"):
        return _read_columns(model, hints)
    rows, width = _convert_finite(hints), int(free.sum())
    if not rows.size or (rows.ndim < 2 and width == 1):
        return rows.reshape(-1, width)
    if rows.shape[-1:] == free.shape:
        return rows.reshape(-1, len(free))[:, free]
    if rows.shape[-1:] != (width,):
        raise NestkitError(
            f"hints has shape {rows.shape}, but each point needs {width} values, one for each free "
            "parameter. To give only some parameters, use a dict by name."
        )
    return rows.reshape(-1, width)


def _read_columns(model: Model, hints: Any) -> np.ndarray:
    """A key is a parameter, or an element of one such as "beta[0]". One value serves every row."""
    indices = {name: np.array([i]) for i, name in enumerate(model.names)}
    columns = unpack(model.shapes, np.arange(len(model.names))[None])
    indices |= {name: column.ravel() for name, column in columns.items()}
    given = {
        name: _convert_finite(hints[name]).reshape(-1, len(indices[name]))
        for name in hints.keys()  # noqa: SIM118 (a Series iterates over its values)
        if name in indices and model.free[indices[name]].any()
    }
    row_counts = {len(values) for values in given.values()}
    if len(row_counts - {1}) > 1:
        raise NestkitError(f"The entries of hints have different lengths: {sorted(row_counts)}.")
    rows = np.full((max(row_counts, default=1), len(model.names)), np.nan)
    for name, values in given.items():
        rows[:, indices[name]] = values
    rows = rows[:, model.free]
    # Beside a full point an unknown key is harmless; otherwise it is probably a misspelling.
    unknown = [name for name in hints.keys() if name not in indices]  # noqa: SIM118
    if np.isnan(rows).any() and (unknown or not given):
        raise NestkitError(
            f"hints names {(unknown or list(hints.keys()))!r:.100}, but the free parameters are "
            f"{np.array(model.names)[model.free].tolist()!r:.200}."
        )
    return rows


def _convert_finite(values: Any) -> np.ndarray:
    array = np.asarray(values, float)
    if not np.isfinite(array).all():
        raise NestkitError("hints holds a NaN or an infinity.")
    return array
