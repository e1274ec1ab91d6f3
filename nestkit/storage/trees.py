"""Any tree of dataclasses, tuples, arrays and scalars, as one JSON text and one pool of bytes.

The arrays share a dataset because a run's state holds thousands of small ones.
"""

import zlib
from dataclasses import fields, is_dataclass
from itertools import groupby
from typing import Any, get_args, get_type_hints

import numpy as np
from numpy.lib.array_utils import byte_bounds

from ..results.estimate import Diagnostic
from .datasets import read_array, read_json, write_json
from .hdf5 import Group

BYTES_PER_WRITE = 2**22
ALIGNMENT = 16


class SchemaMismatch(Exception):
    """The tree was written from dataclasses with other fields."""


def write_tree(group: Group, root: Any) -> None:
    pool: list[tuple[int, np.ndarray]] = []
    size, schema = 0, {}

    def encode(value: Any) -> Any:
        nonlocal size
        if isinstance(value, np.ndarray):
            offset, size = size, size + value.nbytes + -value.nbytes % ALIGNMENT
            pool.append((offset, value))
            return {"array": [value.dtype.str, value.shape, offset, *_describe_strides(value)]}
        if isinstance(value, Diagnostic):
            return {"diagnostic": [value.code, value.message]}
        if is_dataclass(value):
            schema[type(value).__name__] = _get_field_names(value)
            return {type(value).__name__: [encode(getattr(value, f.name)) for f in fields(value)]}
        if isinstance(value, tuple):
            return [encode(item) for item in value]
        if isinstance(value, np.generic):
            return {"scalar": [value.dtype.str, value.item()]}
        if value is None or isinstance(value, int | float | str):
            return value
        raise TypeError(f"A {type(value).__name__} is not plain data.")

    write_json(group, "tree", {"classes": schema, "root": encode(root)})
    dataset, checksum = group.create_dataset("arrays", (size,), np.uint8), 0
    for _, members in groupby(pool, lambda entry: entry[0] // BYTES_PER_WRITE):
        offsets, arrays = zip(*members)
        block = b"".join(a.tobytes() + bytes(-a.nbytes % ALIGNMENT) for a in arrays)
        dataset[offsets[0] : offsets[0] + len(block)] = np.frombuffer(block, np.uint8)
        checksum = zlib.crc32(block, checksum)
    dataset.attrs["crc32"] = checksum


def read_tree(group: Group, *root_types: type) -> Any:
    """Read a tree. Only `root_types` and the classes in their type hints are instantiated."""
    tree, classes = read_json(group, "tree"), _collect_dataclasses(root_types)
    for name, field_names in tree["classes"].items():
        if name not in classes or field_names != _get_field_names(classes[name]):
            raise SchemaMismatch
    pool = read_array(group, "arrays")

    def decode(value: Any) -> Any:
        if isinstance(value, list):
            return tuple(map(decode, value))
        if not isinstance(value, dict):
            return value
        [(name, parts)] = value.items()
        if name == "array":
            return _restore_array(pool, *parts)
        if name == "diagnostic":
            return Diagnostic(*parts)
        if name == "scalar":
            return np.dtype(parts[0]).type(parts[1])
        return classes[name](**{f.name: decode(p) for f, p in zip(fields(classes[name]), parts)})

    return decode(tree["root"])


def _describe_strides(values: np.ndarray) -> list[Any]:
    """Sums and BLAS round differently for other strides, so an exact resume must keep them."""
    if values.flags.c_contiguous:
        return []
    low, high = byte_bounds(values)
    return [values.strides, values.ctypes.data - low, high - low]


def _restore_array(
    pool: np.ndarray, dtype: str, shape: list[int], offset: int, *layout: Any
) -> Any:
    if np.dtype(dtype).hasobject:
        raise ValueError("An array holds objects.")
    values: np.ndarray = np.ndarray(shape, dtype, pool, offset)
    if not layout:
        return values
    strides, start, span = layout
    strided: np.ndarray = np.ndarray(shape, dtype, np.zeros(span, np.uint8), start, strides)
    strided[...] = values
    return strided


def _collect_dataclasses(root_types: tuple[Any, ...]) -> dict[str, Any]:
    """The dataclasses that the type hints of `root_types` lead to, by name."""
    found, pending_hints = {}, list(root_types)
    while pending_hints:
        hint = pending_hints.pop()
        pending_hints.extend(get_args(hint))
        if isinstance(hint, type) and is_dataclass(hint) and hint.__name__ not in found:
            found[hint.__name__] = hint
            pending_hints.extend(get_type_hints(hint).values())
    return found


def _get_field_names(dataclass: Any) -> list[str]:
    return [field.name for field in fields(dataclass)]
