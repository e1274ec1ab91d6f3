"""A model whose prior and likelihood are one probabilistic program that JAX can trace."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from ..errors import NestkitError
from ..inputs.arguments import check_count, choose_seed
from ..inputs.shapes import Shapes, unpack
from ..priors.base import check_dimension_limit
from .jax_target import BatchedFunction, compile_function, trace_function
from .model import Model

type Values = dict[str, Any]


class LatentSite(NamedTuple):
    """`is_matched` means that its map from z follows the site's own distribution closely."""

    shape: tuple[int, ...]
    latent_shape: tuple[int, ...]
    is_matched: bool
    is_simplex: bool = False


class Program(Protocol):
    """What an adapter supplies. Each method but `draw_prior` is traceable, and for one point.

    `has_factors` means that some terms of the likelihood are not observations.
    """

    sites: dict[str, LatentSite]
    has_factors: bool

    def transform_sites(self, z: Values) -> tuple[Values, Any]:
        """Return the values of the latent sites, in order, and the log prior ratio."""

    def compute_deterministic_sites(self, values: Values) -> Values: ...

    def compute_log_terms(self, values: Values) -> tuple[Any, Values]:
        """Return the log prior density of the latent `values`, and the likelihood's terms."""

    def draw_prior(self, count: int, seed: int) -> Values:
        """Return draws of the latent and deterministic sites, from the library's own samplers."""


def refuse_site(name: str, reason: str) -> NestkitError:
    return NestkitError(f"The evidence cannot be computed with site {name!r}: {reason}")


IMPROPER = "its prior is improper, so ln Z is arbitrary. Give it a normalised prior."
DISCRETE = (
    "it is discrete and unobserved. Sum it out, for example with a mixture distribution, or "
    "compare one model for each of its values."
)


def _split_row(shapes: Shapes, row: Any) -> Values:
    return {name: values[0] for name, values in unpack(shapes, row[None]).items()}


def _join_row(parts: Iterable[Any]) -> Any:
    return jnp.concatenate([jnp.zeros(0), *map(jnp.ravel, parts)])


def _exclude_invalid(log_density: Any) -> Any:
    return jnp.where(log_density < np.inf, log_density, -np.inf)


def _mark_free(site: LatentSite) -> np.ndarray:
    """As many entries as the site has latent coordinates."""
    free = np.zeros(site.shape, bool)
    if len(site.latent_shape) == len(site.shape):
        free[tuple(map(slice, site.latent_shape))] = True
    else:  # a matrix that its lower triangle determines, with or without the diagonal
        has_diagonal = 2 * site.latent_shape[-1] > site.shape[-1] ** 2
        free[...] = np.tri(site.shape[-1], k=has_diagonal - 1, dtype=bool)
    return free


class Evaluation(NamedTuple):
    """`log_l` includes `log_ratio`, like `Points.log_l`, and `gradient` is its gradient in z."""

    theta: Any
    log_ratio: Any
    log_l: Any
    gradient: Any


class ProgramPrior:
    """The `Prior` of a program. `transform` follows it only up to the log prior ratio.

    Compiling takes longer than most runs, so `evaluate` is the one function that a run compiles.
    """

    periodic: tuple[int, ...] = ()

    def __init__(self, program: Program) -> None:
        self.program = program
        self.latent_shapes = {name: site.latent_shape for name, site in program.sites.items()}
        self.ndim = sum(map(math.prod, self.latent_shapes.values()))
        check_dimension_limit(self.ndim)
        self.shapes: Shapes = {}
        self.observation_shapes: Shapes = {}
        self._compute_log_l = jax.jit(self._trace_program)  # which keeps the trace
        trace_function(self._compute_log_l, "model", (self.ndim,))
        free = [
            _mark_free(program.sites[name]) if name in program.sites else np.zeros(shape, bool)
            for name, shape in self.shapes.items()
        ]
        self.free = np.concatenate([np.zeros(0, bool), *map(np.ravel, free)])
        self.discrete = np.zeros_like(self.free)
        self.evaluate = BatchedFunction(self.evaluate_row)
        self.compute_terms = BatchedFunction(lambda theta: self._compute_row_terms(theta)[1])
        self._log_density = BatchedFunction(lambda theta: self._compute_row_terms(theta)[0])
        self._complete = BatchedFunction(self._complete_row)

    def _trace_program(self, z: Any) -> tuple[Any, tuple[Any, Any]]:
        values, log_ratio = self.program.transform_sites(_split_row(self.latent_shapes, z))
        terms = self.program.compute_log_terms(values)[1]
        values |= self.program.compute_deterministic_sites(values)
        self.shapes = {name: jnp.shape(value) for name, value in values.items()}
        self.observation_shapes = {name: jnp.shape(value) for name, value in terms.items()}
        log_ratio = jnp.asarray(log_ratio, float)
        return log_ratio + sum(map(jnp.sum, terms.values())), (
            _join_row(values.values()),
            log_ratio,
        )

    def evaluate_row(self, z: Any) -> Evaluation:
        differentiate = jax.value_and_grad(self._compute_log_l, has_aux=True)
        (log_l, (theta, log_ratio)), gradient = differentiate(z)
        return Evaluation(theta, log_ratio, _exclude_invalid(log_l), gradient)

    def _compute_row_terms(self, theta: Any) -> tuple[Any, Any]:
        values = _split_row(self.shapes, theta)
        log_prior, terms = self.program.compute_log_terms(
            {k: values[k] for k in self.latent_shapes}
        )
        return _exclude_invalid(log_prior), _exclude_invalid(_join_row(terms.values()))

    def transform(self, z: np.ndarray) -> np.ndarray:
        return self.evaluate(z).theta

    def complete_theta(self, free: np.ndarray) -> np.ndarray:
        return self._complete(free)

    def _complete_row(self, free: Any) -> Any:
        values = _split_row(self.latent_shapes, free)
        for name, site in self.program.sites.items():
            if site.is_simplex:
                last = 1 - values[name].sum(-1, keepdims=True)
                values[name] = jnp.concatenate([values[name], last], -1)
            elif site.shape != site.latent_shape:
                raise NestkitError(
                    f"This needs the prior's density over the entries of site {name!r}, which are "
                    "constrained jointly. Use a method that works in the latent space."
                )
        return _join_row((values | self.program.compute_deterministic_sites(values)).values())

    def compute_log_density(self, theta: np.ndarray) -> np.ndarray:
        return self._log_density(theta)

    def build_batch_argument(self, theta: np.ndarray) -> dict[str, np.ndarray]:
        return unpack(self.shapes, theta.copy())

    def build_row_arguments(self, theta: np.ndarray) -> Sequence[Values]:
        return [_split_row(self.shapes, row) for row in theta.copy()]


class ProgramModel(Model):
    """What `from_numpyro` and `from_pymc` return.

    As in those libraries' samplers, a likelihood of NaN, such as an overflow far in the prior's
    tail, counts as zero. `observation_shapes` names the terms of the pointwise likelihood.
    """

    prior: ProgramPrior

    def __init__(self, program: Program) -> None:
        prior = ProgramPrior(program)
        if not prior.observation_shapes:
            raise NestkitError(
                "The model has no observed site, so its evidence is 1. Pass it the data."
            )
        pointwise = not program.has_factors
        super().__init__(self._call_likelihood, {}, vectorized=True, pointwise=pointwise)
        self.prior, self.gradient, self.observation_shapes = prior, "jax", prior.observation_shapes
        self.is_latent_prior_matched = all(site.is_matched for site in program.sites.values())
        self._kernels: dict[Any, Callable[..., Any]] = {}

    def _call_likelihood(self, values: Mapping[str, np.ndarray]) -> np.ndarray:
        terms = self.compute_pointwise_terms(
            np.hstack([np.reshape(x, (len(x), -1)) for x in values.values()])
        )
        return terms if self.pointwise else terms.sum(1)

    def compute_pointwise_terms(self, theta: np.ndarray) -> np.ndarray:
        return self.prior.compute_terms(theta)

    def as_program(self) -> ProgramModel:
        return self

    def evaluate_program(self, z: np.ndarray) -> Evaluation:
        return self.prior.evaluate(z)

    def compute_log_prior_ratio(self, z: np.ndarray) -> np.ndarray:
        log_ratio = self.evaluate_program(z).log_ratio
        return np.where(log_ratio < np.inf, log_ratio, -np.inf)

    def compute_gradient(self, z: np.ndarray) -> np.ndarray:
        return self.evaluate_program(z).gradient

    def compile_kernel(self, kernel: Callable[..., Any], constants: Any) -> Callable[..., Any]:
        """Compile `kernel(evaluate_gradient, loop, constants, ...)`, with the program inside it."""
        if kernel not in self._kernels:
            evaluate_gradient = jax.vmap(lambda z: self.prior.evaluate_row(z)[2:])
            self._kernels[kernel] = compile_function(
                partial(kernel, evaluate_gradient, jax.lax.fori_loop)
            )
        with jax.enable_x64(True):
            return partial(self._kernels[kernel], jax.device_put(constants))

    @property
    def is_on_accelerator(self) -> bool:
        return jax.default_backend() != "cpu"

    def draw_prior(self, n: int = 1000, *, seed: int | None = None) -> dict[str, np.ndarray]:
        n = check_count("The number of draws", n, 1)
        seed = int(np.random.default_rng(choose_seed(seed)).integers(2**31))
        with jax.enable_x64(True):
            values = self.prior.program.draw_prior(n, seed)
        return {name: np.array(values[name], float) for name in self.shapes}
