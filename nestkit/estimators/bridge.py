"""Bridge sampling (Meng & Wong 1996)."""

from ..model import Model
from ..results.estimate import Diagnostic, Estimate
from ..results.run import Run
from .chains import Draws
from .context import EstimatorContext, get_inherited_warnings
from .draws import WeightedDraws
from .fitted import compute_log_ratios
from .mcmc import compute_mcmc_ratios
from .ratios import LogRatios


def bridge(model: Model, posterior: Run | Draws, *, seed: int | None = None) -> Estimate:
    """Fit a density to the earlier half of the draws, and bridge from it to the later half.

    posterior: a run, or draws from any MCMC, with or without a chain axis: an ArviZ object, a dict
        by name, or an array with the free parameters last. Draws need the prior's density. The
        error allows for autocorrelation, but not for a mode that no chain visited.
    """
    context = EstimatorContext(model, "bridge", seed)
    if not model.ndim:
        return context.build_exact_estimate()
    ratios, warnings = compute_posterior_ratios(context, posterior)
    log_z, error = ratios.solve_bridge()
    return context.build_estimate(log_z, error, warnings + ratios.diagnose(log_z, error))


def compute_posterior_ratios(
    context: EstimatorContext, posterior: Run | Draws
) -> tuple[LogRatios, list[Diagnostic]]:
    """Return the log ratios for a run or for MCMC draws, and the warnings about those draws."""
    if not isinstance(posterior, Run):
        return compute_mcmc_ratios(context, posterior)
    run, rng = context.get_pilot_run(posterior), context.rng
    draws, values = WeightedDraws.from_run(run, rng), context.compute_run_log_posterior(run)
    ratios = compute_log_ratios(run.latent, draws, values, context.compute_log_posterior, rng, True)
    return ratios, get_inherited_warnings(run)
