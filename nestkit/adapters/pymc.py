"""A PyMC model as a `Program`, through PyTensor's JAX backend."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions import transforms
from pymc.logprob.basic import conditional_logp
from pymc.logprob.transforms import ChainedTransform, CircularTransform, SimplexTransform
from pymc.logprob.utils import local_check_parameter_to_ninf_switch, replace_rvs_by_values
from pymc.sampling.jax import get_jaxified_graph
from pytensor.graph import FunctionGraph, ancestors, clone_replace
from pytensor.graph.rewriting.basic import in2out

from ..errors import NestkitError
from ..model import site_transforms as maps
from ..model.program import DISCRETE, IMPROPER, LatentSite, Values, refuse_site

# By the name of the random variable's Op, whose parameters are in PyTensor's order.
TRANSFORMS: dict[str, maps.SiteTransform] = {
    "normal": maps.transform_normal,
    "lognormal": maps.transform_log_normal,
    "uniform": maps.transform_uniform,
    "truncated_normal": maps.transform_truncated_normal,
    "laplace": maps.transform_laplace,
    "halfnormal": lambda z, _, scale: maps.transform_half_normal(z, scale),
    "exponential": lambda z, scale: maps.transform_gamma(z, 1.0, scale),
    "gamma": maps.transform_gamma,
    "invgamma": maps.transform_inverse_gamma,
    "beta": maps.transform_beta,
    "t": maps.transform_student,
    "cauchy": lambda z, location, scale: maps.transform_student(z, 1.0, location, scale),
    "halfcauchy": lambda z, scale: maps.transform_half_student(z, 1.0, scale),
    "halfstudentt": maps.transform_half_student,
    "dirichlet": maps.transform_dirichlet,
    "multivariate_normal": lambda z, location, covariance: maps.transform_multivariate_normal(
        z, location, jnp.linalg.cholesky(covariance)
    ),
}
IMPROPER_OPS = ("flat", "half_flat", "icar")


def _get_op_name(variable: Any) -> str:
    return getattr(variable.owner.op, "name", "") if variable.owner else ""


def _list_steps(transform: Any) -> list[Any]:
    if isinstance(transform, ChainedTransform):
        return [step for inner in transform.transform_list for step in _list_steps(inner)]
    return [] if transform is None else [transform]


def _get_default_transform(variable: Any) -> Any:
    """The bijection onto the support, whatever the model's author chose for NUTS."""
    transform = transforms._default_transform(variable.owner.op, variable)
    is_circular = isinstance(transform, CircularTransform)  # which is not one-to-one
    return transforms.Interval(-np.pi, np.pi) if is_circular else transform


class PyMCProgram:
    def __init__(self, model: Any) -> None:
        if not isinstance(model, pm.Model):
            raise NestkitError(f"from_pymc takes a pymc.Model, not {type(model).__name__}.")
        self.model, self.has_factors = model, bool(model.potentials)
        self.placeholders = {variable: variable.type() for variable in model.free_RVs}
        self.observations = {v: model.rvs_to_values[v] for v in model.observed_RVs}
        for variable in model.free_RVs:
            self._check_variable(variable)
        log_densities = conditional_logp(self.placeholders | self.observations)
        self.sites: dict[str, LatentSite] = {}
        self.transforms: dict[str, Callable[[Any, Values], maps.Mapped]] = {}
        self.ordered_names: list[str] = []
        shapes = self._evaluate_shapes()
        for variable in model.free_RVs:
            self._add_site(variable, shapes[variable.name])
        self.compute_log_densities = self._convert_graphs(
            {v.name: log_densities[value].sum() for v, value in self.placeholders.items()}
        )
        self.compute_terms = self._convert_graphs(
            {v.name: log_densities[value] for v, value in self.observations.items()}
            | {potential.name: potential for potential in model.potentials}
        )
        self.compute_deterministic_sites = self._convert_graphs(
            {variable.name: variable for variable in model.deterministics}
        )

    def _check_variable(self, variable: Any) -> None:
        if np.dtype(variable.dtype).kind != "f":
            raise refuse_site(variable.name, DISCRETE)
        others = [other for other in self.model.basic_RVs if other is not variable]
        components = set(ancestors([variable], blockers=others)) - set(others)
        if any(_get_op_name(component) in IMPROPER_OPS for component in components):
            raise refuse_site(variable.name, IMPROPER)

    def _evaluate_shapes(self) -> dict[str, tuple[int, ...]]:
        variables = self.model.free_RVs
        shapes = pm.draw([variable.shape for variable in variables], mode="FAST_COMPILE")
        return {v.name: tuple(map(int, shape)) for v, shape in zip(variables, shapes)}

    def _convert_graphs(
        self, graphs: dict[Any, Any], extra_inputs: Sequence[Any] = ()
    ) -> Callable[..., Values]:
        """Return a JAX function of the values of the free variables that `graphs` depend on."""
        if not graphs:
            return lambda values: {}
        outputs = replace_rvs_by_values(
            list(graphs.values()), rvs_to_values=self.placeholders | self.observations
        )
        used = set(ancestors(outputs))
        inputs = {v.name: value for v, value in self.placeholders.items() if value in used}
        graph = FunctionGraph(outputs=outputs, clone=True, copy_inputs=False)
        in2out(local_check_parameter_to_ninf_switch).rewrite(graph)  # JAX would drop the checks
        try:
            function = get_jaxified_graph([*inputs.values(), *extra_inputs], graph.outputs)
        except (NotImplementedError, ValueError) as exception:
            raise NestkitError(
                f"PyTensor cannot convert {list(graphs)} to a JAX function: {exception}"
            ) from exception
        return lambda values, *extras: dict(
            zip(graphs, function(*map(values.get, inputs), *extras))
        )

    def _is_ordered(self, variable: Any) -> bool:
        """Refuse any other transform that restricts the prior, since PyMC does not renormalise."""
        default = transforms._default_transform(variable.owner.op, variable)
        default_types = {type(step) for step in _list_steps(default)}
        steps = _list_steps(self.model.rvs_to_transforms[variable])
        extra = [step for step in steps if type(step) not in default_types]
        extra = extra or steps[len(_list_steps(default)) :]
        if not extra:
            return False
        if len(extra) == 1 and isinstance(extra[0], transforms.Ordered):
            op = variable.owner.op
            if _get_op_name(variable) in TRANSFORMS and not op.ndim_supp:
                shapes = [parameter.type.shape for parameter in op.dist_params(variable.owner)]
                if extra[0].ascending and all(shape[-1:] in ((), (1,)) for shape in shapes):
                    return True
        raise refuse_site(
            variable.name,
            f"its transform {type(extra[0]).__name__} restricts the prior without renormalising "
            "it. Use a truncated distribution, or an ascending order on identical priors.",
        )

    def _add_site(self, variable: Any, shape: tuple[int, ...]) -> None:
        name, node, bijection = variable.name, variable.owner, _get_default_transform(variable)
        is_ordered, transform = self._is_ordered(variable), TRANSFORMS.get(_get_op_name(variable))
        latent_shape = shape
        if bijection is not None and node.op.ndim_supp:
            example = bijection.forward(pt.ones(shape), *node.inputs)
            latent_shape = tuple(map(int, pm.draw(example.shape, mode="FAST_COMPILE")))
        is_simplex = isinstance(bijection, SimplexTransform)
        self.sites[name] = LatentSite(shape, latent_shape, transform is not None, is_simplex)
        if transform is None:
            self.transforms[name] = self._build_unmatched_transform(node, bijection, latent_shape)
            return
        compute_parameters = self._convert_graphs(dict(enumerate(node.op.dist_params(node))))
        if is_ordered:
            self.ordered_names.append(name)

        def transform_site(z: Any, values: Values) -> maps.Mapped:
            z, order_ratio = maps.transform_ordered(z) if is_ordered else (z, 0.0)
            parameters = [p * np.float64(1) for p in compute_parameters(values).values()]
            value, log_ratio = transform(z, *parameters)
            return value, jnp.sum(log_ratio) + jnp.sum(order_ratio)

        self.transforms[name] = transform_site

    def _build_unmatched_transform(
        self, node: Any, bijection: Any, latent_shape: tuple[int, ...]
    ) -> Callable[[Any, Values], maps.Mapped]:
        """`transform_sites` adds the density, which may depend on later variables."""
        x = pt.tensor(shape=latent_shape)
        graphs = {"value": x + 0, "log_jacobian": pt.zeros(())}
        if bijection is not None:
            graphs["value"] = bijection.backward(x, *node.inputs)
            graphs["log_jacobian"] = bijection.log_jac_det(x, *node.inputs).sum()
        apply_bijection = self._convert_graphs(graphs, [x])

        def transform_site(z: Any, values: Values) -> maps.Mapped:
            unconstrained, log_ratio = maps.transform_unconstrained(z)
            value, log_jacobian = apply_bijection(values, unconstrained).values()
            return value, log_ratio.sum() + log_jacobian

        return transform_site

    def transform_sites(self, z: Values) -> tuple[Values, Any]:
        values: Values = {}
        log_ratio = 0.0
        for name, transform in self.transforms.items():
            values[name], site_ratio = transform(z[name], values)
            log_ratio += site_ratio
        if unmatched := [name for name, site in self.sites.items() if not site.is_matched]:
            log_densities = self.compute_log_densities(values)
            log_ratio += sum(log_densities[name] for name in unmatched)
        return values, log_ratio

    def compute_log_terms(self, values: Values) -> tuple[Any, Values]:
        log_prior: Any = sum(self.compute_log_densities(values).values())
        for name in self.ordered_names:
            *batch_shape, count = self.sites[name].shape
            log_orderings = math.prod(batch_shape) * math.lgamma(count + 1)
            log_prior += jnp.where((jnp.diff(values[name]) >= 0).all(), log_orderings, -np.inf)
        return log_prior, self.compute_terms(values)

    def draw_prior(self, count: int, seed: int) -> Values:
        variables = [*self.model.free_RVs, *self.model.deterministics]
        ordered = {self.model[name]: pt.sort(self.model[name]) for name in self.ordered_names}
        draws = pm.draw(clone_replace(variables, ordered), count, random_seed=seed)
        return {v.name: x if count > 1 else x[None] for v, x in zip(variables, draws)}
