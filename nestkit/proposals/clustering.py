"""Dividing weighted points into separate modes."""

from collections.abc import Sequence

import numpy as np
from scipy.special import ndtr, ndtri

from ..numerics.weights import compute_effective_size, normalise
from .fitting import fit_best_mixture, get_prior_count
from .growth import grow_mixture
from .mixture import Mixture, compute_typical_distance
from .unit_cube import PartialCubeMap
from .weighted_sample import WeightedSample

MIN_MODE_DRAWS = 12  # effective; fewer do not establish a mode
MIN_MODE_FRACTION = 1e-4  # a lighter known maximum is more often the far end of a ridge
BORDER_LOG_RATIO = 3.0  # a point lies on the border of two components whose terms are this close
BORDER_SIGMAS = 3  # and that is typical of both; an outlier may be far from either
MINOR_FRACTION = 0.05  # a lighter group may have no draw on its border, as at the end of a ridge
MAX_LOG_WIDTH_RATIO = 1.0  # between neighbours along a ridge; a far broader one may span modes
NEIGHBOUR_COUNT = 6
HOLLOW_RATIO, HOLLOW_SAMPLE_SIZE = 0.3, 8192  # of the mean weight: central over all of a component
MAX_SPLIT_ROUNDS, MAX_SPLIT_COMPONENTS = 2, 128  # more components already follow the modes


def label_modes(
    z: np.ndarray,
    log_weights: np.ndarray,
    log_l: np.ndarray,
    periodic: Sequence[int] = (),
    fitted: Mixture | None = None,
    modes: Mixture | None = None,
) -> np.ndarray:
    """Label each point; two modes are one unless a deep minimum of `log_l` separates them.

    The components of a mixture are joined across their saddles, highest saddle first. `fitted`
    saves fitting that mixture, and `modes` are Gaussians at known maxima.
    """
    if not z.shape[1]:
        return np.zeros(len(z), int)
    weights = normalise(log_weights)
    if fitted and fitted.periodic:
        coordinates = PartialCubeMap(fitted.periodic, is_periodic=True)
        z, modes = coordinates.map_points(z)[0], modes and coordinates.linearise(modes)
    elif periodic:
        z, fitted, modes = _rotate_periodic_axes(z, weights, periodic), None, None
    if fitted is None:
        sample = _build_sample(z, log_weights)
        fitted = fit_best_mixture(sample.z, sample.weights, min_gain=0.004).mixture
    for _ in range(MAX_SPLIT_ROUNDS):
        if len(fitted) < MAX_SPLIT_COMPONENTS and _has_hollow_component(fitted, z, weights):
            fitted = grow_mixture(fitted, _build_sample(z, log_weights), 1, min_misfit=2)
    if modes and len(modes) > 1:
        fitted = _split_between_modes(modes, fitted, _build_sample(z, log_weights))
    mixture = fitted.blend(modes, 0.7) if modes else fitted
    if len(mixture) == 1:
        return np.zeros(len(z), int)
    nearest, second, is_close, is_on_border = _find_nearest_two(mixture, z)
    maxima, depth = np.full(len(mixture), -np.inf), 1 + np.sqrt(z.shape[1])
    np.maximum.at(maxima, nearest, log_l)
    saddles = np.full((len(mixture), len(mixture)), -np.inf)
    np.maximum.at(saddles, (nearest[is_on_border], second[is_on_border]), log_l[is_on_border])
    groups = _merge_components(maxima, saddles, depth, np.full(len(mixture), -1))
    is_major = np.bincount(groups[nearest], weights, groups.max() + 1)[groups] > MINOR_FRACTION
    if not is_major.all():  # weaker evidence may attach a minor group, but not join two major ones
        np.maximum.at(saddles, (nearest[is_close], second[is_close]), log_l[is_close])
        _add_predicted_saddles(saddles, mixture, maxima, np.flatnonzero(~is_major))
        groups = _merge_components(maxima, saddles, depth, np.where(is_major, groups, -1))
    # A few outliers with no known maximum are not a mode.
    fractions = np.bincount(groups[nearest], weights, groups.max() + 1)
    is_mode = fractions >= min(MIN_MODE_DRAWS / compute_effective_size(weights), fractions.max())
    is_mode[groups[len(fitted) :]] |= fractions[groups[len(fitted) :]] > MIN_MODE_FRACTION
    orphans, kept = ~is_mode[groups[nearest]], np.flatnonzero(is_mode[groups])
    nearest[orphans] = kept[mixture[kept].find_components(z[orphans])]
    return np.unique(groups[nearest], return_inverse=True)[1]


def _build_sample(z: np.ndarray, log_weights: np.ndarray) -> WeightedSample:
    sample = WeightedSample.from_log_weights(z, log_weights, np.zeros(len(z)))
    return sample.thin(1500 + 50 * z.shape[1], np.random.default_rng(0))


def _has_hollow_component(mixture: Mixture, z: np.ndarray, weights: np.ndarray) -> bool:
    """Return True if the weights are low at a component's centre: it may span two modes."""
    z, weights = z[:HOLLOW_SAMPLE_SIZE], weights[:HOLLOW_SAMPLE_SIZE]
    labels = mixture.find_components(z)
    is_central = mixture.compute_distances(z)[labels, np.arange(len(z))] < z.shape[1] / 4
    draw_counts, totals = (np.bincount(labels, x, len(mixture)) for x in (None, weights))
    central_counts, central_totals = (
        np.bincount(labels, x * is_central, len(mixture)) for x in (1, weights)
    )
    return bool((central_totals * draw_counts < HOLLOW_RATIO * totals * central_counts).any())


def _split_between_modes(modes: Mixture, fitted: Mixture, sample: WeightedSample) -> Mixture:
    """Split each component by nearest mode, so that a broad one cannot bridge two modes."""
    nearest = np.stack([mixture.find_components(sample.z) for mixture in (fitted, modes)])
    pairs, parts = np.unique(nearest, axis=1, return_inverse=True)
    weights = (parts.ravel() == np.arange(pairs.shape[1])[:, None]) * sample.weights
    sizes = weights.sum(1)
    largest = np.max(sizes * (pairs[0] == pairs[0, :, None]), 1)  # of each part's component
    kept = sizes >= np.minimum(2 + fitted.ndim, largest)
    fitted = fitted[pairs[0, kept]]
    return fitted.refit(fitted.whiten(sample.z), weights[kept], get_prior_count(fitted.ndim))


def _find_nearest_two(mixture: Mixture, z: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return each point's likeliest component, its second, and two tests of their border."""
    blocks = []
    for terms in mixture.iterate_log_components(z):
        nearest, columns = terms.argmax(0), np.arange(terms.shape[1])
        largest = terms[nearest, columns]
        terms[nearest, columns] = -np.inf
        second = terms.argmax(0)
        distances = 2 * (mixture.log_coefficients[second, 0] - terms[second, columns])
        is_typical = distances < compute_typical_distance(mixture.ndim, BORDER_SIGMAS)
        is_close = terms[second, columns] > largest - BORDER_LOG_RATIO
        blocks.append((nearest, second, is_close, is_typical & is_close))
    return tuple(map(np.concatenate, zip(*blocks)))


def _add_predicted_saddles(
    saddles: np.ndarray, mixture: Mixture, maxima: np.ndarray, components: np.ndarray
) -> None:
    """Link `components` to neighbours of a like size, by the dip between the two Gaussians."""
    log_widths = np.log(mixture.factors.diagonal(0, 1, 2)).mean(1)
    distances = mixture.compute_distances(mixture.means)
    distances = np.minimum(distances, distances.T)[components]
    distances[np.abs(log_widths[components, None] - log_widths) > MAX_LOG_WIDTH_RATIO] = np.inf
    first = np.repeat(components, min(NEIGHBOUR_COUNT + 1, len(mixture)))
    second = np.argsort(distances, axis=1)[:, : NEIGHBOUR_COUNT + 1].ravel()
    inverse = mixture.inverse_factors[first]
    offsets = inverse @ mixture.compute_offsets(mixture.means[second], first)[:, :, None]
    axes, widths, _ = np.linalg.svd(inverse @ mixture.factors[second])
    dips = ((axes.mT @ offsets)[:, :, 0] ** 2 / (1 + widths**2)).sum(1) / 4
    dips[np.abs(log_widths[first] - log_widths[second]) > MAX_LOG_WIDTH_RATIO] = np.inf
    np.maximum.at(saddles, (first, second), np.minimum(maxima[first], maxima[second]) - dips)


def _merge_components(
    maxima: np.ndarray, saddles: np.ndarray, depth: float, fixed: np.ndarray
) -> np.ndarray:
    """Return each component's group. Different labels in `fixed`, other than -1, stay apart."""
    groups = np.arange(len(maxima))
    pairs = np.argwhere(saddles >= np.minimum.outer(maxima, maxima).clip(-1e300) - depth)
    for pair in pairs[np.argsort(-saddles[tuple(pairs.T)], kind="stable")]:
        low, high = sorted(groups[pair], key=lambda group: maxima[group])
        are_apart = fixed[low] != fixed[high] and min(fixed[low], fixed[high]) >= 0
        if saddles[tuple(pair)] >= maxima[low] - depth and not are_apart:
            groups[groups == low], fixed[high] = high, max(fixed[low], fixed[high])
    return np.unique(groups, return_inverse=True)[1]


def _rotate_periodic_axes(
    z: np.ndarray, weights: np.ndarray, periodic: Sequence[int]
) -> np.ndarray:
    """Rotate each periodic coordinate so that its ends meet where there is least weight."""
    z = z.copy()
    for axis in periodic:
        turns = ndtr(z[:, axis])
        kept = np.histogram(turns, 32, (0, 1), weights=weights)[0]
        boundary = (np.argmin(kept + 0.5 * (np.roll(kept, 1) + np.roll(kept, -1))) + 0.5) / 32
        z[:, axis] = ndtri(np.clip((turns - boundary) % 1, 1e-9, 1 - 1e-9))
    return z
