"""Each sampler at its defaults, as a function of a problem and a seed.

Each takes its own imported module, and returns ln Z, its stated error, and whether it is reliable.
"""

import importlib
import logging
import os
import tempfile
from functools import partial

import numpy as np


def run_nestkit(nk, problem, seed, vectorized=True, **options):
    run = nk.sample(problem.build_model(vectorized), seed=seed, progress=False, **options)
    return run.log_z, run.log_z_error, run.reliable


def run_dynesty(module, problem, seed):
    rng = np.random.default_rng(seed)
    sampler = module.NestedSampler(
        problem.log_likelihood, problem.prior_transform, problem.ndim, rstate=rng
    )
    sampler.run_nested(print_progress=False)
    return sampler.results.logz[-1], sampler.results.logzerr[-1], True


def run_ultranest(module, problem, seed):
    """Above 10 dimensions, with the vectorised slice sampler that it offers for them."""
    np.random.seed(seed)  # noqa: NPY002
    logging.disable(logging.WARNING)
    names, options = [f"x{i}" for i in range(problem.ndim)], {}
    sampler = module.ReactiveNestedSampler(
        names, problem.log_likelihood, problem.prior_transform, vectorized=True
    )
    if problem.ndim > 10:
        steps = importlib.import_module("ultranest.popstepsampler")
        sampler.stepsampler = steps.PopulationSimpleSliceSampler(
            popsize=100,
            nsteps=2 * problem.ndim,
            generate_direction=steps.generate_mixture_random_direction,
        )
        options = {"region_class": module.mlfriends.RobustEllipsoidRegion}
    result = sampler.run(show_status=False, viz_callback=False, **options)
    return result["logz"], result["logzerr"], True


def run_nautilus(module, problem, seed):
    """nautilus reports no error for ln Z, so a lenient 0.05 is assumed."""
    sampler = module.Sampler(
        problem.prior_transform,
        problem.log_likelihood,
        n_dim=problem.ndim,
        vectorized=True,
        seed=seed,
    )
    sampler.run()
    return sampler.log_z, 0.05, True


def run_pymultinest(module, problem, seed):
    """MultiNest's Fortran, scored on its importance estimate, the more precise of its two."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    with tempfile.TemporaryDirectory() as output_directory:
        module.solve(
            problem.log_likelihood,
            problem.prior_transform,
            problem.ndim,
            outputfiles_basename=f"{output_directory}/",
            seed=seed + 1,
            use_MPI=False,
        )
        stats = module.Analyzer(problem.ndim, f"{output_directory}/").get_stats()
    key = "nested importance sampling global log-evidence"
    return stats[key], stats[f"{key} error"], True


SAMPLER_RUNNERS = {
    "nestkit": run_nestkit,
    "nestkit-scalar": partial(run_nestkit, vectorized=False),
    "nestkit-coarse": partial(run_nestkit, target_error=0.1),
    "dynesty": run_dynesty,
    "ultranest": run_ultranest,
    "pymultinest": run_pymultinest,
    "nautilus": run_nautilus,
}


def get_module_name(sampler):
    return sampler.split("-")[0]
