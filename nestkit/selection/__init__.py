"""From evidences to a decision: comparison, averaging and prior sensitivity."""

from .averaging import Average, average
from .comparison import Comparison, Odds, compare
from .prediction import Prediction
from .prior_sensitivity import Occam, Sensitivity, occam, sensitivity
from .t_test import compare_means, compare_t_statistic
from .tension import Tension, compute_tension
from .variables import RankedModel, VariableSelection, select_variables

__all__ = [
    "Average",
    "Comparison",
    "Occam",
    "Odds",
    "Prediction",
    "RankedModel",
    "Sensitivity",
    "Tension",
    "VariableSelection",
    "average",
    "compare",
    "compare_means",
    "compare_t_statistic",
    "compute_tension",
    "occam",
    "select_variables",
    "sensitivity",
]
