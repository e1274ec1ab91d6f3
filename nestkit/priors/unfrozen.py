"""Calls a dependent prior without the cost of freezing a SciPy distribution.

`stats.norm(p["mu"], 1)` builds a new family object and its docstring, which takes longer than a
batch of a cheap likelihood. So we call a copy of the user's function in which the names that lead
to SciPy's families lead to proxies that only record their arguments. Neither SciPy nor the user's
function is changed, and `Entry` checks that the copy and the original agree.
"""

import dis
from collections.abc import Callable, Iterator
from functools import lru_cache
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import scipy


def is_family(value: Any) -> bool:
    return isinstance(value, scipy.stats.rv_continuous | scipy.stats.rv_discrete)


class Unfrozen:
    """The arguments of a frozen distribution. It freezes if asked for any other attribute."""

    def __init__(self, dist: Any, args: tuple[Any, ...], kwds: dict[str, Any]) -> None:
        self.dist, self.args, self.kwds = dist, args, kwds

    def __getattr__(self, name: str) -> Any:
        return getattr(self.dist(*self.args, **self.kwds), name)


class FamilyProxy:
    """A proxy for `scipy`, `scipy.stats` or one family."""

    def __init__(self, target: Any) -> None:
        self.__target = target

    def __getattr__(self, name: str) -> Any:
        attribute = getattr(self.__target, name)
        return FamilyProxy(attribute) if _leads_to_families(attribute) else attribute

    def __call__(self, *args: Any, **kwds: Any) -> Unfrozen:
        stats = scipy.stats
        if self.__target is stats.Normal:
            return Unfrozen(stats.norm, _parse_normal_args(*args, **kwds), {})
        return Unfrozen(self.__target, args, kwds)


def _parse_normal_args(*, mu: Any = 0.0, sigma: Any = 1.0) -> tuple[Any, Any]:
    return mu, sigma


def _leads_to_families(value: Any) -> bool:
    if isinstance(value, ModuleType):
        return value is scipy or value is scipy.stats
    return value is scipy.stats.Normal or is_family(value)


def bypass_freezing(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Return a copy of `function` that sees proxies and the current globals, if possible."""
    if not isinstance(function, FunctionType):
        return function
    namespace = dict(function.__globals__)
    names = _find_global_reads(function.__code__)
    if names is None:
        return function
    namespace.update(
        {
            name: FamilyProxy(namespace[name])
            for name in names
            if _leads_to_families(namespace.get(name))
        }
    )
    cells = tuple(
        CellType(FamilyProxy(cell.cell_contents))
        if _leads_to_families(cell.cell_contents)
        else cell
        for cell in function.__closure__ or ()
    )
    copy = FunctionType(
        function.__code__, namespace, function.__name__, function.__defaults__, cells
    )
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


@lru_cache(maxsize=1024)
def _find_global_reads(code: CodeType) -> frozenset[str] | None:
    """Return the globals that `code` reads, or None if it writes any, which a copy would lose."""
    uses = [use for use in _iterate_instructions(code) if use.opname.endswith("_GLOBAL")]
    reads_only = all(use.opname == "LOAD_GLOBAL" for use in uses)
    return frozenset(use.argval for use in uses) if reads_only else None


def _iterate_instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iterate_instructions(constant)
