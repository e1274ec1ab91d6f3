"""Rendering as a LaTeX document that needs only the packages of a basic installation."""

import re
import unicodedata
from collections.abc import Iterator, Sequence

import numpy as np

from .document import Block, Grid, Heading, Paragraph, normalise_text

ESCAPES = str.maketrans(
    {character: "\\" + character for character in "#$%&_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "'": r"\textquotesingle{}",
        "`": r"\textasciigrave{}",
    }
)
LIGATURE = re.compile(r"([-,])(?=\1)")
MATH_SYMBOLS = {"≥": "geq", "≤": "leq", "≈": "approx", "∞": "infty", "−": "minus", "⊙": "odot"}
# In characters of average width, on A4 with these margins.
LINE_LENGTH, HEADING_LINE_LENGTH, MIN_COLUMN_LENGTH, COLUMN_GAP = 108, 50, 10, 2
MAX_WORD_FRACTION = 0.6  # of a line: capitals and symbols are wider than average
PREAMBLE = r"""\documentclass[a4paper]{article}
\usepackage[margin=2cm]{geometry}
\usepackage{array,iftex,longtable}
\ifPDFTeX\usepackage[T1]{fontenc}\IfFileExists{lmodern.sty}{\usepackage{lmodern}}{}\fi
\setlength{\parindent}{0pt}\setlength{\parskip}{1ex}\setlength{\LTleft}{0pt}
\setlength{\tabcolsep}{4pt}\raggedright\providecommand{\minus}{-}
\renewcommand{\arraystretch}{1.15}
\newcommand{\keeplines}{\par\ifdim\dimexpr\pagegoal-\pagetotal<7\baselineskip\newpage\fi}
% \substitute{character}{code point}{math symbol}: for a character that the font may lack.
\newcommand{\fallback}[2]{\ifcsname#2\endcsname\ensuremath{\csname#2\endcsname}\else{[}U+#1{]}\fi}
\newcommand{\substitute}[3]{\ifPDFTeX
  \ifcsname u8:\detokenize{#1}\endcsname\else\DeclareUnicodeCharacter{#2}{\fallback{#2}{#3}}\fi
\else\iffontchar\font"#2\relax\else\catcode"#2=\active
  \begingroup\lccode`\~="#2\lowercase{\endgroup\protected\def~}{\fallback{#2}{#3}}\fi\fi}
"""


def render_latex(blocks: Sequence[Block]) -> str:
    body = "\n\n".join(text for block in blocks for text in _render_block(block))
    substitutes = "".join(
        f"\\substitute{{{character}}}{{{ord(character):04X}}}{{{_get_math_symbol(character)}}}\n"
        for character in sorted(set(body))
        if not character.isascii()
    )
    return f"{PREAMBLE}{substitutes}\\begin{{document}}\n\n{body}\n\n\\end{{document}}\n"


def _get_math_symbol(character: str) -> str:
    """Return the name of the math command for `character`, or one that LaTeX does not define."""
    greek = re.fullmatch(r"GREEK (SMALL|CAPITAL) LETTER (\w+)", unicodedata.name(character, ""))
    if greek is None:
        return MATH_SYMBOLS.get(character, "no symbol")
    name = greek[2].lower().replace("lamda", "lambda")
    return name if greek[1] == "SMALL" else name.title()


def _escape_text(text: str, line_length: int = HEADING_LINE_LENGTH) -> str:
    """Escape `text`, and allow breaks inside words that could overflow a line of `line_length`."""
    text = unicodedata.normalize("NFC", normalise_text(text))
    word_length = max(4, int(MAX_WORD_FRACTION * line_length))
    escaped = re.sub(rf"\S{{{word_length}}}(?=\S)", "\\g<0>\n", text).translate(ESCAPES)
    return LIGATURE.sub(r"\1\\kern0pt{}", escaped).replace("\n", r"\allowbreak{}")


def _render_block(block: Block) -> Iterator[str]:
    match block:
        case Heading(1, text):
            yield f"{{\\LARGE\\bfseries {_escape_text(text)}\\par}}"
        case Heading(level, text):
            yield f"\\keeplines\\{'sub' * (level - 2)}section*{{{_escape_text(text)}}}"
        case Paragraph(text):
            yield _escape_text(text)
        case Grid():
            yield "\n".join(_render_grid(block))


def _render_grid(grid: Grid) -> Iterator[str]:
    """Wrap the longest text columns, so that the table fits the page."""
    lengths = np.max([[len(text) for text in row] for row in grid.cells], 0)
    candidates = np.arange(LINE_LENGTH, MIN_COLUMN_LENGTH, -1)
    limited = np.where(grid.right_aligned, lengths, np.minimum(lengths, candidates[:, None]))
    limit = max(candidates[(limited + COLUMN_GAP).sum(1) <= LINE_LENGTH], default=MIN_COLUMN_LENGTH)
    is_wrapped = (lengths > limit) & ~np.array(grid.right_aligned)
    wrapped = rf">{{\raggedright\arraybackslash}}p{{{limit / LINE_LENGTH:.2f}\linewidth}}"
    columns = np.where(is_wrapped, wrapped, np.where(grid.right_aligned, "r", "l"))
    yield rf"{{\small\begin{{longtable}}{{{''.join(columns)}}}\hline"
    line_lengths = np.where(is_wrapped, limit, LINE_LENGTH)
    for index, row in enumerate(grid.cells):
        line = " & ".join(map(_escape_text, row, line_lengths, strict=True))
        # The \\ of the previous row would take a leading [ or * as its argument.
        yield "{}" * line.startswith(("[", "*")) + line + r" \\"
        if index == 0:
            yield r"\hline\endhead\hline\endfoot"
    yield r"\end{longtable}}"
