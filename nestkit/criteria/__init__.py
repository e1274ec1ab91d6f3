"""Information criteria, and the fits that they use.

Every criterion but FIC is on the scale of -2 ln L, and for all of them lower is better.
"""

from .criterion import Criterion
from .fits import Fit, maximum_a_posteriori, maximum_likelihood
from .focused import fic
from .overview import table
from .penalised import aic, aicc, bic, tic
from .predictive import dic, loo, waic

__all__ = [
    "Criterion",
    "Fit",
    "aic",
    "aicc",
    "bic",
    "dic",
    "fic",
    "loo",
    "maximum_a_posteriori",
    "maximum_likelihood",
    "table",
    "tic",
    "waic",
]
