"""Measure how busy the surrogate sampler keeps its workers, with calls that vary tenfold in length.

python scripts/time_surrogate.py [--workers 8] [--seconds 0.2] [--problems rats-2 ...]
"""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
from problems import PROBLEMS

import nestkit as nk


def measure_utilisation(problem, worker_count, min_seconds, **options):
    """Return the run, and the fraction of the workers' time that its calls filled."""
    rng, durations = np.random.default_rng(0), []

    def log_likelihood(x):
        durations.append(seconds := min_seconds * rng.uniform(1, 10))
        time.sleep(seconds)
        return problem.log_likelihood(x)

    model = replace(problem, log_likelihood=log_likelihood).build_model(vectorized=False)
    started = time.perf_counter()
    with ThreadPoolExecutor(worker_count) as executor:
        run = nk.sample(model, method="surrogate", workers=executor, progress=False, **options)
    return run, sum(durations) / (worker_count * (time.perf_counter() - started))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=8)
    parser.add_argument("--seconds", type=float, default=0.2, help="of the shortest call")
    parser.add_argument("--problems", nargs="+", default=["rats-2", "gaussian-10", "schools-10"])
    arguments = parser.parse_args()
    for name in arguments.problems:
        run, busy = measure_utilisation(
            PROBLEMS[name](), arguments.workers, arguments.seconds, seed=1
        )
        print(f"{name:16}{run.n_calls:6,} calls  {busy:.0%} busy")


if __name__ == "__main__":
    main()
