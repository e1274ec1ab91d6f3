"""The blocks of a report. Their strings are plain text, which each format escapes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Heading:
    level: int
    text: str


@dataclass(frozen=True)
class Paragraph:
    text: str


@dataclass(frozen=True)
class Grid:
    """A table whose first row is the header. `alignments` are "left", the default, or "right"."""

    cells: Sequence[Sequence[str]]
    alignments: Sequence[str] = ()

    @property
    def right_aligned(self) -> list[bool]:
        return [side == "right" for side in self.alignments or ["left"] * len(self.cells[0])]


@dataclass(frozen=True)
class Figure:
    """`draw` returns a matplotlib figure. It is called only for a format that can embed one."""

    caption: str
    draw: Callable[[], Any]


type Block = Heading | Paragraph | Grid | Figure


def normalise_text(text: str) -> str:
    """Put `text` on one line, and write control characters as Python escapes."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in " ".join(text.split()))
