"""Runs of problems whose evidence is known."""

from functools import cache

import numpy as np
from problems import PROBLEMS
from shapes import SHAPES

import nestkit as nk
from nestkit.proposals.composite import CompositeProposal, MappedMixture
from nestkit.proposals.unit_cube import PartialCubeMap


@cache
def get_problem(name):
    return (PROBLEMS | SHAPES)[name]()


@cache
def get_cached_run(name, **options):
    return nk.sample(get_problem(name).build_model(), seed=1, **options)


def build_box_model(log_likelihood, ndim, half_width=1.0, **options):
    def box(u):
        return half_width * (2 * u - 1)

    return nk.Model(log_likelihood, box, ndim, vectorized=True, **options)


def build_proposal(mixture):
    return CompositeProposal(MappedMixture(mixture, PartialCubeMap(())), np.array([1.0, 0, 0]))


def log_normal_pdf(x, centre, sd):
    return (-0.5 * ((x - centre) / sd) ** 2 - np.log(sd * np.sqrt(2 * np.pi))).sum(-1)


def assert_right(estimate, log_z, max_error=0.011):
    assert estimate.warnings == ()
    assert estimate.log_z_error <= max_error
    assert abs(estimate.log_z - log_z) <= 4 * estimate.log_z_error + 1e-6
