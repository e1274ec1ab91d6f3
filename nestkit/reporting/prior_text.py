"""Priors as text, with every digit of their parameters."""

import ast
import inspect
from numbers import Real
from typing import Any

import numpy as np

from ..models.binomial import TruncatedBeta
from ..models.linear import VarianceScaledPrior
from ..priors import IID, Dirichlet, Mixture, MultivariateNormal, Ordered
from ..priors.convert import convert_distribution, is_function
from ..priors.distribution import PointMass
from ..priors.matrices import LKJCorrelation, Wishart
from ..priors.multivariate import MultivariateT
from ..priors.stretching import Stretched
from ..priors.univariate import FamilyDistribution, RandomVariable

MAX_ARRAY_SIZE = 64  # a larger array is shown by its first and last elements


def describe_prior(prior: Any) -> str:
    if isinstance(prior, IID):
        return f"{' × '.join(map(str, prior.size))} independent, each {describe_prior(prior.prior)}"
    if isinstance(prior, VarianceScaledPrior):
        return f"{describe_prior(prior.unit_normal)}, with cov in units of variance"
    if is_function(prior):
        return describe_function(prior)
    match prior := convert_distribution(prior, reused=False):
        case PointMass():
            return f"fixed at {format_array(prior.value)}"
        case FamilyDistribution(name="uniform"):
            low, high = map(format_array, prior.support())
            return f"uniform from {low} to {high}" + ", periodic" * prior.periodic
        case FamilyDistribution():
            shapes = dict(zip((prior.family.shapes or "").split(", "), prior.shapes))
            scale = {} if prior.discrete else {"scale": prior.scale}
            return _format_call(prior.name or prior.family.name, **shapes, loc=prior.loc, **scale)
        case MultivariateNormal():
            matrix = prior.root @ prior.root.mT
            is_diagonal = matrix.ndim == 2 and np.count_nonzero(matrix) == len(matrix)
            text = f"diag({format_array(np.diag(matrix))})" if is_diagonal else matrix
            if isinstance(prior, MultivariateT):
                return _format_call("multivariate_t", loc=prior.mean, shape=text, df=prior.df)
            return _format_call("multivariate_normal", mean=prior.mean, cov=text)
        case Ordered():
            return f"{prior.width} sorted, each {describe_prior(prior.parent)}"
        case Mixture():
            components = "; ".join(map(describe_prior, prior.components))
            return f"mixture with weights {format_array(prior.weights)} of: {components}"
        case Stretched():
            return f"{describe_prior(prior.source)}, stretched by {prior.factor:g}"
        case TruncatedBeta():
            beta = _format_call("beta", a=prior.args[0], b=prior.args[1])
            return f"{beta}, truncated to {format_array(prior.support())}"
        case Dirichlet():
            return _format_call("Dirichlet", alpha=prior.alpha)
        case LKJCorrelation():
            return _format_call("LKJ", size=prior.size, concentration=prior.concentration)
        case Wishart():
            return _format_call(type(prior).__name__, df=prior.df, scale=prior.scale)
        case RandomVariable():
            return str(prior.source)
    return type(prior).__name__


def describe_function(function: Any) -> str:
    """Return the source of `function` and the numbers that it reads, or else its name."""
    name = getattr(function, "__name__", type(function).__name__)
    try:
        tree = ast.parse("".join(inspect.findsource(function)[0]))
        variables = inspect.getclosurevars(function)
        node = _find_definition(tree, function.__code__)
    except OSError, TypeError, ValueError, SyntaxError, AttributeError:
        return f"given by the function {name}, whose source is not available"
    if isinstance(node, ast.Lambda):
        text = ast.unparse(node.body)
    else:
        statements = node.body[ast.get_docstring(node) is not None :]
        # Statements in a nested block cannot be put on one line.
        if any(hasattr(statement, "body") for statement in statements):
            return f"given by the function {name}"
        text = "; ".join(map(ast.unparse, statements)).removeprefix("return ")
    values = [
        f"{key} = {format_array(value)}"
        for key, value in {**variables.globals, **variables.nonlocals}.items()
        if isinstance(value, Real) or (isinstance(value, np.ndarray) and value.dtype.kind in "iuf")
    ]
    return text + f", where {', '.join(values)}" * bool(values)


def format_array(values: Any) -> str:
    formatter: Any = {"all": lambda value: f"{value:z.15g}"}
    array = np.asarray(values, float)
    return np.array2string(array, separator=", ", formatter=formatter, threshold=MAX_ARRAY_SIZE)


def _find_definition(tree: ast.AST, code: Any) -> ast.Lambda | ast.FunctionDef:
    """Return the innermost function in `tree` that contains all the instructions of `code`."""
    spans = [
        ((line, column), (end_line, end_column))
        for line, end_line, column, end_column in code.co_positions()
        if end_column
    ]
    start, end = min(span[0] for span in spans), max(span[1] for span in spans)
    candidates = [
        node
        for node in ast.walk(tree)
        if isinstance(node, ast.Lambda | ast.FunctionDef)
        and getattr(node, "name", "<lambda>") == code.co_name
        and (node.lineno, node.col_offset) <= start
        and (node.end_lineno or 0, node.end_col_offset or 0) >= end
    ]
    return max(candidates, key=lambda node: (node.lineno, node.col_offset))


def _format_call(name: str, **arguments: Any) -> str:
    texts = (f"{k}={v if isinstance(v, str) else format_array(v)}" for k, v in arguments.items())
    return f"{name}({', '.join(texts)})"
