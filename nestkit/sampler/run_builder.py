"""The default sampler's result, from a finished or unfinished state."""

import math

from ..model import Model
from ..numerics.pareto import estimate_pareto_shape
from ..proposals.clustering import label_modes
from ..results.record import Record
from .diagnostics import FINAL_CHECKS, CheckInputs, check_insertion_ranks, check_lost_mass
from .importance.planning import REPLICATE_COUNT
from .options import Options
from .protocol import SamplerResult
from .state import NestedSamplerState
from .warm_state import append_probes, build_provisional_result

MIN_LOG_MODE_MASS = -14  # relative to Z; a lighter maximum gets no draw to label
MIN_REPLICATES, MIN_EFFECTIVE_SIZE = 8, 100  # for unfinished draws to beat the nested estimate


def build_result(
    state: NestedSamplerState, model: Model, options: Options, is_finished: bool
) -> SamplerResult:
    points = state.nested.points.sorted() if state.nested else state.nested_points
    record, search, importance = Record(points) if points else None, state.search, state.importance
    diagnostics: dict[str, float] = {
        "explorations": int(bool(record)),
        "exploration_calls": state.nested_calls,
    }
    if search and search.search_count:
        diagnostics["smallest_peak"] = search.smallest_basin
    draws = importance.draws if importance else None
    if not (search and importance and draws) or not (
        draws.count >= MIN_REPLICATES * draws.lattice_size
        and (is_finished or draws.effective_size > MIN_EFFECTIVE_SIZE)
    ):
        if not (points and record):
            assert state.warm
            return build_provisional_result(state.warm)
        return SamplerResult(
            method="nested",
            log_z=record.log_z,
            log_z_error=record.log_z_error,
            points=points,
            log_weights=record.log_weights,
            mode_labels=label_modes(
                points.z, record.log_weights, points.log_l, model.prior.periodic
            ),
            is_checked=False,
            warnings=state.nested_warnings,
            diagnostics=diagnostics,
            record=record,
        )
    estimate = importance.estimate_evidence(options.target_error)
    inputs = CheckInputs(model, options.target_error, record, search, estimate)
    warnings = [check(inputs) for check in FINAL_CHECKS] if importance.is_final else []
    record_warnings = (
        [check_insertion_ranks(record), check_lost_mass(record, estimate.log_z)] if record else []
    )
    diagnostics["pareto_k"] = estimate_pareto_shape(draws.weights)
    diagnostics["uncovered_mass"] = estimate.uncovered_mass
    diagnostics["undiscovered_mass"] = search.undiscovered_mass
    points = estimate.points
    maxima = search.maxima[search.maxima.log_masses > estimate.log_z + MIN_LOG_MODE_MASS]
    result = SamplerResult(
        method="refined",
        log_z=estimate.log_z,
        log_z_error=math.hypot(estimate.log_z_error, search.undiscovered_mass),
        points=points,
        log_weights=estimate.log_weights,
        mode_labels=label_modes(
            points.z,
            estimate.log_weights,
            points.log_l,
            model.prior.periodic,
            draws.proposal.plain.mixture,
            maxima.to_mixture() if maxima else None,
        ),
        is_checked=importance.is_final and draws.count >= REPLICATE_COUNT * draws.lattice_size,
        warnings=(*state.nested_warnings, *filter(None, warnings)),
        diagnostics=diagnostics,
        record=record,
        record_warnings=tuple(filter(None, record_warnings)),
    )
    return append_probes(result, state.warm) if state.warm else result
