"""Starting from a run of a related model.

Its draws only shape a sampler's proposal. Its search for modes is inherited, in place of a new one,
only if the new likelihood resembles the old one from the prior's tails to the posterior.
"""

from dataclasses import dataclass

import numpy as np

from ..errors import NestkitError
from ..model import Model
from ..model.determinism import SENTINEL_THRESHOLD
from ..model.evaluator import Evaluator
from ..numerics.points import Points
from ..numerics.weights import log_standard_normal, resample
from ..results.identity import find_changed_column
from ..results.posterior import Posterior
from ..results.run import Run
from .inversion import invert_parameters

DRAW_COUNT, PROBE_COUNT = 1024, 512
MIN_DRAWS = 16  # inside the new prior; fewer cannot shape a proposal
MIN_PROBES = 8
MAX_PEAKS = 32
MAX_PRIOR_SHIFT, MIN_PRIOR_WIDTH = 0.3, 0.8  # of the old prior, in the new prior's sd
MIN_RETAINED_FRACTION = 0.9  # of the old posterior, inside the new prior
MAX_PRIOR_DROP = 2.0  # in the log prior density at the old posterior
# More data deepen every contour. A probe that rises to this fraction of its expected drop from
# the posterior may lie on a new mode.
MIN_DROP_RATIO = 0.65


@dataclass(frozen=True, eq=False)
class WarmStart:
    """The old posterior's draws `z`, in random order, in the new model's latent space.

    `probes` are points that the old run evaluated outside its posterior; every second one comes
    from the prior. There are none if its search cannot be inherited. `log_l` and `probe_log_l`
    are the old values. `peaks` holds the highest draw of each old mode.
    """

    z: np.ndarray
    peaks: np.ndarray
    log_l: np.ndarray
    probes: np.ndarray
    probe_log_l: np.ndarray
    log_z: float
    smallest_basin: float


@dataclass(frozen=True, eq=False)
class WarmPoints:
    """The first draws and probes of a `WarmStart`, evaluated by the new likelihood.

    `log_volumes` is the prior mass that each draw represents, if the prior is unchanged.
    `smallest_basin` is that of the inherited search, or None if a new search is needed.
    """

    draws: Points
    log_volumes: np.ndarray
    probes: Points
    smallest_basin: float | None


def build_warm_start(source: object, model: Model, seed: int) -> WarmStart | None:
    """Map the posterior of `source` to `model`. Return None if it lies outside the prior."""
    if not isinstance(source, Posterior):
        raise NestkitError(
            f"warm_start takes a run or the path of its file, not {type(source).__name__}."
        )
    free_names = np.array(model.names)[model.free].tolist()
    if free_names and not set(free_names) & set(source.names):
        raise NestkitError(
            f"warm_start has the parameters {source.names!r:.200}, and none of them is among the "
            f"model's free parameters {free_names!r:.200}. Parameters are matched by name."
        )
    if not free_names or not np.isfinite(source.log_weights).any():
        return None
    rng = np.random.default_rng(seed)
    rows = rng.permutation(resample(source.weights, DRAW_COUNT, rng))
    rows = np.append(rows, _find_peak_rows(source) if isinstance(source, Run) else rows[0])
    old_z = source.latent[rows] if isinstance(source, Run) else None
    z, is_inside = _map_parameters(source.names, source.samples[rows], old_z, model, rng)
    is_draw = np.arange(len(rows)) < DRAW_COUNT
    rows, z, peaks = rows[is_inside & is_draw], z[is_inside & is_draw], z[is_inside & ~is_draw]
    if len(np.unique(rows)) < MIN_DRAWS:
        return None
    if not isinstance(source, Run):
        return WarmStart(z, peaks, np.zeros(len(z)), z[:0], np.empty(0), 0.0, 1.0)
    probes, probe_log_l = _map_probes(source, rows, z, model, rng)
    basin = source.diagnostics.get("smallest_peak", 1.0)
    log_l = source.latent_log_likelihoods[rows]
    return WarmStart(z, peaks, log_l, probes, probe_log_l, source.log_z, basin)


def evaluate_warm_start(
    start: WarmStart, draw_count: int, probe_count: int, target: Evaluator
) -> WarmPoints:
    """Evaluate draws and probes, and decide whether the old search for modes still holds."""
    z, probes = start.z[:draw_count], start.probes[:probe_count]
    points = target(np.vstack([z, probes]))
    old_log_l, ndim = start.log_l[: len(z)], z.shape[1]
    draws, probe_points = points[: len(z)], points[len(z) :]
    log_volumes = start.log_z - old_log_l - np.log(len(z))
    shifts = np.maximum(draws.log_l, SENTINEL_THRESHOLD) - old_log_l
    # A fraction f more data gives the shifts a variance of about f times ndim.
    is_similar = len(probes) > 0 and np.std(shifts) < 1 + 0.6 * np.sqrt(ndim)
    if is_similar:
        old_drops = np.median(old_log_l) - start.probe_log_l[: len(probes)]
        new_drops = np.median(draws.log_l) - probe_points.log_l
        has_support = start.probe_log_l[: len(probes)] > SENTINEL_THRESHOLD
        ratios = (new_drops / np.maximum(old_drops, 1))[has_support]
        ratio = np.clip(np.median(ratios), 1, 2) if len(ratios) else 1.0
        expected_drops = np.minimum(MIN_DROP_RATIO * ratio * old_drops, -SENTINEL_THRESHOLD)
        is_similar = bool((new_drops > expected_drops - 2 - 0.3 * ndim).all())
    basin = max(start.smallest_basin, min(6 / len(probes), 1.0)) if is_similar else None
    return WarmPoints(draws, log_volumes, probe_points, basin)


def _find_peak_rows(run: Run) -> np.ndarray:
    """Return the row of the highest posterior density in each of the heaviest modes."""
    log_densities = run.latent_log_likelihoods + log_standard_normal(run.latent)
    order = np.argsort(-np.where(run.weights > 0, log_densities, -np.inf))
    labels, firsts = np.unique(run.mode_labels[order], return_index=True)
    masses = np.bincount(run.mode_labels, run.weights)[labels]
    return order[firsts[np.argsort(-masses)[:MAX_PEAKS]]]


def _map_parameters(
    names: list[str],
    theta: np.ndarray,
    z: np.ndarray | None,
    model: Model,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the latent points of old rows `theta` and `z`, and a mask of those in the prior."""
    indices = {name: i for i, name in enumerate(names)}
    columns = [indices.get(name, -1) for name in np.array(model.names)[model.free]]
    free = np.column_stack([theta, np.full(len(theta), np.nan)])[:, columns]
    if z is not None and z.shape[1] == model.ndim and -1 not in columns:
        is_same = find_changed_column(free, model.prior.transform(z)[:, model.free]) is None
        if is_same:
            return z, np.ones(len(z), bool)
    return invert_parameters(model, free, rng)


def _map_probes(
    run: Run, rows: np.ndarray, z: np.ndarray, model: Model, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the probes and their old ln L; none unless the old search covered the new prior."""
    none = z[:0], np.empty(0)
    prior_drop = 0.5 * (np.mean(np.square(z).sum(1)) - np.mean(np.square(run.latent[rows]).sum(1)))
    has_same_parameters = run.latent.shape[1] == model.ndim and set(model.names) <= set(run.names)
    if (
        not (run.reliable and has_same_parameters)
        or len(run.modes) > 1  # their ranking changes with the data
        or len(rows) < MIN_RETAINED_FRACTION * DRAW_COUNT
        or prior_drop > MAX_PRIOR_DROP
    ):
        return none
    prior_draws, others = _split_explored_points(run)
    others = others[others.log_l < np.median(run.latent_log_likelihoods[rows])]
    count = min(PROBE_COUNT // 2, len(prior_draws), len(others))
    if 2 * count < MIN_PROBES:
        return none
    halves = [points[rng.permutation(len(points))[:count]] for points in (prior_draws, others)]
    mapped = [_map_parameters(run.names, half.theta, half.z, model, rng) for half in halves]
    (old_prior, is_inside), (_, is_other_inside) = mapped
    if not _covers_prior(halves[0].z[is_inside], old_prior[is_inside]):
        return none
    keep = is_inside & is_other_inside
    probes = np.stack([half[keep] for half, _ in mapped], 1).reshape(-1, model.ndim)
    return probes, np.stack([half.log_l[keep] for half in halves], 1).ravel()


def _covers_prior(before: np.ndarray, after: np.ndarray) -> bool:
    """Return True if draws from the old prior, mapped from `before` to `after`, span the new."""
    return len(after) >= MIN_PROBES / 2 and any(
        (np.abs(after.mean(0) - mean) < MAX_PRIOR_SHIFT).all()
        and (after.std(0) > MIN_PRIOR_WIDTH * sd).all()
        for mean, sd in ((before.mean(0), before.std(0)), (0, 1))
    )


def _split_explored_points(run: Run) -> tuple[Points, Points]:
    """Return the run's prior draws, and the calls that led from them to the posterior."""
    if run.record:
        points = run.record.points
        is_prior_draw = points.birth == -np.inf
    else:
        births = np.full(len(run.latent), -np.inf)
        points = Points(run.latent, run.samples, run.latent_log_likelihoods, births)
        points = points[np.isneginf(run.log_weights)]
        is_prior_draw = np.arange(len(points)) < run.diagnostics.get("prior_draws", 0)
    return points[is_prior_draw], points[~is_prior_draw]
