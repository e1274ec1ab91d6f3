"""Each type of result as text and as JSON data."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import click
import numpy as np

from ..estimators import CrossCheck
from ..results.estimate import Estimate
from ..results.posterior import Posterior
from ..results.run import Run
from ..results.run_collection import RunCollection
from ..selection import Comparison
from ..validation import Validation

ESTIMATE_FIELDS = (
    "log_z",
    "log_z_error",
    "reliable",
    "warnings",
    "warning_codes",
    "n_calls",
    "method",
    "kind",
    "data_id",
)


@dataclass(frozen=True)
class Report:
    text: str = ""
    data: Any = None
    reliable: bool = True
    is_interrupted: bool = False
    errors: Sequence[str] = ()  # printed after the result; the exit code is then 1

    def format_json(self) -> str:
        return json.dumps(_convert_for_json(self.data), indent=2, allow_nan=False)


def build_result_report(result: Estimate) -> Report:
    text, data = str(result), get_fields(result)
    if isinstance(result, Posterior):
        data["effective_sample_size"] = result.effective_sample_size
        data["parameters"] = result.summary().rows
        if not isinstance(result, Run):
            text += f"\n\n{result.summary()}"
    if isinstance(result, Run):
        data["nested"] = result.nested and get_fields(result.nested)
        data["modes"] = [get_fields(m, ("log_z", "log_z_error", "fraction")) for m in result.modes]
        data |= get_fields(result, ("information_gain", "seed", "diagnostics", "n_failed_calls"))
        data["options"] = {name: value for name, value in result.options.items() if name != "model"}
    return Report(text, data, result.reliable)


def build_comparison_report(comparison: Comparison) -> Report:
    models = {}
    for name in comparison.ranking:
        odds = comparison.bayes_factor(comparison.best, name)
        models[name] = get_fields(comparison.results[name]) | {
            "prior": comparison.prior[name],
            "probability": comparison.probabilities[name],
            "probability_error": comparison.probability_errors[name],
            "best_against_this": get_fields(odds, ("log_value", "log_error", "verdict")),
        }
    data = get_fields(comparison, ("best", "reliable", "warnings")) | {"models": models}
    return Report(str(comparison), data, comparison.reliable)


def build_check_report(checks: Mapping[str, CrossCheck], has_named_methods: bool) -> Report:
    data = {
        name: get_fields(check, ("agree", "outliers", "distances", "skipped", "failed", "notes"))
        | {"estimates": {method: get_fields(e) for method, e in check.estimates.items()}}
        for name, check in checks.items()
    }
    agree = all(check.agree for check in checks.values())
    # Estimators that the user named need not include an independent one.
    is_success = agree or (
        has_named_methods
        and not any(check.outliers or check.failed for check in checks.values())
        and all(e.reliable for check in checks.values() for e in check.estimates.values())
    )
    if len(checks) == 1:
        return Report(str(*checks.values()), next(iter(data.values())), is_success)
    text = "\n\n".join(f"Model {name}\n{check}" for name, check in checks.items())
    return Report(text, {"agree": agree, "models": data}, is_success)


def build_validation_report(validation: Validation) -> Report:
    data = {
        "passed": validation.passed,
        "summary": validation.table().rows,
        "trials": [asdict(trial) for trial in validation.trials],
    }
    return Report(str(validation), data, validation.passed)


def build_batch_report(runs: RunCollection) -> Report:
    failures = {name: f"{type(error).__name__}: {error}" for name, error in runs.failures.items()}
    models = {name: build_result_report(run).data for name, run in runs.items()}
    data = {"reliable": runs.reliable, "models": models, "failures": failures}
    is_interrupted = any(isinstance(error, KeyboardInterrupt) for error in runs.failures.values())
    is_interrupted |= any("interrupted" in run.warning_codes for run in runs.values())
    errors = [] if is_interrupted else [f"{name} failed. {text}" for name, text in failures.items()]
    return Report(str(runs), data, runs.reliable, is_interrupted, errors)


def build_output_report(
    results: Mapping[str, Estimate], paths: Sequence[Any], text: str = ""
) -> Report:
    """A figure or an export is only as reliable as the runs that went into it."""
    for name, result in results.items():
        for warning in result.warnings:
            click.echo(f"Warning: {name} is not reliable. {warning}", err=True)
    for file in paths:
        click.echo(f"Wrote {file}", err=True)
    return Report(text, reliable=all(result.reliable for result in results.values()))


def get_fields(owner: Any, names: tuple[str, ...] = ESTIMATE_FIELDS) -> dict[str, Any]:
    return {name: getattr(owner, name) for name in names}


def _convert_for_json(value: Any) -> Any:
    """JSON has no infinity or NaN. As strings, both Python and JavaScript can convert them."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _convert_for_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_convert_for_json(item) for item in value]
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value
