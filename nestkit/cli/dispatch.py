"""Execution of one command, and its exit code."""

import os
import sys
from contextlib import redirect_stdout
from typing import Any

import click

from . import actions, report_action, reports, table_actions
from .errors import format_error

SUCCESS, ERROR, NOT_RELIABLE, INTERRUPTED, TERMINATED = 0, 1, 3, 130, 143


def run_command(command: str, options: dict[str, Any]) -> int:
    """Run an action, print its report, and return the exit code."""
    as_json = options.pop("as_json", False)
    module = next(m for m in (actions, table_actions, report_action) if hasattr(m, command))
    try:
        with redirect_stdout(sys.stderr):  # a print in the user's code must not reach stdout
            report = getattr(module, command)(**options)
    except KeyboardInterrupt:
        report = reports.Report(is_interrupted=True)
    except SystemExit as stop:
        if stop.code == TERMINATED:
            return TERMINATED
        click.echo(f"Error: the model's code called exit({stop.code!r}).", err=True)
        return ERROR
    except Exception as exception:
        if isinstance(exception, click.UsageError) or os.environ.get("NESTKIT_TRACEBACK"):
            raise
        click.echo(format_error(exception), err=True)
        return ERROR
    if report.text:
        click.echo(report.format_json() if as_json else report.text)
    for message in report.errors:
        click.echo(f"Error: {message}", err=True)
    if report.errors:
        return ERROR
    if report.is_interrupted:
        click.echo("Interrupted. With --output, the same command resumes.", err=True)
        return INTERRUPTED
    return SUCCESS if report.reliable else NOT_RELIABLE
