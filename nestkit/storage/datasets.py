"""Arrays and JSON as datasets that carry a checksum."""

import json
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from .hdf5 import Group

MAX_COMPRESSION_RATIO = 1000  # a dataset larger than this multiple of its file is damaged


def write_array(group: Group, name: str, values: np.ndarray) -> None:
    values = np.asarray(values, values.dtype.newbyteorder("<"), order="C")
    group.create_dataset(name, data=values).attrs["crc32"] = zlib.crc32(values.data)


def read_array(group: Group, name: str) -> np.ndarray:
    dataset = group[name]
    max_bytes = MAX_COMPRESSION_RATIO * dataset.file.id.get_filesize()
    if dataset.dtype.hasobject or dataset.nbytes > max_bytes:
        raise ValueError(f"{dataset.name} has an impossible type or size.")
    values = dataset[...]
    if zlib.crc32(values.data) != dataset.attrs["crc32"]:
        raise ValueError(f"{dataset.name} does not match its checksum.")
    return values


def write_json(group: Group, name: str, value: Any) -> None:
    """Escaped to ASCII, so that any text survives."""
    write_array(group, name, np.array(json.dumps(value, default=_convert_for_json).encode()))


def read_json(group: Group, name: str) -> Any:
    return json.loads(read_array(group, name).item())


def _convert_for_json(value: Any) -> Any:
    """Return a JSON-serialisable form of a value that `json` does not support."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return dict(value) if isinstance(value, Mapping) else str(value)
