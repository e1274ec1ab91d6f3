"""The result of an information criterion."""

from dataclasses import dataclass

import numpy as np

from ..errors import NestkitError
from ..model import Model


@dataclass(frozen=True, eq=False, repr=False)
class Criterion:
    """`value` is on the scale of -2 ln L, and lower is better.

    `parameters` is the number of parameters, counted or effective. WAIC and LOO have each
    observation's contribution to the value in `pointwise`, and LOO has its `pareto_k`.
    """

    name: str
    value: float
    parameters: float
    warnings: tuple[str, ...] = ()
    pointwise: np.ndarray | None = None
    pareto_k: np.ndarray | None = None

    @property
    def reliable(self) -> bool:
        return not self.warnings

    @property
    def elpd(self) -> float:
        """The value on the scale of ln predictive density, where higher is better."""
        return -self.value / 2

    @property
    def error(self) -> float | None:
        """The standard error of `value` over data sets, from the scatter of `pointwise`."""
        if self.pointwise is None:
            return None
        return float(self.pointwise.std() * np.sqrt(len(self.pointwise)))

    def __float__(self) -> float:
        return self.value

    def __repr__(self) -> str:
        error = "" if self.error is None else f" ± {self.error:.2f}"
        return "\n".join(
            [
                f"{self.name} = {self.value:.2f}{error}  "
                f"({self.parameters:.3g} parameters; lower is better)",
                *(f"Warning: {warning}" for warning in self.warnings),
            ]
        )


def check_pointwise(model: Model, name: str) -> None:
    if not model.pointwise:
        raise NestkitError(
            f"{name} needs each observation's ln likelihood. Return them on the last axis, "
            "unsummed, and pass Model(..., pointwise=True)."
        )
