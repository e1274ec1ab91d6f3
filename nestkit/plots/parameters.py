"""The parameters of a posterior plot, each with a range, a scale, ticks and binned draws."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..errors import NestkitError
from ..inputs.data import convert_numbers
from ..inputs.shapes import get_column_names
from ..numerics.weights import resample
from ..results.posterior import Posterior, compute_quantiles
from .canvas import check_type

BIN_COUNT = 128
RANGE_QUANTILES = [0.005, 0.5, 0.995]
MIN_MODE_WEIGHT = 0.002  # the range includes every mode with more posterior weight
MIN_RELATIVE_WEIGHT = 1e-7  # lighter draws are invisible, and would only widen the range
SCATTER_DRAW_COUNT = 2000  # equal-weight draws, of which those outside the contours are shown
LOG_AXIS_RATIO = 50  # of the upper quantile to the median: most draws would share one linear bin
MAX_TICK_DIGITS = 4  # further leading digits move from the ticks to the axis label
MAX_VALUE = 1e300  # so that axis margins do not overflow


class WeightedDraws:
    """The draws of one result that have a visible weight."""

    def __init__(self, label: str, result: Any) -> None:
        result = check_type(result, Posterior, "a run or another result with draws")
        weights = result.weights
        kept = weights > MIN_RELATIVE_WEIGHT * weights.max()
        self.label, self.shapes, self.weights = label, result.shapes, weights[kept]
        self.columns = dict(zip(result.names, np.ascontiguousarray(result.samples[kept].T)))
        if not getattr(result, "reliable", True):
            self.label = f"{label} (NOT RELIABLE)".lstrip()
        self.squared_weight_sum = float(self.weights @ self.weights)
        labels = getattr(result, "mode_labels", np.zeros(len(kept), int))[kept]
        modes = np.flatnonzero(np.bincount(labels, self.weights) > MIN_MODE_WEIGHT)
        self.mode_masks = [labels == mode for mode in modes] if len(modes) > 1 else []

    @cached_property
    def scatter_rows(self) -> np.ndarray:
        return np.unique(resample(self.weights, SCATTER_DRAW_COUNT, np.random.default_rng(0)))

    def compute_range(self, values: np.ndarray) -> tuple[float, float]:
        """Return a range that has nearly all the weight of the posterior and of each mode."""
        quantiles = [
            compute_quantiles(values[rows], self.weights[rows], RANGE_QUANTILES)
            for rows in (slice(None), *self.mode_masks)
        ]
        margin = 0.15 * np.ptp(quantiles) or np.inf
        low, high = np.min(quantiles) - margin, np.max(quantiles) + margin
        return max(low, values.min()), min(high, values.max())


class BinnedDraws:
    """One parameter of one result on its own grid. Draws outside the grid have the bin -1."""

    def __init__(self, draws: WeightedDraws, name: str, is_log: bool) -> None:
        self.draws, values = draws, np.clip(draws.columns[name], -MAX_VALUE, MAX_VALUE)
        self.is_fixed = values.min() == values.max()
        is_integer = (values == values.round()).all()
        self.is_discrete = is_integer and not is_log and 0 < np.ptp(values) < BIN_COUNT
        if is_log:
            values = np.log10(values)
        elif self.is_discrete:  # jitter, so that each integer is drawn as a bar of unit width
            values = values + np.random.default_rng(0).uniform(-0.5, 0.5, len(values))
        low, high = self.bounds = draws.compute_range(values)
        positions = (np.clip(values, low, high) - low) / (high - low or 1)
        bins = np.minimum(positions * BIN_COUNT, BIN_COUNT - 1).astype(int)
        self.bins = np.where((low <= values) & (values <= high), bins, -1)
        centres = low + (high - low) * (np.arange(BIN_COUNT) + 0.5) / BIN_COUNT
        self.values, self.centres = (10**values, 10**centres) if is_log else (values, centres)


@dataclass(frozen=True)
class Parameter:
    """One parameter's axis, and its draws by the index of each result that has it."""

    name: str
    is_log: bool
    limits: tuple[float, float]
    truth: float | None
    binned: Mapping[int, BinnedDraws]

    @cached_property
    def ticks(self) -> tuple[np.ndarray, list[str], str]:
        """The tick positions and labels, and a line for the axis label that gives any offset."""
        from matplotlib.ticker import MaxNLocator

        low, high = np.log10(self.limits) if self.is_log else self.limits
        exponent = 0 if self.is_log else int(np.floor(np.log10(high - low)))
        unit, offset, offset_text = 10.0**exponent, 0.0, ""
        if abs(low) > 10**MAX_TICK_DIGITS * unit:
            offset = round(float(low), -exponent - 1)
            offset_text = f"\n{'−' if offset > 0 else '+'} {abs(offset)}".removesuffix(".0")
        locator = MaxNLocator(4, integer=self.is_log, steps=[1, 2, 2.5, 5, 10], min_n_ticks=2)
        values = np.asarray(locator.tick_values((low - offset) / unit, (high - offset) / unit))
        values = values.round(6) * unit + 0.0
        values = values[(values + offset >= low) & (values + offset <= high)]
        if self.is_log:
            return 10**values, [f"{10**value:g}" for value in values], ""
        return values + offset, [f"{value:.7g}" for value in values], offset_text


def read_parameters(
    results: Any, requested: Any, truths: Any, max_count: int, advice: str
) -> tuple[list[WeightedDraws], list[Parameter]]:
    """Return each result's draws and the `requested` parameters, by default all that vary."""
    results = results if isinstance(results, Mapping) and results else {"": results}
    draw_sets = [WeightedDraws(str(label), result) for label, result in results.items()]
    elements: dict[str, list[str]] = {}
    for draws in draw_sets:
        elements |= {name: [name] for name in draws.columns}
        for name, shape in draws.shapes.items():
            elements[name] = max(elements.get(name, []), get_column_names({name: shape}), key=len)

    def get_elements(key: Any) -> list[str]:
        if not isinstance(key, str) or key not in elements:
            raise NestkitError(f"{key!r} is not among the parameters {list(elements)!r:.300}.")
        return elements[key]

    if requested is None:
        names = [k for draws in draw_sets for k, x in draws.columns.items() if x.min() < x.max()]
    else:
        keys = [requested] if isinstance(requested, str) else requested
        names = [name for key in keys for name in get_elements(key)]
    if not (names := list(dict.fromkeys(names))):
        raise NestkitError("There is no parameter that varies, and so nothing to draw.")
    if len(names) > max_count:
        raise NestkitError(
            f"This plot holds at most {max_count} parameters, not {len(names)}. {advice}"
        )
    if not isinstance(truths, Mapping | None):
        raise NestkitError(f"truths must be a dict of values by name, not {truths!r:.60}.")
    true_values: dict[str, float] = {}
    for key, values in (truths or {}).items():
        if np.size(values) != (size := len(get_elements(key))):
            raise NestkitError(f"truths has {np.size(values)} values for {key!r}, not {size}.")
        true_values |= zip(get_elements(key), np.ravel(values).tolist())
    return draw_sets, [_build_parameter(name, draw_sets, true_values.get(name)) for name in names]


def _build_parameter(name: str, draw_sets: Sequence[WeightedDraws], truth: Any) -> Parameter:
    owners = {index: draws for index, draws in enumerate(draw_sets) if name in draws.columns}
    if any(np.isnan(draws.columns[name]).any() for draws in owners.values()):
        raise NestkitError(f"Some draws of {name!r} are NaN. Leave it out with parameters=.")
    is_missing = truth is None or (isinstance(truth, float) and not np.isfinite(truth))
    truth = None if is_missing else float(convert_numbers(f"truths[{name!r}]", truth)[0])
    is_log = (truth is None or truth > 0) and _spans_decades(name, list(owners.values()))
    binned = {index: BinnedDraws(draws, name, is_log) for index, draws in owners.items()}
    bounds = [bound for draws in binned.values() for bound in draws.bounds]
    if truth is not None:
        bounds.append(np.log10(truth) if is_log else truth)
    low, high = min(bounds), max(bounds)
    margin = 0.04 * (high - low) or 0.1 * abs(low) or 1
    low, high = low - margin, high + margin
    return Parameter(name, is_log, (10**low, 10**high) if is_log else (low, high), truth, binned)


def _spans_decades(name: str, draw_sets: Sequence[WeightedDraws]) -> bool:
    columns = [(draws.columns[name], draws.weights) for draws in draw_sets]
    if not all(values.min() > 0 and values.max() < MAX_VALUE for values, _ in columns):
        return False
    quantiles = (compute_quantiles(*column, RANGE_QUANTILES) for column in columns)
    return any(upper > LOG_AXIS_RATIO * median for _, median, upper in quantiles)
