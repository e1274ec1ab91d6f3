"""Numerical inverse CDFs, for families whose SciPy `ppf` is slow, missing or inexact in a tail."""

from collections.abc import Callable

import numpy as np
import scipy
from scipy.special import expit, exprel, log_expit, log_ndtr, ndtri_exp

Map = Callable[[np.ndarray], np.ndarray]

MAX_LATENT = 37.0  # in sigma: a tail probability of 1e-300
# Values stay strictly inside the support, with a margin for scaling: the vague Gamma(0.001)
# underflows to zero half of the time, and a later prior may use it as a scale.
MIN_VALUE, MAX_VALUE = 1e-280, 1e270

INITIAL_GRID = np.sinh(np.linspace(-7.1, 7.1, 2001))  # exp of its ends is about 1e±263
MAX_LATENT_STEP, MAX_LOG_DENSITY_STEP = 0.01, 0.5  # cells that span more are bisected
MAX_REFINEMENTS, MAX_NODES = 40, 200_000
MIN_LATENT_STEP, MIN_GRID_STEP = 1e-7, 1e-13  # cells at a discontinuity are bisected to here

EXACT_LATTICE_RADIUS = 2**17  # integers this near to the mode or to a bound are all listed
LATTICE_LOG_GROWTH = 0.005  # spacing of nodes beyond that: interpolation errs by about 1e-5
MIN_LOG_PROBABILITY = -700.0  # below this a probability underflows

SPLINE_RADIUS, SPLINE_CELLS_PER_SIGMA = 5, 128
SPLINE_TOLERANCE = 1e-6  # as a fraction of a cell, so an error in z of 1e-8


class ContinuousTable:
    """Integrates a density from both ends, and interpolates its quantiles as a function of z.

    `mass` is the integral, which the caller should compare with one.
    """

    def __init__(self, log_density: Map, low: float, high: float) -> None:
        self.log_density, self.low, self.high = log_density, low, high
        t = INITIAL_GRID
        with np.errstate(all="ignore"):
            log_densities = self._compute_log_density(t)
            for _ in range(MAX_REFINEMENTS):
                z, _ = _integrate_cells(t, log_densities)
                steps = np.diff(z)
                is_steep = np.abs(np.diff(log_densities)) > MAX_LOG_DENSITY_STEP
                is_coarse = (steps > MAX_LATENT_STEP) | (is_steep & (steps > MIN_LATENT_STEP))
                is_needed = (z[1:] > -MAX_LATENT) & (z[:-1] < MAX_LATENT)
                cells = np.flatnonzero(is_needed & is_coarse & (np.diff(t) > MIN_GRID_STEP))
                if not 0 < len(cells) < MAX_NODES - len(t):
                    break
                midpoints = (t[cells] + t[cells + 1]) / 2
                t = np.insert(t, cells + 1, midpoints)
                new_values = self._compute_log_density(midpoints)
                log_densities = np.insert(log_densities, cells + 1, new_values)
            z, self.mass = _integrate_cells(t, log_densities)
        is_needed = np.abs(z) < MAX_LATENT + 1
        self.z, indices = np.unique(z[is_needed].round(12), return_index=True)
        if len(indices) < 2:
            self.mass = 0.0
        else:
            self.interpolator = scipy.interpolate.PchipInterpolator(self.z, t[is_needed][indices])

    def __call__(self, z: np.ndarray) -> np.ndarray:
        return self._map_to_support(self.interpolator(np.clip(z, self.z[0], self.z[-1])))[0]

    def _compute_log_density(self, t: np.ndarray) -> np.ndarray:
        x, log_jacobian = self._map_to_support(t)
        values = self.log_density(x) + log_jacobian
        return np.where((values < np.inf) & (x > self.low) & (x < self.high), values, -np.inf)

    def _map_to_support(self, t: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Map the real line onto the support. Also return the log Jacobian."""
        low, high, length = self.low, self.high, self.high - self.low
        if np.isfinite(length):
            x = np.where(t < 0, low + length * expit(t), high - length * expit(-t))
            return x, np.log(length) + log_expit(t) + log_expit(-t)
        if np.isfinite(low):
            return low + np.exp(t), t
        if np.isfinite(high):
            return high - np.exp(-t), -t
        return np.sinh(t), np.logaddexp(t, -t) - np.log(2)


def _integrate_cells(t: np.ndarray, log_densities: np.ndarray) -> tuple[np.ndarray, float]:
    """Return z at each node and the total mass, for a log density that is linear in each cell."""
    decay = np.fmin(np.abs(np.diff(log_densities)), 50)
    log_maxima = np.maximum(log_densities[1:], log_densities[:-1])
    return _accumulate_masses(log_maxima + np.log(np.diff(t) * exprel(-decay)))


def _accumulate_masses(log_masses: np.ndarray) -> tuple[np.ndarray, float]:
    """Return z at the cell boundaries, each summed from the nearer tail, and the total mass."""
    log_cdf = np.append(-np.inf, np.logaddexp.accumulate(log_masses))
    log_sf = np.append(np.logaddexp.accumulate(log_masses[::-1])[::-1], -np.inf)
    z = ndtri_exp(np.minimum(log_cdf, log_sf) - log_sf[0])
    return np.where(log_cdf < log_sf, z, -z), float(np.exp(log_sf[0]))


class LatticeTable:
    """The same for a distribution on the integers, in bounded memory however heavy its tail.

    Cell i holds the integers from `nodes[i]` to below `nodes[i + 1]`. Near `centre` and the bounds
    that is one integer; further out the log probability is interpolated linearly.
    """

    def __init__(self, log_pmf: Map, centre: float, low: float, high: float) -> None:
        anchors = [value for value in (low, centre, high) if np.isfinite(value)]
        with np.errstate(all="ignore"):
            nodes = np.concatenate([_list_nodes(log_pmf, anchor) for anchor in anchors])
            self.nodes = np.unique(np.clip(nodes, low, high))
            log_probabilities = np.fmax(log_pmf(self.nodes), 2 * MIN_LOG_PROBABILITY)
            self.counts = np.append(np.diff(self.nodes), 1)
            self.slopes = np.append(np.diff(log_probabilities), 0)
            self.slopes[(self.counts == 1) | (self.slopes == 0)] = 1e-100  # not 0: it is a divisor
            log_masses = log_probabilities + np.log(
                self.counts * exprel(self.slopes) / exprel(self.slopes / self.counts)
            )
            if self.nodes[-1] >= MAX_VALUE and log_masses[-2] > np.log(np.finfo(float).eps):
                # A tail such as zipf(1.01)'s extends past the range of floats.
                log_masses[-1] = np.log(max(1 - np.exp(log_masses).sum(), 0))
            self.z, self.mass = _accumulate_masses(log_masses)
        self.log_sf = log_ndtr(-self.z)

    def __call__(self, z: np.ndarray) -> np.ndarray:
        z = np.clip(z, -MAX_LATENT, MAX_LATENT)
        cells = np.searchsorted(self.z, z) - 1
        counts, slopes, log_sf = self.counts[cells], self.slopes[cells], self.log_sf[cells]
        if (counts == 1).all():
            return self.nodes[cells]
        with np.errstate(all="ignore"):
            fractions = np.expm1(log_ndtr(-z) - log_sf) / np.expm1(self.log_sf[cells + 1] - log_sf)
            offsets = np.floor(counts * np.log1p(fractions * np.expm1(slopes)) / slopes)
        return self.nodes[cells] + np.fmin(np.fmax(offsets, 0), counts - 1)


def _list_nodes(log_pmf: Map, anchor: float) -> np.ndarray:
    """Return integers on both sides of `anchor`, as far as the probability does not underflow."""
    probes, nodes = 2.0 ** np.arange(np.log2(MAX_VALUE)), []
    for sign in (-1, 1):
        is_positive = log_pmf(anchor + sign * probes) > MIN_LOG_PROBABILITY
        # SciPy's formulas can return garbage far past an underflow, so stop at the first one.
        is_positive &= np.cumsum(~is_positive & np.logical_or.accumulate(is_positive)) == 0
        radius = 2 * probes[is_positive].max(initial=1)
        log_offsets = np.arange(np.log(EXACT_LATTICE_RADIUS), np.log(radius), LATTICE_LOG_GROWTH)
        offsets = np.arange(min(radius, EXACT_LATTICE_RADIUS)), np.rint(np.exp(log_offsets))
        nodes.append(anchor + sign * np.concatenate([*offsets, [radius]]))
    return np.concatenate(nodes)


def find_lattice_mode(log_pmf: Map, low: float, high: float) -> float:
    """Locate the mode of a unimodal distribution on the integers by successively finer grids."""
    bounds = np.arcsinh(np.clip([low, high], -(2.0**40), 2.0**40))
    with np.errstate(all="ignore"):
        for _ in range(5):
            grid = np.linspace(bounds[0], bounds[1], 1001)
            index = int(np.fmax(log_pmf(np.rint(np.sinh(grid))), -np.inf).argmax())
            bounds = grid[np.clip([index - 1, index + 1], 0, len(grid) - 1)]
    return float(np.rint(np.sinh(grid[index])))


class QuantileSpline:
    """A cubic spline through an expensive quantile function of z, on a uniform grid.

    Cells in which the spline differs from `function` at the midpoint, and the tails, call it.
    """

    def __init__(self, function: Map) -> None:
        self.function = function
        cell_count = 2 * SPLINE_RADIUS * SPLINE_CELLS_PER_SIGMA
        with np.errstate(all="ignore"):
            values = function(np.linspace(-SPLINE_RADIUS, SPLINE_RADIUS, 2 * cell_count + 1))
            nodes, midpoints = values[::2], values[1::2]
            # The cubic through each cell's four nearest nodes, by descending power.
            stencils = np.lib.stride_tricks.sliding_window_view(nodes, 4) - nodes[1:-2, None]
            coefficients = stencils @ np.linalg.inv(np.vander([-1.0, 0, 1, 2])).T
            coefficients[:, -1] = nodes[1:-2]
            errors = np.abs(np.polyval(coefficients.T, 0.5) - midpoints[1:-1])
            coefficients[~(errors < SPLINE_TOLERANCE * stencils[:, 2])] = np.nan
        self.coefficients = np.pad(coefficients.T, [(0, 0), (1, 1)], constant_values=np.nan)

    def __call__(self, z: np.ndarray) -> np.ndarray:
        positions = (z + SPLINE_RADIUS) * SPLINE_CELLS_PER_SIGMA
        cells = positions.astype(np.intp)
        cubic, quadratic, linear, constant = self.coefficients.take(cells, 1, mode="clip")
        t = positions - cells
        x = ((cubic * t + quadratic) * t + linear) * t + constant
        if (is_missing := np.isnan(x)).any():
            x = np.array(x)
            x[is_missing] = self.function(z[is_missing])
        return x


def bisect_upwards(is_below: Map, start: np.ndarray, is_integer: bool) -> np.ndarray:
    """Return the smallest x above `start` at which `is_below(x)` is false."""
    low, step = start, np.ones_like(start)
    for _ in range(10):  # squaring the step reaches 1e300
        below = is_below(low + step)
        if not below.any():
            break
        step = np.where(below, np.minimum(4 * step * step, 1e300), step)
    high = low + step
    for _ in range(70):  # from a bracket of 1e300 to float64 precision
        midpoint = np.sinh((np.arcsinh(low) + np.arcsinh(high)) / 2)
        if is_integer:
            if (high - low <= 1).all():
                break
            midpoint = np.clip(np.floor(midpoint), low + 1, high - 1)
        below = is_below(midpoint) | (midpoint <= low)
        low, high = np.where(below, np.maximum(low, midpoint), low), np.where(below, high, midpoint)
    return high
