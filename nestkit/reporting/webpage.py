"""Rendering as one HTML file, with its style and figures embedded."""

import base64
import html
import io
from collections.abc import Sequence

from .document import Block, Figure, Grid, Heading, Paragraph, normalise_text

DOTS_PER_INCH, CSS_PIXELS_PER_INCH = 160, 90
TEMPLATE = """<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<style>
body {{ font: 16px/1.5 system-ui, sans-serif; max-width: 58rem; margin: 2rem auto; padding: 0 1rem;
  color: #222; background: #fff; overflow-wrap: break-word; }}
h2 {{ margin-top: 2.2rem; border-bottom: 1px solid #ccc; }}
div {{ overflow-x: auto; margin: 1rem 0; }}
table {{ border-collapse: collapse; font-size: 0.9rem; font-variant-numeric: tabular-nums; }}
th, td {{ padding: 0.2rem 0.7rem; text-align: left; vertical-align: top; }}
th {{ border-bottom: 1px solid #222; }}
tbody tr:nth-child(even) {{ background: #f4f4f4; }}
.right {{ text-align: right; white-space: nowrap; }}
img {{ max-width: 100%; }}
</style>
</head>
<body>
{body}
</body>
</html>
"""


def render_html(blocks: Sequence[Block]) -> str:
    title = next(block.text for block in blocks if isinstance(block, Heading))
    return TEMPLATE.format(title=_escape_text(title), body="\n".join(map(_render_block, blocks)))


def _escape_text(text: str) -> str:
    return html.escape(normalise_text(text))


def _render_block(block: Block) -> str:
    match block:
        case Heading(level, text):
            return f"<h{level}>{_escape_text(text)}</h{level}>"
        case Paragraph(text):
            return f"<p>{_escape_text(text)}</p>"
        case Grid([header, *rows]):
            body = "\n".join(_render_row(row, "td", block) for row in rows)
            head = _render_row(header, "th", block)
            return f"<div><table><thead>{head}</thead>\n<tbody>{body}</tbody></table></div>"
    assert isinstance(block, Figure)
    return _render_figure(block)


def _render_row(row: Sequence[str], tag: str, grid: Grid) -> str:
    cells = (
        f"<{tag}{' class="right"' * is_right}>{_escape_text(text)}</{tag}>"
        for text, is_right in zip(row, grid.right_aligned)
    )
    return f"<tr>{''.join(cells)}</tr>"


def _render_figure(block: Figure) -> str:
    import matplotlib.pyplot as plt

    figure, buffer = block.draw(), io.BytesIO()
    figure.savefig(buffer, format="png", dpi=DOTS_PER_INCH)
    plt.close(figure)
    source = f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"
    width = round(CSS_PIXELS_PER_INCH * figure.get_figwidth())
    return f'<p><img alt="{_escape_text(block.caption)}" width="{width}" src="{source}"></p>'
