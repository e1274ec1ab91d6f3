"""The sweep operator (Goodnight 1979), which gives the effect of adding or dropping each term."""

import numpy as np

from .least_squares import MAX_VARIANCE_INFLATION, SubsetSolver

MAX_UPDATED_INFLATION = 1e4  # updates lose this factor in precision; above it, rebuild


class SweptGram:
    """The Gram matrix swept on each model's columns, as G - leftᵀ right - 2 diag(included).

    It holds minus the inverse Gram matrix for included columns, and the residual Gram matrix for
    the others. A flip appends a row to `left` and `right`, so it costs columns × rows, where a new
    factorisation costs columns × rows². `values` are the slopes of the included columns and the
    others' products with the residuals, and `residuals` are the residual sums of squares.
    """

    def __init__(
        self, solver: SubsetSolver, values: np.ndarray, residuals: np.ndarray, spare_rows: int = 0
    ) -> None:
        self.design = design = solver.design
        self.models, self.values, self.residuals = solver.models.copy(), values, residuals
        model_count, size = solver.indices.shape
        self.row_counts = np.full(model_count, size)
        self.left, self.right = np.zeros((2, model_count, size + spare_rows, len(design.gram)))
        left = self._subtract_selectors(design.gram[solver.indices], solver.indices, 1.0)
        self.left[:, :size], self.right[:, :size] = left, solver.inverse @ left
        self.blocks = [
            design.gram[columns[:, :, None], columns[:, None, :]] + np.zeros((model_count, 1, 1, 1))
            for _, columns in design.terms_by_width
        ]
        self._update_blocks(left, self.right[:, :size], self.models)
        self.is_accurate = np.abs(solver.inflation).max() < MAX_UPDATED_INFLATION

    def update_models(self, models: np.ndarray) -> bool:
        """Sweep to `models`. Return False if the caller must build a new matrix."""
        if not self.is_accurate or models.shape != self.models.shape:
            return False
        design, chains = self.design, np.arange(len(models))[:, None]
        indices = design.index_columns(models != self.models)
        rows = self.row_counts[:, None] + np.arange(indices.shape[1])
        if rows.max() >= self.left.shape[1]:
            return False
        used, is_real = self.row_counts.max(), indices < design.column_count
        terms = design.column_terms[np.where(is_real, indices, 0)]
        signs = np.where(models[chains, terms], 1.0, -1.0)
        swept = design.gram[indices] - self.right[chains, :used, indices] @ self.left[:, :used]
        swept = self._subtract_selectors(swept, indices, 1 - signs)
        pivots = swept[chains, :, indices] + np.eye(indices.shape[1]) * ~is_real[:, None]
        try:
            inverse = np.linalg.inv(pivots + pivots.mT)
        except np.linalg.LinAlgError:
            return False
        inverse = inverse + inverse.mT  # any asymmetry would be amplified by each later update
        swept[chains, :, indices] = (pivots + pivots.mT) / 2
        left = self._subtract_selectors(swept, indices, signs)
        right, values = inverse @ left, self.values[chains, indices]
        self.left[chains, rows], self.right[chains, rows] = left, right
        self.row_counts += is_real.sum(1)
        self.values = self.values - np.vecmat(values, right)
        self.residuals = self.residuals - np.vecdot(values, np.matvec(inverse, values))
        self._update_blocks(left, right, models.astype(int) - self.models)
        self.models = models.copy()
        self.is_accurate = max(np.abs(b).max() for b in self.blocks) < MAX_UPDATED_INFLATION
        return self.is_accurate

    def compute_gains(self) -> np.ndarray:
        """Return the change in the explained sum of squares from flipping each term.

        It is NaN where an added term would make the model singular.
        """
        gains = np.empty(self.models.shape)
        for (terms, columns), blocks in zip(self.design.terms_by_width, self.blocks):
            variances, components = blocks[..., 0], self.values[:, columns]
            if columns.shape[1] > 1:
                variances, axes = np.linalg.eigh(blocks)
                components = np.vecmat(components, axes)
            is_regular = self.models[:, terms, None] | (variances > 1 / MAX_VARIANCE_INFLATION)
            gains[:, terms] = (components**2 / np.where(is_regular, variances, np.nan)).sum(2)
        return gains

    def _update_blocks(self, left: np.ndarray, right: np.ndarray, flips: np.ndarray) -> None:
        """Update each term's diagonal block. `flips` are +1 for added and -1 for dropped."""
        for (terms, columns), blocks in zip(self.design.terms_by_width, self.blocks):
            if columns.shape[1] == 1:
                blocks -= np.einsum("mrc,mrc->mc", left, right)[:, columns, None]
            else:
                blocks -= np.einsum("mrta,mrtb->mtab", left[:, :, columns], right[:, :, columns])
            blocks -= 2 * flips[:, terms, None, None] * np.eye(columns.shape[1])

    @staticmethod
    def _subtract_selectors(
        rows: np.ndarray, indices: np.ndarray, amounts: np.ndarray | float
    ) -> np.ndarray:
        """Subtract `amounts` from each of `rows` at its own column, in place."""
        rows[np.arange(len(rows))[:, None], np.arange(indices.shape[1]), indices] -= amounts
        rows[:, :, -1] = 0  # the padding column
        return rows
