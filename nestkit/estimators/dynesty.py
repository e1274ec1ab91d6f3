"""Run dynesty on a nestkit model."""

import inspect
import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from ..errors import NestkitError
from ..model import Model
from ..model.evaluator import Evaluator
from ..numerics.points import LOG_ZERO
from ..priors.cube import CubePrior
from ..results.estimate import Diagnostic
from ..results.run import Run
from ..runtime.sampling import sample
from .context import EstimatorContext
from .dynesty_results import convert_results, map_to_latent

RESERVED_OPTIONS = {
    *("loglikelihood", "prior_transform", "ndim", "rstate", "periodic", "blob", "add_live", "self"),
    *("logl_args", "logl_kwargs", "ptform_args", "ptform_kwargs", "save_samples"),
    "live_points",  # not a count as in `sample`, but points that the model never evaluated
}
MAX_SIGMAS = 3.0  # its error is large, so a missed mode must not hide within four


def dynesty(
    model: Model,
    *,
    seed: int | None = None,
    dynamic: bool = False,
    verify: bool = True,
    **options: Any,
) -> Run:
    """Run dynesty's `NestedSampler`, or with `dynamic` its `DynamicNestedSampler`.

    `options` go to the sampler or to its `run_nested`, whichever takes them. `seed` becomes
    `rstate=np.random.default_rng(seed)`. ln Z and its error are dynesty's own.

    verify: also run `sample`, count its calls, and warn if the two disagree.
    """
    from dynesty import DynamicNestedSampler, NestedSampler

    context = EstimatorContext(model, "dynesty", seed)
    if not model.ndim:
        return replace(sample(model, seed=context.seed, progress=False), method="dynesty")
    sampler_type = DynamicNestedSampler if dynamic else NestedSampler
    constructor_options = set(inspect.signature(sampler_type).parameters) - RESERVED_OPTIONS
    run_options = set(inspect.signature(sampler_type.run_nested).parameters) - RESERVED_OPTIONS
    if unknown := sorted(set(options) - constructor_options - run_options):
        raise NestkitError(
            f"{unknown} cannot be passed to dynesty's {sampler_type.__name__}. The options are "
            f"{', '.join(sorted(constructor_options | run_options))}."
        )
    likelihood = _CubeLikelihood(model)
    sampler = sampler_type(
        likelihood,
        np.array,
        model.ndim,
        rstate=np.random.default_rng(context.seed),
        periodic=list(model.prior.periodic) or None,
        **{name: value for name, value in options.items() if name in constructor_options},
    )
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        remaining = {
            name: value for name, value in options.items() if name not in constructor_options
        }
        sampler.run_nested(**{"print_progress": False, **remaining})
    messages = dict.fromkeys(str(warning.message) for warning in caught)
    is_truncated = any("stopped short" in message for message in messages)
    for message in messages if not is_truncated else ():
        warnings.warn(message, stacklevel=2)
    # dynesty's own counts are not exact, but they are the only record of a pool's work.
    n_calls = max(likelihood.evaluate.n_calls, sampler.ncall if options.get("pool") else 0)
    run = convert_results(sampler.results, context, None, n_calls, is_truncated)
    scalars = {k: v for k, v in options.items() if isinstance(v, bool | int | float | str)}
    run = replace(run, seed=context.seed, options={"dynamic": bool(dynamic), **scalars})
    is_verifiable = verify and run.reliable
    return _verify_run(context, run) if is_verifiable else run


class _CubeLikelihood:
    """ln L at one point of the unit cube. It is a class so that a pool can pickle it."""

    def __init__(self, model: Model) -> None:
        self.evaluate = Evaluator(model)
        self.evaluate.batch_multiple = 1
        self.is_plain = (
            model.constraint is None and model.on_error == "raise" and model.gradient is None
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return _CubeLikelihood, (self.evaluate.model,)

    def __call__(self, u: np.ndarray) -> float:
        model = self.evaluate.model
        # On one point the evaluator takes as long as dynesty does. So it validates only the first
        # call, and any that gives NaN or +inf.
        if self.evaluate.n_calls and self.is_plain and isinstance(model.prior, CubePrior):
            u = u[None] if model.vectorized else u
            theta = np.asarray(model.prior.function(u.copy()), float).reshape(u.shape)
            log_l = float(np.asarray(model.log_likelihood(theta), float).sum())
            self.evaluate.n_calls += 1
            if log_l < np.inf:
                return log_l if log_l > LOG_ZERO else -np.inf
        log_l = self.evaluate(map_to_latent(u.reshape(1, -1))).log_l[0]
        return log_l if log_l > LOG_ZERO else -np.inf


def _verify_run(context: EstimatorContext, run: Run) -> Run:
    """dynesty has no diagnostic for a missed mode, so compare it with a run of `sample`."""
    try:
        other = context.get_pilot_run(None)
    except NestkitError as error:  # such as a dimension limit; dynesty's result must not be lost
        warning = Diagnostic("unverified", f"nk.sample could not verify it. {error}")
        return replace(run, warnings=(warning,))
    difference, warnings = run.log_z - other.log_z, run.warnings
    if abs(difference) > MAX_SIGMAS * np.hypot(run.log_z_error, other.log_z_error):
        message = (
            f"nk.sample gives ln Z = {other.log_z:.2f} ± {other.log_z_error:.2f}. dynesty has "
            + (
                "probably missed a mode: raise nlive."
                if difference < 0
                else "short chains, or found more mass."
            )
        )
        warnings += (Diagnostic("sampler_disagrees", message),)
    return replace(run, warnings=warnings, n_calls=run.n_calls + other.n_calls)
