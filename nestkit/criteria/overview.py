"""Every criterion beside ln Z, for a set of models."""

from collections.abc import Callable, Mapping
from functools import partial
from itertools import combinations

from ..errors import NestkitError
from ..estimators.context import check_model
from ..model import Model
from ..model.data_id import known_to_differ
from ..results.formatting import Decimals, format_two_digits
from ..results.run import Run
from ..results.table import Table
from ..runtime.sampling import sample
from .criterion import Criterion
from .fits import maximum_likelihood
from .penalised import aic, aicc, bic, tic
from .predictive import dic, loo, waic

LOG_Z = "ln Z ↑"


def table(
    models: Mapping[str, Model],
    runs: Mapping[str, Run] | None = None,
    *,
    n: int | None = None,
    seed: int | None = None,
) -> Table:
    """One row of numbers per model. An arrow in each heading shows which direction is better.

    runs: finished runs by the same names; the other models are sampled.
    n: the number of observations, for AICc and BIC where a likelihood is not pointwise.
    """
    runs = {} if runs is None else runs
    if not isinstance(models, Mapping) or not models or not isinstance(runs, Mapping):
        raise NestkitError("Pass a dict of models by name, and any runs as a dict by those names.")
    if unknown := [name for name in runs if name not in models]:
        raise NestkitError(
            f"There is a run named {unknown[0]!r}, but the models are {list(models)}."
        )
    ids = {name: check_model(model, "table").data_id for name, model in models.items()}
    for a, b in combinations(ids, 2):
        if known_to_differ(ids[a], ids[b]):
            raise NestkitError(f"{a!r} and {b!r} are models of different data.")
    rows: dict[str, dict[str, float]] = {}
    notes: dict[str, dict[str, list[str]]] = {}
    for name, model in models.items():
        run = runs[name] if name in runs else sample(model, seed=seed)
        fit = maximum_likelihood(model, run)
        jobs: dict[str, Callable[[], Criterion]] = {
            "AIC": partial(aic, model, fit),
            "AICc": partial(aicc, model, fit, n=n),
            "BIC": partial(bic, model, fit, n=n),
            "DIC": partial(dic, model, run),
            "TIC": partial(tic, model, fit),
            "WAIC": partial(waic, model, run),
            "LOO": partial(loo, model, run),
        }
        row = rows[str(name)] = {"free": fit.n_free, LOG_Z: Decimals(run.log_z)}
        row["±"] = format_two_digits(run.log_z_error)
        messages = [("ln Z", warning) for warning in run.warnings]
        for label, job in jobs.items():
            try:
                criterion = job()
            except NestkitError as error:
                messages.append((label, str(error).removeprefix(label).strip()))
            else:
                row[f"{label} ↓"] = Decimals(criterion.value)
                messages += [(label, warning) for warning in criterion.warnings]
        for label, note in messages:
            notes.setdefault(note, {}).setdefault(str(name), []).append(label)
    footer = ["↑ higher is better, ↓ lower is better", *_list_best_models(rows)]
    for note, sources in notes.items():
        labels = dict.fromkeys(label for group in sources.values() for label in group)
        footer.append(f"{', '.join(labels)} of {', '.join(sources)}: {note}")
    return Table(rows, "model", footer)


def _list_best_models(rows: Mapping[str, Mapping[str, float]]) -> list[str]:
    """Return which model is best by each criterion that all of them have."""
    wins: dict[str, list[str]] = {}
    for column in next(iter(rows.values())):
        if column[-1] in "↑↓" and all(column in row for row in rows.values()):
            values = {name: row[column] for name, row in rows.items()}
            best = (max if column == LOG_Z else min)(values, key=values.__getitem__)
            wins.setdefault(best, []).append(column[:-2])
    return [f"Best by {', '.join(columns)}: {name}" for name, columns in wins.items()]
