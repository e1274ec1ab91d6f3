"""The estimators that `cross_check` and `validate` know. A new one is one file and one entry."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from ..results.estimate import Estimate
from .bridge import bridge
from .candidate import candidate
from .dynesty import dynesty
from .elbo import MAX_ELBO_DIMENSIONS, elbo
from .laplace import laplace
from .quadrature import MAX_QUADRATURE_DIMENSIONS, quadrature
from .smc import smc

RUN_MISSED_MASS = "It may have found mass that the run missed: sample again with more live_points."


@dataclass(frozen=True, kw_only=True)
class Estimator:
    """`function(model, second_argument, seed=)` returns an `Estimate`.

    second_argument: a run; a run or MCMC draws; or None if the function takes only the model.
    is_independent: it searches the prior itself, so it can expose mass that a run missed.
    may_overestimate: a value above the others is not in itself evidence of missed mass.
    max_check_error: with a larger error, its agreement does not confirm a run.
    max_default_dimensions: above it, the estimator is slow and runs only when it is named.
    check_options: keyword arguments in `cross_check`.
    low_cause, high_cause: the likely reason that it is an outlier in `cross_check`.
    """

    function: Callable[..., Estimate]
    second_argument: Literal["run", "posterior"] | None
    is_independent: bool = False
    may_overestimate: bool = False
    max_check_error: float = math.inf
    max_dimensions: float = math.inf
    max_default_dimensions: float = math.inf
    check_options: Mapping[str, Any] = field(default_factory=dict)
    low_cause: str = "The draws probably miss a mode or a tail, or weight the modes wrongly."
    high_cause: str = RUN_MISSED_MASS


ESTIMATORS = {
    "quadrature": Estimator(
        function=quadrature,
        second_argument="run",
        is_independent=True,
        max_dimensions=MAX_QUADRATURE_DIMENSIONS,
        check_options={"target_error": 0.003},  # finer than the others, at half its usual calls
        low_cause="Its nodes have probably missed a narrow mode.",
    ),
    "laplace": Estimator(
        function=laplace,
        second_argument="run",
        low_cause="The posterior is not normal, or has another mode.",
    ),
    "elbo": Estimator(function=elbo, second_argument="run", max_dimensions=MAX_ELBO_DIMENSIONS),
    "candidate": Estimator(function=candidate, second_argument="posterior"),
    "bridge": Estimator(function=bridge, second_argument="posterior"),
    "smc": Estimator(
        function=smc,
        second_argument=None,
        is_independent=True,
        max_check_error=0.04,  # a lattice of small modes that a run misses costs about 0.15
        max_default_dimensions=50,
        low_cause="It has probably missed a narrow mode: run nk.estimators.smc with more chains.",
    ),
    "dynesty": Estimator(
        function=dynesty,
        second_argument=None,
        is_independent=True,
        may_overestimate=True,
        max_default_dimensions=-1,
        check_options={"verify": False},
        low_cause="It has probably missed a mode, or stopped early: raise nlive and lower dlogz.",
        high_cause="Its chains may be too short: raise walks or slices. If its draws show a mode "
        "that the run lacks, sample again with more live_points.",
    ),
}
