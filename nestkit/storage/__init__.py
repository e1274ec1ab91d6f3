"""Results and checkpoints in HDF5. The layout is in docs/file-format.md."""

from .results import load, save

__all__ = ["load", "save"]
