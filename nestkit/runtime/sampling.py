"""`sample`: from a user's arguments to a job, fresh or resumed."""

import os
import time
from concurrent.futures import Executor
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np

from ..errors import NestkitError
from ..inputs.arguments import check_number, choose_seed
from ..model import Model
from ..model.evaluator import Evaluator, Likelihood, LocalLikelihood
from ..results.posterior import Posterior
from ..results.run import Run
from ..sampler.driver import RunState
from ..sampler.mode_search.hints import read_hints
from ..sampler.options import DEFAULT_TARGET_ERROR, choose_options
from ..sampler.registry import choose_sampler
from ..sampler.warm_start import build_warm_start
from ..storage import load
from ..storage.files import PathLike
from .checkpoint import Checkpoint
from .job import Job
from .progress import Progress
from .workers import Workers


def sample(
    model: Model,
    *,
    seed: int | None = None,
    target_error: float = DEFAULT_TARGET_ERROR,
    method: str = "auto",
    live_points: int | None = None,
    effective_samples: int | None = None,
    max_calls: int | None = None,
    max_time: float | None = None,
    hints: Any = None,
    warm_start: Posterior | PathLike | None = None,
    slow_likelihood: bool = False,
    workers: int | Executor | None = None,
    path: PathLike | None = None,
    progress: bool | None = None,
) -> Run:
    """The evidence and the posterior of a model.

    seed: repeats a run exactly. With none, one is chosen and kept as `run.seed`.
    target_error: the requested standard error of ln Z.
    method: the sampler. Nested sampling by "rejection" or "slice"; "auto" chooses.
        "annealed" uses gradients, for up to 4,000 parameters; live_points counts its chains.
        "surrogate" emulates a smooth likelihood that takes seconds per call.
    live_points: more of them find smaller modes, at a cost in proportion.
    effective_samples: the minimum effective size of the posterior; 2,000 at the default target.
    max_calls, max_time: budgets, in likelihood calls and in seconds. A run that they or Ctrl-C cut
        short returns what it has.
    hints: points known to lie on modes, as rows of parameters or a dict of some or all by name.
    warm_start: a run of a related model, or its file. It shapes the proposal, to save calls.
    slow_likelihood: spend more time between calls, so as to make fewer of them.
    workers: a number of local processes, or any `concurrent.futures.Executor`, for the likelihood.
    path: an HDF5 file that the run is saved to as it goes. The same call resumes from it.
    progress: by default, shown on a terminal and in a notebook.
    """
    if not isinstance(model, Model):
        raise NestkitError(f"sample takes an nk.Model, not {type(model).__name__}.")
    deadline = np.inf if max_time is None else check_number("max_time", max_time, 1e-3)
    deadline += time.monotonic()
    checkpoint = None if path is None else Checkpoint(path)
    if checkpoint:
        seed = checkpoint.get_setting("seed", seed)
        live_points = checkpoint.get_setting("live_points", live_points)
    start = RunState(choose_sampler(method, model), choose_seed(seed))
    options = choose_options(
        model,
        start.sampler_name,
        target_error,
        method,
        live_points,
        effective_samples,
        max_calls,
        slow_likelihood,
        read_hints(model, hints),
    )
    if warm_start is not None and not (checkpoint and checkpoint.run):
        source = load(warm_start) if isinstance(warm_start, str | os.PathLike) else warm_start
        start = replace(start, warm_start=build_warm_start(source, model, start.seed))
    with ExitStack() as stack:
        likelihood: Likelihood = LocalLikelihood(model)
        if workers is not None:
            is_slow = options.slow_likelihood or start.sampler_name == "surrogate"
            likelihood = stack.enter_context(Workers(model, workers, is_slow))
        if checkpoint:
            evaluate = Evaluator(model, likelihood)
            checkpoint.check_compatible(evaluate, start.seed, options)
            if run := checkpoint.get_finished_run(options):
                return run
            start = stack.enter_context(checkpoint.resume(start, evaluate))
        return Job(
            model, options, likelihood, start, checkpoint, Progress(progress), deadline
        ).run()
