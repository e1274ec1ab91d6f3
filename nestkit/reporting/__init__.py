"""A model comparison as a Markdown, LaTeX or HTML document."""

from .writing import write_report

__all__ = ["write_report"]
