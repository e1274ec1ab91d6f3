"""Least squares on batches of column subsets, and the check for collinear columns."""

import numpy as np

from ...errors import NestkitError
from .design import Design

MAX_VARIANCE_INFLATION = 1e12  # a Gram matrix keeps four digits of such a column
RIDGE = 1e-15  # a singular Gram matrix then has a huge inverse, where LAPACK would raise an error
MIN_LOADING = 1e-4  # relative size of a coefficient that counts as part of a linear dependence


class SubsetSolver:
    """The inverse Gram matrices of a batch of `models`."""

    def __init__(self, design: Design, models: np.ndarray) -> None:
        self.design, self.models = design, models
        self.indices = design.index_columns(models)
        self.inverse = np.linalg.inv(design.gather_gram(self.indices, RIDGE))
        self.inflation = self.inverse.diagonal(axis1=1, axis2=2)
        self.is_singular = np.abs(self.inflation).max(1) > MAX_VARIANCE_INFLATION

    def solve_slopes(self, cross_products: np.ndarray) -> np.ndarray:
        """Return the slopes, as (models, columns), from each column's product with a response."""
        slopes = np.matvec(self.inverse, cross_products[self.indices])
        return self.design.scatter_values(self.indices, slopes)


def check_collinearity(design: Design) -> None:
    """Refuse linearly dependent columns, by name.

    With too few rows for the full model, dependence is inevitable. Only pairs are refused then,
    and other singular models get zero prior probability.
    """
    gram = design.gram[:-1, :-1]
    if design.column_count < design.row_count - 1:
        full_model = SubsetSolver(design, np.ones((1, len(design.terms)), bool))
        if not full_model.is_singular[0]:
            return
        loadings = np.abs(full_model.inverse[0, np.abs(full_model.inflation[0]).argmax()])
        columns = np.flatnonzero(loadings > MIN_LOADING * loadings.max())
    else:
        pairs = np.argwhere(np.triu(1 - gram**2 < 1 / MAX_VARIANCE_INFLATION, 1))
        if not len(pairs):
            return
        columns = pairs[0]
    names = list(dict.fromkeys(design.names[term] for term in design.column_terms[columns]))
    raise NestkitError(
        f"The columns {names!r:.600} are collinear: with the intercept, one is a linear function "
        "of the others to six digits, so their effects cannot be separated. Leave one out. If "
        "they are powers of one variable, centre it first."
    )
