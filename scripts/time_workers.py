"""Worker efficiency. The figures in docs/long-runs.md come from here; use an idle machine.

start        the time from `workers=2` to the first results and back to no workers
compute      one worker against two, for a likelihood that computes for 10 ms
sleep        the busy fraction of workers in a run whose likelihood sleeps
batches      the same for batches of a fixed size, with and without prefetching
coordinator  the coordinator's CPU time per call, which limits the number of workers
many         `sample_many` on two workers against a loop, over 200 small fits
"""

import argparse
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
from scipy import stats

import nestkit as nk
from nestkit.model.evaluator import Evaluator
from nestkit.runtime.workers import Workers


def build_gaussian(delay, ndim=4):
    def log_likelihood(x):
        delay(x)
        return -0.5 * x @ x

    return nk.Model(log_likelihood, lambda u: 20 * u - 10, ndim)


def build_sleeping_model(arguments, durations):
    """Calls take from 1 to `--spread` units, log-uniformly and unpredictably."""

    def sleep(x):
        started = time.perf_counter()
        time.sleep(arguments.seconds * arguments.spread ** (zlib.crc32(x.tobytes()) / 2**32 - 0.5))
        durations.append(time.perf_counter() - started)

    return build_gaussian(sleep)


def measure_seconds(function, *arguments, **options):
    started = time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - started


def time_start(_):
    def evaluate_once(model):
        with Workers(model, 2) as workers:
            Evaluator(model, workers)(np.zeros((64, model.ndim)))

    named = nk.Model(lambda p: -(p["a"] ** 2), {"a": stats.norm(), "b": stats.gamma(2)})
    for label, model in {"transform": build_gaussian(len), "named priors": named}.items():
        print(f"{label}: {min(measure_seconds(evaluate_once, model) for _ in range(3)):.2f} s")


def time_compute(_):
    def spin(_):
        end = time.process_time() + 0.01
        while time.process_time() < end:
            pass

    model = build_gaussian(spin, 2)
    one, two = (measure_seconds(nk.sample, model, seed=1, workers=n) for n in (1, 2))
    print(f"{one:.1f} s and {two:.1f} s, start-up included: {one / two:.2f} times as fast")


def time_sleep(arguments):
    for method in arguments.methods:
        model = build_sleeping_model(arguments, durations := [])
        with ThreadPoolExecutor(arguments.workers) as pool:
            seconds = measure_seconds(nk.sample, model, seed=1, method=method, workers=pool)
        busy = sum(durations) / arguments.workers / seconds
        print(f"{method}: {busy:.0%} busy over {len(durations):,} calls and {seconds:.0f} s")


def time_batches(arguments):
    def evaluate_batches(evaluate, batches, prefetch):
        for z, next_z in pairwise([*batches, batches[0][:0]]):
            if prefetch:
                evaluate.prefetch(z)
                evaluate.prefetch(next_z)
            evaluate(z)

    z = np.random.default_rng(0).standard_normal((768, 4))
    for size in (16, 32, 64):
        for prefetch in (False, True):
            model = build_sleeping_model(arguments, durations := [])
            with ThreadPoolExecutor(arguments.workers) as pool, Workers(model, pool) as workers:
                batches, evaluate = np.split(z, len(z) // size), Evaluator(model, workers)
                seconds = measure_seconds(evaluate_batches, evaluate, batches, prefetch)
            print(f"{size} points, {prefetch=}: {sum(durations) / arguments.workers / seconds:.0%}")


def time_coordinator(arguments):
    started, model = time.process_time(), build_gaussian(lambda _: time.sleep(0.01))
    run = nk.sample(model, seed=1, workers=arguments.workers)
    cost = (time.process_time() - started) / run.n_calls
    print(f"{1e3 * cost:.2f} ms per call, so at most {1 / cost:,.0f} calls a second")


def time_many(arguments):
    def build_regression(y, x=np.linspace(-1, 1, 20)):  # noqa: B008
        def log_likelihood(p):
            residuals = y - p["level"][:, None] - p["slope"][:, None] * x
            return -0.5 * (residuals**2).sum(1) / p["sd"] ** 2 - len(x) * np.log(p["sd"])

        priors = {"level": stats.norm(0, 3), "slope": stats.norm(0, 3), "sd": stats.lognorm(1)}
        return nk.Model(log_likelihood, priors, vectorized=True)

    data = np.random.default_rng(0).normal(size=(arguments.fits, 20))
    models = {f"star {index}": build_regression(y) for index, y in enumerate(data)}
    nk.sample(models["star 0"], seed=0)  # so that the loop pays for no imports
    loop = measure_seconds(lambda: [nk.sample(m, seed=1, progress=False) for m in models.values()])
    many = measure_seconds(nk.sample_many, models, seed=1, workers=2, progress=False)
    print(f"loop {loop:.1f} s, sample_many {many:.1f} s: {loop / many:.2f} times as fast")


if __name__ == "__main__":
    trials = {name[5:]: trial for name, trial in globals().items() if name.startswith("time_")}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("trial", choices=trials)
    parser.add_argument("--workers", type=int, default=8)
    parser.add_argument("--methods", nargs="+", default=["rejection", "slice"])
    parser.add_argument("--seconds", type=float, default=0.05, help="the median call's duration")
    parser.add_argument("--spread", type=float, default=10, help="longest call over shortest")
    parser.add_argument("--fits", type=int, default=200)
    arguments = parser.parse_args()
    trials[arguments.trial](arguments)
