"""Time nestkit against whichever peers are installed, on problems whose ln Z is known.

python scripts/benchmark.py
python scripts/benchmark.py --problems eggbox-2 funnel-10 --samplers nestkit dynesty --seeds 5

Every run has its own process and one BLAS thread. Imports are not timed, and likelihood
calls are counted here, not by the sampler.
"""

import argparse
import importlib
import multiprocessing
import time
import warnings
from dataclasses import replace
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np
from problems import PROBLEMS
from sampler_runners import SAMPLER_RUNNERS, get_module_name
from scipy.stats import gmean
from shapes import SHAPES
from tabulate import tabulate
from threadpoolctl import threadpool_limits
from tqdm import tqdm

ALL_PROBLEMS = PROBLEMS | SHAPES
HEADERS = ["problem", "sampler", "RMSE", "stated error", "calls", "seconds", "statuses"]


class RunResult(NamedTuple):
    deviation: float
    error: float
    calls: int
    seconds: float
    status: str


def run_sampler(name, sampler, variant, seed, calls, pipe):
    warnings.simplefilter("ignore")
    module, problem = (
        importlib.import_module(get_module_name(sampler)),
        ALL_PROBLEMS[name](variant=variant),
    )

    def count_log_likelihood(x):
        calls.value += len(x) if np.ndim(x) == 2 else 1
        return problem.log_likelihood(x)

    with threadpool_limits(1):
        pipe.send("ready")
        start = time.perf_counter()
        log_z, error, is_reliable = SAMPLER_RUNNERS[sampler](
            module, replace(problem, log_likelihood=count_log_likelihood), seed
        )
        seconds = time.perf_counter() - start
    status = "right" if problem.is_consistent_with(log_z, error) else "wrong"
    deviation = log_z - problem.log_z
    pipe.send(
        RunResult(deviation, error, calls.value, seconds, status if is_reliable else "flagged")
    )


def run_in_subprocess(name, sampler, variant, seed, timeout):
    calls = multiprocessing.RawValue("q", 0)
    parent_pipe, child_pipe = multiprocessing.Pipe()
    child = multiprocessing.Process(
        target=run_sampler, args=(name, sampler, variant, seed, calls, child_pipe)
    )
    child.start()
    child_pipe.close()
    try:
        parent_pipe.recv()
        if parent_pipe.poll(timeout):
            return parent_pipe.recv()
        return RunResult(np.nan, np.nan, calls.value, timeout, "timeout")
    except EOFError:
        return RunResult(np.nan, np.nan, calls.value, np.nan, "crashed")
    finally:
        child.kill()
        child.join()


def summarise_results(results):
    deviation, error, calls, seconds = np.ma.masked_invalid([result[:4] for result in results]).T
    statistics = [np.ma.sqrt((deviation**2).mean()), *map(np.ma.median, (error, calls, seconds))]
    statuses, counts = np.unique([result.status for result in results], return_counts=True)
    status_counts = ", ".join(f"{count} {status}" for status, count in zip(statuses, counts))
    return [*(np.ma.filled(statistic, np.nan) for statistic in statistics), status_counts]


def compute_speedups(table, nestkit_sampler):
    """Return each problem's time ratio to the fastest peer that is mostly right or timed out."""
    ratios = {}
    for name, by_sampler in table.items():
        peer_times = [
            np.nanmedian([result.seconds for result in results])
            for sampler, results in by_sampler.items()
            if get_module_name(sampler) != "nestkit"
            and np.mean([result.status in ("right", "timeout") for result in results]) > 0.5
        ]
        if peer_times:
            ratios[name] = min(peer_times) / np.median(
                [result.seconds for result in by_sampler[nestkit_sampler]]
            )
    return ratios


def main():
    installed = [name for name in SAMPLER_RUNNERS if find_spec(get_module_name(name))]
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--samplers", nargs="+", choices=installed, default=installed)
    parser.add_argument(
        "--problems", nargs="+", choices=ALL_PROBLEMS, help="by default, up to 10-D"
    )
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--variant", type=int, default=0)
    parser.add_argument("--timeout", type=float, default=60, help="seconds allowed for a run")
    args = parser.parse_args()
    names = args.problems or [
        name for name, build_problem in PROBLEMS.items() if build_problem().ndim <= 10
    ]
    seeds = range(args.first_seed, args.first_seed + args.seeds)
    table = {
        name: {
            sampler: [
                run_in_subprocess(name, sampler, args.variant, seed, args.timeout) for seed in seeds
            ]
            for sampler in args.samplers
        }
        for name in tqdm(names, disable=None)
    }
    rows = [
        [name, s, *summarise_results(results)]
        for name in table
        for s, results in table[name].items()
    ]
    print(tabulate(rows, HEADERS, floatfmt=["", "", ".3f", ".3f", ",.0f", ".3f"]))
    for nestkit_sampler in args.samplers:
        if get_module_name(nestkit_sampler) == "nestkit" and (
            ratios := compute_speedups(table, nestkit_sampler)
        ):
            worst_problem = min(ratios, key=ratios.get)
            print(
                f"{nestkit_sampler}: {gmean(list(ratios.values())):.1f} times as fast as "
                f"the fastest peer (geometric mean); minimum {ratios[worst_problem]:.1f}, "
                f"on {worst_problem}"
            )


if __name__ == "__main__":
    main()
