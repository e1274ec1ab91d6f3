"""Numbers in a table's cells, with a decimal point or comma and any thousands separator."""

import math
import re
from collections.abc import Iterable

OTHER_MARK = {".": ",", ",": "."}
NUMBER_FORMATS = {
    mark: re.compile(
        rf"[+-]?([1-9]\d{{0,2}}([{other}'’ ])\d{{3}}(\2\d{{3}})*|\d+|(?=[{mark}]\d))"
        rf"([{mark}]\d*)?([eE][+-]?\d+)?"
    )
    for mark, other in OTHER_MARK.items()
}
AMBIGUOUS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")  # 1.234 is 1234 in half of the world
SEPARATORS = str.maketrans("", "", "'’ ")


def is_number(cell: str) -> bool:
    return any(pattern.fullmatch(cell) for pattern in NUMBER_FORMATS.values())


def infer_decimal_mark(cells: Iterable[str]) -> str | None:
    """Return the decimal mark of the first number that is valid with only one of them."""
    for cell in cells:
        if ("." in cell or "," in cell) and not AMBIGUOUS.fullmatch(cell):
            for mark, pattern in NUMBER_FORMATS.items():
                if pattern.fullmatch(cell):
                    return mark
    return None


def parse_number(cell: str, decimal_mark: str | None) -> float:
    """Raise a ValueError that names the cause. `decimal_mark` decides numbers such as 1.234."""
    if not cell:
        raise ValueError("the value is missing")
    if not decimal_mark and AMBIGUOUS.fullmatch(cell):
        raise ValueError(f"{cell!r} could be thousands or decimals. Give the mark as --decimal")
    first_mark = decimal_mark or "."
    for mark in (first_mark, OTHER_MARK[first_mark]):
        if NUMBER_FORMATS[mark].fullmatch(cell):
            digits = cell.replace(OTHER_MARK[mark], "").replace(mark, ".")
            value = float(digits.translate(SEPARATORS))
            if math.isfinite(value):
                return value
    raise ValueError(f"{cell!r:.60} is not a finite number")
