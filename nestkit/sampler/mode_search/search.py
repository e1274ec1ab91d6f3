"""The mode search: rounds of Newton maximisation, from four sources of start points.

A source doubles its starts while they lead to evidence that the proposal lacks. A round is then as
large as all before it, so what it finds estimates what is still undiscovered (cf. Good 1953).
"""

from dataclasses import dataclass, replace

import numpy as np

from ...model.target import Target, compute_safe_bounds, evaluate_log_posterior
from ...numerics.points import join
from ...numerics.weights import log_standard_normal, log_sum_exp, normalise, resample
from ...proposals.composite import CompositeProposal
from ...results.record import Record
from ..options import COARSE_TARGET_ERROR
from ..protocol import StepContext
from .line_scan import scan_lines
from .maxima import LocalMaxima
from .newton import NewtonOptimiser, count_calls_per_step
from .slope_test import SlopeTest, choose_linear_coordinates

# Prior draws per live point for the slope test. At the defaults these detect basins of 1e-4 and
# 7e-4 of the prior. A coarse run takes a third of them, and a repeated search the smaller number.
VECTORISED_DRAWS, EXPENSIVE_DRAWS, COARSE_DIVISOR = 136, 18, 3
FOLLOW_UP_FACTOR = 6  # times as many draws, after a discovery
FULL_POWER_COUNT = 4  # draws in the smallest basin; three if the known modes explain every slope
MAX_DRAW_COORDINATES = 10**7  # the test keeps five copies: 400 MB
HIGH_DRAW_COUNT = 256  # of highest ln L, whose importance weights are checked
DISCRETE_DIVISOR = 2  # of the prior draws; the others still test all coordinates
DISCRETE_STEP = 1e-5  # above rounding, and within nearly every discrete value's interval
MAX_DEAD_POINTS = 2048  # they show the modes that the live points visited and lost
SEARCH_MARGIN = 2.0  # latent units beyond the known points and the bulk of the prior
TYPICAL_STEPS = 8
# The first round costs about this fraction of the calls so far, within these counts of starts.
FIRST_ROUND_COST, START_COUNT_BOUNDS = 0.1, (4, 64)
MAX_ROUND_CALLS, MAX_ROUND_STARTS = 250_000, 2048
MAX_MODES = 4096  # each costs time in every density evaluation
# In mean importance weights, at a maximum: above the first it gets a component, and above the
# second it counts as a discovery, since pilot draws would have found it otherwise.
MISSED_WEIGHT, DISCOVERED_WEIGHT = 3.0, 30.0
NEGLIGIBLE_MASS = 1e-5  # of target_error; MAX_MODES such modes would still not matter
# A source goes on if its last round found this much of Z, in units of target_error, or many light
# modes, measured by the sum of their square roots: a heavy one may then be among the undiscovered.
CONTINUING_MASS, CONTINUING_ROOT_MASS = 0.1, 3.0
DOMINANT_GAIN = 0.3  # of Z; after such a discovery the search goes on past its budget
# A line misses a signal if its amplitude or phase is wrong, so there are several, and every other
# one passes through the posterior at this inverse temperature, where those vary more.
SCAN_COUNT, SCAN_BETA = 6, 0.4
RESCAN_GAIN = 2.0  # in ln Z; other lines then pass through the posterior
MAX_SCAN_PEAKS, SCAN_START_FRACTION = 512, 0.03  # kept per line; maximised at least
OFF_AXIS_COSINE = 0.999
RECOMBINATIONS_PER_START, PARENT_LOG_MASS_RANGE = 8, 12


@dataclass(frozen=True, eq=False)
class ModeSearch:
    """`is_missed` marks the `maxima` that the proposal lacked when they were found.

    `undiscovered_mass` is the fraction of Z that the last round added. `scan_peaks` are the start
    points that line scans left over, and `scanned_log_z` is ln Z at the time of those scans.
    """

    maxima: LocalMaxima
    is_missed: np.ndarray
    search_count: int = 0
    is_converged: bool = False
    is_resolved: bool = True
    undiscovered_mass: float = 0.0
    smallest_basin: float = 1.0
    scan_peaks: tuple[np.ndarray, ...] = ()
    scanned_log_z: float = -np.inf

    @classmethod
    def create(cls, ndim: int) -> ModeSearch:
        return cls(LocalMaxima.create_empty(ndim), np.zeros(0, bool))

    def skip(self, smallest_basin: float) -> ModeSearch:
        """Mark the search as done by other means, which covered `smallest_basin`."""
        return replace(self, search_count=1, is_converged=True, smallest_basin=smallest_basin)


def maximise_hints(z: np.ndarray, target: Target) -> LocalMaxima:
    """Maximise from the best hints first, and skip those that lie in a mode already found."""
    z, maxima, count = target(z).sorted().z[::-1], LocalMaxima.create_empty(z.shape[1]), 1
    optimiser = NewtonOptimiser(target, compute_safe_bounds(z, SEARCH_MARGIN))
    while len(z):
        maxima += optimiser.find_maxima(z[:count], maxima, -np.inf)[0]
        z, count = z[count:], 2 * count
        z = z[~maxima.contains(z, sigmas=4)] if maxima else z
    return maxima


def search_modes(
    state: ModeSearch,
    hinted: LocalMaxima,
    record: Record,
    proposal: CompositeProposal,
    log_z: float,
    max_calls: int,
    context: StepContext,
) -> tuple[ModeSearch, float]:
    """Find modes beyond `proposal`, which covers `log_z`. Also return ln Z with those modes."""
    search = _Search(state, record, proposal, log_z, context)
    search.add_maxima(hinted)
    return search.run(max_calls), search.log_z


class _Search:
    def __init__(
        self,
        state: ModeSearch,
        record: Record,
        proposal: CompositeProposal,
        log_z: float,
        context: StepContext,
    ) -> None:
        self.state, self.record, self.proposal, self.context = state, record, proposal, context
        self.target, self.rng, self.ndim = context.target, context.rng, context.model.ndim
        self.covered_log_z = self.log_z = log_z
        self.discovered_mass = 0.0  # by the rounds, as a sum of fractions of Z
        self.missed = LocalMaxima.create_empty(self.ndim)  # by `proposal`
        self.posterior_z = record.points.z[resample(record.weights, 256, self.rng)]
        known_z = np.vstack([self.posterior_z, record.points.z[-1], state.maxima.centres])
        self.optimiser = NewtonOptimiser(self.target, compute_safe_bounds(known_z, SEARCH_MARGIN))

    @property
    def min_log_mass(self) -> float:
        return self.log_z + np.log(NEGLIGIBLE_MASS * self.context.options.target_error)

    @property
    def max_log_l(self) -> float:
        maxima = self.state.maxima
        log_l = maxima.log_densities - log_standard_normal(maxima.centres)
        return log_l.max(initial=self.record.points.log_l[-1])

    def run(self, max_calls: int) -> ModeSearch:
        options, is_first = self.context.options, not self.state.search_count
        start_cost = TYPICAL_STEPS * count_calls_per_step(self.ndim)
        first_count = int(
            np.clip(FIRST_ROUND_COST * self.target.n_calls / start_cost, *START_COUNT_BOUNDS)
        )
        max_count = int(np.clip(MAX_ROUND_CALLS / start_cost, first_count, MAX_ROUND_STARTS))
        if is_first:
            self._maximise(self.record.points.z[-1:])
        draw_count = (
            VECTORISED_DRAWS if is_first and self.context.call_cost == 1 else EXPENSIVE_DRAWS
        )
        draw_count //= COARSE_DIVISOR if options.target_error > COARSE_TARGET_ERROR else 1
        draw_count *= options.live_points
        self._run_rounds(draw_count, is_first, first_count, max_count, max_calls)
        # Modes that only the slope test found suggest others with basins just below its limit.
        has_full_power = self.state.smallest_basin < FULL_POWER_COUNT / draw_count
        has_discovered = self.discovered_mass > options.target_error
        if is_first and self.state.is_converged and has_full_power and has_discovered:
            self._run_rounds(
                FOLLOW_UP_FACTOR * draw_count, False, first_count, max_count, max_calls
            )
        return replace(self.state, search_count=self.state.search_count + 1)

    def _run_rounds(
        self, draw_count: int, reuse_draws: bool, first_count: int, max_count: int, max_calls: int
    ) -> None:
        self.slope_test = self._create_slope_test(draw_count, reuse_draws)
        sources = (
            self.slope_test.take_starts,
            self._take_scan_peaks,
            self._recombine_maxima,
            self._take_uncovered_draws,
        )
        counts, gains, spent_calls = np.full(len(sources), first_count), np.zeros(0), 0
        while counts.any() and len(self.missed) < MAX_MODES:
            if spent_calls > max_calls * (4 if gains.sum() > DOMINANT_GAIN else 1):
                break
            if self.log_z > self.state.scanned_log_z + RESCAN_GAIN:
                self._scan_lines()
                peak_count = sum(map(len, self.state.scan_peaks))
                counts[1] = max(first_count, int(SCAN_START_FRACTION * peak_count))
            calls_before, known_count = self.target.n_calls, len(self.state.maxima)
            starts = [
                take(n, self.rng) if n else self.posterior_z[:0] for take, n in zip(sources, counts)
            ]
            gains = self._maximise(np.concatenate(starts))
            self.discovered_mass += gains.sum()
            spent_calls += self.target.n_calls - calls_before
            if len(self.state.maxima) > known_count:
                self.slope_test.update(self.max_log_l, self.state.maxima.to_mixture())
            yields = [
                max(part.sum() / CONTINUING_MASS, np.sqrt(part).sum() / CONTINUING_ROOT_MASS)
                for part in np.split(gains, np.cumsum([*map(len, starts[:-1])]))
            ]
            is_productive = np.array(yields) > self.context.options.target_error
            doubled = np.clip(2 * counts, 2 * first_count, max_count)
            counts = np.where(is_productive, doubled, first_count * is_productive.any())
        self.state = replace(
            self.state,
            is_converged=not counts.any(),
            undiscovered_mass=float(gains.sum()),
            smallest_basin=min(
                self.state.smallest_basin, self.slope_test.estimate_smallest_basin()
            ),
        )

    def _maximise(self, starts: np.ndarray) -> np.ndarray:
        """Return the fraction of Z that each start added."""
        gains = np.zeros(len(starts))
        if len(starts):
            maxima, rows = self.optimiser.find_maxima(starts, self.state.maxima, self.min_log_mass)
            gains[rows] = self.add_maxima(maxima)
        return gains

    def add_maxima(self, maxima: LocalMaxima) -> np.ndarray:
        """Record distinct new maxima, and return the fraction of Z that each adds."""
        if not maxima:
            return np.zeros(0)
        maxima = maxima[np.arange(len(maxima))]  # a copy: hinted maxima belong to the stored state
        rows = np.flatnonzero(maxima.log_masses > self.min_log_mass)
        log_weights = np.full(len(maxima), -np.inf)
        if len(rows):
            self.optimiser.fit_irregular_maxima(maxima, rows)
            maxima.log_masses[rows] = self.optimiser.measure_masses(maxima[rows], self.rng)
            log_weights[rows] = self._compute_log_weights(
                maxima.centres[rows], maxima.log_densities[rows]
            )
        is_missed = log_weights > np.log(MISSED_WEIGHT)
        self.missed += maxima[is_missed]
        self.log_z = np.logaddexp(self.covered_log_z, log_sum_exp(self.missed.log_masses))
        flags = np.append(self.state.is_missed, is_missed)
        self.state = replace(self.state, maxima=self.state.maxima + maxima, is_missed=flags)
        fractions = np.exp(np.minimum(maxima.log_masses - self.log_z, 0))
        return fractions * (log_weights > np.log(DISCOVERED_WEIGHT))

    def _compute_log_weights(self, z: np.ndarray, log_densities: np.ndarray) -> np.ndarray:
        """Return ln importance weights over their mean, were the missed modes in the proposal."""
        log_covered = self.covered_log_z + self.proposal.compute_log_density(z)
        if self.missed:
            log_missed = self.missed.to_mixture().compute_log_density(z)
            log_covered = np.logaddexp(
                log_covered, log_sum_exp(self.missed.log_masses) + log_missed
            )
        return log_densities - log_covered

    def _take_uncovered_draws(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Return tested points that lie in an uncovered mode itself, which may have no slope."""
        test = self.slope_test
        scores = np.where(test.is_unused, -test.log_l, np.inf)
        rows = np.argpartition(scores, min(HIGH_DRAW_COUNT, len(scores) - 1))[:HIGH_DRAW_COUNT]
        z = test.z[rows]
        log_weights = self._compute_log_weights(z, test.log_l[rows] + log_standard_normal(z))
        best = np.argsort(-log_weights)[: max(count // 4, 2)]
        best = best[log_weights[best] > np.log(DISCOVERED_WEIGHT)]
        test.is_unused[rows[best]] = False
        return z[best]

    def _create_slope_test(self, count: int, reuse_draws: bool) -> SlopeTest:
        points = self.record.points[self.rng.permutation(len(self.record.points))]
        count = min(count, MAX_DRAW_COORDINATES // self.ndim)
        draws = points[points.birth == -np.inf][: count * reuse_draws]
        if len(draws) < count:
            fresh = self.target(self.rng.standard_normal((count - len(draws), self.ndim)))
            draws = join([draws, fresh])
        others = [points[points.birth > -np.inf][:MAX_DEAD_POINTS]]
        is_discrete = self._find_discrete_axes()
        if is_discrete.any() and not is_discrete.all():
            # No slope leads to another discrete value, so try those with good continuous ones.
            z = draws.z[: count // DISCRETE_DIVISOR]
            others.append(
                self.target(np.where(is_discrete, z, self.rng.choice(self.posterior_z, len(z))))
            )
        anchors = self.proposal.plain.to_latent_mixture()
        if self.state.maxima:
            missed_fraction = -np.expm1(self.covered_log_z - self.log_z)
            anchors = anchors.blend(
                self.state.maxima.to_mixture(), np.clip(missed_fraction, 0.5, 0.99)
            )
        return SlopeTest(
            join([draws, *others]),
            len(draws),
            anchors,
            choose_linear_coordinates(draws, np.vstack([self.posterior_z, self.missed.centres])),
            self.max_log_l,
            self.target,
        )

    def _find_discrete_axes(self) -> np.ndarray:
        """Return the latent axes along which a small step leaves the parameters unchanged."""
        z = self.posterior_z[0] + DISCRETE_STEP * np.eye(self.ndim + 1, self.ndim, -1)
        theta = self.context.target.parameters(z)
        return (theta[1:] == theta[0]).all(1)

    def _scan_lines(self) -> None:
        """Scan along each axis and, if it lies off the axes, the heaviest mode's narrowest one."""
        maxima, directions = self.state.maxima, np.eye(self.ndim)
        origins = self.posterior_z[self.rng.integers(len(self.posterior_z), size=SCAN_COUNT)]
        if self.log_z > self.record.log_z + 1 and maxima:
            origins[::2] = replace(maxima.to_mixture(), tail_weight=0).draw(
                SCAN_COUNT // 2, self.rng
            )
        record = self.record
        log_volumes = record.log_volumes - np.log(record.live_counts)
        tempered = normalise(log_volumes + SCAN_BETA * record.points.log_l)
        origins[1::2] = self.record.points.z[resample(tempered, SCAN_COUNT // 2, self.rng)]
        if maxima:
            narrowest = np.linalg.svd(maxima.factors[maxima.log_masses.argmax()]).U[:, -1]
            if np.abs(narrowest).max() < OFF_AXIS_COSINE:
                directions = np.vstack([directions, narrowest])
        scan = scan_lines(
            origins,
            directions,
            self.max_log_l,
            self.target,
            self.optimiser.bounds,
            self.rng,
            self.context.call_cost,
        )
        self.state = replace(
            self.state,
            scan_peaks=tuple(peaks[:MAX_SCAN_PEAKS] for peaks in scan.peaks),
            scanned_log_z=float(self.log_z) if scan.is_resolved else np.inf,
            is_resolved=scan.is_resolved,
        )

    def _take_scan_peaks(self, count: int, rng: np.random.Generator) -> np.ndarray:
        lines = self.state.scan_peaks
        size = -(-count // max(len(lines), 1))
        remaining = tuple(peaks[size:] for peaks in lines if len(peaks) > size)
        self.state = replace(self.state, scan_peaks=remaining)
        return np.concatenate([self.posterior_z[:0], *(peaks[:size] for peaks in lines)])

    def _recombine_maxima(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Return the best of a + b - c and of crossovers, which complete lattices and products."""
        maxima, coordinates = self.state.maxima, self.slope_test.coordinates
        parents = maxima[maxima.log_masses > self.log_z - PARENT_LOG_MASS_RANGE]
        if len(parents) < 3:
            return self.posterior_z[:0]
        odds = np.sqrt(parents.to_mixture().weights)
        rows = rng.choice(
            len(parents), (3, RECOMBINATIONS_PER_START * count // 2), p=odds / odds.sum()
        )
        a, b, c = coordinates.map_points(parents.centres)[0][rows]
        children = np.concatenate([a + b - c, np.where(rng.random(a.shape) < 0.5, a, b)])
        z = np.clip(coordinates.invert_points(children), *self.optimiser.bounds)
        z = z[~maxima.contains(z, sigmas=1)]
        if not len(z):
            return z
        log_densities = evaluate_log_posterior(self.target, z, self.optimiser.bounds)
        best = np.argsort(-log_densities)[:count]
        return z[best[log_densities[best] > parents.log_densities.min() - 5 - self.ndim]]
