"""The user's model: a log-likelihood and a prior."""

import copy
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np

from ..errors import NestkitError
from ..inputs.arguments import check_count, choose_seed
from ..inputs.shapes import Shapes, describe_point, get_column_names, unpack
from ..inputs.user_functions import DERIVED_ADVICE, call_batch, call_rows, check_function
from ..numerics.points import LOG_ZERO
from ..priors.base import Prior
from ..priors.cube import CubePrior
from ..priors.derived import DerivedPrior
from ..priors.named import NamedPrior
from .constraint import ConstrainedPrior
from .failures import ERROR_POLICIES, EXCLUDE_ADVICE, attempt_rows
from .gradient import PriorJacobian, flatten_gradient

type Gradient = Callable[[Any], Any] | Literal["jax"] | None


class Model:
    """A log-likelihood with its prior.

    `prior` is a transform of the unit cube, with `ndim` or `names`, and the likelihood then gets
    an array; or it is a dict of distributions by name, and the likelihood gets a dict.

    `vectorized` functions get a leading batch axis. A `pointwise` likelihood returns one term per
    observation, on the last axis. `periodic` lists the names or indices of periodic parameters.
    `log_prior` is the density that matches a transform. `constraint` truncates and renormalises
    the prior. `derived` maps names to functions of the parameters, whose values are stored with
    the draws. `data_id` identifies the data, so that a comparison can reject different data sets.

    `gradient` takes the likelihood's argument and returns the gradient of ln L in the same form;
    or it is "jax", to compile and differentiate a likelihood that JAX can trace.

    With `on_error="exclude"` a call that raises or returns NaN counts as L = 0. With `noisy=True`
    each call returns the log of an independent, unbiased estimate of L.
    """

    # False if `prior.transform` only roughly follows the prior; see `compute_log_prior_ratio`.
    is_latent_prior_matched = True

    def __init__(
        self,
        log_likelihood: Callable[[Any], Any],
        prior: Callable[[Any], Any] | Mapping[str, Any],
        ndim: int | None = None,
        *,
        vectorized: bool = False,
        pointwise: bool = False,
        names: Sequence[str] | None = None,
        periodic: Sequence[int | str] | None = None,
        log_prior: Callable[[Any], Any] | None = None,
        constraint: Callable[[Any], Any] | None = None,
        derived: Mapping[str, Callable[[Any], Any]] | None = None,
        data_id: str | None = None,
        gradient: Gradient = None,
        on_error: Literal["raise", "exclude"] = "raise",
        noisy: bool = False,
    ) -> None:
        if not isinstance(on_error, str) or on_error not in ERROR_POLICIES:
            raise NestkitError(f'on_error must be "raise" or "exclude", not {on_error!r:.60}.')
        if not isinstance(noisy, bool | np.bool_):
            raise NestkitError(f"noisy must be True or False, not {noisy!r:.60}.")
        if not callable(log_likelihood):
            raise NestkitError(
                f"The log-likelihood must be a function, not {type(log_likelihood).__name__}. "
                "The order is Model(log_likelihood, prior)."
            )
        check_function(log_likelihood, "log-likelihood")
        for role, function in (("log_prior", log_prior), ("constraint", constraint)):
            if function is not None:
                check_function(function, role)
        periodic = [] if periodic is None else np.atleast_1d(np.array(periodic, object)).tolist()
        self.prior: Prior
        self.priors = dict(prior) if isinstance(prior, Mapping) else {}
        if isinstance(prior, Mapping):
            if names is not None:
                raise NestkitError("Named priors take their names from the dict; omit names=.")
            if log_prior is not None:
                raise NestkitError("Named priors define their own density; omit log_prior=.")
            self.prior = NamedPrior(prior, periodic)
        elif callable(prior):
            self.prior = CubePrior(prior, ndim, names, periodic, vectorized)
        else:
            raise NestkitError(
                "The prior must be a transform of the unit cube or a dict of distributions by "
                f"name, not {type(prior).__name__}."
            )
        if ndim is not None and ndim != self.ndim:
            raise NestkitError(f"ndim={ndim}, but the priors have {self.ndim} free parameters.")
        if derived:
            self.prior = DerivedPrior(self.prior, derived, vectorized)
        if duplicates := [name for name, count in Counter(self.names).items() if count > 1]:
            raise NestkitError(f"Two parameters have the name {duplicates[0]!r}.")
        self._periodic, self._derived = periodic, derived
        self.log_likelihood, self.log_prior, self.constraint = log_likelihood, log_prior, constraint
        self.vectorized, self.pointwise, self.data_id = vectorized, pointwise, data_id
        self.on_error, self.noisy = on_error, bool(noisy)
        self.set_gradient(gradient)

    @staticmethod
    def from_log_density(
        log_density: Callable[[Any], Any],
        ndim: int,
        *,
        gradient: Gradient = None,
        vectorized: bool = False,
        **options: Any,
    ) -> Model:
        """Return a model whose ln Z is the log integral of `exp(log_density)` over R^ndim.

        `gradient` is that of `log_density`. The draws are named `x`. `options` go to `Model`.
        """
        from .log_density import LogDensityModel

        return LogDensityModel(log_density, ndim, gradient, vectorized=vectorized, **options)

    def set_gradient(self, gradient: Gradient) -> None:
        """Check `gradient`, and reset what is derived from it and from the prior."""
        self.gradient, self._traced = gradient, None
        vars(self).pop("_prior_jacobian", None)
        if callable(gradient):
            check_function(gradient, "gradient")
        elif isinstance(gradient, str) and gradient == "jax":
            from .jax_target import TracedLikelihood

            self._traced = TracedLikelihood(self.log_likelihood, self.prior, self.vectorized)
        elif gradient is not None:
            raise NestkitError(f'gradient must be a function or "jax", not {gradient!r:.80}.')

    @property
    def ndim(self) -> int:
        """The number of free parameters."""
        return self.prior.ndim

    @property
    def shapes(self) -> Shapes:
        return self.prior.shapes

    @property
    def names(self) -> list[str]:
        return get_column_names(self.shapes)

    @property
    def periodic_names(self) -> list[str]:
        """The names that `periodic` listed."""
        return [key if isinstance(key, str) else self.names[key] for key in self._periodic]

    @property
    def free(self) -> np.ndarray:
        """Mask of the `names` that are coordinates of the prior density: not fixed or derived."""
        return self.prior.free

    @property
    def discrete(self) -> np.ndarray:
        """Mask of the `names` that are free and whose prior has point masses."""
        return self.prior.discrete

    def with_priors(self, priors: Mapping[str, Any]) -> Self:
        """Return a copy of the model in which the named `priors` are replaced."""
        for name in priors:
            if name not in self.priors:
                raise NestkitError(f"{name!r} is not among the named priors {list(self.priors)}.")
        model = copy.copy(self)
        if priors:
            model.priors = {**self.priors, **priors}
            model.prior = NamedPrior(model.priors, self._periodic)
            if self._derived:
                model.prior = DerivedPrior(model.prior, self._derived, self.vectorized)
            model.set_gradient(self.gradient)
        return model

    def draw_prior(self, n: int = 1000, *, seed: int | None = None) -> dict[str, np.ndarray]:
        """Return `n` draws by name from the prior, within the constraint."""
        n, rng = check_count("The number of draws", n, 1), np.random.default_rng(choose_seed(seed))
        if self.constraint is None:
            theta = self.prior.transform(rng.standard_normal((n, self.ndim)))
        else:
            theta = ConstrainedPrior(self.prior, self.is_allowed, self.vectorized).draw_points(
                n, rng
            )
        return unpack(self.shapes, theta)

    def complete_theta(self, free: np.ndarray) -> np.ndarray:
        """Return full rows of theta from their `free` columns."""
        return self.prior.complete_theta(free)

    def compute_log_prior(self, theta: np.ndarray) -> np.ndarray:
        """Return the log prior density of the `free` columns, for full rows of theta.

        It is -inf outside the support or the constraint, and is not renormalised for the latter.
        """
        if self.log_prior is None:
            density = self.prior.compute_log_density(theta)
        else:
            density = self.call_scalar_function(self.log_prior, "log_prior", theta)
            if np.isnan(density).any():
                point = describe_point(self.shapes, theta[np.isnan(density).argmax()])
                raise NestkitError(f"log_prior returned NaN at {point}. Return -inf outside.")
        rows = np.flatnonzero(density > -np.inf)
        if len(rows):
            density[rows[~self.is_allowed(theta[rows])]] = -np.inf
        return density

    def compute_log_prior_ratio(self, z: np.ndarray) -> np.ndarray:
        """Return ln of the prior density over that of `prior.transform(z)`, for z ~ N(0, I).

        It is zero if the transform is a quantile function. `Points.log_l` includes it, so that ln Z
        is always the log mean of `exp(log_l)` under N(0, I); `Run.log_likelihoods` does not.
        """
        return np.zeros(len(z))

    def separate_prior_ratios(self, z: np.ndarray, log_l: np.ndarray) -> dict[str, Any]:
        """Split `Points.log_l` into a run's `log_likelihoods` and `log_prior_ratios`."""
        ratios = np.where(log_l > LOG_ZERO, self.compute_log_prior_ratio(z), 0)
        return {
            "log_likelihoods": log_l - ratios,
            "log_prior_ratios": ratios if ratios.any() else None,
        }

    def compute_gradient(self, z: np.ndarray) -> np.ndarray:
        """Return the gradient of `Points.log_l` at rows of z. It needs `gradient`."""
        theta_gradient = self.compute_parameter_gradient(self.prior.transform(z))
        return self._prior_jacobian.pull_back(z, theta_gradient)

    def as_program(self) -> Any:
        """Return the model if it is a `ProgramModel`, one compiled function, or else None."""
        return None

    @cached_property
    def _prior_jacobian(self) -> PriorJacobian:
        return PriorJacobian(self.prior)

    def compute_parameter_gradient(self, theta: np.ndarray) -> np.ndarray:
        """Return the gradient of ln L with respect to the columns of theta."""
        if self._traced:
            return self._traced.compute_gradient(theta)
        function = self.gradient
        assert callable(function)
        names = self._derived or ()
        shapes = {name: shape for name, shape in self.shapes.items() if name not in names}
        gradient = self.call(lambda x: flatten_gradient(function(x), x, shapes), "gradient", theta)
        return np.pad(gradient, [(0, 0), (0, theta.shape[1] - gradient.shape[1])])

    def compute_log_likelihood(self, theta: np.ndarray) -> np.ndarray:
        """Return ln L for rows of theta."""
        if self.on_error == "exclude":
            return np.fmax(self.attempt_log_likelihood(theta), -np.inf)
        try:
            log_l = self._call_log_likelihood(theta)
        except Exception as exception:
            if not isinstance(exception, NestkitError):
                exception.add_note(EXCLUDE_ADVICE)
            raise
        if np.isnan(log_l).any():
            point = describe_point(self.shapes, theta[np.isnan(log_l).argmax()])
            raise NestkitError(
                f"The log-likelihood returned NaN at {point}. Return -inf where the likelihood is "
                f"zero, or narrow the prior. {EXCLUDE_ADVICE}"
            )
        return log_l

    def attempt_log_likelihood(self, theta: np.ndarray) -> np.ndarray:
        """Like `compute_log_likelihood`, but NaN marks failed calls that `on_error` excludes."""
        if self.on_error == "raise":
            return self.compute_log_likelihood(theta)
        return attempt_rows(self._call_log_likelihood, theta, self.vectorized)

    def _call_log_likelihood(self, theta: np.ndarray) -> np.ndarray:
        if self.pointwise:
            log_l = self.compute_pointwise_terms(theta).sum(1)
        else:
            log_l = self.call_scalar_function(self.log_likelihood, "log-likelihood", theta)
        if (log_l == np.inf).any():
            point = describe_point(self.shapes, theta[np.nanargmax(log_l)])
            raise NestkitError(
                f"The log-likelihood returned +inf at {point}. Return -inf where the likelihood is "
                "zero, or narrow the prior."
            )
        return log_l

    def compute_pointwise_terms(self, theta: np.ndarray) -> np.ndarray:
        """Return the terms of a pointwise likelihood, with shape (points, observations)."""
        terms = self.call(self.log_likelihood, "log-likelihood", theta)
        if terms.shape == (len(theta),) and not (terms > -np.inf).any():
            return terms[:, None]
        if terms.ndim < 2 or len(terms) != len(theta):
            raise NestkitError(
                "With pointwise=True the log-likelihood must return one term per observation, on "
                f"the last axis; for {len(theta)} points it returned shape {terms.shape}."
            )
        return terms.reshape(len(theta), -1)

    def is_allowed(self, theta: np.ndarray) -> np.ndarray:
        """Return a mask of the rows that satisfy the constraint."""
        if self.constraint is None:
            return np.ones(len(theta), bool)
        return self.call_scalar_function(self.constraint, "constraint", theta) > 0

    def estimate_log_prior_mass(
        self, rng: np.random.Generator, target_error: float
    ) -> tuple[float, float]:
        """Return ln of the prior mass within the constraint, and its standard error.

        It makes no likelihood calls. The error exceeds `target_error` if the mass is very small.
        """
        if self.constraint is None:
            return 0.0, 0.0
        constrained = ConstrainedPrior(self.prior, self.is_allowed, self.vectorized)
        return constrained.estimate_log_mass(rng, target_error)

    def call(self, function: Callable[[Any], Any], role: str, theta: np.ndarray) -> np.ndarray:
        """Apply a user's function to rows of theta, as one batch if `vectorized`."""
        if self._traced and function is self.log_likelihood:
            return self._traced.compute_terms(theta)

        def describe_row(row: int) -> str:
            return describe_point(self.shapes, theta[row])

        if self.vectorized:
            return call_batch(
                function,
                role,
                lambda rows: self.prior.build_batch_argument(theta[rows]),
                describe_row,
                len(theta),
            )
        return call_rows(function, role, self.prior.build_row_arguments(theta), describe_row)

    def call_scalar_function(
        self, function: Callable[[Any], Any], role: str, theta: np.ndarray
    ) -> np.ndarray:
        """Like `call`, for a function that returns one number per point."""
        values = self.call(function, role, theta)
        if values.size == len(theta):
            return values.reshape(-1)
        if not self.vectorized:
            raise NestkitError(
                f"The {role} must return one number for a point, but returned shape "
                f"{values.shape[1:]}. Sum a likelihood's terms, or pass pointwise=True. "
                f"{DERIVED_ADVICE}"
            )
        advice = (
            "Does it sum over the whole batch? Sum over the last axis only."
            if values.size == 1
            else "Points are rows: parameter i is x[:, i], and sums go over the last axis."
        )
        raise NestkitError(
            f"With vectorized=True the {role} must return one number per point, but for "
            f"{len(theta)} points it returned shape {values.shape}. {advice} {DERIVED_ADVICE}"
        )
