"""Figure and axes creation, and labels that render users' names literally."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

from ..errors import NestkitError

LITERAL_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}  # "$" starts no formula
GREY, WARNING_COLOUR = "0.45", "#c0392b"


def create_figure(width: float, height: float, layout: str = "constrained") -> Any:
    import matplotlib.pyplot as plt

    return plt.figure(figsize=(width, height), layout=layout)


def prepare_axes(ax: Any, height: float = 3.8) -> Any:
    """Return `ax` without its top and right spines, or new axes if `ax` is None."""
    if ax is None:
        ax = create_figure(6.4, height).subplots()
    elif not hasattr(ax, "plot"):
        raise NestkitError(f"ax must be one matplotlib Axes, not {ax!r:.60}.")
    ax.spines[["top", "right"]].set_visible(False)
    for axis in (ax.xaxis, ax.yaxis):
        # This formats the offset of the ticks, which matplotlib would round to ten digits.
        if hasattr(formatter := axis.get_major_formatter(), "get_useOffset"):
            formatter.format_data = lambda value: f"{value:.15g}".replace("-", "−")
    return ax


def check_type[T](value: Any, expected_type: type[T], description: str) -> T:
    if not isinstance(value, expected_type):
        raise NestkitError(f"This plot needs {description}, not {type(value).__name__}.")
    return value


def wrap_label(name: Any, width: int) -> str:
    return textwrap.fill(str(name), width, max_lines=max(3, 72 // width), placeholder="…")


def add_legend(owner: Any, entries: Sequence[tuple[Any, str]], **options: Any) -> None:
    """Add a legend of (handle, label) `entries` to a figure or axes."""
    handles, labels = zip(*entries)
    legend = owner.legend(handles, ["-"] * len(labels), frameon=False, fontsize="small", **options)
    # Set afterwards, because matplotlib omits a label that starts with "_".
    for text, label in zip(legend.get_texts(), labels):
        text.set(text=wrap_label(label, 40), **LITERAL_TEXT)


def set_row_labels(ax: Any, annotations: Mapping[str, str]) -> None:
    """Label one row per key from the top down, with its value in the right margin."""
    labels = [wrap_label(name, 24) for name in annotations]
    ax.set_yticks(range(len(labels)), labels, **LITERAL_TEXT)
    ax.set_ylim(len(labels) - 0.4, -0.6)
    ax.tick_params("y", length=0)
    style = {"xycoords": ax.get_yaxis_transform(), "textcoords": "offset points", "va": "center"}
    for row, text in enumerate(annotations.values()):
        ax.annotate(text, (1, row), (8, 0), fontsize="small", **style, **LITERAL_TEXT)
