"""The state of the default sampler."""

from dataclasses import dataclass

import numpy as np

from ..numerics.points import Points
from ..results.estimate import Diagnostic
from .importance.adaptation import ImportanceState
from .mode_search.maxima import LocalMaxima
from .mode_search.search import ModeSearch
from .nested.state import NestedState
from .warm_start import WarmPoints


@dataclass(frozen=True, eq=False)
class NestedSamplerState:
    hints: np.ndarray | None = None  # latent points that have yet to be maximised
    hinted_maxima: LocalMaxima | None = None
    nested: NestedState | None = None  # the nested run, while it is under way
    nested_points: Points | None = None  # once it has finished
    nested_calls: int = 0
    nested_warnings: tuple[Diagnostic, ...] = ()
    search: ModeSearch | None = None
    importance: ImportanceState | None = None
    reopen_count: int = 0  # how many sets of final draws showed unexpected mass
    warm: WarmPoints | None = None  # if a warm start replaced the nested run and the search
    is_finished: bool = False
