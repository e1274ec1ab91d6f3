"""Log ratios for a bridge from the user's MCMC draws, and the diagnostics of those draws."""

from functools import partial
from typing import Any

import numpy as np

from ..errors import NestkitError
from ..inputs.shapes import describe_point
from ..results.estimate import Diagnostic
from .chains import get_arviz_group, read_columns
from .context import EstimatorContext
from .draws import WeightedDraws
from .fitted import MIN_DISTINCT_DRAWS, compute_log_ratios
from .parameter_space import ParameterSpace
from .ratios import LogRatios

MIN_EFFECTIVE_SIZE = 40  # with fewer, batch means underestimate the error
MAX_DEQUANTISATION_TRIES = 20  # half of a rounding interval may violate a joint constraint
MAX_ROUNDING_LOSS = 0.05  # in mean ln p; the bias of ln Z is of the order of its square
MAX_DIVERGENT_FRACTION = 0.002  # divergences mark mass that the chains underweight
MIN_PROBE_DISTANCE, PROBE_DISTANCE_RATIO = 0.25, 32  # past the draws, in units of their range
PROBES_PER_COORDINATE, MAX_PROBES = 256, 8192
MAX_PROBE_PRIOR_DROP = 30.0  # the likelihood is not called where the prior is this much lower
MAX_PROBE_DROP = 2.5  # a probe within this of its draw's log density has found mass
MIN_PROBE_HITS, MIN_PROBE_HIT_RATE = 4, 0.002
TAIL_DRAW_COUNT = 4  # in a Cauchy tail, about this many draws are as extreme as a probe


def compute_mcmc_ratios(
    context: EstimatorContext, posterior: Any
) -> tuple[LogRatios, list[Diagnostic]]:
    model = context.model
    if model.discrete.any():
        raise NestkitError(
            f"{model.names[model.discrete.argmax()]!r} is discrete, so no density can be fitted "
            "to draws of it. Sum it out of the likelihood, or pass a run from nk.sample."
        )
    columns = read_columns(model, posterior)
    space = ParameterSpace(context, columns)
    draws = _group_draws(space, next(iter(columns.values())).shape)
    y, log_posterior = _evaluate_draws(space, draws)
    held_out = draws.split_halves()[1]
    ratios = compute_log_ratios(y, draws, log_posterior, space.compute_log_posterior, context.rng)
    rows = held_out.rows[log_posterior[held_out.rows] < np.inf]
    warnings = (
        _check_mixing(space, held_out)
        or _check_rounding(space, rows, log_posterior)
        or _check_divergences(get_arviz_group(model, posterior, "sample_stats"))
        or _check_unvisited_mass(space, y, rows, log_posterior)
    )
    return ratios, warnings + _check_log_prior(context)


def _group_draws(space: ParameterSpace, shape: tuple[int, ...]) -> WeightedDraws:
    """Merge repeats from resampling or rejected moves, unless rounding may have caused them."""
    x, rng, log_cell_count = space.x, space.context.rng, 0.0
    for name, values, rounding in zip(space.names, x.T, space.roundings):
        if (
            min(len(np.unique(half)) for half in np.array_split(values.reshape(shape), 2, 1))
            < MIN_DISTINCT_DRAWS
        ):
            raise NestkitError(
                f"The draws of {name!r} hardly move. Run the chains for longer, or save them with "
                "more digits."
            )
        resolution = rounding.compute_resolution(np.array(np.median(values)))
        log_cell_count += np.log(values.std()) - np.log(resolution)
    keys = np.arange(len(x), dtype=np.uint64)
    if log_cell_count > 2 * np.log(len(x)):
        multipliers = rng.integers(2**63, size=x.shape[1], dtype=np.uint64) * 2 + 1
        bits = x.view(np.uint64)
        keys = np.where(space.is_censored(x), keys, (bits ^ (bits >> 32)) @ multipliers)
    return WeightedDraws.from_chains(keys.reshape(shape), rng)


def _evaluate_draws(space: ParameterSpace, draws: WeightedDraws) -> tuple[np.ndarray, np.ndarray]:
    """Return the dequantised draws, and ln p for the later half. Censored draws get +inf."""
    x = space.dequantise(slice(None))
    y, log_posterior = space.map_points(x), np.where(space.is_censored(space.x), np.inf, np.nan)
    rows = draws.split_halves()[1].rows
    rows = rows[np.isnan(log_posterior[rows])]
    for _ in range(MAX_DEQUANTISATION_TRIES):
        log_posterior[rows] = space.compute_log_posterior(y[rows])
        if not len(rows := rows[log_posterior[rows] == -np.inf]):
            return y, log_posterior
        y[rows] = space.map_points(space.dequantise(rows))
    with np.errstate(all="ignore"):
        point = describe_point(space.model.shapes, space.build_theta(space.x[rows[:1]])[0])
    raise NestkitError(
        f"The model's prior or likelihood is zero at the draw {point:.400}. Are the draws on "
        "another scale, such as a logarithm, or from another model?"
    )


def _check_mixing(space: ParameterSpace, draws: WeightedDraws) -> list[Diagnostic]:
    sizes = [
        draws.estimate_effective_size(np.unique(column[draws.rows], return_inverse=True)[1])
        for column in space.x.T
    ]
    if min(sizes) >= MIN_EFFECTIVE_SIZE:
        return []
    message = (
        f"The chains have not mixed: their later half has an effective size of {min(sizes):.0f} "
        f"for {space.names[np.argmin(sizes)]!r}. Run them for longer, or use nk.sample if they are "
        "in separate modes."
    )
    return [Diagnostic("not_mixed", message)]


def _check_rounding(
    space: ParameterSpace, rows: np.ndarray, log_posterior: np.ndarray
) -> list[Diagnostic]:
    """Dequantising lowers ln p by as much as the rounding did."""
    rows = rows[:256]
    if all(rounding == (np.inf, np.inf, np.float64) for rounding in space.roundings):
        return []
    losses = space.compute_log_posterior(space.map_points(space.x[rows])) - log_posterior[rows]
    if losses[np.isfinite(losses)].sum() <= MAX_ROUNDING_LOSS * len(rows):
        return []
    message = "The draws are rounded too coarsely for the posterior's width. Save more digits."
    return [Diagnostic("coarse_rounding", message)]


def _check_divergences(statistics: Any) -> list[Diagnostic]:
    if statistics is None or "diverging" not in statistics:
        return []
    if (fraction := np.mean(np.asarray(statistics["diverging"]))) <= MAX_DIVERGENT_FRACTION:
        return []
    message = (
        f"{fraction:.1%} of the transitions diverged, so the draws underweight part of the "
        "posterior. Reparameterise the model or raise target_accept, or use nk.sample."
    )
    return [Diagnostic("divergences", message)]


def _check_unvisited_mass(
    space: ParameterSpace, y: np.ndarray, rows: np.ndarray, log_posterior: np.ndarray
) -> list[Diagnostic]:
    """Move one coordinate of a draw beyond the range of all draws, where p should be negligible."""
    rng, ndim = space.context.rng, y.shape[1]
    count = min(PROBES_PER_COORDINATE * ndim, MAX_PROBES)
    extremes, hits = np.array([y.min(0), y.max(0)]), []
    for axes in np.array_split(rng.integers(ndim, size=count), 1 + count // 1024):
        starts, sides = rng.choice(rows, len(axes)), rng.integers(2, size=len(axes))
        near, far, probes = extremes[sides, axes], extremes[1 - sides, axes], y[starts]
        distances = MIN_PROBE_DISTANCE * PROBE_DISTANCE_RATIO ** rng.random(len(axes))
        probes[np.arange(len(axes)), axes] = near + distances * (near - far)
        log_priors = [
            space.compute_log_posterior(v, has_likelihood=False) for v in (probes, y[starts])
        ]
        kept = log_priors[0] > log_priors[1] - MAX_PROBE_PRIOR_DROP
        drops = log_posterior[starts[kept]] - space.compute_log_posterior(probes[kept])
        hits += axes[kept][drops < MAX_PROBE_DROP].tolist()
    if len(hits) < max(
        MIN_PROBE_HITS, max(MIN_PROBE_HIT_RATE, TAIL_DRAW_COUNT / len(rows)) * count
    ):
        return []
    name = np.array(space.names)[space.is_coordinate].tolist()[np.bincount(hits).argmax()]
    message = (
        f"The posterior has mass at values of {name!r} that no chain visited, such as another "
        "mode, so ln Z is too low. Use nk.sample."
    )
    return [Diagnostic("unvisited_mass", message)]


def _check_log_prior(context: EstimatorContext) -> list[Diagnostic]:
    """A user's `log_prior` must be the transform's density: bridge to that, and expect ln 1."""
    model, rng = context.model, context.rng
    if model.log_prior is None:
        return []
    theta = model.prior.transform(rng.standard_normal((8192, model.ndim)))
    is_allowed = model.is_allowed(theta)
    if is_allowed.sum() < 1000 or not np.abs(theta[:, model.free]).max() < 1e100:
        return []
    space = ParameterSpace(context, dict(zip(model.names, theta[is_allowed].T)))
    compute_log_prior = partial(space.compute_log_posterior, has_likelihood=False)
    values = np.where(space.is_censored(space.x), np.inf, compute_log_prior(space.x))
    if np.mean(values == -np.inf) > 0.01:
        message = "log_prior is -inf at points that the prior transform gives. Make the two match."
        return [Diagnostic("log_prior_mismatch", message)]
    x, values = space.x[values > -np.inf], values[values > -np.inf]
    draws = WeightedDraws.from_chains(np.arange(len(x))[None], rng)
    log_mass, error = compute_log_ratios(x, draws, values, compute_log_prior, rng).solve_bridge()
    excess = log_mass - np.log(is_allowed.mean())
    if abs(excess) < 5 * np.hypot(error, np.sqrt(1 / len(x) - 1 / len(theta))) + 0.005:
        return []
    message = (
        f"log_prior is not the normalised density of the prior transform: it is off by about "
        f"{excess:+.2f}, and so is ln Z. Keep every constant in it."
    )
    return [Diagnostic("log_prior_mismatch", message)]
