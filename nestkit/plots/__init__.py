"""Plots of runs and of model choice. Each function returns its matplotlib figure."""

from .choice import cross_check, probabilities, sensitivity
from .posteriors import corner, marginals
from .predictive import predictions, shrinkage
from .runs import course, insertion_ranks
from .variables import inclusion

__all__ = [
    "corner",
    "course",
    "cross_check",
    "inclusion",
    "insertion_ranks",
    "marginals",
    "predictions",
    "probabilities",
    "sensitivity",
    "shrinkage",
]
