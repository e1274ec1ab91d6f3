"""The `nestkit` command: its options and help. `actions` implements the commands.

This module imports neither numpy nor SciPy, so that `--help` is fast.
"""

import os
import sys
from collections.abc import Callable
from typing import Any

import click

Command = Callable[..., None]


def main() -> None:
    # Results keep the real stdout. Whatever compiled code or a worker prints goes to stderr.
    sys.stdout = os.fdopen(os.dup(1), "w", encoding="utf-8", errors="backslashreplace")
    os.dup2(2, 1)
    os.environ["MPLBACKEND"] = "agg"  # figures go to files, and no `plt.show()` may halt a run
    nestkit(prog_name="nestkit")


def dispatch_command(options: dict[str, Any]) -> None:
    """Pass the options that were given to the action of the same name as the command."""
    from .dispatch import run_command

    context = click.get_current_context()
    given = {name: value for name, value in options.items() if value not in (None, ())}
    context.exit(run_command(str(context.command.name), given))


def combine_options(*decorators: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def build_output_option(text: str, required: bool = True) -> Callable[[Command], Command]:
    return click.option("-o", "--output", metavar="FILE", required=required, help=text)


def build_repeatable_option(*names: str, metavar: str, help: str) -> Callable[[Command], Command]:
    return click.option(*names, multiple=True, metavar=metavar, help=f"{help} May be repeated.")


files = click.argument("files", nargs=-1, required=True)
seed = click.option("--seed", type=int, help="Repeat a result exactly.")
force = click.option("--force", is_flag=True, help="Replace an unrelated output file.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
prior = build_repeatable_option(
    "--prior", "priors", metavar="NAME=WEIGHT", help="A model's prior weight."
)
table_reading = combine_options(
    click.option(
        "--decimal", type=click.Choice([".", ","]), help="A table's decimal mark, if ambiguous."
    ),
    click.option(
        "--keep-totals", is_flag=True, default=None, help="Read rows that look like totals as data."
    ),
)
columns = combine_options(
    click.option("--successes", metavar="COLUMN", help="A table's column, by name or number."),
    click.option("--trials", metavar="COLUMN", help="A table's column, by name or number."),
    click.option("--failures", metavar="COLUMN", help="In place of --trials."),
    table_reading,
)
sampling = combine_options(
    seed,
    click.option("--target-error", type=float, help="Target error of ln Z.  [default: 0.01]"),
    click.option(
        "--method",
        metavar="NAME",
        help="The sampler, as in nk.sample; a wrong name lists them.  [default: auto]",
    ),
    click.option("--live-points", type=int, help="More of them find smaller modes."),
    click.option("--effective-samples", type=int, help="The posterior's minimum effective size."),
    click.option("--max-calls", type=float, metavar="N", help="A budget of calls, per model."),
    click.option("--max-time", type=float, metavar="SECONDS", help="A budget of time, per model."),
    build_repeatable_option(
        "--hint", "hints", metavar="POINT", help="A point in a mode: 1.5,2 or a=1.5,b=2."
    ),
    click.option("--warm-start", metavar="FILE", help="A saved run of a related model."),
    click.option(
        "--slow-likelihood",
        is_flag=True,
        default=None,
        help="Spend more of nestkit's own time to save likelihood calls.",
    ),
    click.option("--workers", type=int, help="The number of worker processes."),
    click.option("--progress/--no-progress", default=None, help="By default, on a terminal."),
)


@click.group(
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="Exit codes: 0 success, 1 error, 2 wrong usage, 3 a result that is not reliable.",
)
@click.version_option(package_name="nestkit", message="%(prog)s %(version)s")
def nestkit() -> None:
    """Bayesian evidence (ln Z) and model choice by nested sampling."""


@nestkit.command()
@click.argument("source")
@build_output_option(
    "Save here as the run goes. Several models go to FILE-NAME.h5, or into a DIRECTORY/.", False
)
@combine_options(sampling, prior, columns, as_json)
def run(**options: Any) -> None:
    """Sample a model, or sample and compare several.

    The same command resumes a run that was stopped. SOURCE is one of:

    \b
      FILE.py        every nk.Model that the file defines
      FILE.py:NAME   one of them
      TABLE.csv      successes and trials: the pooled, separate and hierarchical models
      eggbox         a built-in model with a known evidence
    """
    dispatch_command(options)


@nestkit.command()
@click.argument("source")
@click.option("-o", "--output", metavar="DIRECTORY", help="Save each fit here, as NAME.h5.")
@combine_options(sampling, as_json)
def batch(**options: Any) -> None:
    """Sample many independent models, and print one table.

    SOURCE is as for `run`. The models may have different data, each worker takes whole fits, and a
    fit that fails does not stop the others. The same command resumes.
    """
    dispatch_command(options)


@nestkit.command()
@click.argument("file")
@as_json
def show(**options: Any) -> None:
    """Print a saved run, finished or in progress."""
    dispatch_command(options)


@nestkit.command()
@combine_options(files, prior, as_json)
def compare(**options: Any) -> None:
    """Compare saved runs of different models.

    Each model takes its file's name, or the one given as NAME=FILE.
    """
    dispatch_command(options)


@nestkit.command()
@click.argument("source")
@click.option("--run", "run_path", metavar="FILE", help="Reuse this saved run of the model.")
@build_repeatable_option(
    "--estimator", "estimators", metavar="NAME", help="By default, all that apply."
)
@click.option("--plot", "figure_path", metavar="FILE", help="Also draw the estimates.")
@combine_options(force, seed, columns, as_json)
def check(**options: Any) -> None:
    """Cross-check a model's ln Z by other methods.

    SOURCE is as for `run`. The estimators are quadrature, laplace, elbo, candidate, bridge, smc
    and, only when named, dynesty.
    """
    dispatch_command(options)


@nestkit.command()
@click.argument("source", required=False)
@click.option("--log-z", type=float, help="The true ln Z, for a model that does not know it.")
@click.option("--seeds", type=int, default=10, show_default=True, help="Trials for each model.")
@build_repeatable_option(
    "--estimator", "estimators", metavar="NAME", help="refined, nested, or as for `check`."
)
@as_json
def validate(**options: Any) -> None:
    """Test estimators against known evidences.

    Reports bias, scatter and coverage for the models in SOURCE, or for all the built-in ones.
    """
    dispatch_command(options)


@nestkit.command()
@combine_options(files, build_output_option("Save the merged run here.", False))
@click.option("--force", is_flag=True, help="Replace a different result in the output file.")
@as_json
def merge(**options: Any) -> None:
    """Merge independent runs of one model."""
    dispatch_command(options)


@nestkit.command()
@combine_options(files, build_output_option("The figure: .png, .pdf or .svg."))
@click.option(
    "--kind",
    type=click.Choice(["corner", "marginals", "course", "insertion-ranks", "probabilities"]),
    default="corner",
    show_default=True,
)
@build_repeatable_option(
    "-p", "--parameter", "parameters", metavar="NAME", help="Draw only this parameter."
)
@combine_options(prior, force)
def plot(**options: Any) -> None:
    """Draw saved runs. Several are overlaid."""
    dispatch_command(options)


@nestkit.command()
@combine_options(files, build_output_option("The report: .md, .tex or .html."))
@click.option("--models", "source", metavar="SOURCE", help="As for `run`. Adds the priors.")
@click.option("--title", help="[default: Model comparison]")
@click.option(
    "--width", "widths", type=float, multiple=True, help="A factor on the priors' widths."
)
@click.option(
    "--sensitivity/--no-sensitivity", default=True, help="Try other widths of the priors."
)
@combine_options(prior, columns, force)
def report(**options: Any) -> None:
    """Write a report on saved runs of different models."""
    dispatch_command(options)


@nestkit.command()
@click.argument("file")
@build_output_option(
    "By default CSV goes to stdout. For anesthetic and GetDist, the files' root.", False
)
@click.option(
    "--format",
    "file_format",
    type=click.Choice(["csv", "arviz", "anesthetic", "getdist"], case_sensitive=False),
    help="By default arviz for a .nc file, and otherwise csv.",
)
@click.option("--draws", "n", type=int, help="How many; by default the effective sample size.")
@click.option("--weighted", is_flag=True, default=None, help="Every point, with its weight (CSV).")
@combine_options(seed, force)
def export(**options: Any) -> None:
    """Write a saved run's draws for other tools."""
    dispatch_command(options)


@nestkit.command()
@click.argument("file")
@click.option("--response", metavar="COLUMN", required=True, help="By name or by number from 1.")
@build_repeatable_option("--predictor", "predictors", metavar="COLUMN", help="By default, all.")
@build_repeatable_option("--exclude", "excluded", metavar="COLUMN", help="Not a predictor.")
@build_repeatable_option("--always", metavar="COLUMN", help="A predictor that every model has.")
@build_repeatable_option("--factor", "factors", metavar="COLUMN", help="Its numbers are labels.")
@click.option("--family", type=click.Choice(["normal", "binomial", "poisson"]), default="normal")
@click.option("--trials", metavar="COLUMN", help="For a binomial response.  [default: 1 each]")
@click.option("--exposure", metavar="COLUMN", help="For a Poisson response.  [default: 1 each]")
@click.option("--prior", type=click.Choice(["jzs", "g"]), help="On the slopes.  [default: jzs]")
@click.option("--scale", type=float, help="Of the JZS prior.  [default: 1]")
@click.option("--g", type=float, help="Of Zellner's prior.  [default: the sample size]")
@click.option("--model-prior", type=click.Choice(["uniform", "beta-binomial"]), default="uniform")
@click.option("--target-error", type=float, help="On each MCMC probability.  [default: 0.005]")
@click.option("--max-steps", type=int, help="The budget of MCMC.  [default: half a minute]")
@click.option("--plot", "figure_path", metavar="FILE", help="Draw the inclusion probabilities.")
@combine_options(force, seed, table_reading, as_json)
def select(**options: Any) -> None:
    """Find which columns of a CSV table predict a response."""
    dispatch_command(options)


@nestkit.command()
@click.argument("file")
@click.option("--x", metavar="COLUMN", required=True, help="The values, by name or number from 1.")
@click.option("--y", metavar="COLUMN", help="The second sample.")
@click.option("--group", metavar="COLUMN", help="In place of --y: splits --x into two samples.")
@click.option("--paired", is_flag=True, help="Pair the samples in the order of their rows.")
@click.option("--subject", metavar="COLUMN", help="Pair the two groups by this column.")
@click.option("--alternative", type=click.Choice(["two-sided", "greater", "less"]))
@click.option("--mu", type=float, help="The mean or difference under the null.  [default: 0]")
@click.option("--scale", type=float, help="Of the Cauchy prior on effect size.  [default: 0.707]")
@combine_options(table_reading, as_json)
def ttest(**options: Any) -> None:
    """Compare means in a CSV table by the JZS t test."""
    dispatch_command(options)


@nestkit.command()
@click.argument("file")
@click.option("--effect", metavar="COLUMN", help="Each study's estimate, by name or number from 1.")
@click.option("--se", metavar="COLUMN", help="Its standard error.")
@click.option("--variance", metavar="COLUMN", help="In place of --se.")
@click.option("--effect-scale", type=float, help="The prior sd of the mean.  [default: the data's]")
@click.option("--tau-scale", type=float, help="Of the prior on tau.  [default: half of that]")
@combine_options(seed, table_reading, as_json)
def meta(**options: Any) -> None:
    """Run a random-effects meta-analysis of a CSV table."""
    dispatch_command(options)
