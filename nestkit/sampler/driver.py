"""What every sampler shares: seeding, counters, the first checks, and the assembly of a Run."""

import math
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from ..model import Model
from ..model.determinism import check_determinism
from ..model.evaluator import Evaluator
from ..model.journal import Entry
from ..numerics.points import LOG_ZERO
from ..numerics.weights import log_sum_exp
from ..results.estimate import Diagnostic, Estimate
from ..results.record import Record
from ..results.run import Run
from .failed_calls import FailedCalls, check_failed_calls, collect_failed_calls
from .options import Options
from .protocol import ProgressEstimate, SamplerResult, StepContext
from .registry import load_sampler
from .warm_start import WarmStart

PRIOR_MASS_ERROR_FRACTION = 1 / 3  # of target_error; in quadrature it adds 5% to the total
STARTUP_CALLS = 1000  # the progress estimate before a sampler has a state
BUDGET_CODES = ("max_calls", "max_time")


@dataclass(frozen=True, eq=False)
class RunState:
    """All that a checkpoint needs to resume a run.

    `met_options` are the options under which the run finished. `journal` holds the likelihood
    values of the step that was under way.
    """

    sampler_name: str
    seed: int
    sampler_state: Any = None
    n_steps: int = 0
    n_calls: int = 0
    log_prior_mass: float = 0.0
    log_prior_mass_error: float = 0.0
    prior_mass_target_error: float = np.inf
    met_options: Options | None = None
    journal: tuple[Entry, ...] = ()
    failed_calls: FailedCalls | None = None
    warm_start: WarmStart | None = None  # until the first step has consumed it

    def is_done(self, options: Options) -> bool:
        return self.met_options is not None and self.met_options.satisfies(options)


def advance_run(state: RunState, options: Options, target: Evaluator) -> RunState:
    """Take one step. The result depends only on the arguments, so a run resumes exactly."""
    sampler, model = load_sampler(state.sampler_name), target.model
    rng = np.random.default_rng([state.seed, state.n_steps])
    context = StepContext(model, options, target, rng, state.warm_start)
    if state.n_steps:
        if options.target_error < state.prior_mass_target_error:  # resumed with a smaller target
            state = _estimate_prior_mass(state, context, rng.spawn(1)[0])
        sampler_state, is_finished = sampler.advance_state(state.sampler_state, context)
    else:
        state = _estimate_prior_mass(state, context, rng)
        shape = (sampler.initial_draw_count if model.ndim else 1, model.ndim)
        prior_draws = target(rng.standard_normal(shape)).sorted()
        check_determinism(model, prior_draws, target)
        sampler_state, is_finished = sampler.create_state(prior_draws, context), not model.ndim
    return replace(
        state,
        sampler_state=sampler_state,
        n_steps=state.n_steps + 1,
        n_calls=target.n_calls,
        failed_calls=collect_failed_calls(state.failed_calls, target),
        warm_start=None,
        met_options=options if is_finished else None,
    )


def _estimate_prior_mass(
    state: RunState, context: StepContext, rng: np.random.Generator
) -> RunState:
    target_error = context.options.target_error
    mass, error = context.model.estimate_log_prior_mass(
        rng, PRIOR_MASS_ERROR_FRACTION * target_error
    )
    return replace(
        state, log_prior_mass=mass, log_prior_mass_error=error, prior_mass_target_error=target_error
    )


def estimate_progress(state: RunState) -> ProgressEstimate:
    if not state.n_steps:
        return ProgressEstimate("starting", np.nan, STARTUP_CALLS)
    progress = load_sampler(state.sampler_name).estimate_progress(
        state.sampler_state, state.n_calls
    )
    return progress._replace(log_z=progress.log_z - state.log_prior_mass)


def describe_stop(code: str, cause: str) -> Diagnostic:
    return Diagnostic(
        code,
        f"The run was stopped by {cause} before its estimate was checked, so ln Z may be far too "
        "low. Run it for longer: a saved run resumes through path=.",
    )


def build_run(state: RunState, options: Options, model: Model, stop: Diagnostic | None) -> Run:
    """Return the current result, after at least one step. `stop` says why it is unfinished."""
    sampler, is_finished = load_sampler(state.sampler_name), state.is_done(options)
    result = sampler.build_result(state.sampler_state, model, options, is_finished)
    warnings, diagnostics, failed = result.warnings, result.diagnostics, state.failed_calls
    if failed:
        warnings += tuple(filter(None, [check_failed_calls(failed.points, result)]))
        diagnostics = {**diagnostics, "failed_calls": failed.count}
    if stop and not is_finished and not (result.is_checked and stop.code in BUDGET_CODES):
        warnings = (stop,) if stop.code == "in_progress" else (*warnings, stop)

    def get_estimate_fields(source: SamplerResult | Record) -> dict[str, Any]:
        log_z = source.log_z if source.log_z > LOG_ZERO / 2 else -np.inf
        return {
            "log_z": log_z - state.log_prior_mass,
            "log_z_error": math.hypot(source.log_z_error, state.log_prior_mass_error),
            "n_calls": state.n_calls,
            "data_id": model.data_id,
        }

    nested = None
    if result.record:
        nested = Estimate(
            **get_estimate_fields(result.record),
            method="nested",
            warnings=warnings + result.record_warnings,
        )
    provenance = {"sampler": state.sampler_name, "algorithm_version": sampler.algorithm_version}
    return Run(
        **get_estimate_fields(result),
        method=result.method,
        kind="estimate" if model.ndim else "exact",
        warnings=warnings,
        shapes=model.shapes,
        samples=result.points.theta,
        log_weights=result.log_weights - log_sum_exp(result.log_weights),
        latent=result.points.z,
        **model.separate_prior_ratios(result.points.z, result.points.log_l),
        mode_labels=result.mode_labels,
        nested=nested,
        record=result.record,
        seed=state.seed,
        options=asdict(options) | provenance,
        diagnostics=diagnostics,
        failed_samples=failed.points.theta if failed else None,
    )
