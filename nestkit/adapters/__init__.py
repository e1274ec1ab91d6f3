"""Results in the forms of other libraries, each of which is imported only when it is used."""

from .anesthetic import to_anesthetic, write_anesthetic
from .arviz import to_arviz, write_arviz
from .getdist import to_getdist, write_getdist
from .programs import from_numpyro, from_pymc
from .tables import to_csv, to_pandas

__all__ = [
    "from_numpyro",
    "from_pymc",
    "to_anesthetic",
    "to_arviz",
    "to_csv",
    "to_getdist",
    "to_pandas",
    "write_anesthetic",
    "write_arviz",
    "write_getdist",
]
