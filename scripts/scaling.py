"""Time and peak memory at ten times the live points and calls, and memory over a thousand runs."""

import gc
import time
import tracemalloc

import psutil
from problems import PROBLEMS
from tabulate import tabulate

import nestkit as nk

SETTINGS = {
    "default": {},
    "2,560 live points": {"live_points": 2560},
    "200,000 effective samples": {"effective_samples": 200_000},
}


def measure_cost(model, options):
    """Memory is traced in a second run, since tracing slows it."""
    start = time.perf_counter()
    calls = nk.sample(model, seed=0, progress=False, **options).n_calls
    seconds = time.perf_counter() - start
    tracemalloc.start()
    nk.sample(model, seed=0, progress=False, **options)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return calls, seconds, peak_bytes / 1e6, 1e6 * seconds / calls, peak_bytes / calls


def main():
    rows = [
        [name, label, *measure_cost(PROBLEMS[name]().build_model(), options)]
        for name in ("eggbox-2", "gaussian-10")
        for label, options in SETTINGS.items()
    ]
    headers = ["problem", "setting", "calls", "seconds", "MB", "µs a call", "bytes a call"]
    print(tabulate(rows, headers, intfmt=",", floatfmt=".2f"))
    model = PROBLEMS["coin-1"]().build_model()
    for seed in range(1, 1001):
        nk.sample(model, seed=seed, progress=False)
        if seed in (10, 100, 1000):
            gc.collect()
            print(f"After {seed} runs: {psutil.Process().memory_info().rss / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
