"""The set of models, their prior, and what a search reports about their posterior."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import betaln

from ...errors import NestkitError
from ...inputs.arguments import check_number
from .design import Design

BEST_MODEL_COUNT = 10
MAX_DRAW_COUNT, MAX_DRAW_CELLS = 8192, 2**23  # posterior draws; fewer above 1,024 columns


class ModelSpace:
    """The models that have the `always` terms and leave a residual degree of freedom.

    A model's code is an integer whose bit i says whether it has the term `free_terms[i]`.
    """

    def __init__(self, design: Design, always: Any, model_prior: Any) -> None:
        self.design, self.always = design, design.build_model(always, "always")
        self.free_terms = np.flatnonzero(~self.always)
        self.max_size = design.row_count - 2
        self.draw_count = min(MAX_DRAW_COUNT, MAX_DRAW_CELLS // design.column_count)
        if self.always @ design.widths > self.max_size:
            raise NestkitError(
                f"The columns in always, {list(design.get_names(self.always))!r:.300}, leave no "
                f"residual degree of freedom in {design.row_count} rows."
            )
        self.log_prior_by_count, self.prior_inclusion = _build_prior(
            model_prior, len(self.free_terms)
        )

    def compute_log_priors(self, models: np.ndarray) -> np.ndarray:
        counts = models[:, self.free_terms].sum(1)
        return self._look_up_prior(counts, models @ self.design.widths)

    def compute_flipped_log_priors(self, models: np.ndarray) -> np.ndarray:
        """Return the log prior after adding or dropping each of the `free_terms`."""
        free = models[:, self.free_terms]
        signs, widths = np.where(free, -1, 1), self.design.widths
        sizes = (models @ widths)[:, None] + signs * widths[self.free_terms]
        return self._look_up_prior(free.sum(1, keepdims=True) + signs, sizes)

    def enumerate_log_priors(self) -> np.ndarray:
        counts, sizes = np.zeros(1, np.int8), np.array([self.always @ self.design.widths], np.int16)
        for width in self.design.widths[self.free_terms].tolist():
            counts, sizes = np.append(counts, counts + 1), np.append(sizes, sizes + width)
        return self._look_up_prior(counts, sizes)

    def decode_models(self, codes: np.ndarray) -> np.ndarray:
        models = np.tile(self.always, (len(codes), 1))
        models[:, self.free_terms] = codes[:, None] >> np.arange(len(self.free_terms)) & 1
        return models

    def _look_up_prior(self, counts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        log_priors = self.log_prior_by_count[counts]
        log_priors[sizes > self.max_size] = -np.inf
        return log_priors


@dataclass(frozen=True)
class ModelPosterior:
    """The outcome of a search. `log_normaliser` is ln Σ prior × Bayes factor over the space.

    `inclusion` and its errors are for the free terms. `model_draws` are equally weighted.
    """

    method: str
    inclusion: np.ndarray
    inclusion_errors: np.ndarray
    log_normaliser: float
    log_normaliser_error: float
    best_models: np.ndarray
    model_draws: np.ndarray


def _build_prior(model_prior: Any, term_count: int) -> tuple[np.ndarray, float]:
    """Return a model's log prior by its number of free terms, and a term's prior probability."""
    counts = np.arange(term_count + 1)
    match model_prior:
        case str("uniform"):
            return np.full(len(counts), -term_count * np.log(2)), 0.5
        case str("beta-binomial"):
            a = b = 1.0
        case ("beta-binomial", *shapes) if len(shapes) == 2:
            a, b = (check_number("A shape in model_prior", shape, 1e-6, 1e9) for shape in shapes)
        case _:
            raise NestkitError(
                'model_prior must be "uniform", "beta-binomial" or ("beta-binomial", a, b); got '
                f"{model_prior!r}."
            )
    return betaln(a + counts, b + term_count - counts) - betaln(a, b), a / (a + b)
