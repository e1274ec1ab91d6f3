"""Send SIGKILL at random moments, and check that every resume equals an uninterrupted run.

The run saves continuously, so that many kills land inside a write. A killed run is
resumed and killed again until it ends; after each kill a copy of its file is run to the end.
"""

import argparse
import multiprocessing
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np

import nestkit as nk
from nestkit.runtime import checkpoint

METHODS = ("auto", "slice", "rejection")


def two_modes(x):
    return np.logaddexp(-8 * np.sum((x - 1) ** 2, -1), -2 * np.sum((x + 2) ** 2, -1))


MODEL = nk.Model(two_modes, lambda u: 10 * u - 5, 3, vectorized=True)


def sample_to_file(path, seed):
    options = {"method": METHODS[seed % 3], "live_points": 128, "progress": False}
    return nk.sample(MODEL, seed=seed, path=path, **options)


def start_process(path, seed):
    def save_continuously():
        checkpoint.SAVE_INTERVAL_SECONDS, checkpoint.MAX_SAVE_TIME_FRACTION = 0, 4
        sample_to_file(path, seed)

    process = multiprocessing.get_context("fork").Process(target=save_continuously)
    process.start()
    return process


def summarise_run(result):
    arrays = (result.samples, result.log_weights, result.record.points.birth, result.mode_labels)
    numbers = (result.log_z, result.log_z_error, result.n_calls, result.nested.log_z)
    return numbers, result.warnings, [array.tobytes() for array in arrays]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    kill_count = parser.parse_args().kills
    rng = np.random.default_rng(0)
    counts = dict.fromkeys(["kills", "in a write", "before a file", "unreadable", "different"], 0)
    with tempfile.TemporaryDirectory() as name:
        directory, seed = Path(name), 0
        while counts["kills"] < kill_count:
            seed += 1
            path, copy = directory / f"{seed}.h5", directory / "copy.h5"
            reference = summarise_run(sample_to_file(directory / f"reference-{seed}.h5", seed))
            start = time.monotonic()
            start_process(directory / f"timed-{seed}.h5", seed).join()
            duration = time.monotonic() - start
            while counts["kills"] < kill_count:
                process = start_process(path, seed)
                process.join(rng.uniform(0, duration / 3))
                process.kill()
                process.join()
                if process.exitcode >= 0:
                    counts["different"] += (
                        process.exitcode or summarise_run(nk.load(path)) != reference
                    )
                    break
                counts["kills"] += 1
                counts["in a write"] += any(directory.glob(f".{path.name}.*.partial"))
                if not path.exists():
                    counts["before a file"] += 1
                    continue
                try:
                    nk.load(path)
                except nk.NestkitError:
                    counts["unreadable"] += 1
                    break
                counts["different"] += (
                    summarise_run(sample_to_file(shutil.copy(path, copy), seed)) != reference
                )
    print(", ".join(f"{count} {label}" for label, count in counts.items()))
    raise SystemExit(counts["unreadable"] or counts["different"])


if __name__ == "__main__":
    main()
