"""An estimate with its posterior."""

import os
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from ..errors import NestkitError
from ..numerics.points import Points
from ..numerics.weights import log_standard_normal, log_sum_exp
from .estimate import Estimate
from .posterior import Posterior
from .record import Record
from .table import Table

MAX_PRINTED_MODES = MAX_PRINTED_RANGES = 8


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Mode(Posterior):
    """One mode of the posterior: its evidence, its fraction of the total, and its draws."""

    log_z: float
    log_z_error: float
    fraction: float

    def __repr__(self) -> str:
        return f"<Mode ln Z = {self.log_z:.3f} ± {self.log_z_error:.3f}, {self.fraction:.1%}>"


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Run(Estimate, Posterior):
    """What `sample` returns.

    `latent`, `log_likelihoods` and `mode_labels` have one row per row of `samples`. `nested` is
    the classic estimate, and `record` holds the births and deaths that it comes from; both are
    None if the sampler has no nested stage. `failed_samples` has the parameters of the latest
    calls that failed under `on_error="exclude"`, or is None if none did.
    """

    latent: np.ndarray
    log_likelihoods: np.ndarray
    mode_labels: np.ndarray
    nested: Estimate | None = None
    record: Record | None = None
    seed: int | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    diagnostics: Mapping[str, float] = field(default_factory=dict)
    failed_samples: np.ndarray | None = None
    log_prior_ratios: np.ndarray | None = None

    @property
    def latent_log_likelihoods(self) -> np.ndarray:
        """`Points.log_l`: ln L plus any `Model.compute_log_prior_ratio`."""
        ratios = self.log_prior_ratios
        return self.log_likelihoods if ratios is None else self.log_likelihoods + ratios

    @property
    def n_failed_calls(self) -> int:
        """The likelihood calls that raised or returned NaN, and count as L = 0."""
        return int(self.diagnostics.get("failed_calls", 0))

    @property
    def information_gain(self) -> float:
        """The posterior's Kullback-Leibler divergence from the prior, in nats."""
        weights = self.weights
        rows = weights > 0
        return max(0.0, float(weights[rows] @ (self.log_likelihoods[rows] - self.log_z)))

    @property
    def explored_points(self) -> Points:
        """The nested record's points or, without a record, the posterior's; by increasing ln L."""
        if self.record:
            return self.record.points
        births = np.full(len(self.latent), -np.inf)
        return Points(self.latent, self.samples, self.latent_log_likelihoods, births).sorted()

    def drop_emulated_draws(self) -> Run:
        """Return the run with only the rows whose ln L comes from a true call.

        A surrogate run holds those at zero weight. Here they are weighted by their density.
        """
        if "emulator_error" not in self.diagnostics:
            return self
        rows = np.isneginf(self.log_weights)
        names = ("samples", "latent", "log_likelihoods", "mode_labels")
        arrays: dict[str, Any] = {name: getattr(self, name)[rows] for name in names}
        if self.log_prior_ratios is not None:
            arrays["log_prior_ratios"] = self.log_prior_ratios[rows]
        log_densities = self.latent_log_likelihoods[rows] + log_standard_normal(arrays["latent"])
        log_weights = log_densities - log_sum_exp(log_densities)
        return replace(self, **arrays, log_weights=log_weights, diagnostics={})

    def get_nested_stage(self) -> tuple[Estimate, Record]:
        """Return `nested` and `record`, or raise if the run has none."""
        if self.nested is None or self.record is None:
            raise NestkitError(
                f"This needs a nested-sampling record, and this {self.method} run has none. "
                'Sample with method="slice" to get one.'
            )
        return self.nested, self.record

    @cached_property
    def modes(self) -> tuple[Mode, ...]:
        """The modes, by decreasing evidence."""
        weights = self.weights
        fractions = np.bincount(self.mode_labels, weights)
        modes = []
        for label in np.argsort(-fractions)[: np.count_nonzero(fractions)]:
            inside, fraction = self.mode_labels == label, float(fractions[label])
            fraction_error = np.linalg.norm(weights * (inside - fraction)) / fraction
            modes.append(
                Mode(
                    shapes=self.shapes,
                    samples=self.samples[inside],
                    log_weights=self.log_weights[inside] - np.log(fraction),
                    log_z=self.log_z + float(np.log(fraction)),
                    log_z_error=float(np.hypot(self.log_z_error, fraction_error)),
                    fraction=fraction,
                )
            )
        return tuple(modes)

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the whole run to an HDF5 file, which `nk.load` opens without the model."""
        from ..storage import save

        save(self, path, overwrite=overwrite)

    def _summary_footer(self) -> list[str]:
        return [*super()._summary_footer(), f"Information gain {self.information_gain:.2f} nats"]

    def __str__(self) -> str:
        parts = [
            Estimate.__str__(self),
            self._format_shortfall(),
            self._format_limits(),
            self._format_failures(),
            str(self.summary()),
            self._format_modes(),
        ]
        return "\n\n".join(part for part in parts if part)

    def _format_shortfall(self) -> str:
        target = self.options.get("target_error", np.inf)
        if not self.reliable or self.log_z_error <= 1.1 * target:
            return ""
        return (
            f"The target of ±{target:g} was out of reach within the cost limit; the "
            "stated error is valid."
        )

    def _format_limits(self) -> str:
        sentences, diagnostics = [], self.diagnostics
        if "surrogate_calls" in diagnostics:
            sentences.append(
                f"The emulator was abandoned after {diagnostics['surrogate_calls']:,} calls."
            )
        if "emulator_error" in diagnostics:
            sentences.append(
                "The posterior draws come from an emulator of ln L, whose error is about "
                f"{diagnostics['emulator_error']:.1g}; fresh true calls correct ln Z for it."
            )
        if "smallest_peak" in diagnostics:
            basin = diagnostics["smallest_peak"]
            sentences.append(
                "A separate mode whose basin covers less than about "
                f"{basin:{'.0%' if basin > 0.02 else '.0e'}} of the prior could have been missed; "
                "pass any that you know of as hints=."
            )
        return textwrap.fill(" ".join(sentences), 96)

    def _format_failures(self) -> str:
        if self.failed_samples is None:
            return ""
        ranges = zip(self.names, self.failed_samples.min(0), self.failed_samples.max(0))
        parts = [f"{name} from {low:.4g} to {high:.4g}" for name, low, high in ranges]
        return textwrap.fill(
            f"{self.n_failed_calls:,} calls failed and count as L = 0, at "
            f"{', '.join(parts[:MAX_PRINTED_RANGES])}. See run.failed_samples.",
            96,
        )

    def _format_modes(self) -> str:
        if len(self.modes) < 2:
            return ""
        rows = {
            str(i): {
                "fraction": f"{m.fraction:.1%}",
                "ln Z": f"{m.log_z:.3f} ± {m.log_z_error:.3f}",
            }
            for i, m in enumerate(self.modes[:MAX_PRINTED_MODES])
        }
        hidden = len(self.modes) - MAX_PRINTED_MODES
        listed = sum(mode.fraction for mode in self.modes[:MAX_PRINTED_MODES])
        footer = f"These hold {listed:.1%} of the evidence; run.modes lists {hidden:,} more."
        return str(Table(rows, "mode", [footer] if hidden > 0 else []))


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class UnfinishedRun(Run):
    """A run that was stopped early. `save` writes a checkpoint, which `sample(path=)` resumes."""

    snapshot: object  # a tree of dataclasses that only the runtime interprets
