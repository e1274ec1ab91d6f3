"""What every estimator returns."""

import textwrap
from dataclasses import dataclass
from typing import Any, Literal, Self

Kind = Literal["exact", "estimate", "lower bound"]


class Diagnostic(str):
    """A warning's message, as a string that also has a stable `code` such as "heavy_tail"."""

    code: str

    def __new__(cls, code: str, message: str) -> Self:
        diagnostic = super().__new__(cls, message)
        diagnostic.code = code
        return diagnostic

    def __getnewargs__(self) -> tuple[str, str]:  # type: ignore[override]
        return self.code, self.message

    @property
    def message(self) -> str:
        return str(self)


def get_warning_code(warning: str) -> str:
    return warning.code if isinstance(warning, Diagnostic) else "other"


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Estimate:
    """A value of ln Z with its standard error.

    `warnings` says why the error cannot be trusted and what to do; with none, it is `reliable`.
    `data_id` is the model's, and lets a comparison notice results from different data.
    """

    log_z: float
    log_z_error: float
    method: str
    kind: Kind = "estimate"
    n_calls: int = 0
    warnings: tuple[str, ...] = ()
    data_id: str | None = None

    @property
    def reliable(self) -> bool:
        """Whether the stated error can be trusted."""
        return not self.warnings

    @property
    def warning_codes(self) -> tuple[str, ...]:
        """One stable code for each of `warnings`, for programs to branch on."""
        return tuple(map(get_warning_code, self.warnings))

    def _headline(self) -> str:
        sign = "≥" if self.kind == "lower bound" else "="
        verdict = "reliable" if self.reliable else "NOT RELIABLE"
        return (
            f"ln Z {sign} {self.log_z:.3f} ± {self.log_z_error:.3f}"
            f"  ({self.method}, {self.n_calls:,} calls, {verdict})"
        )

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._headline()}>"

    def __str__(self) -> str:
        notes = [textwrap.fill(f"Warning: {w}", 96, subsequent_indent="  ") for w in self.warnings]
        return "\n".join([self._headline(), *notes])

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        """A notebook shows the whole report, so that no warning stays out of sight."""
        printer.text(str(self) if len(printer.stack) < 2 else repr(self))  # not inside a list
