"""Time and memory for a run of a million points, and the cost of a checkpoint."""

import tempfile
import time
import tracemalloc
from pathlib import Path
from unittest import mock

import numpy as np

import nestkit as nk
from nestkit.runtime import job


def measure(label, action):
    wall, cpu = time.perf_counter(), time.process_time()
    result = action()
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    tracemalloc.start()
    action()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    print(f"{label}: {wall:.2f} s ({cpu:.2f} s of CPU), {peak / 1e6:.0f} MB more memory at most")
    return result


model = nk.Model(lambda x: -0.5 * np.sum(x**2, -1), lambda u: 20 * u - 10, 10, vectorized=True)
with tempfile.TemporaryDirectory() as directory:
    path, saved = Path(directory, "checkpoint.h5"), Path(directory, "saved.h5")
    with mock.patch.object(
        job.Job, "save_result", autospec=True, side_effect=job.Job.save_result
    ) as save_result:
        small = nk.sample(model, seed=1, path=Path(directory, "small.h5"), progress=False)
        short_job = save_result.call_args.args[0]
        run = nk.sample(model, seed=1, effective_samples=10**6, path=path, progress=False)
    measure(f"checkpoint after {small.n_calls:,} calls", lambda: short_job.save_result(None))
    measure("save", lambda: run.save(saved))
    measure("load", lambda: nk.load(saved))
    measure("checkpoint", lambda: save_result.call_args.args[0].save_result(None))
    print(
        f"{len(run.samples):,} points in 10 dimensions: {saved.stat().st_size / 1e6:.0f} MB saved, "
        f"{path.stat().st_size / 1e6:.0f} MB as a checkpoint"
    )
