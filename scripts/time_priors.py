"""Time models with named priors beside the same models with a hand-written transform."""

import time

import numpy as np
from scipy import special, stats
from tabulate import tabulate

import nestkit as nk

Y, SD = np.array([28, 8, -3, 7, -1, 1, 18, 12.0]), np.array([15, 10, 16, 11, 9, 11, 10, 18.0])


def compute_normal_log_l(x):
    return -0.5 * np.square((x - 1) / 0.3).sum(-1)


def compute_schools_log_l(effect):
    return -0.5 * np.square((Y - effect) / SD).sum(-1)


def transform_schools(u):
    mu, tau = 5 * special.ndtri(u[..., :1]), 5 * np.tan(np.pi / 2 * u[..., 1:2])
    return np.concatenate([mu, tau, mu + tau * special.ndtri(u[..., 2:])], -1)


def build_schools_priors(effect):
    return {"mu": stats.norm(0, 5), "tau": stats.halfcauchy(scale=5), "x": nk.priors.IID(effect, 8)}


def transform_chain(u):
    a = special.gammaincinv(3, u[..., 0])
    b = a * special.ndtri(u[..., 1])
    return np.stack([a, b, b + special.ndtri(u[..., 2])], -1)


CASES = {
    "one normal": ({"a": stats.norm(0, 5)}, lambda u: 5 * special.ndtri(u)),
    "two uniforms": (dict.fromkeys("ab", stats.uniform(-5, 10)), lambda u: 10 * u - 5),
    "ten uniforms": (dict.fromkeys("abcdefghij", stats.uniform(-5, 10)), lambda u: 10 * u - 5),
    "four gammas": (dict.fromkeys("abcd", stats.gamma(3)), lambda u: special.gammaincinv(3, u)),
    "dependent chain": (
        {
            "a": stats.gamma(3),
            "b": lambda p: stats.norm(0, p["a"]),
            "c": lambda p: stats.norm(p["b"], 1),
        },
        transform_chain,
    ),
    "eight schools": (
        build_schools_priors(lambda p: stats.norm(p["mu"], p["tau"])),
        transform_schools,
    ),
    "eight schools, new-style": (
        build_schools_priors(lambda p: stats.Normal(mu=p["mu"], sigma=p["tau"])),
        transform_schools,
    ),
}


def build_models(priors, transform, vectorized):
    if "x" in priors:
        likelihoods = (
            (lambda p: compute_schools_log_l(p["x"])),
            (lambda x: compute_schools_log_l(x[..., 2:])),
        )
    else:
        likelihoods = (
            (lambda p: compute_normal_log_l(np.array(list(p.values())).T)),
            compute_normal_log_l,
        )
    named = nk.Model(likelihoods[0], priors, vectorized=vectorized)
    return named, nk.Model(likelihoods[1], transform, named.ndim, vectorized=vectorized)


def measure_cpu_time(model, seed):
    start = time.process_time()
    nk.sample(model, seed=seed, progress=False)
    return time.process_time() - start


rows = []
for name, case in CASES.items():
    for vectorized, seeds in ((True, 5), (False, 1)):
        models = build_models(*case, vectorized)
        named, transformed = np.median(
            [[measure_cpu_time(m, s) for m in models] for s in range(seeds)], 0
        )
        rows.append([name, vectorized, named, transformed, named / transformed])
print(tabulate(rows, ["model", "vectorized", "named, s", "transform, s", "ratio"], floatfmt=".3f"))
