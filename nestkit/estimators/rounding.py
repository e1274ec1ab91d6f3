"""Infer how a column of draws was rounded when it was saved."""

from typing import NamedTuple, Self

import numpy as np

MAX_DIGITS = 12  # with more, any float is within rounding error of a decimal
SAMPLE_SIZE = 64  # values that would all have to end in 0 for a digit to be missed


class Rounding(NamedTuple):
    """A number format: significant digits, decimal places and the float type."""

    digits: float
    decimals: float
    dtype: type[np.floating]

    @classmethod
    def infer(cls, values: np.ndarray) -> Self:
        magnitudes = np.unique(np.abs(values[values != 0])).astype(float)
        # The smallest values show the most decimal places, and the largest the most digits.
        stride = 1 + len(magnitudes) // SAMPLE_SIZE
        x = np.concatenate([magnitudes[:SAMPLE_SIZE], magnitudes[::-stride]])
        with np.errstate(all="ignore"):
            dtype = np.float32 if (x.astype(np.float32) == x).all() else np.float64
            counts = np.arange(MAX_DIGITS + 1)[:, None]
            formats = []
            for units in (10 ** (np.floor(np.log10(x)) + 1 - counts), 10.0**-counts):
                errors = np.abs(x - units * np.rint(x / units))
                is_exact = (errors <= 4 * np.finfo(dtype).eps * x).all(1)
                formats.append(float(is_exact.argmax()) if is_exact.any() else np.inf)
        return cls(formats[0], formats[1], dtype)

    def compute_resolution(self, values: np.ndarray) -> np.ndarray:
        """Return the spacing of representable values, on the side of each that is nearer to 0."""
        x = np.abs(values) * (1 - np.finfo(self.dtype).eps)
        with np.errstate(divide="ignore", under="ignore"):
            significant = 10 ** (np.floor(np.log10(x)) + 1 - self.digits)
        spacing = np.maximum(np.spacing(x.astype(self.dtype)), np.finfo(self.dtype).tiny)
        return np.maximum(np.maximum(significant, 10.0**-self.decimals), spacing)
