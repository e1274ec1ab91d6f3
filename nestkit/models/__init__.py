"""Ready-made models for the user's own data, each usable wherever a `Model` is."""

from . import multimodal
from .beta_binomial import HierarchicalBinomial, PooledBinomial, SeparateBinomial
from .binomial import Binomial
from .counts import Multinomial, Poisson
from .groups import Groups
from .hierarchical_normal import HierarchicalNormal
from .linear import LinearRegression
from .normal import NormalMean, point_null
from .normal_mixture import NormalMixture
from .plugin import Exact, Plugin
from .regression import Regression

__all__ = [
    "Binomial",
    "Exact",
    "Groups",
    "HierarchicalBinomial",
    "HierarchicalNormal",
    "LinearRegression",
    "Multinomial",
    "NormalMean",
    "NormalMixture",
    "Plugin",
    "Poisson",
    "PooledBinomial",
    "Regression",
    "SeparateBinomial",
    "multimodal",
    "point_null",
]
