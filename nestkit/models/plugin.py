"""The base class of the plug-in models."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from ..errors import NestkitError
from ..inputs.shapes import unpack
from ..model import Model
from ..model.data_id import ElementLabel, add_element_labels, fingerprint
from ..priors import IID
from ..priors.convert import convert_distribution, is_function
from ..priors.distribution import Distribution, PointMass
from ..priors.stretching import stretch, stretch_conjugate
from ..priors.univariate import FamilyDistribution
from ..results.estimate import Estimate
from ..results.posterior import Posterior
from ..selection.prediction import Prediction, check_posterior, draw_stratified_normal, predict

Draws = Mapping[str, np.ndarray]
POSITIVE = (1e-300, np.inf)
CHUNK_SIZE = 2**16  # likelihood terms per evaluation, which keeps them in the CPU cache
EXACT_DRAW_COUNT = 4000
RANGE_CHECK_QUANTILES = (-7.0, 0.0, 7.0)  # in sigma: all but 1e-12 of the prior mass


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Exact(Estimate, Posterior):
    """A closed-form ln Z, with equal-weight draws from the exact posterior."""

    log_likelihoods: np.ndarray


class Plugin(Model):
    """A `Model` that holds its data, and may have a closed-form evidence and a predictive.

    A subclass passes its named priors and its observed values, and defines `log_terms`. It may
    define `predictive`, `conjugate_posterior` or `known_log_z`, and `ranges`. Other options go to
    `Model`.
    """

    ranges: ClassVar[Mapping[str, tuple[float, float]]] = {}
    """The valid range of each parameter. A prior with mass outside it is refused."""

    follows_priors: ClassVar[bool] = False
    """Whether `conjugate_posterior` reads `self.priors`, and so stays valid after `with_priors`."""
    _has_replaced_priors = False

    def __init__(self, priors: Mapping[str, Any], observed: Any, **options: Any) -> None:
        if not isinstance(priors, Mapping):
            raise NestkitError(f"The priors must be a dict by name, not {priors!r:.60}.")
        observed = np.atleast_1d(observed)
        self.n_observations = len(observed)
        if "data_id" not in options:
            options["data_id"] = fingerprint(observed=observed)
        super().__init__(self.log_terms, priors, vectorized=True, pointwise=True, **options)
        self._check_ranges()

    def log_terms(self, p: Draws) -> np.ndarray:
        """Return the normalised ln likelihood of each observation, as (batch, observations)."""
        raise NestkitError(f"{type(self).__name__} must define log_terms(p).")

    def predictive(self, p: Draws, *new: Any) -> Any:
        """Return the distribution of new data at each of the draws `p`, along its first axis."""
        raise NestkitError(f"{type(self).__name__} must define predictive(p, new) to predict.")

    def conjugate_posterior(self) -> dict[str, Any] | None:
        """Return the posterior in the form of named priors, or None if it has no closed form."""
        return None if self.ndim else {}

    def known_log_z(self) -> float | None:
        """Return ln Z under the initial priors, for a model with no `conjugate_posterior`."""
        return None

    @property
    def exact_log_z(self) -> float | None:
        """ln Z in closed form, or None."""
        return self._compute_log_z(self._build_posterior_model())

    def exact(self) -> Estimate:
        """Return the closed form as a result for comparison, averaging and prediction."""
        posterior = self._build_posterior_model()
        if (log_z := self._compute_log_z(posterior)) is None:
            raise NestkitError(
                f"{type(self).__name__} has no closed form with these priors. Use nk.sample(model)."
            )
        estimate = Estimate(
            log_z=log_z, log_z_error=0.0, method="closed form", kind="exact", data_id=self.data_id
        )
        if posterior is None:
            return estimate
        draw_count = EXACT_DRAW_COUNT if posterior.ndim else 1
        z = draw_stratified_normal(np.random.default_rng(0), (draw_count, posterior.ndim))
        theta = posterior.prior.transform(z)
        return Exact(
            **vars(estimate),
            shapes=self.shapes,
            samples=theta,
            log_weights=np.full(draw_count, -np.log(draw_count)),
            # Bayes' theorem gives the likelihood at each draw with no pass over the data.
            log_likelihoods=log_z
            + posterior.compute_log_prior(theta)
            - self.compute_log_prior(theta),
        )

    def predict(self, result: Any, *new: Any, n: int = 4000, seed: int | None = None) -> Prediction:
        """Return the posterior predictive distribution of new data, given a run or `exact()`."""
        return predict(self.predictive, check_posterior(result, self), new, n, seed)

    def with_priors(self, priors: Mapping[str, Any]) -> Self:
        model = super().with_priors(priors)
        model._check_ranges()
        model._has_replaced_priors = bool(priors) or self._has_replaced_priors
        return model

    def compute_log_likelihood(self, theta: np.ndarray) -> np.ndarray:
        row_count, evaluate = (
            max(1, CHUNK_SIZE // self.n_observations),
            super().compute_log_likelihood,
        )
        if len(theta) <= row_count:
            return evaluate(theta)
        starts = range(0, len(theta), row_count)
        return np.concatenate([evaluate(theta[start : start + row_count]) for start in starts])

    def get_sensitivity_priors(self) -> dict[str, Any]:
        """Return the priors that `sensitivity` considers, by name."""
        return dict(self.priors)

    def stretch_prior(self, name: str, factor: float) -> dict[str, Any]:
        """Return the replacement priors that multiply the width for `name` by `factor`."""
        is_conjugate = self.follows_priors and self.conjugate_posterior() is not None
        return {name: (stretch_conjugate if is_conjugate else stretch)(self.priors[name], factor)}

    def get_distribution(self, name: str) -> Distribution | None:
        """Return the prior of `name`, or None if it is dependent or repeated."""
        prior = self.priors[name]
        return None if is_function(prior) or isinstance(prior, IID) else convert_distribution(prior)

    def get_family_prior(self, name: str, family: str) -> FamilyDistribution | None:
        """Return the prior of `name` if it belongs to the SciPy `family`, else None."""
        prior = self.get_distribution(name)
        return prior if isinstance(prior, FamilyDistribution) and prior.name == family else None

    def is_fixed(self, name: str) -> bool:
        return isinstance(self.get_distribution(name), PointMass)

    def check_shapes(self, shape: tuple[int, ...], *names: str) -> None:
        """Raise unless the priors give each of `names` this `shape`."""
        for name in names:
            if self.shapes.get(name) != shape:
                actual = f"has shape {self.shapes[name]}" if name in self.shapes else "is missing"
                expected = f"values of shape {shape}" if shape else "one number"
                raise NestkitError(f"The prior of {name!r} {actual}; it must give {expected}.")

    def label_elements(self, name: str, labels: Sequence[ElementLabel]) -> None:
        """Record what each element of `name` refers to, so that `average` pools only like ones."""
        self.data_id = add_element_labels(str(self.data_id), {name: labels})

    def _build_posterior_model(self) -> Model | None:
        """Return a copy of the model whose prior is the closed-form posterior, or None."""
        is_stale = self._has_replaced_priors and not self.follows_priors
        posterior = Plugin.conjugate_posterior(self) if is_stale else self.conjugate_posterior()
        return None if posterior is None or self.constraint else Model.with_priors(self, posterior)

    def _compute_log_z(self, posterior: Model | None) -> float | None:
        """Evaluate likelihood × prior / posterior, which equals Z at every point (Chib 1995)."""
        if posterior is None:
            return None if self._has_replaced_priors else self.known_log_z()
        theta = posterior.prior.transform(np.zeros((1, posterior.ndim)))
        log_ratio = self.compute_log_prior(theta) - posterior.compute_log_prior(theta)
        return float((self.compute_log_likelihood(theta) + log_ratio)[0])

    def _check_ranges(self) -> None:
        z = np.random.default_rng(0).choice(RANGE_CHECK_QUANTILES, (32, self.ndim))
        theta = self.prior.transform(z)
        draws = unpack(self.shapes, theta[self.is_allowed(theta)])
        for name, (low, high) in self.ranges.items():
            values = draws.get(name, np.empty(0))
            if (outside := values[(values < low) | (values > high)]).size:
                raise NestkitError(
                    f"The prior of {name!r} reaches {outside[0]:.6g}, but it must lie between "
                    f"{low:g} and {high:g}. Note that stats.uniform takes (start, width)."
                )
