"""Are the stated errors true? Many seeds over many problems whose ln Z is known.

python scripts/calibrate.py --seeds 20              # the standard problems up to 10-D
python scripts/calibrate.py --problems shapes       # skewed, curved and heavy-tailed posteriors
python scripts/calibrate.py --problems hard         # narrow modes, periods and thin ridges
python scripts/calibrate.py --problems eggbox-2 --target-error 0.1

The variant of each problem changes with the seed. Exits with 1 if any run is reliable and wrong.
"""

import argparse
import sys
from itertools import product
from typing import NamedTuple

import numpy as np
from hard_problems import HARD_PROBLEMS
from loky import get_reusable_executor
from problems import PROBLEMS
from shapes import SHAPES
from tabulate import tabulate
from tqdm import tqdm

import nestkit as nk

KNOWN = PROBLEMS | SHAPES | HARD_PROBLEMS
VARIANTS = 5
HEADERS = [
    *("problem", "runs", "wrong", "flagged", "bias", "RMSE", "stated error"),
    *("within 1", "within 2", "scatter / error", "calls"),
]
FORMATS = ["", ".0f", ".0f", ".0f", "+.4f", ".4f", ".4f", ".0%", ".0%", ".2f", ",.0f"]


class Trial(NamedTuple):
    deviation: float
    error: float
    calls: int
    reliable: bool
    wrong: bool


def run_trial(name, seed, target_error):
    problem = KNOWN[name](variant=seed % VARIANTS)
    model = problem.build_model()
    run = nk.sample(model, seed=seed, target_error=target_error, progress=False)
    wrong = run.reliable and not problem.is_consistent_with(run.log_z, run.log_z_error)
    if wrong or not run.reliable:
        print(f"{name}, seed {seed}, true ln Z {problem.log_z:.3f}: {run!r}", *run.warnings)
    return Trial(run.log_z - problem.log_z, run.log_z_error, run.n_calls, run.reliable, wrong)


def summarise_trials(trials):
    """Deviations and coverage are those of the reliable runs."""
    deviation, error, calls, reliable, wrong = map(np.array, zip(*trials))
    deviation, error = deviation[reliable], error[reliable]
    return [
        *(len(trials), wrong.sum(), (~reliable).sum()),
        *(deviation.mean(), np.sqrt(np.mean(deviation**2)), np.median(error)),
        *(np.mean(np.abs(deviation) <= k * error) for k in (1, 2)),
        *(np.std(deviation / error), np.median(calls)),
    ]


def main():
    suites = {
        "standard": [name for name, make in PROBLEMS.items() if make().ndim <= 10],
        "shapes": list(SHAPES),
        "hard": list(HARD_PROBLEMS),
    }
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--problems", nargs="+", choices=[*suites, *KNOWN], default=["standard"])
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--target-error", type=float, default=0.01)
    parser.add_argument("--jobs", type=int, help="processes; by default one for each core")
    args = parser.parse_args()
    names = [name for choice in args.problems for name in suites.get(choice, [choice])]
    seeds = range(args.first_seed, args.first_seed + args.seeds)
    pool = get_reusable_executor(args.jobs, env={"OPENBLAS_NUM_THREADS": "1"})
    jobs = list(product(names, seeds, [args.target_error]))
    trials = list(tqdm(pool.map(run_trial, *zip(*jobs)), total=len(jobs), disable=None))
    rows = [
        [name, *summarise_trials(trials[i * args.seeds : (i + 1) * args.seeds])]
        for i, name in enumerate(names)
    ]
    print(tabulate([*rows, ["all", *summarise_trials(trials)]], HEADERS, floatfmt=FORMATS))
    return int(any(result.wrong for result in trials))


if __name__ == "__main__":
    sys.exit(main())
