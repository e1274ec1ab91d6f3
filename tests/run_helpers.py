"""A small model, and an exact comparison, for the tests of long runs."""

import resource
from collections.abc import Mapping
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from functools import cache

import numpy as np
from scipy.special import ndtri

import nestkit as nk

FAST_OPTIONS = {"seed": 1, "live_points": 64, "target_error": 0.05, "progress": False}
LOG_Z = -np.log(1 + 4**2)


def gaussian(x):
    return -0.5 * np.sum(x**2, -1)


def normal_prior(u):
    return 4 * ndtri(u)


def build_model(log_likelihood=gaussian, prior=normal_prior, **options):
    return nk.Model(log_likelihood, prior, 2, **options)


def sample(log_likelihood=gaussian, *, vectorized=False, **options):
    return nk.sample(build_model(log_likelihood, vectorized=vectorized), **FAST_OPTIONS | options)


@cache
def get_reference_run(**options):
    return sample(**options)


class CountingLikelihood:
    """`gaussian`, which counts its points and calls `action` once, at the count `at`."""

    def __init__(self, at=np.inf, action=None):
        self.calls, self.at, self.action = 0, at, action

    def __call__(self, x):
        self.calls += len(np.atleast_2d(x))
        if self.calls >= self.at:
            self.at = np.inf
            self.action()
        return gaussian(x)


@contextmanager
def limit_file_size(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def assert_identical(a, b, where="result"):
    """Assert bitwise equality of every field."""
    if is_dataclass(a):
        for field in fields(a):
            if field.name != "snapshot":
                assert_identical(
                    getattr(a, field.name), getattr(b, field.name), f"{where}.{field.name}"
                )
    elif isinstance(a, Mapping):
        assert list(a) == list(b), where
        for key in a:
            assert_identical(a[key], b[key], f"{where}[{key!r}]")
    elif isinstance(a, np.ndarray):
        assert (a.dtype, a.shape, a.tobytes()) == (b.dtype, b.shape, b.tobytes()), where
    elif isinstance(a, tuple | list):
        assert len(a) == len(b), where
        for x, y in zip(a, b):
            assert_identical(x, y, where)
    else:
        assert a == b or (a != a and b != b), where
