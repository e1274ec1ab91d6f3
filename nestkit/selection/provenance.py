"""Checks that a result was computed from the model that it is paired with."""

import math
from typing import Any

from ..errors import NestkitError
from ..model import Model
from ..model.data_id import get_element_labels, known_to_differ
from ..model.evaluator import Evaluator
from ..results.estimate import Estimate
from ..results.identity import find_model_difference
from ..results.run import Run

CLOSED_FORM_TOLERANCE = 1e-6  # allows for rounding on another machine


def has_same_data(result: Any, model: Model) -> bool:
    """Return False if the observations, predictors or order of groups are known to differ."""
    data_id = getattr(result, "data_id", None)
    first, second = get_element_labels(data_id), get_element_labels(model.data_id)
    return not known_to_differ(data_id, model.data_id) and all(
        [label.digest for label in first[key]] == [label.digest for label in second[key]]
        for key in first.keys() & second.keys()
    )


def check_provenance(name: str, result: Estimate, model: Model) -> None:
    """Raise if `result` is known to come from other parameters, data, priors or likelihood."""
    difference = None
    if getattr(result, "names", model.names) != model.names:
        difference = "it has other parameters"
    elif not has_same_data(result, model):
        difference = "the data differ"
    elif isinstance(result, Run) and "model" in result.options:  # not an imported run
        difference = find_model_difference(result, Evaluator(model), math.inf)
    elif result.method == "closed form":
        log_z = getattr(model, "exact_log_z", None)
        if log_z is None or not math.isclose(log_z, result.log_z, abs_tol=CLOSED_FORM_TOLERANCE):
            difference = f"the model's closed-form ln Z is {log_z}, not {result.log_z}"
    if difference:
        raise NestkitError(f"The result for {name!r} is not of its model: {difference}.")
