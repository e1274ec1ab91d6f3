"""`select_variables`: its arguments, and the choice between enumeration and MCMC."""

from typing import Any

import numpy as np

from ...errors import NestkitError
from ...inputs import data
from ...inputs.arguments import check_count, check_number, choose_seed
from ..g_prior import GPrior
from .design import Design
from .enumeration import enumerate_posterior
from .family import Family
from .glm import GeneralisedLinearFamily
from .least_squares import check_collinearity
from .mcmc import sample_posterior
from .normal import NormalFamily
from .responses import BinomialResponse, PoissonResponse, Response
from .result import VariableSelection
from .space import ModelSpace

MIN_ROWS = 3  # an intercept, a slope and a residual


def select_variables(
    design: Any,
    y: Any,
    *,
    prior: str = "jzs",
    scale: float | None = None,
    g: float | None = None,
    family: str = "normal",
    model_prior: Any = "uniform",
    always: Any = (),
    factors: Any = (),
    trials: Any = None,
    exposure: Any = None,
    method: str = "auto",
    target_error: float = 0.005,
    max_steps: int | None = None,
    seed: int | None = None,
) -> VariableSelection:
    """Average a regression of `y` over all subsets of the columns of `design`.

    design: a dict of columns or a DataFrame. The intercept is always in. Text and categorical
        columns are factors; a factor, or a two-dimensional array, enters a model as a whole.
    prior: "jzs" for g ~ InverseGamma(1/2, n `scale`² / 2), with `scale` 1 by default; or "g" for
        Zellner's prior, with `g` = n by default.
    family: "normal"; "binomial", with `trials` (1 by default); or "poisson", with `exposure`.
    model_prior: "uniform", "beta-binomial" or ("beta-binomial", a, b).
    always: the columns that every model has.
    factors: further columns to treat as factors.
    method: "auto" enumerates the models if they are few enough; "mcmc" always samples them.
    target_error: MCMC stops when every inclusion probability has this standard error, or after
        `max_steps`, which by default take about half a minute.
    """
    _check_choice("method", method, ["auto", "mcmc"])
    target_error = check_number("target_error", target_error, 1e-5, 1)
    max_steps = None if max_steps is None else check_count("max_steps", max_steps, 1)
    seed = choose_seed(seed)
    _check_row_order(design, y=y, trials=trials, exposure=exposure)
    y = data.convert_numbers("y", y)
    if len(y) < MIN_ROWS:
        raise NestkitError(f"y has {len(y)} rows; variable selection needs at least {MIN_ROWS}.")
    response = _build_response(family, y, trials, exposure)
    g_prior = _build_g_prior(prior, scale, g, response.sample_size if response else len(y))
    design = Design(design, factors, response.null_weights if response else np.ones(len(y)))
    check_collinearity(design)
    space = ModelSpace(design, always, model_prior)
    likelihood: Family = (
        GeneralisedLinearFamily(design, response, g_prior)
        if response
        else NormalFamily(design, y, g_prior)
    )
    if np.isneginf(likelihood.compute_log_bayes_factors(space.always[None])[0]):
        raise NestkitError(f"The columns in always, {always!r:.300}, are collinear.")
    rng = np.random.default_rng(seed)
    if len(space.free_terms) > (likelihood.max_enumerated_terms if method == "auto" else 0):
        search = sample_posterior(likelihood, space, target_error, max_steps, rng)
    else:
        search = enumerate_posterior(likelihood, space, rng)
    return VariableSelection(likelihood, space, search, target_error, seed)


def _check_choice(name: str, value: Any, choices: list[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise NestkitError(f"{name} must be one of {choices}; got {value!r}.")


def _check_row_order(design: Any, **others: Any) -> None:
    """Rows are matched by position, so pandas objects must not be in different orders."""
    columns = design if isinstance(design, dict) else {"design": design}
    indexed = [
        (name, values.index)
        for name, values in (*columns.items(), *others.items())
        if hasattr(getattr(values, "index", None), "equals")
    ]
    for name, index in indexed[1:]:
        first_name, first_index = indexed[0]
        if not index.equals(first_index) and index.sort_values().equals(first_index.sort_values()):
            raise NestkitError(
                f"{name!r} and {first_name!r} have the same index in different orders. Align them, "
                "or pass arrays to match the rows by position."
            )


def _build_response(family: str, y: np.ndarray, trials: Any, exposure: Any) -> Response | None:
    _check_choice("family", family, ["normal", "binomial", "poisson"])
    if trials is not None and family != "binomial":
        raise NestkitError('trials applies only to family="binomial".')
    if exposure is not None and family != "poisson":
        raise NestkitError('exposure applies only to family="poisson".')
    if family == "normal":
        return None
    return BinomialResponse(y, trials) if family == "binomial" else PoissonResponse(y, exposure)


def _build_g_prior(prior: str, scale: Any, g: Any, sample_size: float) -> GPrior:
    _check_choice("prior", prior, ["jzs", "g"])
    if (g if prior == "jzs" else scale) is not None:
        raise NestkitError('scale applies only to prior="jzs", and g only to prior="g".')
    if prior == "jzs":
        return GPrior.from_scale(1.0 if scale is None else scale, sample_size)
    return GPrior(sample_size if g is None else check_number("g", g, 1e-6, 1e18), False)
