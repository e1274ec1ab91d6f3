"""The focused information criterion (Claeskens & Hjort 2003)."""

from collections.abc import Callable, Iterable, Mapping
from itertools import combinations
from typing import Any

import numpy as np

from ..errors import NestkitError
from ..estimators.context import check_model
from ..inputs.shapes import get_column_names
from ..model import Model
from ..numerics.finite_differences import compute_gradient
from ..numerics.optimisation import maximise
from ..results.run import Run
from ..results.table import Table
from .fits import Fit, check_smooth, get_fit

MAX_OPTIONAL = 12  # without a list of submodels, which makes 4,096 of them


def fic(
    model: Model,
    focus: Callable[[Any], Any],
    null: Mapping[str, Any],
    run: Run | Fit | None = None,
    *,
    submodels: Iterable[Iterable[str]] | None = None,
) -> Table:
    """The estimated mean squared error of `focus` in each submodel of a wide model, best first.

    focus: a function of the parameters, called as the likelihood is, that gives one number.
    null: the optional parameters, each with the value that it takes when it is left out.
    submodels: the optional parameters that each one keeps; by default every subset.

    FIC is the variance plus the squared bias, or plus zero where that is estimated below zero.
    "unbiased FIC" keeps the negative estimate.
    """
    fixed = _parse_null_values(check_model(model, "fic"), null)
    if not callable(focus):
        raise NestkitError(f"focus must be a function of the parameters, not {focus!r:.60}.")
    if submodels is None:
        if len(fixed) > MAX_OPTIONAL:
            raise NestkitError(
                f"{len(fixed)} optional parameters have too many subsets; the limit is "
                f"{MAX_OPTIONAL}. List those that matter as submodels=."
            )
        submodels = [kept for k in range(len(fixed) + 1) for kept in combinations(fixed, k)]
    kept_sets = [[kept] if isinstance(kept, str) else list(kept) for kept in submodels]
    if not kept_sets or any(name not in fixed for kept in kept_sets for name in kept):
        raise NestkitError(f"Each of the submodels must list some of {list(fixed)}, or none.")
    fit = get_fit(model, run)
    check_smooth(fit, "FIC")

    def compute_focus(free: np.ndarray) -> np.ndarray:
        return model.call_scalar_function(focus, "focus", model.complete_theta(free))

    # In whitened coordinates the information is the identity, and a submodel is a projection.
    best = fit.theta[model.free]
    factor = compute_gradient(
        lambda z: model.prior.transform(z)[:, model.free], fit.maximum.x, fit.maximum.factor
    ).T
    gradient = compute_gradient(compute_focus, best, factor)
    if not np.isfinite(gradient).all():
        raise NestkitError("The focus is not finite at the wide model's best fit.")
    rows = {}
    for kept in kept_sets:
        dropped = {c: v for name in fixed if name not in kept for c, v in fixed[name].items()}
        columns, values = list(dropped), np.array(list(dropped.values()))
        axes, triangle = np.linalg.qr(factor[columns].T, "complete")
        across, along = axes[:, : len(dropped)], axes[:, len(dropped) :]
        step = across @ np.linalg.solve(triangle[: len(dropped)].T, values - best[columns])
        variance, bias = np.square(gradient @ along).sum(), gradient @ step
        squared_bias = bias**2 - np.square(gradient @ across).sum()
        start, directions = best + factor @ step, factor @ along
        start[columns], directions[columns] = values, 0
        projected = best.copy()
        projected[columns] = values
        refit = _fit_submodel(model, [start, projected], directions)
        rows[" + ".join(kept) or "(none)"] = {
            "FIC": float(variance + max(squared_bias, 0)),
            "estimate": np.nan if refit is None else float(compute_focus(refit[None])[0]),
            "sd": float(np.sqrt(variance)),
            "bias": float(bias),
            "unbiased FIC": float(variance + squared_bias),
        }
    ranked = dict(sorted(rows.items(), key=lambda row: row[1]["FIC"]))
    return Table(
        ranked, "keeps", ["FIC estimates the focus's mean squared error: lower is better."]
    )


def _parse_null_values(model: Model, null: Mapping[str, Any]) -> dict[str, dict[int, float]]:
    """Return for each optional name its null values, by index among the free columns."""
    if not isinstance(null, Mapping) or not null:
        raise NestkitError("null must be a dict of the optional parameters, such as {'slope': 0}.")
    free = [name for name, is_free in zip(model.names, model.free) if is_free]
    unused, fixed = set(free), {}
    for name, value in null.items():
        shape = model.shapes.get(name, ())
        elements = get_column_names({name: shape})
        if not unused.intersection(elements):
            raise NestkitError(f"null lists {name!r}, which is repeated or not among {free}.")
        try:
            values = np.broadcast_to(np.asarray_chkfinite(value, float), shape).ravel()
        except TypeError, ValueError:
            raise NestkitError(f"null[{name!r}] must be numbers of shape {shape}.") from None
        fixed[name] = {free.index(e): v for e, v in zip(elements, values.tolist()) if e in unused}
        unused -= set(elements)
    return fixed


def _fit_submodel(
    model: Model, starts: list[np.ndarray], directions: np.ndarray
) -> np.ndarray | None:
    """Return a submodel's best free parameters. Its null values may lie outside the prior."""

    def compute_log_l(free: np.ndarray) -> np.ndarray:
        try:
            with np.errstate(all="ignore"):
                return model.compute_log_likelihood(model.complete_theta(free))
        except NestkitError, ValueError, ArithmeticError:  # such as a negative width
            return np.full(len(free), -np.inf)

    values = [compute_log_l(start[None])[0] for start in starts]
    if max(values) == -np.inf:
        return None
    start = starts[np.argmax(values)]
    return maximise(compute_log_l, start, directions)[0] if directions.shape[1] else start
