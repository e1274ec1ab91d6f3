"""A NumPyro model function as a `Program`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro import distributions, handlers
from numpyro.distributions import constraints

from ..errors import NestkitError
from ..model import site_transforms as maps
from ..model.jax_target import discard_float32_traces, trace_function
from ..model.program import DISCRETE, IMPROPER, LatentSite, Values, refuse_site

RATIO_PREFIX = "_log_prior_ratio_"  # of the sites that carry the ratio out of a `scan`

# By exact class, since a subclass may have another density.
TRANSFORMS: dict[type, Callable[[Any, Any], maps.Mapped]] = {
    distributions.Normal: lambda z, d: maps.transform_normal(z, d.loc, d.scale),
    distributions.MultivariateNormal: lambda z, d: maps.transform_multivariate_normal(
        z, d.loc, d.scale_tril
    ),
    distributions.GaussianRandomWalk: lambda z, d: (
        jnp.expand_dims(d.scale, -1) * z.cumsum(-1),
        0.0,
    ),
    distributions.Uniform: lambda z, d: maps.transform_uniform(z, d.low, d.high),
    distributions.Laplace: lambda z, d: maps.transform_laplace(z, d.loc, d.scale),
    distributions.HalfNormal: lambda z, d: maps.transform_half_normal(z, d.scale),
    distributions.Exponential: lambda z, d: maps.transform_gamma(z, 1.0, 1 / d.rate),
    distributions.Gamma: lambda z, d: maps.transform_gamma(z, d.concentration, 1 / d.rate),
    distributions.Chi2: lambda z, d: maps.transform_gamma(z, d.df / 2, 2.0),
    distributions.Beta: lambda z, d: maps.transform_beta(z, d.concentration1, d.concentration0),
    distributions.Dirichlet: lambda z, d: maps.transform_dirichlet(z, d.concentration),
    distributions.StudentT: lambda z, d: maps.transform_student(z, d.df, d.loc, d.scale),
    distributions.Cauchy: lambda z, d: maps.transform_student(z, 1.0, d.loc, d.scale),
    distributions.HalfCauchy: lambda z, d: maps.transform_half_student(z, 1.0, d.scale),
}
TRANSFORMS[distributions.BetaProportion] = TRANSFORMS[distributions.Beta]
WRAPPERS = (
    distributions.ExpandedDistribution,
    distributions.Independent,
    distributions.MaskedDistribution,
)
TRUNCATIONS = (
    distributions.LeftTruncatedDistribution,
    distributions.RightTruncatedDistribution,
    distributions.TwoSidedTruncatedDistribution,
)


def _list_layers(distribution: Any) -> list[Any]:
    """The distribution and those that it expands, masks or reinterprets, outermost first."""
    inner = _list_layers(distribution.base_dist) if isinstance(distribution, WRAPPERS) else []
    return [distribution, *inner]


def _find_transform(distribution: Any) -> Callable[[Any], maps.Mapped] | None:
    base = _list_layers(distribution)[-1]
    if type(base) in TRANSFORMS:
        return lambda z: TRANSFORMS[type(base)](z, base)
    if isinstance(base, TRUNCATIONS) and type(normal := base.base_dist) is distributions.Normal:
        low, high = getattr(base, "low", -np.inf), getattr(base, "high", np.inf)
        return lambda z: maps.transform_truncated_normal(z, normal.loc, normal.scale, low, high)
    is_transformed = type(base).log_prob is distributions.TransformedDistribution.log_prob
    if is_transformed and (transform_base := _find_transform(base.base_dist)):

        def transform(z: Any) -> maps.Mapped:
            value, log_ratio = transform_base(z)
            return distributions.transforms.ComposeTransform(base.transforms)(value), log_ratio

        return transform
    return None


def _get_latent_shape(distribution: Any, shape: tuple[int, ...]) -> tuple[int, ...]:
    base = _list_layers(distribution)[-1]
    if isinstance(base, distributions.TransformedDistribution) and _find_transform(base):
        inverse_shape = distributions.transforms.ComposeTransform(base.transforms).inverse_shape
        return _get_latent_shape(base.base_dist, inverse_shape(shape))
    return tuple(distributions.biject_to(base.support).inverse_shape(shape))


def _transform_site(distribution: Any, z: Any) -> maps.Mapped:
    if transform := _find_transform(distribution):
        return transform(z)
    base = _list_layers(distribution)[-1]
    bijection = distributions.biject_to(base.support)
    unconstrained, log_ratio = maps.transform_unconstrained(z)
    if base.support is constraints.real and hasattr(base, "loc") and hasattr(base, "scale"):
        bijection = distributions.transforms.AffineTransform(base.loc, base.scale)
    value = bijection(unconstrained)
    log_jacobian = bijection.log_abs_det_jacobian(unconstrained, value)
    return value, log_ratio.sum() + log_jacobian.sum() + base.log_prob(value).sum()


def _check_latent_site(site: dict[str, Any]) -> None:
    name, layers = site["name"], _list_layers(site["fn"])
    base = layers[-1]
    while isinstance(base, distributions.TransformedDistribution):
        base = _list_layers(base.base_dist)[-1]
    is_masked_out = any(getattr(layer, "_mask", None) is False for layer in layers)
    if is_masked_out or isinstance(base, distributions.ImproperUniform):
        advice = " For an ordering, transform a proper distribution by OrderedTransform."
        is_ordered = "ordered" in repr(base.support).lower()
        raise refuse_site(name, IMPROPER + is_ordered * advice)
    if site["fn"].support.is_discrete:
        raise refuse_site(name, DISCRETE)
    if isinstance(base, distributions.Delta):
        raise refuse_site(name, "it is a point mass. Use numpyro.deterministic.")
    if site["scale"] is not None and not (np.isscalar(site["scale"]) and site["scale"] == 1):
        raise refuse_site(name, "a scaled prior is not normalised. Scale only observed sites.")


def _is_latent(site: dict[str, Any]) -> bool:
    return site["type"] == "sample" and not site["is_observed"]


def _compute_site_terms(site: dict[str, Any]) -> Any:
    terms = site["fn"].log_prob(site["value"])
    terms = terms if site["scale"] is None else site["scale"] * terms
    # A masked entry is not an observation, and criteria count observations.
    mask = getattr(site["fn"], "_mask", True)
    if isinstance(mask, np.ndarray) and not mask.all():
        return terms[np.broadcast_to(mask, terms.shape)]
    return terms


class NumPyroProgram:
    def __init__(self, model: Callable[..., Any], args: Any, kwargs: Any) -> None:
        if not callable(model):
            raise NestkitError(f"from_numpyro takes a model function, not {type(model).__name__}.")
        self.model = partial(model, *args, **kwargs)
        self.sites: dict[str, LatentSite] = {}
        self.has_factors = False
        discard_float32_traces()
        trace_function(self._inspect_sites, "NumPyro model")

    def _trace_model(self, **substitution: Any) -> dict[str, Any]:
        return handlers.trace(handlers.substitute(self.model, **substitution)).get_trace()

    def _inspect_sites(self) -> None:
        def choose_value(site: dict[str, Any]) -> Any:
            if site["type"] == "plate" and site["args"][1] not in (None, site["args"][0]):
                raise refuse_site(site["name"], "subsampling makes the likelihood random.")
            if not _is_latent(site):
                return None
            _check_latent_site(site)
            return jnp.zeros(site["fn"].shape(site["kwargs"]["sample_shape"]))

        for name, site in self._trace_model(substitute_fn=choose_value).items():
            if _is_latent(site):
                distribution, shape = site["fn"], jnp.shape(site["value"])
                self.sites[name] = LatentSite(
                    shape,
                    _get_latent_shape(distribution, shape),
                    is_matched=_find_transform(distribution) is not None,
                    is_simplex=_list_layers(distribution)[-1].support is constraints.simplex,
                )
            elif site["type"] == "sample":
                self.has_factors |= isinstance(_list_layers(site["fn"])[-1], distributions.Unit)

    def transform_sites(self, z: Values) -> tuple[Values, Any]:
        def choose_value(site: dict[str, Any]) -> Any:
            if not _is_latent(site):
                return None
            name, index = site["name"], site["infer"].get("_scan_current_index")
            value, log_ratio = _transform_site(
                site["fn"], z[name] if index is None else z[name][index]
            )
            numpyro.deterministic(RATIO_PREFIX + name, jnp.sum(log_ratio))
            return value

        trace = self._trace_model(substitute_fn=choose_value)
        log_ratio = sum(trace[RATIO_PREFIX + name]["value"].sum() for name in self.sites)
        return {name: trace[name]["value"] for name in self.sites}, log_ratio

    def compute_deterministic_sites(self, values: Values) -> Values:
        trace = self._trace_model(data=values)
        return {k: site["value"] for k, site in trace.items() if site["type"] == "deterministic"}

    def compute_log_terms(self, values: Values) -> tuple[Any, Values]:
        log_prior: Any = 0.0
        terms = {}
        for name, site in self._trace_model(data=values).items():
            if _is_latent(site):  # masked entries keep their prior, which integrates to 1
                base, value = _list_layers(site["fn"])[-1], site["value"]
                log_prior += jnp.where(base.support(value), base.log_prob(value), -np.inf).sum()
            elif site["type"] == "sample":
                terms[name] = _compute_site_terms(site)
        return log_prior, terms

    def draw_prior(self, count: int, seed: int) -> Values:
        def draw_values(key: Any) -> Values:
            trace = handlers.trace(handlers.seed(self.model, key)).get_trace()
            values = {name: trace[name]["value"] for name in self.sites}
            return values | self.compute_deterministic_sites(values)

        return jax.jit(jax.vmap(draw_values))(jax.random.split(jax.random.key(seed), count))
