"""The search for modes that the emulator lacks, by multi-start maximisation."""

from dataclasses import replace

import numpy as np

from ...model.target import evaluate_clipped
from ...numerics.points import Points, join
from ...numerics.weights import normalise
from ...proposals.mixture import compute_typical_distance
from ..mode_search.search import maximise_hints
from ..options import COARSE_TARGET_ERROR, Options
from ..protocol import StepContext
from .ascent import KnownMode, maximise_starts
from .emulator import MAX_TRAINING_DEPTH, compute_log_targets, find_finite, get_bulk_depth
from .final_stage import add_final_calls, select_final_calls
from .pool import EmulatedPosterior, build_gaussian_density
from .state import CORRECTING, FALLBACK, TRAINING, ModeSearchState, SurrogateState

START_COUNT, COARSE_START_COUNT = 8, 3
STARTS_PER_OTHER_MODE = 2  # even a negligible mode makes further ones more likely
MISS_PROBABILITY = 0.05  # of a basin as large as the reported smallest one
MIDPOINTS_PER_START = 2
MIN_MIDPOINT_DROP = 0.45  # of an outlier's own drop; a quadratic gives 0.25 and a cone 0.5
SEAM_LATENT_DISTANCE = 2.0  # of a periodic coordinate, beyond which the other side is tested
NEGLIGIBLE_LOG_MASS = -7.0
MAX_RESTARTS = 2


def compute_smallest_basin(search: ModeSearchState) -> float:
    """Return the prior mass of the smallest basin that the starts would hit 95% of the time."""
    if search.inherited_basin:
        return search.inherited_basin
    return 1 - MISS_PROBABILITY ** (1 / search.tested_count) if search.tested_count else 1.0


def count_missing_starts(search: ModeSearchState, options: Options) -> int:
    if search.inherited_basin:
        return 0
    required_count = _get_start_count(options) + STARTS_PER_OTHER_MODE * len(search.other_modes)
    return max(0, required_count - search.tested_count)


def search_modes(state: SurrogateState, context: StepContext) -> SurrogateState:
    """Test further starts. Go on to the correction once enough have led to the emulated mode."""
    search, (emulator, density) = state.search, state.get_model()
    missing_count = count_missing_starts(search, context.options)
    if search.is_probed and not missing_count:
        return replace(state, stage=CORRECTING)
    if len(search.starts) < missing_count:
        return _draw_starts(state, missing_count, context)
    gaussian = build_gaussian_density(state.posterior.z, normalise(state.log_weights)).mixture
    peak = float(compute_log_targets(state.calls).max())
    mode = KnownMode(emulator, density.untransformed_mixture, gaussian, peak, context.target)
    is_open = ~mode.find_explained(search.starts)
    tested_count = int(np.searchsorted(np.cumsum(is_open), missing_count, side="right"))
    starts = search.starts[np.flatnonzero(is_open[:tested_count])]
    if not search.is_probed:
        starts = join([starts, _probe_mode(state, mode, context)])
    # The first final calls do not depend on the search, so they keep the workers busy during it.
    selection = None if state.correction else select_final_calls(state, context)
    filler = selection.points.z if selection else starts.z[:0]
    ends, has_converged, calls, final = maximise_starts(starts, mode, filler)
    if selection:
        state = add_final_calls(state, selection, final)
    training_range = MAX_TRAINING_DEPTH * get_bulk_depth(context.model.ndim)
    if (compute_log_targets(ends) > peak + training_range).any():
        return _restart_training(state.add_calls(join([starts, calls])), mode)
    search = replace(
        search,
        starts=search.starts[tested_count:],
        other_modes=join([search.other_modes, ends]),
        tested_count=search.tested_count + tested_count,
        is_probed=True,
    )
    is_rugged = len(search.other_modes) > _get_start_count(context.options)
    assert state.pilot
    if is_rugged or not has_converged or _has_significant_mode(ends, mode, state.pilot.log_z):
        state = replace(state, stage=FALLBACK)
    return replace(state, search=search)


def _has_significant_mode(ends: Points, mode: KnownMode, log_z: float) -> bool:
    """Bound the evidence at each of `ends`; where that is not enough, use Newton's method."""
    target, min_log_mass = mode.target, log_z + NEGLIGIBLE_LOG_MASS
    # A mode that is no wider than the prior holds no more evidence than this.
    z = ends.z[ends.log_l - 0.5 * np.square(ends.z).sum(1) > min_log_mass]
    if not len(z) or target.model.noisy:
        return bool(len(z))
    for start in z:
        if not (maxima := maximise_hints(start[None], target)):
            return True
        heavy = maxima.centres[maxima.log_masses > min_log_mass]
        if len(heavy) and not mode.find_explained(target(heavy)).all():
            return True
    return False


def _get_start_count(options: Options) -> int:
    return COARSE_START_COUNT if options.target_error > COARSE_TARGET_ERROR else START_COUNT


def _draw_starts(state: SurrogateState, count: int, context: StepContext) -> SurrogateState:
    finite_fraction = np.mean(find_finite(state.prior_draws))
    if finite_fraction < 0.01:
        return replace(state, stage=FALLBACK)
    shape = (max(8, round(count / finite_fraction)), context.model.ndim)
    draws = context.target(context.rng.standard_normal(shape))
    search = replace(state.search, starts=join([state.search.starts, draws[find_finite(draws)]]))
    return replace(state, search=search, prior_draws=join([state.prior_draws, draws]))


def _restart_training(state: SurrogateState, mode: KnownMode) -> SurrogateState:
    """Emulate the far higher mode instead. The former one becomes a start of the next search."""
    search = state.search
    search = replace(
        search,
        hints=join([search.hints, state.calls[mode.emulator.rows[:1]]]),
        is_probed=False,
        inherited_basin=None,
        restart_count=search.restart_count + 1,
    )
    stage = TRAINING if search.restart_count <= MAX_RESTARTS else FALLBACK
    return replace(state, stage=stage, search=search, pilot=None, emulator=None)


def _probe_mode(state: SurrogateState, mode: KnownMode, context: StepContext) -> Points:
    """Return the starts, other than prior draws, that have a reason to lead elsewhere.

    They are hints, a spike at the emulator's maximum, the far side of a periodic boundary, and
    earlier calls that are high for their distance and have a dip between them and the mode.
    """
    emulator, target, weights = mode.emulator, context.target, normalise(state.log_weights)
    maximum = EmulatedPosterior(emulator, target).find_maximum(state.posterior, weights)
    probes = np.array([maximum, *_mirror_across_seams(state, context.model.prior.periodic)])
    start_count = 0 if state.search.inherited_basin else _get_start_count(context.options)
    outliers = _find_outliers(state.calls, mode)[: MIDPOINTS_PER_START * start_count]
    z = np.vstack([probes, (outliers.z + maximum) / 2])
    points = evaluate_clipped(target, z, emulator.bounds)
    midpoint_drops = mode.peak - compute_log_targets(points[len(probes) :])
    ratios = midpoint_drops / (mode.peak - compute_log_targets(outliers) + 1)
    ranked = np.argsort(-ratios)[: min(start_count // 3, np.sum(ratios > MIN_MIDPOINT_DROP))]
    candidates = join([state.search.hints, points[: len(probes)]])
    candidates = candidates[find_finite(candidates)]
    return join([candidates[~mode.find_explained(candidates)], outliers[ranked]])


def _find_outliers(calls: Points, mode: KnownMode) -> Points:
    """Return the calls outside the bulk, by falling ratio of squared distance to drop."""
    distances = mode.mixture.compute_distances(calls.z).min(0)
    is_outside = find_finite(calls) & (distances > compute_typical_distance(calls.z.shape[1], 6))
    ratios = distances / (1 + mode.peak - compute_log_targets(calls))
    rows = np.flatnonzero(is_outside)
    return calls[rows[np.argsort(-ratios[rows])]]


def _mirror_across_seams(state: SurrogateState, periodic: tuple[int, ...]) -> list[np.ndarray]:
    """Return the mirror image of the posterior's outermost draw at each periodic boundary."""
    weights = normalise(state.log_weights)
    bulk, mirrored = state.posterior.z[weights > 0.05 * weights.mean()], []
    for axis in periodic:
        for z in bulk[[bulk[:, axis].argmin(), bulk[:, axis].argmax()]]:
            if abs(z[axis]) > SEAM_LATENT_DISTANCE:
                mirrored.append(np.where(np.arange(len(z)) == axis, -z, z))
    return mirrored
