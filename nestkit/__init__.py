"""Precise, self-checking Bayesian evidence and model choice."""

import lazy_loader

# The public names are in `__init__.pyi`. Each is imported on first use, so `--help` loads no numpy.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
