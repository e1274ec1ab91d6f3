"""Testing whether two runs, or a run and a model, share a likelihood, data and prior.

Each `find_..._difference` function returns a phrase for an error message, or None.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import ndtri

from ..inputs.shapes import describe_point
from ..model import Model
from ..model.data_id import known_to_differ
from ..model.determinism import NOISE_TOLERANCE
from ..model.evaluator import Evaluator
from ..numerics.points import LOG_ZERO, Points, join
from .overlap import find_conflicting_point
from .run import Run

PRIOR_CHECK_COUNT = 1024  # stored points transformed again, which costs no likelihood call
# Stored points evaluated again, as a fraction of the run's calls and as limits on their number.
CHECK_FRACTION, MIN_CHECK_COUNT, MAX_CHECK_COUNT = 1 / 32, 16, 1024
MAX_EXTREME_COUNT = 16  # of those points; the rest are in the posterior
MAX_TOLERANCE = 1e-3  # on ln L: a tenth of the default target_error
NOISE_SIGMAS = 8
# Stored in format 1, and compared with the fingerprints in earlier files: never change these.
FINGERPRINT_PRIOR_ROWS, FINGERPRINT_LIKELIHOOD_ROWS, FINGERPRINT_CONSTRAINT_ROWS = 8, 3, 256


def compute_fingerprint(evaluate: Evaluator) -> dict[str, Any]:
    """Return the model's values at fixed points, by which two runs are compared without it."""
    model = evaluate.model
    # A Kronecker sequence, which no new version of a random generator can change.
    steps = np.sqrt(np.arange(model.ndim) + np.pi)
    row_count = FINGERPRINT_CONSTRAINT_ROWS if model.constraint else FINGERPRINT_PRIOR_ROWS
    z = ndtri(np.clip(np.outer(np.arange(1, 1 + row_count), steps) % 1, 0.001, 0.999))
    theta = evaluate.parameters(z)
    allowed = evaluate.is_allowed(theta)
    row_count = 0 if model.noisy else FINGERPRINT_LIKELIHOOD_ROWS
    repeated = np.tile(z[allowed][:row_count], (2, 1))  # to measure the noise
    return {
        "periodic": [int(axis) for axis in model.prior.periodic],
        "parameters": _zero_non_finite(theta[:FINGERPRINT_PRIOR_ROWS]).tolist(),
        "excluded": np.flatnonzero(~allowed).tolist(),
        "log_likelihoods": evaluate(repeated).log_l.tolist() if len(repeated) else [],
    }


def find_run_difference(first: Run, second: Run) -> str | None:
    """Compare the models of two runs, at the fingerprints' points and in the posteriors."""
    if _get_layout(first) != _get_layout(second):
        return f"their parameters are {first.names!r:.200} and {second.names!r:.200}"
    if known_to_differ(first.data_id, second.data_id):
        return "their data differ (data_id)"
    a, b = first.options.get("model"), second.options.get("model")
    tolerance = MAX_TOLERANCE
    if a and b:
        column = find_changed_column(np.array(a["parameters"]), np.array(b["parameters"]))
        if column is not None:
            return f"the prior or definition of {first.names[column]} differs"
        if a["excluded"] != b["excluded"]:
            return "their constraints differ"
        log_l = np.reshape([a["log_likelihoods"], b["log_likelihoods"]], (2, 2, -1))
        tolerance += 10 * min(np.abs(log_l[:, 0] - log_l[:, 1]).max(initial=0), NOISE_TOLERANCE)
        rounding = _estimate_rounding(log_l[0, 0], log_l.max(initial=LOG_ZERO))
        if (np.abs(log_l[0, 0] - log_l[1, 0]) > tolerance + rounding).any():
            return "their likelihoods or data differ"
    first, second = first.drop_emulated_draws(), second.drop_emulated_draws()
    for run, other in ((first, second), (second, first)):
        rounding = _estimate_rounding(run.log_likelihoods.max(keepdims=True), LOG_ZERO)
        if (theta := find_conflicting_point(run, other, tolerance + rounding[0])) is not None:
            point = describe_point(run.shapes, theta)
            return f"their likelihoods or data differ near {point:.200}"
    return None


def find_model_difference(run: Run, evaluate: Evaluator, target_error: float) -> str | None:
    """Compare the evaluator's model with the one that produced `run`."""
    model, run = evaluate.model, run.drop_emulated_draws()
    if _get_layout(run) != (list(model.shapes.items()), model.ndim):
        return f"its parameters were {run.names!r:.200}, with {run.latent.shape[1]} free"
    if known_to_differ(run.data_id, model.data_id):
        return "the data have changed (data_id differs)"
    parts = (run.explored_points, _get_posterior_points(run))
    stored = join([_select_evenly(points, PRIOR_CHECK_COUNT // 2) for points in parts])
    theta = evaluate.parameters(stored.z)
    if (column := find_changed_column(stored.theta, theta)) is not None:
        return f"the prior or definition of {run.names[column]} has changed"
    allowed = evaluate.is_allowed(theta)
    if (stored.log_l[~allowed] > LOG_ZERO).any():
        return "the constraint has changed"
    if not allowed.any():
        return None
    count = count_check_points(run.n_calls)
    extremes = _select_extremes(stored[allowed].sorted(), min(count // 2, MAX_EXTREME_COUNT))
    points = join([extremes, select_posterior_points(run, count - len(extremes))])
    return find_likelihood_difference(points, evaluate, min(target_error / 10, MAX_TOLERANCE))


def count_check_points(call_count: int) -> int:
    """Return how many points `find_model_difference` evaluates for an unchanged model."""
    return min(max(int(CHECK_FRACTION * call_count), MIN_CHECK_COUNT), MAX_CHECK_COUNT)


def select_posterior_points(run: Run, count: int) -> Points:
    """Return the best points of the heaviest modes, and a stratified sample of the posterior."""
    by_likelihood = np.argsort(-run.log_likelihoods)
    labels, firsts = np.unique(run.mode_labels[by_likelihood], return_index=True)
    masses = np.bincount(run.mode_labels, run.weights)[labels]
    mode_rows = by_likelihood[firsts[np.argsort(-masses)[: count // 2]]]
    order = np.lexsort((*run.latent.T[:1], run.mode_labels))
    levels = (np.arange(count - len(mode_rows)) + 0.5) / (count - len(mode_rows))
    strata = order[np.searchsorted(np.cumsum(run.weights[order]), levels)]
    return _get_posterior_points(run)[np.concatenate([mode_rows, strata])]


def find_likelihood_difference(stored: Points, evaluate: Evaluator, tolerance: float) -> str | None:
    """Evaluate the model again at `stored.z`, and compare ln L."""
    changed = find_changed_value(
        stored.log_l, lambda: evaluate(stored.z).log_l, evaluate.model, tolerance
    )
    if changed is None:
        return None
    row, old, new = changed
    return (
        f"the likelihood or its data have changed (ln L was {old:.10g} and is now {new:.10g} at "
        f"{describe_point(evaluate.model.shapes, stored.theta[row]):.200})"
    )


def find_changed_value(
    stored: np.ndarray,
    recompute: Callable[[], np.ndarray],
    model: Model,
    tolerance: float = MAX_TOLERANCE,
) -> tuple[int, float, float] | None:
    """Return a row with its old and new ln L, if these differ by more than rounding and noise."""
    old, new = np.fmax(stored, LOG_ZERO), np.fmax(recompute(), LOG_ZERO)
    if model.noisy:
        return _find_shift_in_noise(old, new, np.fmax(recompute(), LOG_ZERO))
    if model.on_error == "exclude" and np.mean((old == LOG_ZERO) != (new == LOG_ZERO)) < 0.5:
        new = np.where(np.minimum(old, new) == LOG_ZERO, old, new)  # a call may fail at random
    excess = np.maximum(np.abs(new - old) - tolerance - _estimate_rounding(old, old.max()), 0)
    if not excess.any():
        return None
    # Noise also shows between two fresh evaluations, and a change does not.
    scatter = np.minimum(np.abs(np.fmax(recompute(), LOG_ZERO) - new), NOISE_TOLERANCE)
    noise = float(np.sqrt(np.mean(scatter[new > LOG_ZERO] ** 2))) if new.max() > LOG_ZERO else 0.0
    bias = abs(np.mean(np.sign(new - old) * excess))
    if max(excess.max(), bias * np.sqrt(len(new))) <= NOISE_SIGMAS * noise:
        return None
    row = int(np.where(excess > min(noise, excess.max() / 2), old, -np.inf).argmax())
    before, after = (-np.inf if value <= LOG_ZERO else value for value in (old[row], new[row]))
    return row, before, after


def _find_shift_in_noise(
    old: np.ndarray, new: np.ndarray, repeated: np.ndarray
) -> tuple[int, float, float] | None:
    """Posterior draws were selected for high noise, so their values fall by its variance."""
    noise, shifts = np.median(np.abs(new - repeated)), np.abs(new - old)
    row = int(np.argsort(shifts)[len(shifts) // 2])
    is_changed = shifts[row] > 1 + NOISE_SIGMAS * noise + min(noise, 1e100) ** 2
    return (row, old[row], new[row]) if is_changed else None


def find_changed_column(old: np.ndarray, new: np.ndarray) -> int | None:
    """Return a column that differs by more than rounding between two transforms of the rows."""
    old, new = _zero_non_finite(old), _zero_non_finite(new)
    offsets = np.abs(old - np.median(old, 0))
    tolerance = 1e-4 * (offsets + np.quantile(offsets, 0.9, axis=0)) + 1e-12 * np.abs(old)
    has_changed = (np.abs(new - old) > tolerance).any(0)
    return int(has_changed.argmax()) if has_changed.any() else None


def _get_layout(run: Run) -> tuple[list[Any], int]:
    return list(run.shapes.items()), run.latent.shape[1]


def _get_posterior_points(run: Run) -> Points:
    return Points(
        run.latent, run.samples, run.latent_log_likelihoods, np.full(len(run.latent), -np.inf)
    )


def _select_evenly(points: Points, count: int) -> Points:
    return points[np.linspace(0, len(points) - 1, count).round().astype(int)]


def _select_extremes(stored: Points, count: int) -> Points:
    """Return points at every level of ln L, and the outermost, which a new boundary excludes."""
    supported = stored[stored.log_l > LOG_ZERO] if stored.log_l[-1] > LOG_ZERO else stored
    outermost = supported[np.union1d(supported.z.argmin(0), supported.z.argmax(0))]
    outermost = _select_evenly(outermost, min(len(outermost), count // 2))
    return join([outermost, _select_evenly(stored, count - len(outermost))])


def _estimate_rounding(log_l: np.ndarray, max_log_l: float) -> np.ndarray:
    """Return how far another machine or batch shape may move each ln L."""
    magnitude = np.where(log_l > LOG_ZERO, np.abs(log_l), 0)
    with np.errstate(over="ignore"):
        is_float32 = np.array_equal(magnitude.astype(np.float32), magnitude)
    depth = np.where(magnitude > 0, np.maximum(max_log_l - log_l, 0), 0)
    return (1e-6 if is_float32 else 1e-12) * magnitude + 1e-5 * depth


def _zero_non_finite(theta: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(theta), theta, 0)
