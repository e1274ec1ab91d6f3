"""Other estimators of the evidence. Each takes a `Model` and returns an `Estimate`."""

from .bridge import bridge
from .candidate import candidate
from .check import CrossCheck, cross_check
from .dynesty import dynesty
from .dynesty_results import from_dynesty
from .elbo import elbo
from .laplace import laplace
from .quadrature import quadrature
from .smc import smc

__all__ = [
    "CrossCheck",
    "bridge",
    "candidate",
    "cross_check",
    "dynesty",
    "elbo",
    "from_dynesty",
    "laplace",
    "quadrature",
    "smc",
]
