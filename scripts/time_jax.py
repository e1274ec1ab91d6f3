"""One JAX likelihood under nestkit and under BlackJAX's nested sampler. It needs `blackjax`.

Each problem is a mixture of rotated Gaussians in a box. A first run includes compiling.
"""

import time

import blackjax
import jax
import jax.numpy as jnp
import numpy as np
from blackjax.ns.utils import finalise, log_weights
from scipy import special, stats
from tabulate import tabulate

import nestkit as nk

jax.config.update("jax_enable_x64", True)

HALF_WIDTH, SEED_COUNT = 10, 3
LIVE_COUNT, DELETED_COUNT, LOG_REMAINING_FRACTION = (
    1000,
    100,
    -3,
)  # for BlackJAX, which has no defaults for them


def build_gaussian_mixture(ndim, modes):
    rng = np.random.default_rng([ndim, modes])
    centres, sds = rng.uniform(-5, 5, (modes, ndim)), np.geomspace(0.2, 1, ndim)
    whiten = np.array([stats.ortho_group.rvs(ndim, random_state=rng) / sds for _ in centres])
    norm = -np.log(modes * np.prod(np.sqrt(2 * np.pi) * sds))

    def log_likelihood(x):
        y = jnp.einsum("kd,kde->ke", x - centres, whiten)
        return norm + jax.nn.logsumexp(-0.5 * (y * y).sum(1))

    return log_likelihood


def prepare_nestkit(log_likelihood, ndim):
    compiled = jax.jit(jax.vmap(log_likelihood))
    model = nk.Model(compiled, lambda u: HALF_WIDTH * (2 * u - 1), ndim, vectorized=True)

    def run(seed):
        result = nk.sample(model, seed=seed, progress=False)
        return result.log_z, result.log_z_error

    return run


def prepare_blackjax(log_likelihood, ndim):
    def log_prior(x):
        return jax.scipy.stats.uniform.logpdf(x, -HALF_WIDTH, 2 * HALF_WIDTH).sum()

    sampler = blackjax.nss(log_prior, log_likelihood, max(5, 2 * ndim), num_delete=DELETED_COUNT)
    initialise, step = jax.jit(sampler.init), jax.jit(sampler.step)

    def run(seed):
        key, prior_key = jax.random.split(jax.random.key(seed))
        state, dead = (
            initialise(HALF_WIDTH * (2 * jax.random.uniform(prior_key, (LIVE_COUNT, ndim)) - 1)),
            [],
        )
        while not state.integrator.logZ_live - state.integrator.logZ < LOG_REMAINING_FRACTION:
            key, step_key = jax.random.split(key)
            state, info = step(step_key, state)
            dead.append(info)
        return lambda: special.logsumexp(
            log_weights(key, finalise(state, dead, update_info=False)), axis=0
        )

    return run


def main():
    rows = []
    for ndim, modes in [(2, 4), (10, 2)]:
        truth = -ndim * np.log(2 * HALF_WIDTH)
        for prepare in (prepare_nestkit, prepare_blackjax):
            run, seconds, results = prepare(build_gaussian_mixture(ndim, modes), ndim), [], []
            for seed in range(SEED_COUNT):
                start = time.perf_counter()
                result = run(seed)
                seconds.append(time.perf_counter() - start)
                if callable(result):  # BlackJAX's error is simulated outside the timing
                    draws = result()
                    result = draws.mean(), draws.std()
                results.append(result)
            log_z, errors = np.transpose(results)
            rmse, name = (
                np.sqrt(np.mean((log_z - truth) ** 2)),
                prepare.__name__.removeprefix("prepare_"),
            )
            rows.append(
                [ndim, modes, name, rmse, errors.mean(), seconds[0], np.median(seconds[1:])]
            )
    headers = ["dimensions", "modes", "sampler", "RMSE", "error", "first run, s", "later, s"]
    print(jax.devices(), tabulate(rows, headers, floatfmt=".3f"), sep="\n")


if __name__ == "__main__":
    main()
