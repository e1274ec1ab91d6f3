"""Number formats for tables and labels."""

import math
from typing import SupportsFloat

MIN_DIGITS = 6
WIDTH_DIGITS = 3  # resolve a value to about 1% of its width or better
MAX_FIXED_POINT = 1e15  # above this, a float has no decimals to show


class Decimals(float):
    """A table cell with three decimals at any magnitude, as only differences in ln Z matter."""


def format_number(value: float, width: float = math.inf) -> str:
    """Format `value` with six significant digits, or as many as resolve the uncertainty `width`."""
    if isinstance(value, Decimals) and abs(value) < MAX_FIXED_POINT:
        return f"{value:z.3f}"
    digit_count = MIN_DIGITS
    if width == 0:
        digit_count = 15  # every digit that the user can have typed
    elif width < abs(value) < math.inf:
        magnitude = math.floor(math.log10(abs(value))) - math.floor(math.log10(width))
        digit_count = min(max(magnitude + WIDTH_DIGITS, MIN_DIGITS), 17)
    return f"{value:.{digit_count}g}"


def format_two_digits(value: SupportsFloat) -> float:
    return float(f"{float(value):.2g}")


def format_exponential(log_value: float) -> str:
    """Format exp(`log_value`) to four significant digits, also outside the range of a float."""
    if abs(log_value) < 700 or math.isinf(log_value):
        return f"{math.exp(log_value):.4g}"
    exponent, remainder = divmod(log_value / math.log(10), 1)
    mantissa, carry = f"{10**remainder:.3e}".split("e")
    return f"{float(mantissa):g}e{exponent + int(carry):+.0f}"
