"""Independent chains that are tempered from the prior to the posterior, and fit the transport.

They are not resampled, which would lose modes by drift. Only a chain whose annealing weight has
become negligible is replaced. Nothing here enters the estimate of ln Z.
"""

from dataclasses import dataclass, replace

import numpy as np

from ...errors import NestkitError
from ...model.determinism import SENTINEL_THRESHOLD
from ...model.target import compute_log_posterior
from ...numerics.weights import log_standard_normal
from ..kernels.hamiltonian import Particles
from ..mode_search.hints import evaluate_hints
from ..protocol import StepContext
from .fitting import fit_posterior_transport, fit_transport
from .moves import HamiltonianTuning, Mover, estimate_mass
from .probes import Probes, draw_probes
from .transport import Transport, compute_log_tilt, create_affine_transport

MAX_PRIOR_DRAWS = 100_000  # in search of points with a nonzero likelihood
MIN_ALIVE_COUNT = 16
MOVES_PER_STAGE = 2
MIN_POWER_GROWTH, MAX_POWER_GROWTH = 1.1, 4.0  # per stage; the first bounds the number of stages
PRUNING_MARGIN = 25.0  # in log weight: several times the scatter between chains of one mode
# The chains oversample the hyperparameters' tails, so that the base covers those and the backward
# check resolves them. For a normal posterior it doubles their variance.
TILT = 1.0
MAX_DRIFT = 1.0  # of the log density during a round, in its standard deviations
MIN_FIT_DRAWS, FIT_DRAWS_PER_DIMENSION = 1024, 4  # the fit's noise adds about ndim / draws
MIN_FIT_MOVES, MIN_MULTIMODAL_MOVES = 4, 24  # the second lets a single chain show a mode
CHAINS_PER_HINT = 8  # enough to widen the transport to the hint's mode


@dataclass(frozen=True, eq=False)
class Chains:
    """Chains under the prior times L^power. `draws` and `scores` are those since the last fit.

    `ancestors` identifies the prior draw or the hint from which each chain descends.
    """

    z: np.ndarray
    log_l: np.ndarray
    log_weights: np.ndarray
    log_tilts: np.ndarray
    ancestors: np.ndarray
    power: float
    transport: Transport
    mass: np.ndarray
    tuning: HamiltonianTuning
    draws: tuple[np.ndarray, ...] = ()
    scores: tuple[np.ndarray, ...] = ()
    log_ratio_spread: float = np.inf
    is_stationary: bool = False

    def create_mover(self, context: StepContext, call_count: int = 0) -> Mover:
        return Mover(context, self.transport, self.z, call_count=call_count)


def measure_spread(values: np.ndarray) -> float:
    """A standard deviation from quantiles of the finite values, which outliers do not move."""
    finite = values[np.isfinite(values)]
    return float(np.ptp(np.quantile(finite, [0.1, 0.9])) / 2.563) if len(finite) else 0.0


def create_chains(count: int, context: StepContext) -> Chains:
    ndim = context.model.ndim
    transport = create_affine_transport(np.zeros(ndim), np.eye(ndim), np.eye(ndim), 0.0)
    mover = Mover(context, transport, np.zeros((1, ndim)))
    z, log_l, draw_count = np.empty((0, ndim)), np.empty(0), 0
    while len(z) < MIN_ALIVE_COUNT and draw_count < MAX_PRIOR_DRAWS:
        particles = mover.start_from_base(count)
        u, values = np.asarray(particles.u), np.asarray(particles.log_l)
        z, log_l = np.vstack([z, u[values > -np.inf]]), np.append(log_l, values[values > -np.inf])
        draw_count += count
    if not len(z):
        raise NestkitError(
            f"The likelihood was zero or NaN at all of {draw_count:,} draws from the prior. Check "
            "the data for missing values and values outside the support, or narrow the prior."
        )
    rows, log_weights = np.arange(count) % len(z), np.full(count, np.log(len(z) / draw_count))
    return Chains(
        z[rows],
        log_l[rows],
        log_weights,
        np.zeros(count),
        rows,
        0.0,
        transport,
        np.ones(ndim),
        HamiltonianTuning(),
    )


def move_chains(chains: Chains, move_count: int, context: StepContext) -> Chains:
    """Move the chains while adapting the kernel, and keep the draws."""
    mover = Mover(context, chains.transport, chains.z, chains.power, TILT)
    particles, tuning, history = mover.start_at(chains.z), chains.tuning, []
    for _ in range(move_count):
        mass = estimate_mass(particles)
        transition = mover.move(particles, 1.0, mass, tuning)
        particles = Particles(*map(np.asarray, transition.particles))
        tuning = tuning.adapt(transition)
        history.append(particles)
    late = history[move_count // 2 :]
    start, end = (p.log_l - 0.5 * np.vecdot(p.z, p.z) for p in (history[0], particles))
    return replace(
        chains,
        z=particles.z.copy(),
        log_l=particles.log_l.copy(),
        log_tilts=compute_log_tilt(particles.u, mover.density.tilts),
        mass=mass,
        tuning=tuning,
        draws=(*chains.draws, *(p.z.copy() for p in history)),
        scores=(*chains.scores, *(chains.power * p.log_l_gradient - p.z for p in history)),
        log_ratio_spread=float(np.mean([measure_spread(p.log_ratio) for p in late])),
        is_stationary=bool(
            abs(np.median(end) - np.median(start)) < MAX_DRIFT * (measure_spread(end) + 0.1)
        ),
    )


def refit_transport(chains: Chains, probes: Probes | None = None) -> Chains:
    z, scores = np.vstack(chains.draws), np.vstack(chains.scores)
    if chains.power < 1:
        transport = fit_transport(z, scores)
    else:
        transport = fit_posterior_transport(z, scores, len(chains.z), probes)
    return replace(chains, transport=transport, draws=(), scores=())


def probe_tails(chains: Chains, context: StepContext) -> Probes | None:
    transport = chains.transport
    if not transport.hyperparameter_count or transport.partition:
        return None
    return draw_probes(chains.create_mover(context), np.vstack(chains.draws), len(chains.z))


def count_fit_moves(chains: Chains) -> int:
    count, ndim = chains.z.shape
    min_count = MIN_MULTIMODAL_MOVES if chains.transport.partition else MIN_FIT_MOVES
    return max(min_count, -(-max(MIN_FIT_DRAWS, FIT_DRAWS_PER_DIMENSION * ndim) // count))


def _insert_hints(chains: Chains, warm_peaks: np.ndarray | None, context: StepContext) -> Chains:
    """Restart some of the lightest chains at the hints, and at a warm start's modes if as high."""
    hints = chains.z[:0]
    if context.options.hints:
        points = evaluate_hints(context.options.hints, CHAINS_PER_HINT, context.target, context.rng)
        hints = points.z[points.log_l > SENTINEL_THRESHOLD]
    if warm_peaks is not None and len(warm_peaks):
        floor = np.quantile(chains.log_l + log_standard_normal(chains.z), 0.05)
        is_high = compute_log_posterior(context.target(warm_peaks)) > floor
        hints = np.vstack([hints, warm_peaks[is_high]])
    starts = np.tile(hints, (CHAINS_PER_HINT, 1))[: len(chains.z) // 2]
    z = chains.z.copy()
    ancestors, rows = chains.ancestors.copy(), np.argsort(chains.log_weights)[: len(starts)]
    z[rows], ancestors[rows] = starts, -1 - rows
    return replace(chains, z=z, ancestors=ancestors)


def raise_power(chains: Chains, warm_peaks: np.ndarray | None, context: StepContext) -> Chains:
    """Take one stage towards the posterior."""
    median, upper = np.quantile(np.maximum(chains.log_l, -1e200), [0.5, 0.84])
    power = chains.power + 1 / max(upper - median, 1.0)
    if chains.power:
        power = np.clip(power, MIN_POWER_GROWTH * chains.power, MAX_POWER_GROWTH * chains.power)
    power = min(float(power), 1.0)
    log_weights = chains.log_weights + (power - chains.power) * chains.log_l
    is_kept = log_weights > log_weights.max() - PRUNING_MARGIN
    rows = np.arange(len(is_kept))
    rows[~is_kept] = context.rng.choice(rows[is_kept], np.count_nonzero(~is_kept))
    log_weights = log_weights[rows] - np.log(np.bincount(rows)[rows])
    z, ancestors = chains.z[rows], chains.ancestors[rows]
    chains = replace(chains, z=z, ancestors=ancestors, log_weights=log_weights, power=power)
    if power == 1:
        chains = _insert_hints(chains, warm_peaks, context)
    chains = move_chains(chains, MOVES_PER_STAGE, context)
    count, ndim = chains.z.shape
    if power < 1 and len(chains.draws) * count >= 4 * ndim:
        chains = refit_transport(chains)
    return chains
