"""Growing a mixture where it misfits a target whose ln density is known at the points.

`fitting` needs positions only, and tests each split by cross-validation. Known densities show
directly which components to split, so all splits of a round share one E step, and a mixture can
have a thousand components. Weights are scaled as in `fitting`.
"""

from dataclasses import replace

import numpy as np

from .fitting import choose_partition, get_prior_count
from .mixture import Mixture
from .weighted_sample import WeightedSample

MAX_COMPONENTS = 1024  # each density evaluation costs time in proportion
MIN_LOG_RESPONSIBILITY = -3.5  # against the point's largest; lighter terms hardly move a component
MIN_COMPONENT_WEIGHT = 0.05  # of one point; a lighter component is dropped
MAX_RESIDUAL = 3.0  # in ln density; a few outliers must not decide a split
# The misfit is the variance of ln(target / mixture) in a component. Estimating P parameters from
# n points alone causes P / n, so a refit needs half of that, and a split three times plus a floor.
REFIT_NOISE_FACTOR, SPLIT_NOISE_FACTOR, MIN_SPLIT_MISFIT = 0.5, 3, 0.08
# A component whose mean residual is high holds too few of the points, and gets more weight.
RESIDUAL_TOLERANCE, MAX_LOG_BOOST = 0.5, 2
EM_STEPS_PER_SPLIT = 2


def grow_mixture(
    mixture: Mixture, sample: WeightedSample, round_count: int, min_misfit: float = 0.0
) -> Mixture:
    """Refit, then split components for up to `round_count` rounds.

    Residuals cannot show mass that the mixture puts where the target has none, as inside a ring.
    A caller that has measured such a loss passes it as `min_misfit`.
    """
    if len(mixture) > 1:
        mixture, _ = _take_em_step(mixture, sample, None)
    for _ in range(round_count):
        mixture, has_split = _take_em_step(mixture, sample, min_misfit)
        if not has_split:
            break
        for _ in range(EM_STEPS_PER_SPLIT):
            mixture, _ = _take_em_step(mixture, sample, None)
    return mixture


def count_parameters(ndim: int) -> float:
    """Return the number of parameters of one component."""
    return ndim * (ndim + 3) / 2


def _assign_points(mixture: Mixture, z: np.ndarray) -> tuple[np.ndarray, ...]:
    """Take a sparse E step. Return component, row, responsibility and ln density, by component."""
    blocks, first_row = [], 0
    for terms in mixture.iterate_log_components(z):
        size, largest = terms.shape[1], terms.max(0)
        terms -= largest
        components, rows = np.divmod(np.flatnonzero(terms > MIN_LOG_RESPONSIBILITY), size)
        values = np.exp(terms[components, rows])
        totals = np.bincount(rows, values, size)[rows]
        blocks.append(
            (components, rows + first_row, values / totals, largest[rows] + np.log(totals))
        )
        first_row += size
    columns = [np.concatenate(column) for column in zip(*blocks)]
    order = np.argsort(columns[0].astype(np.int16), kind="stable")  # a radix sort
    return tuple(column[order] for column in columns)


def _take_em_step(
    mixture: Mixture, sample: WeightedSample, min_misfit: float | None
) -> tuple[Mixture, bool]:
    """Refit the components that misfit and, unless `min_misfit` is None, split the worst."""
    count, ndim = len(mixture), mixture.ndim
    components, rows, responsibilities, log_densities = _assign_points(mixture, sample.z)
    weights = sample.weights[rows] * responsibilities

    def sum_weighted(values: np.ndarray | float) -> np.ndarray:
        return np.bincount(components, weights * values, count)

    totals = sum_weighted(1.0) + 1e-100
    sizes = np.minimum(totals, totals**2 / (sum_weighted(weights) + 1e-200))
    residuals = np.maximum(sample.log_target[rows] - sample.log_target.max(), -1e9) - log_densities
    biases = sum_weighted(residuals) / totals
    deviations = np.clip(residuals - biases[components], -MAX_RESIDUAL, MAX_RESIDUAL)
    misfits = np.maximum(sum_weighted(deviations**2) / totals, min_misfit or 0)
    noise = count_parameters(ndim) / sizes
    is_refitted = (sizes > 2 + ndim / 2) & (misfits > np.minimum(REFIT_NOISE_FACTOR * noise, 1))
    is_split = (sizes > 3 * (ndim + 3)) & (misfits > SPLIT_NOISE_FACTOR * noise + MIN_SPLIT_MISFIT)
    split_count = 0 if min_misfit is None else max(MAX_COMPONENTS - count, 0)
    is_split[np.argsort(-totals * misfits * is_split)[split_count:]] = False

    starts, parents, moments = np.searchsorted(components, np.arange(count + 1)), [], []
    for k in np.flatnonzero(is_refitted).tolist():
        members = slice(starts[k], starts[k + 1])
        own = weights[members] * (sizes[k] / totals[k])
        padded = np.ones((ndim + 1, len(own)))
        offsets = mixture.compute_offsets(sample.z[rows[members]], k)
        padded[1:] = mixture.inverse_factors[k] @ offsets.T
        side = choose_partition(padded[1:], mixture.factors[k], own) if is_split[k] else None
        for part in [own] if side is None else [own * side, own * ~side]:
            parents.append(k)
            moments.append((padded * part) @ padded.T)

    excess = biases - np.average(biases, weights=totals) - RESIDUAL_TOLERANCE
    masses = totals * np.exp(np.clip(excess, 0, MAX_LOG_BOOST))
    is_kept = ~is_refitted & (totals >= min(MIN_COMPONENT_WEIGHT, totals.max()))
    result = replace(mixture[is_kept], weights=masses[is_kept])
    if parents:
        sums = np.array(moments)
        counts, means = sums[:, 0, 0], sums / sums[:, :1, :1]
        children = mixture[np.array(parents)].match_moments(
            counts, means[:, 1:, :1], means[:, 1:, 1:], get_prior_count(ndim)
        )
        result = result.blend(replace(children, weights=counts * (masses / sizes)[parents]), 0.5)
    has_split = len(parents) > is_refitted.sum()
    return replace(result, weights=result.weights / result.weights.sum()), bool(has_split)
