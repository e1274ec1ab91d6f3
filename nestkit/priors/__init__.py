"""Priors, as maps from a standard normal latent space to the parameters."""

from .compound import IID, Angle, Mixture, Ordered
from .matrices import InverseWishart, LKJCorrelation, Wishart
from .multivariate import Dirichlet, MultivariateNormal
from .stretching import stretch

__all__ = [
    "IID",
    "Angle",
    "Dirichlet",
    "InverseWishart",
    "LKJCorrelation",
    "Mixture",
    "MultivariateNormal",
    "Ordered",
    "Wishart",
    "stretch",
]
