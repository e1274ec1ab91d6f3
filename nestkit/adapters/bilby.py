"""`bilby.run_sampler(..., sampler="nestkit")`. bilby finds this class by its entry point."""

import copy
import inspect
import json
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from bilby.core.prior import ConditionalPriorDict, JointPrior
from bilby.core.sampler.base_sampler import NestedSampler, Sampler, signal_wrapper
from bilby.core.utils import command_line_args, logger, random
from pandas import DataFrame

from ..inputs.arguments import choose_seed
from ..model import Model
from ..results.run import Run
from ..runtime.checkpoint import Checkpoint
from ..runtime.sampling import sample
from ..storage.files import SIGNATURE, WriteError, write_outputs
from .pools import MapExecutor

SAMPLE_OPTIONS = {
    name: parameter.default
    for name, parameter in inspect.signature(sample).parameters.items()
    if name not in ("model", "path", "workers", "warm_start")
}


class Nestkit(NestedSampler):
    """Takes the options of `nestkit.sample`, and bilby's `nlive`, `npool`, `pool` and `resume`.

    The run is saved as it goes in OUTDIR/LABEL_nestkit.h5, which `nestkit.load` opens.
    Constraints and the bounds of joint priors renormalise the prior, as in `PriorDict.sample`.
    """

    sampler_name = "nestkit"
    sampling_seed_key = "seed"
    default_kwargs: ClassVar = {**SAMPLE_OPTIONS, "resume": True}

    def _translate_kwargs(self, kwargs: dict[str, Any]) -> dict[str, Any]:
        # bilby writes the options to its result file, and these cannot be serialised.
        self.workers, self.pool = kwargs.pop("workers", None), kwargs.pop("pool", None)
        self.warm_start = {"warm_start": kwargs.pop("warm_start")} if "warm_start" in kwargs else {}
        for alias in self.npool_equiv_kwargs:
            self._npool: int | None = kwargs.pop(alias, self._npool)
        aliases = dict.fromkeys(self.npoints_equiv_kwargs, "live_points")
        for alias, name in (aliases | {"print_progress": "progress"}).items():
            if alias in kwargs:
                kwargs.setdefault(name, kwargs.pop(alias))
        return super()._translate_kwargs(kwargs)

    def _check_cached_result(self, result_class: Any = None) -> None:
        """bilby would reuse an unfinished run, or one with other priors. A resume does neither."""
        self.cached_result = None
        if command_line_args.use_cached:
            super()._check_cached_result(result_class)

    @classmethod
    def get_expected_outputs(cls, outdir: str, label: str) -> tuple[list[str], list[str]]:
        return [str(Path(outdir, f"{label}_nestkit{end}")) for end in (".h5", "_time.json")], []

    @signal_wrapper
    def run_sampler(self) -> Any:
        options = self.kwargs | self.warm_start
        path, time_path = map(Path, self.get_expected_outputs(self.outdir, self.label)[0])
        path.parent.mkdir(parents=True, exist_ok=True)
        if not options.pop("resume"):
            path.unlink(missing_ok=True)
        if (seed := Checkpoint(path).get_setting("seed", options["seed"])) is None:
            seed = choose_seed(random.rng)
        with ExitStack() as stack:
            workers = self.workers or self.pool or (self.npool if (self.npool or 1) > 1 else None)
            if hasattr(workers, "map") and not hasattr(workers, "submit"):
                workers = stack.enter_context(MapExecutor(workers))
            stack.enter_context(self._record_sampling_time(time_path, path))
            run = sample(
                self._build_model(), **options | {"seed": seed}, path=path, workers=workers
            )
        return self._fill_result(run)

    def _run_test(self) -> Any:
        return self._fill_result(sample(self._build_model(), target_error=1, max_calls=1000))

    def write_current_state_and_exit(self, signum: int | None = None, frame: Any = None) -> None:
        self._log_interruption(signum)
        sys.exit(self.exit_code)  # `sample` saves as the exception propagates

    @contextmanager
    def _record_sampling_time(self, time_path: Path, checkpoint_path: Path) -> Iterator[None]:
        """Sum the time of all attempts. A killed attempt counts up to its last checkpoint."""
        seconds, started = 0.0, time.time()
        with suppress(OSError, ValueError, KeyError):
            saved, stored = checkpoint_path.stat().st_mtime, json.loads(time_path.read_text())
            seconds = stored["seconds"] + max(0, saved - (stored["started"] or saved))

        def write_time(started: float | None) -> None:
            content = {"comment": SIGNATURE, "seconds": seconds, "started": started}
            with suppress(WriteError):
                write_outputs({time_path: json.dumps(content)})

        write_time(started)
        try:
            yield
        finally:
            seconds += time.time() - started
            write_time(None)
            self.result.sampling_time = timedelta(seconds=seconds)

    def _build_model(self) -> Model:
        sampler = copy.copy(self)  # without what workers do not need or cannot receive
        for name in ("workers", "pool", "warm_start", "result", "meta_data", "likelihood_count"):
            setattr(sampler, name, None)
        keys = self.search_parameter_keys
        joint_keys = [key for key in keys if isinstance(self.priors[key], JointPrior)]
        # bilby's transform of a joint prior ignores its bounds.
        bounds = {key: self.priors[key].dist.bounds[key] for key in joint_keys}
        bounds = {key: bound for key, bound in bounds.items() if np.isfinite(bound).any()}
        is_constrained = bounds or self.constraint_parameter_keys
        return Model(
            partial(Sampler.log_likelihood, sampler),
            sampler._transform_with_joint_priors if joint_keys else sampler._transform,
            names=keys,
            periodic=[key for key in keys if self.priors[key].boundary == "periodic"],
            constraint=partial(sampler._satisfies_constraints, bounds) if is_constrained else None,
        )

    def _transform(self, u: np.ndarray) -> np.ndarray:
        return np.array([np.asarray(value).item() for value in self.prior_transform(u)], float)

    def _transform_with_joint_priors(self, u: np.ndarray) -> np.ndarray:
        """bilby's `rescale` assigns a joint prior's values in the dict's order, not by name."""
        priors, keys = self.priors, self.search_parameter_keys
        is_conditional = isinstance(priors, ConditionalPriorDict)
        uniforms: dict[str, Any] = dict(zip(keys, u))
        values: dict[str, Any] = dict(self.parameters)
        for key in priors.sorted_keys if is_conditional else keys:
            prior = priors[key]
            if key in values or key not in uniforms:
                continue
            if isinstance(prior, JointPrior):
                names = prior.dist.names
                values.update(zip(names, _rescale_joint(prior.dist, [uniforms[n] for n in names])))
            else:
                required = getattr(prior, "required_variables", ()) if is_conditional else ()
                values[key] = prior.rescale(uniforms[key], **{n: values[n] for n in required})
        return np.array([np.asarray(values[key]).item() for key in keys], float)

    def _satisfies_constraints(self, bounds: dict[str, Any], theta: np.ndarray) -> bool:
        point = dict(zip(self.search_parameter_keys, theta)) | self.parameters
        is_inside = all(low <= point[key] <= high for key, (low, high) in bounds.items())
        return is_inside and bool(self.priors.evaluate_constraints(point))

    def _fill_result(self, run: Run) -> Any:
        result, rows = self.result, run.draw_rows(seed=run.seed)
        result.samples = run.samples[rows]
        result.log_likelihood_evaluations = run.log_likelihoods[rows]
        result.nested_samples = DataFrame(run.samples, columns=run.names).assign(
            weights=run.weights, log_likelihood=run.log_likelihoods
        )
        result.log_evidence, result.log_evidence_err = run.log_z, run.log_z_error
        result.information_gain = run.information_gain
        result.num_likelihood_evaluations = run.n_calls
        warnings = [str(warning) for warning in run.warnings]
        summary = {"reliable": run.reliable, "warnings": warnings, "seed": run.seed}
        result.meta_data = {**(result.meta_data or {}), "nestkit": summary}
        for warning in warnings:
            logger.warning(f"The evidence is NOT RELIABLE. {warning}")
        return result


def _rescale_joint(distribution: Any, uniforms: list[float]) -> np.ndarray:
    """bilby picks a mixture's component at random; a transform must pick it from `uniforms`."""
    if getattr(distribution, "nmodes", 1) == 1:
        return np.ravel(distribution.rescale(uniforms))
    edges = np.append(0, distribution.cumweights)
    mode = int(np.searchsorted(edges[1:-1], uniforms[0]))
    first = (uniforms[0] - edges[mode]) / (edges[mode + 1] - edges[mode])
    first = np.clip(first, np.finfo(float).eps, 1 - np.finfo(float).eps)
    return np.ravel(distribution.rescale([first, *uniforms[1:]], mode=mode))
