"""A likelihood with its prior, and their evaluation."""

from .model import Model

__all__ = ["Model"]
