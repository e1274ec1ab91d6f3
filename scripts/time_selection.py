"""CPU time of model choice, the plug-ins and the plots, on small and large inputs.

    python scripts/time_selection.py [WORD]    only the cases whose name contains WORD

Each plot is saved as a PNG file in memory. Imports are not timed.
"""

import io
import sys
import time
from functools import cache, partial

import matplotlib.pyplot as plt
import numpy as np
from scipy import stats

import nestkit as nk
from nestkit import models as m
from nestkit.results.posterior import Posterior

RNG = np.random.default_rng(0)
QUIET = {"seed": 1, "progress": False}


def build_posterior(parameter_count, draw_count=20_000):
    mixing = np.eye(parameter_count) + 0.2 * RNG.normal(size=(parameter_count, parameter_count))
    return Posterior(
        shapes={"p": (parameter_count,)},
        samples=RNG.normal(size=(draw_count, parameter_count)) @ mixing,
        log_weights=RNG.normal(0, 0.5, draw_count),
    )


def build_pairs(model_count):
    return {str(index): (RNG.normal(), 0.01) for index in range(model_count)}


def build_regressions(model_count, row_count=100, column_count=3):
    design = RNG.normal(size=(row_count, column_count))
    y = RNG.normal(design[:, 0])
    return {
        str(index): m.LinearRegression(design, y, cov=1 + index, variance=stats.invgamma(2))
        for index in range(model_count)
    }


def build_average(model_count):
    models = build_regressions(model_count)
    return nk.average({name: model.exact() for name, model in models.items()}, models)


@cache
def fit_groups(group_count):
    trials = RNG.integers(5, 50, group_count)
    model = m.HierarchicalBinomial(RNG.binomial(trials, RNG.beta(3, 12, group_count)), trials)
    return model, nk.sample(model, **QUIET)


def build_groups(group_count):
    model, run = fit_groups(group_count)
    return model.groups(run, seed=1)


def predict_curve(mixture, point_count=100):
    return mixture.predict(RNG.normal(size=(point_count, 3)), seed=1)


def draw(plot, argument):
    plot(argument).savefig(io.BytesIO(), dpi=100)
    plt.close("all")


# Name: the sizes, a function that builds the input for a size, and the function to time.
CASES = {
    "compare, models": ((3, 5000), build_pairs, lambda pairs: str(nk.compare(pairs))),
    "average.quantity, models": ((3, 50), build_average, lambda a: a.quantity("coefficients")),
    "average.predict at 100 points, models": ((3, 50), build_average, predict_curve),
    "predict, points": (
        (10, 2000),
        lambda size: (build_average(1), size),
        lambda arguments: str(predict_curve(*arguments)),
    ),
    "sensitivity, regressions": ((2, 20), build_regressions, partial(nk.sensitivity, **QUIET)),
    "summary, parameters": ((3, 500), build_posterior, lambda result: str(result.summary())),
    "LinearRegression.exact, columns": (
        (3, 150),
        lambda size: build_regressions(1, 1000, size)["0"],
        lambda model: model.exact(),
    ),
    "HierarchicalBinomial run, groups": ((71, 10_000), int, fit_groups),
    "HierarchicalNormal run, groups": (
        (8, 2000),
        lambda size: m.HierarchicalNormal(RNG.normal(0, 2, size), 1, stats.norm(), stats.expon()),
        partial(nk.sample, **QUIET),
    ),
    "groups, groups": ((71, 10_000), int, lambda size: str(build_groups(size))),
    "plots.corner, parameters": ((3, 10, 30), build_posterior, partial(draw, nk.plots.corner)),
    "plots.marginals, parameters": ((3, 100), build_posterior, partial(draw, nk.plots.marginals)),
    "plots.probabilities, models": ((3, 300), build_pairs, partial(draw, nk.plots.probabilities)),
    "plots.shrinkage, groups": ((71, 10_000), build_groups, partial(draw, nk.plots.shrinkage)),
    "plots.predictions, models": (
        (3, 50),
        lambda size: predict_curve(build_average(size)),
        partial(draw, nk.plots.predictions),
    ),
    "plots.sensitivity, models": (
        (2,),
        lambda size: nk.sensitivity(build_regressions(size), **QUIET),
        partial(draw, nk.plots.sensitivity),
    ),
    "plots.cross_check, estimates": (
        (6,),
        lambda size: nk.compare(build_pairs(size)).results,
        partial(draw, nk.plots.cross_check),
    ),
    **{
        f"plots.{plot.__name__}, groups": ((71,), lambda n: fit_groups(n)[1], partial(draw, plot))
        for plot in (nk.plots.course, nk.plots.insertion_ranks)
    },
}


def main(word=""):
    plt.switch_backend("agg")
    draw(nk.plots.corner, fit_groups(3)[1])  # loads the lazily imported modules and the fonts
    for name, (sizes, build_input, function) in CASES.items():
        for size in sizes if word in name else ():
            argument, start = build_input(size), time.process_time()
            function(argument)
            print(f"{name:40}{size:7,}{time.process_time() - start:8.3f} s", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
