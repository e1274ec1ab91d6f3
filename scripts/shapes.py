"""Hard shapes with known ln Z, beyond the standard ones in `problems.py`."""

from functools import partial
from itertools import permutations

import numpy as np
from problems import (
    Problem,
    build_box_transform,
    build_rotated_gaussian,
    compute_midpoints,
    log_mean_exp,
    log_normal_pdf,
)
from scipy import special, stats


def build_mixture(components, log_masses):
    return lambda x: np.logaddexp.reduce(
        [w + component(x) for w, component in zip(log_masses, components)]
    )


def unequal(ndim, volume_ratio, variant=0):
    """Two modes of equal mass, one in a far smaller volume."""
    rng = np.random.default_rng([11, ndim, variant])
    centre = rng.choice([-1, 1], ndim) * rng.uniform(1.5, 4, ndim)
    sds = rng.uniform(0.7, 1, ndim)
    narrow = sds * volume_ratio ** (-1 / ndim)
    components = [
        build_rotated_gaussian(rng, centre, sds),
        build_rotated_gaussian(rng, -centre, narrow),
    ]
    return Problem(
        ndim,
        build_box_transform(-10, 10),
        build_mixture(components, np.log([0.5, 0.5])),
        -ndim * np.log(20),
    )


def forest(ndim, mode_count, variant=0):
    """Many modes of random mass and width."""
    rng = np.random.default_rng([12, ndim, variant])
    centres, sds = rng.uniform(-8, 8, (mode_count, ndim)), rng.uniform(0.15, 0.3, (mode_count, 1))
    log_masses = np.log(rng.dirichlet(np.full(mode_count, 2.0)))

    def log_likelihood(x):
        terms = log_normal_pdf(x[..., None, :], centres, sds).sum(-1) + log_masses
        return np.logaddexp.reduce(terms, -1)

    return Problem(ndim, build_box_transform(-10, 10), log_likelihood, -ndim * np.log(20))


def labels(ndim, variant=0):
    """One mode for each permutation of the parameters, as in label switching."""
    centres = np.array(list(permutations(np.linspace(-3, 3 + 0.3 * (variant % 5), ndim))))

    def log_likelihood(x):
        return np.logaddexp.reduce(log_normal_pdf(x[..., None, :], centres, 0.15).sum(-1), -1)

    return Problem(
        ndim, build_box_transform(-6, 6), log_likelihood, np.log(len(centres)) - ndim * np.log(12)
    )


def build_rotated_problem(ndim, density, half_width, variant):
    """A normalised density, rotated so that its structure is not aligned with the axes."""
    rotation = stats.ortho_group.rvs(ndim, random_state=np.random.default_rng([13, variant]))
    prior_transform = build_box_transform(-half_width, half_width)
    return Problem(
        ndim, prior_transform, lambda x: density(x @ rotation), -ndim * np.log(2 * half_width)
    )


def bananas(ndim, variant=0):
    """Pairs of parameters on parabolic ridges."""

    def density(x):
        a, b = x[..., ::2], x[..., 1::2]
        return (log_normal_pdf(a, 0, 1) + log_normal_pdf(b, 0.7 * (a * a - 1), 0.3)).sum(-1)

    return build_rotated_problem(ndim, density, 20, variant)


def horn(ndim, variant=0):
    """A rotated funnel."""

    def density(x):
        v = x[..., :1]
        return log_normal_pdf(v[..., 0], 0, 1) + log_normal_pdf(x[..., 1:], 0, np.exp(0.7 * v)).sum(
            -1
        )

    return build_rotated_problem(ndim, density, 60, variant)


def student(ndim, variant=0):
    """A correlated Student's t with two degrees of freedom, so of infinite variance."""
    scales = np.geomspace(0.3, 3, ndim)
    log_normaliser = (
        special.gammaln(1 + ndim / 2) - ndim / 2 * np.log(2 * np.pi) - np.log(scales).sum()
    )
    return build_rotated_problem(
        ndim,
        lambda x: log_normaliser - (1 + ndim / 2) * np.log1p(np.square(x / scales).sum(-1) / 2),
        1000,
        variant,
    )


def cauchy(ndim, variant=0):
    """Independent Cauchy densities: heavy tails along every axis."""
    half_width = 30 + 10 * (variant % 5)
    log_z = ndim * np.log(np.arctan(half_width) / (np.pi * half_width))
    return Problem(
        ndim,
        build_box_transform(-half_width, half_width),
        lambda x: -np.log(np.pi * (1 + x * x)).sum(-1),
        log_z,
    )


def groups(n, in_prior, variant=0):
    """One effect for each group, with the hierarchy in the prior or in the likelihood."""
    rng = np.random.default_rng([14, n, variant])
    sd = rng.uniform(0.5, 1.5, n)
    y = rng.normal(1, np.hypot(1, sd))
    mu, tau = np.meshgrid(
        build_box_transform(-5, 5)(compute_midpoints(300)),
        build_box_transform(0.1, 4)(compute_midpoints(300)),
    )
    log_z = log_mean_exp(log_normal_pdf(y, mu[..., None], np.hypot(tau[..., None], sd)).sum(-1))

    def prior_transform(u):
        mu, tau = 10 * u[..., :1] - 5, 0.1 + 3.9 * u[..., 1:2]
        effects = mu + tau * special.ndtri(u[..., 2:]) if in_prior else 24 * u[..., 2:] - 12
        return np.concatenate([mu, tau, effects], -1)

    def log_likelihood(x):
        terms = log_normal_pdf(y, x[..., 2:], sd)
        if not in_prior:
            terms += log_normal_pdf(x[..., 2:], x[..., :1], x[..., 1:2]) + np.log(24)
        return terms.sum(-1)

    return Problem(n + 2, prior_transform, log_likelihood, log_z)


def buried(ndim, width, variant=0):
    """A spike with most of the mass, far narrower than the slab around it."""
    slab, spike = (
        partial(log_normal_pdf, mean=0, sd=0.1),
        partial(log_normal_pdf, mean=0.002 * variant, sd=width),
    )
    components = [lambda x: slab(x).sum(-1), lambda x: spike(x).sum(-1)]
    return Problem(
        ndim,
        build_box_transform(-0.6, 0.6),
        build_mixture(components, np.log([0.3, 0.7])),
        -ndim * np.log(1.2),
    )


def conflict(ndim, variant=0):
    """Data far out in the tail of a normal prior."""
    y = np.linspace(-7, 4 - 0.3 * (variant % 5), ndim)
    log_z = log_normal_pdf(y, 0, np.hypot(1, 0.2)).sum()
    return Problem(ndim, special.ndtri, lambda x: log_normal_pdf(y, x, 0.2).sum(-1), log_z)


def cusp(ndim, variant=0):
    """An integrable singularity, with zero likelihood outside the unit ball around it."""
    centre = 0.1 * (1 + variant % 5)

    def log_likelihood(x):
        radius = np.linalg.norm(x - centre, axis=-1)
        return np.where(radius < 1, -0.6 * ndim * np.log(radius), -np.inf)

    log_ball_volume = ndim / 2 * np.log(np.pi) - special.gammaln(ndim / 2 + 1)
    return Problem(
        ndim,
        build_box_transform(-2, 2),
        log_likelihood,
        log_ball_volume - np.log(0.4) - ndim * np.log(4),
    )


def period(variant=0):
    """A clear signal in sparse data over a long time: one narrow mode among many aliases."""
    rng = np.random.default_rng([15, variant])
    t = np.sort(rng.uniform(-100, 100, 30))
    y = 2 * np.sin(2 * np.pi * rng.uniform(0.2, 0.8) * t + 1) + rng.normal(size=t.size)

    def prior_transform(u):
        return np.concatenate([u[..., :1], 2 * special.ndtri(u[..., 1:])], -1)

    def log_likelihood(x):
        phase = 2 * np.pi * x[..., :1] * t
        return log_normal_pdf(y, x[..., 1:2] * np.sin(phase) + x[..., 2:] * np.cos(phase), 1).sum(
            -1
        )

    phase = 2 * np.pi * compute_midpoints(40_000)[:, None] * t
    design = np.stack([np.sin(phase), np.cos(phase)], -1)
    precision, projection = design.mT @ design + np.eye(2) / 4, design.mT @ y
    quadratic_form = (projection * np.linalg.solve(precision, projection[..., None])[..., 0]).sum(
        -1
    )
    log_z = log_mean_exp(0.5 * (quadratic_form - np.linalg.slogdet(4 * precision)[1]))
    return Problem(3, prior_transform, log_likelihood, log_z + log_normal_pdf(y, 0, 1).sum())


SHAPES = {
    "unequal-2": partial(unequal, 2, 200),
    "cusp-2": partial(cusp, 2),
    "buried-3": partial(buried, 3, 0.002),
    "period-3": period,
    "forest-3": partial(forest, 3, 40),
    "labels-4": partial(labels, 4),
    "conflict-4": partial(conflict, 4),
    "unequal-5": partial(unequal, 5, 100),
    "cauchy-5": partial(cauchy, 5),
    "forest-6": partial(forest, 6, 12),
    "bananas-6": partial(bananas, 6),
    "horn-6": partial(horn, 6),
    "student-8": partial(student, 8),
    "buried-10": partial(buried, 10, 0.01),
    "groups-35": partial(groups, 33, True),
    "centred-35": partial(groups, 33, False),
}
