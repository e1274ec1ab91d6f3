"""Copies of a model with stretched or replaced priors."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from ..errors import NestkitError
from ..model import Model
from ..priors import IID
from ..priors.convert import convert_distribution, is_function
from ..priors.distribution import PointMass
from ..priors.stretching import can_stretch, stretch


def choose_parameters(
    models: Mapping[str, Model], parameters: Sequence[str] | None
) -> tuple[dict[str, list[str]], dict[str, list[str]]]:
    """Return, by model, the priors to stretch and the other priors that are not point masses."""
    classes = {name: _classify_priors(model) for name, model in models.items()}
    if parameters is None:
        for name, model in models.items():
            if model.ndim and not model.priors:
                raise NestkitError(
                    f"{name!r} has a prior transform, whose width cannot be changed for you. Use "
                    "named priors, or give the changed model as "
                    f"swaps={{label: {{{name!r}: model}}}}."
                )
        varied = {name: [key for key in own if own[key]] for name, own in classes.items()}
        if not any(varied.values()):
            raise NestkitError("No prior here has a width to change. Give parameters= or swaps=.")
    else:
        keys = list(dict.fromkeys([parameters] if isinstance(parameters, str) else parameters))
        for key in keys:
            if not any(key in models[name].priors or key in classes[name] for name in models):
                raise NestkitError(f"No model has a named prior for {key!r}.")
        varied = {
            name: [key for key in keys if key in classes[name] or not _is_fixed(model, key)]
            for name, model in models.items()
        }
        if not any(varied.values()):
            raise NestkitError(f"parameters={keys} has no width to change in any model.")
    return varied, {name: [k for k in classes[name] if k not in varied[name]] for name in models}


def stretch_model(model: Model, parameters: Sequence[str], factor: float) -> Model:
    priors: dict[str, Any] = {}
    for key in parameters:
        try:
            if hasattr(model, "stretch_prior"):
                priors |= model.stretch_prior(key, factor)
            else:
                priors[key] = stretch(model.priors[key], factor)
        except NestkitError as exception:
            raise NestkitError(f"{key!r}: {exception} Use swaps=.") from None
    return model.with_priors(priors) if priors else model


def swap_priors(models: Mapping[str, Model], changes: Mapping[str, Any]) -> dict[str, Model]:
    """Apply `changes`, which maps a parameter to a new prior or a model's name to a new model."""
    if not isinstance(changes, Mapping):
        raise NestkitError("swaps must be written {label: {parameter: prior}}.")
    swapped = dict(models)
    priors = {key: new for key, new in changes.items() if not isinstance(new, Model)}
    for key, new in changes.items():
        if isinstance(new, Model) and key in models:
            swapped[key] = new
        elif isinstance(new, Model) or not any(key in model.priors for model in models.values()):
            raise NestkitError(f"A swap names {key!r}, which is no model or named prior here.")
    for name, model in swapped.items():
        # A model that fixes the parameter is the null, and stays so.
        own_priors = {key: prior for key, prior in priors.items() if not _is_fixed(model, key)}
        swapped[name] = model.with_priors(own_priors) if own_priors else model
    if all(swapped[name] is model for name, model in models.items()):
        raise NestkitError(
            f"The swap of {list(changes)} changes nothing: fixed values are left as they are. To "
            "change one, swap the whole model, as {name: model.with_priors({...})}."
        )
    return swapped


def _is_fixed(model: Model, key: str) -> bool:
    return isinstance(model.priors.get(key, 0), Real | np.ndarray)


def _classify_priors(model: Model) -> dict[str, bool]:
    """Return whether each prior can be stretched, leaving out fixed and derived values."""
    priors = getattr(model, "get_sensitivity_priors", model.priors.copy)()
    draws = model.draw_prior(2, seed=0) if priors else {}
    stretchable = {}
    for key, prior in priors.items():
        is_self_stretching = hasattr(prior, "stretch")
        while isinstance(prior, IID) or is_function(prior):
            prior = prior.prior if isinstance(prior, IID) else prior(draws)
        if not isinstance(distribution := convert_distribution(prior, reused=False), PointMass):
            is_periodic = any(name.partition("[")[0] == key for name in model.periodic_names)
            stretchable[key] = is_self_stretching or (can_stretch(distribution) and not is_periodic)
    return stretchable
