"""Any estimator against known evidences, over many seeds: bias, scatter and coverage."""

import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import scipy

from . import models as plugins
from .errors import NestkitError
from .estimators import registry
from .inputs.arguments import check_count, check_number
from .model import Model
from .results.estimate import Estimate
from .results.formatting import format_two_digits
from .results.run import Run
from .results.table import Table, Tabular
from .runtime.sampling import sample

Estimator = Callable[..., Estimate]

RUN_ESTIMATES = ("refined", "nested")
ESTIMATORS = (
    *RUN_ESTIMATES,
    *(name for name, entry in registry.ESTIMATORS.items() if entry.max_default_dimensions >= 0),
)
MAX_SIGMAS, TOLERANCE = 4.0, 0.005  # a reliable estimate that deviates by more is wrong


@dataclass(frozen=True)
class Trial:
    """One estimate. `miss` is its ln Z minus the true value. One that raised has an `exception`."""

    model: str
    estimator: str
    seed: int
    miss: float = np.nan
    error: float = np.nan
    reliable: bool = False
    bound: bool = False
    n_calls: int = 0
    seconds: float = 0.0
    exception: str | None = None

    def is_within(self, sigmas: float, tolerance: float = 1e-9) -> bool:
        """A lower bound need only lie below."""
        return (self.miss if self.bound else abs(self.miss)) <= sigmas * self.error + tolerance

    @property
    def wrong(self) -> bool:
        return self.reliable and not self.is_within(MAX_SIGMAS, TOLERANCE)


@dataclass(frozen=True, repr=False)
class Validation(Tabular):
    trials: tuple[Trial, ...]

    @property
    def passed(self) -> bool:
        """Whether no trial raised, and none was both reliable and wrong."""
        return not any(trial.wrong or trial.exception for trial in self.trials)

    def table(self, *, by_model: bool = True) -> Table:
        """Bias, scatter, error and coverage are over the trials that are marked reliable."""
        groups: dict[str, list[Trial]] = {}
        for trial in self.trials:
            name = f"{trial.model}: {trial.estimator}" if by_model else trial.estimator
            groups.setdefault(name, []).append(trial)
        exceptions = (
            f"{t.model}: {t.estimator} raised {t.exception}" for t in self.trials if t.exception
        )
        footer = [
            "A true error covers 68% of trials within one error and 95% within two. Wrong means",
            f"reliable, yet more than {MAX_SIGMAS:g} errors plus {TOLERANCE} out.",
            *dict.fromkeys(exceptions),
        ]
        return Table({name: _summarise_trials(group) for name, group in groups.items()}, "", footer)


def known_models() -> dict[str, Any]:
    """Plug-in models with an `exact_log_z`: normal, skewed, bounded and multimodal."""
    stats, rng = scipy.stats, np.random.default_rng(0)
    design = np.column_stack([np.ones(30), rng.normal(size=(30, 7))])
    y = design[:, :3] @ [1.0, -2.0, 0.5] + rng.normal(size=30)
    return {
        "normal mean": plugins.NormalMean(y[:5], 2.0, stats.norm(0, 3)),
        "binomial": plugins.Binomial(4, 14, "jeffreys"),
        "binomial at edge": plugins.Binomial(0, 30),
        "poisson": plugins.Poisson([0, 1, 0], stats.gamma(0.5, scale=10)),
        "multinomial": plugins.Multinomial([12, 0, 3, 40]),
        "linear 3": plugins.LinearRegression(design[:, :3], y, cov=25.0, sd=1.0),
        "linear 9": plugins.LinearRegression(design, y, cov=25.0, variance=stats.invgamma(2)),
        "two modes": plugins.multimodal.gaussian_mixture([[-4, -4], [4, 3]], [0.3, 0.6], [1, 2]),
        "shells": plugins.multimodal.shells(),
        "eggbox": plugins.multimodal.eggbox(),
    }


def validate(
    models: Mapping[str, Any] | None = None,
    estimators: Iterable[str] | Mapping[str, Estimator] = ESTIMATORS,
    *,
    seeds: int | Iterable[int] = 10,
) -> Validation:
    """Run each estimator on each model with each seed.

    models: by name, each a model with an `exact_log_z` or a `(model, true ln Z)` pair. The default
        is `known_models()`.
    estimators: names from `ESTIMATORS` or "dynesty", which share one run a seed; or your own
        functions by name, each called as `function(model, seed=)`.
    """
    models = known_models() if models is None else models
    if not isinstance(models, Mapping) or not models:
        raise NestkitError("models must be a dict of at least one model by name.")
    cases = {name: _parse_case(name, entry) for name, entry in models.items()}
    custom = estimators if isinstance(estimators, Mapping) else {}
    names = [estimators] if isinstance(estimators, str) else list(estimators)
    available = (*custom, *RUN_ESTIMATES, *registry.ESTIMATORS)
    if unknown := [name for name in names if name not in available]:
        raise NestkitError(f"{unknown[0]!r} is not among {available}.")
    seeds = list(seeds if isinstance(seeds, Iterable) else range(check_count("seeds", seeds, 1)))
    trials = [
        trial
        for case, (model, true_log_z) in cases.items()
        for seed in seeds
        for trial in _run_trials(case, model, true_log_z, seed, names, custom)
    ]
    if not trials:
        raise NestkitError("Nothing to try: no seeds, or no estimator that applies to any model.")
    return Validation(tuple(trials))


def _parse_case(name: str, entry: Any) -> tuple[Model, float]:
    is_pair = isinstance(entry, tuple | list) and len(entry) == 2
    model, true_log_z = entry if is_pair else (entry, getattr(entry, "exact_log_z", None))
    if not isinstance(model, Model) or true_log_z is None:
        raise NestkitError(f"{name!r} has no known evidence. Pass it as (model, true ln Z).")
    return model, check_number(f"The true ln Z of {name!r}", true_log_z, -1e300)


def _run_trials(
    case: str,
    model: Model,
    true_log_z: float,
    seed: int,
    names: list[str],
    custom: Mapping[str, Estimator],
) -> Iterable[Trial]:
    @cache
    def get_run() -> Run:
        return sample(model, seed=seed, progress=False)

    def compute_estimate(name: str) -> Estimate:
        if name in custom:
            return custom[name](model, seed=seed)
        if name in RUN_ESTIMATES:
            return get_run() if name == "refined" else get_run().get_nested_stage()[0]
        estimator = registry.ESTIMATORS[name]
        arguments = [get_run()] if estimator.second_argument else []
        return estimator.function(model, *arguments, seed=seed)

    for name in names:
        entry = None if name in custom else registry.ESTIMATORS.get(name)
        if entry and model.ndim > entry.max_dimensions:
            continue
        start = time.perf_counter()
        try:
            e = compute_estimate(name)
            fields = (
                e.log_z - true_log_z,
                e.log_z_error,
                e.reliable,
                e.kind == "lower bound",
                e.n_calls,
            )
        except Exception as exception:
            yield Trial(case, name, seed, exception=f"{type(exception).__name__}: {exception}")
        else:
            yield Trial(case, name, seed, *fields, time.perf_counter() - start)


def _summarise_trials(trials: list[Trial]) -> dict[str, Any]:
    reliable = [trial for trial in trials if trial.reliable]
    row: dict[str, Any] = {
        "trials": len(trials),
        "flagged": len(trials) - len(reliable),
        "wrong": sum(trial.wrong for trial in trials),
        "calls": int(np.median([trial.n_calls for trial in trials])),
    }
    if reliable:
        deviations = np.array([trial.miss for trial in reliable])
        row["bias"] = format_two_digits(deviations.mean())
        row["scatter"] = format_two_digits(deviations.std(ddof=1)) if len(deviations) > 1 else None
        row["error"] = format_two_digits(np.sqrt(np.mean([trial.error**2 for trial in reliable])))
        for errors in (1, 2):
            row[f"within {errors}"] = format_two_digits(
                np.mean([trial.is_within(errors) for trial in reliable])
            )
    return row
