"""Rendering as GitHub-flavoured Markdown."""

import html
import re
from collections.abc import Iterator, Sequence

from .document import Block, Grid, Heading, Paragraph, normalise_text

# Inline markup and math. No paragraph starts with a name, so block markers need no escape.
MARKUP = re.compile(r"[\\`*_\[\]|#~$]")


def render_markdown(blocks: Sequence[Block]) -> str:
    return "\n\n".join(text for block in blocks for text in _render_block(block)) + "\n"


def _escape_text(text: str) -> str:
    # Entities, because not every renderer accepts a backslash before "<".
    return html.escape(MARKUP.sub(r"\\\g<0>", normalise_text(text)), quote=False)


def _render_block(block: Block) -> Iterator[str]:
    match block:
        case Heading(level, text):
            yield f"{'#' * level} {_escape_text(text)}"
        case Paragraph(text):
            yield _escape_text(text)
        case Grid(cells):
            rows = [list(map(_escape_text, row)) for row in cells]
            rows.insert(1, ["--:" if is_right else ":--" for is_right in block.right_aligned])
            yield "\n".join(f"| {' | '.join(row)} |" for row in rows)
