"""Digests of data, which let a comparison detect results from different data sets.

A plug-in's `data_id` may end with labels for the elements of its vector parameters, such as the
predictor of each coefficient. They are part of the id so that every result and file carries them.
"""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

PREFIX, LABEL_SEPARATOR = "data:", " elements="
# From the most to the least specific. Each determines the later ones that both ids can have.
PARTS = ("table", "trials", "observed")


class ElementLabel(NamedTuple):
    """The digest of the data that an element of a parameter refers to, and the user's name."""

    digest: str
    name: str | None = None


def compute_digest(values: np.ndarray) -> str:
    """Return a digest of `values` that, like ln Z, ignores the order of the rows."""
    rows = np.asarray(values, float).reshape(len(values), -1) + 0.0  # -0.0 becomes 0.0
    return hashlib.sha256(rows[np.lexsort(rows.T)].tobytes()).hexdigest()[:16]


def compute_pair_digests(y: np.ndarray, columns: np.ndarray) -> list[str]:
    """Return a digest of the pairs (y, column) for each column, in any order of the rows.

    A sum of hashed pairs needs no sort, which would cost more than fitting the regression.
    """
    y_hashes = _mix_bits((y + 0.0).view(np.uint64))
    sums = (_mix_bits(y_hashes + (column + 0.0).view(np.uint64)).sum() for column in columns)
    return [f"{value:016x}" for value in sums]


def _mix_bits(bits: np.ndarray) -> np.ndarray:
    """The finaliser of SplitMix64 (Steele, Lea & Flood 2014)."""
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB
    return bits ^ bits >> 31


def fingerprint(**parts: np.ndarray) -> str:
    """Return a `data_id` with one digest for each of the given `PARTS`."""
    return PREFIX + ",".join(f"{name}={compute_digest(values)}" for name, values in parts.items())


def add_element_labels(data_id: str, labels: Mapping[str, Sequence[ElementLabel]]) -> str:
    return data_id + LABEL_SEPARATOR + json.dumps(labels)


def get_element_labels(data_id: str | None) -> dict[str, list[ElementLabel]]:
    """Return the labels in `data_id` by parameter name."""
    if data_id == remove_element_labels(data_id):
        return {}
    labels = json.loads(str(data_id).partition(LABEL_SEPARATOR)[2])
    return {name: [ElementLabel(*label) for label in labels[name]] for name in labels}


def remove_element_labels(data_id: str | None) -> str | None:
    digests = str(data_id).partition(LABEL_SEPARATOR)[0]
    return digests if _is_fingerprint(digests) else data_id


def known_to_differ(a: str | None, b: str | None) -> bool:
    """Return True if the most specific digest that both have differs, or user-defined ids do."""
    if a is None or b is None:
        return False
    first, second = _parse_digests(a), _parse_digests(b)
    shared_parts = [name for name in ("", *PARTS) if name in first and name in second]
    return any(first[name] != second[name] for name in shared_parts[:1])


def _is_fingerprint(text: str) -> bool:
    return bool(re.fullmatch(PREFIX + r"(\w+=[0-9a-f]{16},?)+", text))


def _parse_digests(data_id: str) -> dict[str, str]:
    text = str(remove_element_labels(data_id))
    return dict(re.findall(r"(\w+)=(\w+)", text)) if _is_fingerprint(text) else {"": text}
