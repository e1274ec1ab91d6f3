import numpy as np

from nestkit.selection.g_prior import GPrior
from nestkit.selection.variables.design import Design
from nestkit.selection.variables.normal import NormalFamily


def test_updates_match_new_factorisations_on_nearly_collinear_columns():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(6, 100))
    columns = {"a": x[0], "twin": x[0] + 0.012 * x[1], "b": x[2], "pair": x[3:5].T}
    design = Design(columns, (), np.ones(100))
    updated, fresh = (NormalFamily(design, x[0] + x[5], GPrior(100, False)) for _ in range(2))
    models, factorisations = np.zeros((8, 4), bool), []
    for _ in range(60):
        models = models ^ (rng.random(models.shape) < 0.3)
        fresh.swept_gram = None
        actual, expected = (
            np.column_stack(f.evaluate_neighbours(models)) for f in (updated, fresh)
        )
        np.testing.assert_allclose(actual, expected, atol=2e-4)
        factorisations.append(updated.swept_gram)
    assert len(set(factorisations)) < 10
