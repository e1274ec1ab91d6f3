"""`cross_check`: every estimator that applies, and whether they agree."""

import textwrap
import time
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ..errors import NestkitError
from ..inputs.arguments import choose_seed
from ..model import Model
from ..results.estimate import Estimate
from ..results.formatting import Decimals, format_two_digits
from ..results.run import Run
from ..results.table import Table, Tabular
from ..runtime.sampling import sample
from .chains import Draws, read_theta
from .context import EstimatorContext, check_model
from .registry import ESTIMATORS, RUN_MISSED_MASS

MAX_SIGMAS = 3.5  # about 1 false alarm in 100 checks of eight estimates
ERROR_FLOOR = 0.001  # added to every error, so that rounding causes no disagreement
RUN_CAUSES = {
    "refined": (
        "The run has probably missed a mode or a tail; use more live_points.",
        RUN_MISSED_MASS,
    ),
    "nested": (
        "The nested stage probably gave a mode too few live points; use more live_points.",
        "The nested stage's new points were probably not independent; use more live_points.",
    ),
}


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class CrossCheck(Tabular):
    """Every dict is by the estimator's name.

    `distances` are signed, in errors, from the most precise other estimate that is reliable and
    not among the `outliers`. `skipped` and `failed` say why. `run` is the run that was reused.
    """

    estimates: dict[str, Estimate]
    seconds: dict[str, float]
    skipped: dict[str, str]
    failed: dict[str, str]
    run: Run | None
    has_independent_draws: bool = False

    @property
    def independent(self) -> list[str]:
        """The estimates that do not inherit the run's modes and proposal."""
        return [
            name
            for name in self.estimates
            if (estimator := ESTIMATORS.get(name))
            if estimator.is_independent
            or (self.has_independent_draws and estimator.second_argument == "posterior")
        ]

    @property
    def outliers(self) -> list[str]:
        """The reliable estimates to remove, most contradicted first, for the rest to agree."""
        remaining = {name: e for name, e in self.estimates.items() if e.reliable}
        removed: list[str] = []
        while True:
            conflicts = {
                name: sum(_are_in_conflict(estimate, other) for other in remaining.values())
                for name, estimate in remaining.items()
            }
            if not any(conflicts.values()):
                return removed
            # Estimates that share one run cannot outvote a search that found more mass.
            highest = max(filter(conflicts.get, remaining), key=lambda name: remaining[name].log_z)
            if highest in self.independent and not ESTIMATORS[highest].may_overestimate:
                conflicts[highest] = 0
            removed.append(max(remaining, key=lambda n: (conflicts[n], remaining[n].log_z_error)))
            del remaining[removed[-1]]

    @property
    def agree(self) -> bool:
        """Whether the reliable estimates agree, and an `independent` one is among them."""
        return not self.outliers and not self._explain_unchecked()

    @property
    def distances(self) -> dict[str, float]:
        references = self._find_references().items()
        return {name: _compute_distance(self.estimates[name], other) for name, other in references}

    @property
    def notes(self) -> list[str]:
        """The verdict, the likely cause of each conflict, and why any estimate was not used."""
        trusted, references = self._select_trusted(), self._find_references()
        if self.outliers:
            lines = ["The estimates DO NOT AGREE."]
        elif reason := self._explain_unchecked():
            lines = [f"NOT CHECKED: {reason}"]
        else:
            best = min(trusted.keys() & self.independent, key=lambda n: trusted[n].log_z_error)
            error = np.hypot(trusted[best].log_z_error, references[best].log_z_error) + ERROR_FLOOR
            lines = [
                f"The {len(trusted)} reliable estimates agree. {best} is independent of the run, "
                f"and resolves a difference of {MAX_SIGMAS * error:.2g} in ln Z."
            ]
        for name in self.outliers:
            is_high = name not in references or self.estimates[name].log_z > references[name].log_z
            lines.append(
                f"{name} is too {'high' if is_high else 'low'}. {_get_cause(name, is_high)}"
            )
        for name, estimate in self.estimates.items():
            lines += [
                f"{name} is set aside as not reliable. {warning}"
                for warning in estimate.warnings[:1]
            ]
        lines += [f"{name} was skipped: {why}" for name, why in self.skipped.items()]
        return lines + [f"{name} failed: {why}" for name, why in self.failed.items()]

    def table(self) -> Table:
        references, outliers, rows = self._find_references(), self.outliers, {}
        for name, estimate in self.estimates.items():
            other = references.get(name)
            verdict = "below, as a bound" if estimate.kind == "lower bound" else "agrees"
            if name in outliers or not estimate.reliable:
                verdict = "DISAGREES" if estimate.reliable else "SET ASIDE"
            rows[name] = {
                "ln Z": Decimals(estimate.log_z),
                "error": format_two_digits(estimate.log_z_error),
                "calls": estimate.n_calls,
                "seconds": Decimals(self.seconds[name]) if name in self.seconds else None,
                "off by": other and Decimals(estimate.log_z - other.log_z),
                "in errors": other and round(_compute_distance(estimate, other), 1) + 0.0,
                "verdict": verdict if other or not estimate.reliable else "",
            }
        footer = [textwrap.fill(note, 96, subsequent_indent="  ") for note in self.notes]
        return Table(rows, "method", ["", *footer])

    def _select_trusted(self) -> dict[str, Estimate]:
        outliers = self.outliers
        return {
            name: e
            for name, e in self.estimates.items()
            if e.reliable and e.kind != "lower bound" and name not in outliers
        }

    def _find_references(self) -> dict[str, Estimate]:
        """Return for each estimate the most precise other one that is trusted."""
        ranked = sorted(self._select_trusted().items(), key=lambda item: item[1].log_z_error)
        others = {name: [e for n, e in ranked if n != name] for name in self.estimates}
        return {name: estimates[0] for name, estimates in others.items() if estimates}

    def _explain_unchecked(self) -> str | None:
        """Return why the absence of outliers confirms nothing, or None if it does."""
        trusted = self._select_trusted()
        if len(trusted) < 2:
            return "fewer than two estimates are reliable."
        if not trusted.keys() & self.independent:
            return (
                "no estimate that is independent of the run is reliable, and the others would "
                "repeat any mode or mass that it missed."
            )
        errors = {name: trusted[name].log_z_error for name in self.independent if name in trusted}
        if all(error > ESTIMATORS[name].max_check_error for name, error in errors.items()):
            return (
                f"the estimates agree, but the independent one has an error of "
                f"{min(errors.values()):.2g}, too large to expose a small missed mass."
            )
        distances = self.distances
        for name in self.independent:
            if name not in trusted and distances[name] > MAX_SIGMAS:
                return f"{name} is not reliable, but it is far above the others. {RUN_MISSED_MASS}"
        return None


def cross_check(
    model: Model,
    *,
    seed: int | None = None,
    run: Run | None = None,
    draws: Draws | None = None,
    methods: Iterable[str] | None = None,
) -> CrossCheck:
    """Estimate ln Z by several methods. Print the result for a table and a verdict.

    run: a finished run to reuse; without one, `sample` makes it.
    draws: MCMC draws by name for `candidate` and `bridge`, in place of the run's.
    methods: the estimators to compare with the run; by default all that apply, except dynesty.

    Ctrl-C abandons the estimator that is running, and keeps the rest.
    """
    check_model(model, "cross_check")
    seed = choose_seed(seed)
    names = None if methods is None else [methods] if isinstance(methods, str) else list(methods)
    if unknown := [name for name in names or () if name not in (*ESTIMATORS, *RUN_CAUSES)]:
        raise NestkitError(f"There is no estimator {unknown[0]!r}; choose from {list(ESTIMATORS)}.")
    seconds, skipped, failed = {}, {}, {}
    if run is None:
        start = time.perf_counter()
        run = sample(model, seed=seed)
        seconds["refined"] = time.perf_counter() - start
    else:
        EstimatorContext(model, "cross_check", seed).get_pilot_run(run)
    estimates: dict[str, Estimate] = {"refined": run}
    if run.nested:
        estimates["nested"] = run.nested
        if run.log_z == run.nested.log_z and run.method != "refined" and model.ndim:
            del estimates["refined"]
            skipped["refined"] = "the run has the classic estimate only."
    posterior = run if draws is None else draws
    arguments = {None: (), "run": (run,), "posterior": (posterior,)}
    for name, estimator in ESTIMATORS.items():
        if reason := _explain_skip(name, model.ndim, names):
            skipped[name] = reason
            continue
        start = time.perf_counter()
        try:
            estimates[name] = estimator.function(
                model, *arguments[estimator.second_argument], seed=seed, **estimator.check_options
            )
        except Exception as exception:
            failed[name] = f"{type(exception).__name__}: {exception}"
        except KeyboardInterrupt:
            failed[name] = "it was stopped by Ctrl-C."
        seconds[name] = time.perf_counter() - start
    return CrossCheck(
        estimates=estimates,
        seconds=seconds,
        skipped=skipped,
        failed=failed,
        run=run,
        has_independent_draws=_are_independent(model, draws, run),
    )


def _are_independent(model: Model, draws: Draws | None, run: Run) -> bool:
    """Return True if `draws` are valid MCMC draws that were not resampled from `run`."""
    if draws is None or isinstance(draws, Run) or not model.ndim:
        return False
    try:
        values = read_theta(model, draws)[:, model.free.argmax()]
    except NestkitError:
        return False
    return bool(np.isin(values, run.samples[:, model.free.argmax()]).mean() < 0.5)


def _explain_skip(name: str, ndim: int, names: list[str] | None) -> str | None:
    estimator = ESTIMATORS[name]
    if names is not None and name not in names:
        return "it is not in methods=."
    if ndim > estimator.max_dimensions:
        return f"it takes at most {estimator.max_dimensions} free parameters, not {ndim}."
    if names is None and ndim > estimator.max_default_dimensions:
        return "it is slow for this model. Name it in methods= to run it."
    return None


def _compute_distance(estimate: Estimate, other: Estimate) -> float:
    difference = 0.0 if estimate.log_z == other.log_z else estimate.log_z - other.log_z
    return float(difference / (np.hypot(estimate.log_z_error, other.log_z_error) + ERROR_FLOOR))


def _are_in_conflict(estimate: Estimate, other: Estimate) -> bool:
    lower = min(estimate, other, key=lambda e: e.log_z)
    return lower.kind != "lower bound" and abs(_compute_distance(estimate, other)) > MAX_SIGMAS


def _get_cause(name: str, is_high: bool) -> str:
    if estimator := ESTIMATORS.get(name):
        return estimator.high_cause if is_high else estimator.low_cause
    return RUN_CAUSES.get(name, ("", ""))[is_high]
