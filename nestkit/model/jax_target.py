"""Functions of one point, compiled by JAX for batches of one fixed size, in float64."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..errors import NestkitError
from ..priors.base import Prior

BATCH_SIZE = 128  # every further shape would be compiled separately
# On a CPU these shorten compilation by a third or more, and the code ran no slower.
COMPILER_OPTIONS = {"xla_backend_optimization_level": 1, "xla_llvm_disable_expensive_passes": True}


def compile_function(function: Callable[..., Any]) -> Callable[..., Any]:
    """`jax.jit` in float64, whatever the process's own setting."""
    options = COMPILER_OPTIONS if jax.default_backend() == "cpu" else None
    compiled = jax.jit(function, compiler_options=options)

    def call_compiled(*arguments: Any) -> Any:
        with jax.enable_x64(True):
            return compiled(*arguments)

    return call_compiled


class BatchedFunction:
    """Applies a traceable function to each row of an array. The result may be any pytree."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self.function = function

    def __reduce__(self) -> tuple[Any, ...]:
        return BatchedFunction, (self.function,)  # a worker compiles its own copy

    @cached_property
    def _compiled(self) -> Callable[[np.ndarray], Any]:
        return compile_function(jax.vmap(self.function))

    def __call__(self, rows: np.ndarray) -> Any:
        if (count := len(rows)) == BATCH_SIZE:
            return jax.tree.map(np.array, self._compiled(rows))
        padded = np.resize(rows, (count + -count % BATCH_SIZE or BATCH_SIZE, rows.shape[1]))
        parts = [self._compiled(chunk) for chunk in np.split(padded, len(padded) // BATCH_SIZE)]
        return jax.tree.map(lambda *arrays: np.concatenate(arrays)[:count], *parts)


def discard_float32_traces() -> None:
    """JAX reuses its float32 copy of a NumPy array, even in float64, while a trace holds it.

    The user's own NUTS run of a model leaves such copies of the data.
    """
    if jax.dtypes.canonicalize_dtype(float) == np.float32:
        jax.clear_caches()


def trace_function(function: Callable[..., Any], role: str, *shapes: tuple[int, ...]) -> Any:
    """Return the shapes of the result without compiling, or say why JAX cannot trace it."""
    try:
        with jax.enable_x64(True):
            return jax.eval_shape(function, *(jax.ShapeDtypeStruct(s, float) for s in shapes))
    except NestkitError:
        raise
    except Exception as exception:
        raise NestkitError(
            f"JAX cannot trace the {role}: {type(exception).__name__}: {exception}"
        ) from exception


class TracedLikelihood:
    """The log-likelihood of `Model(gradient="jax")` and its gradient, for rows of theta."""

    def __init__(self, function: Callable[[Any], Any], prior: Prior, vectorized: bool) -> None:
        def compute_terms(theta: Any) -> Any:
            batch = prior.build_batch_argument(theta[None])
            if vectorized:
                return jnp.asarray(function(batch), float)[0]
            return jnp.asarray(function(jax.tree.map(lambda values: values[0], batch)), float)

        discard_float32_traces()
        trace_function(compute_terms, 'log-likelihood, as gradient="jax" asks', prior.free.shape)
        self.compute_terms = BatchedFunction(compute_terms)
        self.compute_gradient = BatchedFunction(jax.grad(lambda theta: compute_terms(theta).sum()))
