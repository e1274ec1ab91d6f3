"""Models from probabilistic programming libraries, which are imported only when used."""

from collections.abc import Callable
from typing import Any

from ..model import Model
from .exporting import import_optional


def from_numpyro(model: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Model:
    """Return the `Model` of a NumPyro function, called with `args` and `kwargs`.

    Latent and deterministic sites keep their names and shapes. Observed sites and factors are the
    likelihood. A site that is improper or discrete raises `NestkitError`.
    """
    import_optional("numpyro")
    from ..model.program import ProgramModel
    from .numpyro import NumPyroProgram

    return ProgramModel(NumPyroProgram(model, args, kwargs))


def from_pymc(model: Any) -> Model:
    """Return the `Model` of a `pymc.Model`, with the current values of its data.

    Free variables and deterministics keep their names and shapes. Observed variables and
    potentials are the likelihood. A variable that is improper or discrete raises `NestkitError`.
    """
    import_optional("pymc")
    import_optional("jax")
    from ..model.program import ProgramModel
    from .pymc import PyMCProgram

    return ProgramModel(PyMCProgram(model))
