"""Bayesian model averaging over the subsets of a regression's predictors."""

from .result import RankedModel, VariableSelection
from .select import select_variables

__all__ = ["RankedModel", "VariableSelection", "select_variables"]
