"""The samplers, and the values of `method=` that select them."""

from pkgutil import resolve_name
from typing import Any

from ..errors import NestkitError
from ..model import Model
from .kernels.protocol import KERNELS
from .protocol import Sampler

MIN_ANNEALED_DIMENSIONS = 7  # below it the nested sampler is as quick, and searches for small modes

# Name: (class, imported on first use; values of `method=`).
SAMPLERS = {
    "annealed": ("nestkit.sampler.annealed.sampler:AnnealedSampler", ("annealed",)),
    "nested": ("nestkit.sampler.nested_sampler:NestedSampler", ("rejection", *KERNELS)),
    "surrogate": ("nestkit.sampler.surrogate.sampler:SurrogateSampler", ("surrogate",)),
}


def load_sampler(name: str) -> Sampler[Any]:
    return resolve_name(SAMPLERS[name][0])()


def choose_sampler(method: Any, model: Model) -> str:
    """Return the name of the sampler that runs `model` under `method`."""
    names = {value: name for name, (_, methods) in SAMPLERS.items() for value in methods}
    if not isinstance(method, str) or method not in ("auto", *names):
        raise NestkitError(f"method must be one of auto, {', '.join(names)}; got {method!r}.")
    if not model.ndim:
        return "nested"
    name = _choose_automatically(model) if method == "auto" else names[method]
    if model.ndim > (limit := load_sampler(name).max_dimensions):
        raise NestkitError(
            f"The model has {model.ndim:,} free parameters and the {name} sampler supports at most "
            f"{limit:,}. Integrate some of them out, or choose another method."
        )
    return name


def _choose_automatically(model: Model) -> str:
    if model.gradient is None or model.noisy or model.on_error == "exclude" or model.discrete.any():
        return "nested"
    # The nested sampler assumes that the prior is close to standard normal in the latent space.
    is_small = model.ndim < MIN_ANNEALED_DIMENSIONS and model.is_latent_prior_matched
    return "nested" if is_small else "annealed"
