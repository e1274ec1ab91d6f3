"""Problems with many modes, narrow modes, thin ridges and angles, mostly rotated off the axes."""

from dataclasses import replace
from functools import partial

import numpy as np
from problems import Problem, log_normal_pdf
from scipy import special, stats


def rotate(build_problem, variant=0):
    """Rotate the latent space, which leaves ln Z unchanged and no structure along an axis."""
    problem = build_problem(variant=variant)
    rotation = stats.ortho_group.rvs(
        problem.ndim, random_state=np.random.default_rng([31, variant])
    )

    def transform_prior(u):
        rotated = special.ndtr(special.ndtri(u) @ rotation)
        return problem.prior_transform(np.clip(rotated, 1e-15, 1 - 1e-15))

    return replace(problem, prior_transform=transform_prior)


def build_separable(compute_term, ndim, prior_sd):
    grid = np.linspace(-8 * prior_sd, 8 * prior_sd, 400_001)
    mass = np.trapezoid(stats.norm.pdf(grid, 0, prior_sd) * np.exp(compute_term(grid)), grid)
    return Problem(
        ndim,
        lambda u: prior_sd * special.ndtri(u),
        lambda x: compute_term(x).sum(-1),
        ndim * np.log(mass),
    )


def build_lattice(ndim, variant=0):
    """Hundreds of unequal modes."""
    return build_separable(lambda x: 15 * np.cos(5 * x + variant), ndim, 1.0)


def build_wells(ndim, variant=0):
    """2 ** ndim unequal modes."""
    return build_separable(lambda x: -20 * (x * x - 1) ** 2 + (0.2 + 0.05 * variant) * x, ndim, 1.5)


def build_needle(ndim, basin, is_heavy_tailed, variant=0):
    """Half of Z lies in a mode whose basin is `basin` of the prior, far from a broad mode."""
    rng = np.random.default_rng([32, ndim, variant])
    centre, scale = rng.choice([-0.35, 0.35], ndim) + rng.uniform(-0.1, 0.1, ndim), 0.02
    radius = 2 * (basin * special.gamma(ndim / 2 + 1)) ** (1 / ndim) / np.sqrt(np.pi)

    def compute_log_broad(x):
        if is_heavy_tailed:
            return stats.logistic.logpdf(x, -centre, scale).sum(-1)
        return log_normal_pdf(x, -centre, 3 * scale).sum(-1)

    sd = 1e-3
    for _ in range(20):  # the two terms are equal at that radius
        sd = radius / np.sqrt(2 * (log_normal_pdf(0, 0, sd) * ndim - compute_log_broad(centre)))

    def log_likelihood(x):
        return np.logaddexp(compute_log_broad(x), log_normal_pdf(x, centre, sd).sum(-1))

    return Problem(ndim, lambda u: 2 * u - 1, log_likelihood, (1 - ndim) * np.log(2))


def build_signal(baseline, max_drift, variant=0):
    """A sinusoid in 40 observations, with a frequency that drifts if `max_drift` is positive."""
    rng = np.random.default_rng([33, variant])
    times = rng.uniform(-baseline / 2, baseline / 2, 40)
    cycles = rng.uniform(0.1, 0.9) * times + rng.uniform() * max_drift * times**2
    values = 1.6 * np.sin(2 * np.pi * cycles + variant) + rng.normal(size=40)

    def transform_prior(u):
        return np.concatenate([2 * special.ndtri(u[..., :2]), u[..., 2:]], -1)

    def compute_phase(rates):
        return 2 * np.pi * (rates[..., :1] * times + max_drift * rates[..., -1:] * times**2)

    def log_likelihood(x):
        phase = compute_phase(x[..., 2:])
        mean = x[..., :1] * np.sin(phase) + x[..., 1:2] * np.cos(phase)
        return (mean * (values - mean / 2)).sum(-1)

    sizes = [int(12 * baseline), int(4 * max_drift * baseline**2)][: 1 + (max_drift > 0)]
    grid = np.stack(np.meshgrid(*((np.arange(n) + 0.5) / n for n in sizes)), -1).reshape(
        -1, len(sizes)
    )
    terms = []
    for rates in np.array_split(grid, 50):
        design = 2 * np.stack([f(compute_phase(rates)) for f in (np.sin, np.cos)], -1)
        precision, projection = design.mT @ design + np.eye(2), design.mT @ values
        fit = (projection * np.linalg.solve(precision, projection[..., None])[..., 0]).sum(-1)
        terms.append(0.5 * (fit - np.linalg.slogdet(precision)[1]))
    log_z = special.logsumexp(np.concatenate(terms)) - np.log(len(grid))
    return Problem(2 + len(sizes), transform_prior, log_likelihood, float(log_z))


def build_ratio(variant=0):
    """Only a ratio of exponential parameters is measured: a thin wedge that ends in a point."""
    ratio, sd = 2.0 + variant, 2e-3

    def log_likelihood(x):
        return log_normal_pdf(x[..., 0] / (x[..., 1] + x[..., 2]), ratio, sd)

    return Problem(3, lambda u: -np.log1p(-u), log_likelihood, float(np.log(2 / (1 + ratio) ** 3)))


def build_winding(variant=0):
    """Three angles, of which two combinations are measured: closed curves around the torus."""
    combinations = np.array([[1, 2, 0], [0, 1, -3]]).T

    def log_likelihood(x):
        return stats.vonmises.logpdf(x @ combinations, 2000, variant).sum(-1)

    return Problem(3, lambda u: 2 * np.pi * u, log_likelihood, -2 * np.log(2 * np.pi), (0, 1, 2))


def build_funnel(group_count, variant=0):
    """Precisely measured effects, not centred, under a half-Cauchy scale."""
    error = 0.05
    y = np.random.default_rng([34, variant]).normal(0, 0.5, group_count)

    def transform_prior(u):
        scale = np.tan(np.pi / 2 * u[..., :1])
        return np.concatenate([scale, scale * special.ndtri(u[..., 1:])], -1)

    scales = np.tan(np.pi / 2 * (np.arange(20_000) + 0.5) / 20_000)
    terms = log_normal_pdf(y, 0, np.hypot(error, scales[:, None])).sum(-1)
    return Problem(
        1 + group_count,
        transform_prior,
        lambda x: log_normal_pdf(y, x[..., 1:], error).sum(-1),
        float(special.logsumexp(terms) - np.log(len(scales))),
    )


def build_sphere(ndim, variant=0):
    """A thin spherical shell, off the centre of a normal prior."""
    radius, width, centre = 1.2 + 0.1 * variant, 0.003, np.full(ndim, 0.3)

    def log_likelihood(x):
        return log_normal_pdf(np.linalg.norm(x - centre, axis=-1), radius, width)

    log_z = stats.ncx2.logpdf(radius**2, ndim, centre @ centre) + np.log(2 * radius)
    return Problem(ndim, special.ndtri, log_likelihood, float(log_z))


HARD_PROBLEMS = {
    "needle-2": partial(build_needle, 2, 1e-4, True),
    "needle-4": partial(build_needle, 4, 1e-4, True),
    "needle-7": partial(build_needle, 7, 1e-4, False),
    "signal-3": partial(build_signal, 3000, 0),
    "rotated-signal-3": partial(rotate, partial(build_signal, 1000, 0)),
    "drifting-signal-4": partial(build_signal, 200, 0.002),
    "rotated-lattice-4": partial(rotate, partial(build_lattice, 4)),
    "rotated-wells-9": partial(rotate, partial(build_wells, 9)),
    "rotated-ratio-3": partial(rotate, build_ratio),
    "winding-3": build_winding,
    "sphere-3": partial(build_sphere, 3),
    "funnel-4": partial(build_funnel, 3),
    "rotated-funnel-6": partial(rotate, partial(build_funnel, 5)),
    "funnel-21": partial(build_funnel, 20),
}
