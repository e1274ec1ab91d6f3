"""A CSV file's text, delimiter, header and data rows, as spreadsheets and people save them."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from ..errors import NestkitError
from .csv_numbers import is_number

DELIMITERS = ("\t", ";", "|", ",", " ")  # the later ones also occur inside numbers
ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_32", "cp1252", "latin_1"]
MAX_TITLE_ROWS, MAX_BYTES, MAX_NAME_LENGTH = 200, 50_000_000, 1_000
# NFKC would do this too, but would also turn a footnote, 14¹, into 141.
PLAIN_CHARACTERS = str.maketrans(
    "\xa0\u2007\u2009\u202f\u3000−–－．", "     ---.", "\u200b\ufeff\x1a\0"
)
COMMENT = re.compile(r"```|#(?!N/A|[A-Z/0]+[!?])")  # #N/A and #DIV/0! are missing values
PROSE = re.compile(r"^[*†(]|: |^(notes?|sources?)\b|(\S+ ){4}", re.IGNORECASE)
UNSPLIT_ROW = re.compile(r"[,;\t|/] *\d+[,;\t|/] *\d|\d[,;\t| /]+\d+$|^[\W\d]*\d[\W\d]*$")

type Roles = Mapping[str, str | tuple[str, ...]]
"""For each option that chooses a column: the user's name or number, or else the known names."""


class Row(NamedTuple):
    """`cells` ends at the last one that is not empty; `width` counts the empty ones too."""

    line: int
    cells: list[str]
    width: int

    def get_cell(self, column: int) -> str:
        return self.cells[column] if 0 <= column < len(self.cells) else ""


@dataclass(frozen=True)
class Layout:
    """`header` is empty if the table has none. `matches` has the candidate columns of each role."""

    delimiter: str
    header: list[str]
    first_line: int
    matches: dict[str, list[int]]


def read_text(path: Path) -> str:
    from charset_normalizer import from_bytes

    with path.open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise NestkitError(f"A table may have at most {MAX_BYTES // 10**6} MB.")
    if content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")):
        raise NestkitError("This is a workbook or an archive. Save the sheet as CSV.")
    if content.startswith(b"\x89HDF"):
        raise NestkitError("This is a saved run, not a model or a table. Try `nestkit show`.")
    matches = from_bytes(content, cp_isolation=ENCODINGS, threshold=float("inf"))
    # The ranking is made for prose: in a table of numbers it can put valid UTF-8 second.
    utf_8 = [m for m in matches if "utf_8" in m.could_be_from_charset and b"\0" not in content]
    text = clean_text(str(utf_8[0] if utf_8 else matches.best() or ""))
    if not text.strip():
        raise NestkitError("The file is empty.")
    return text


def clean_text(text: str) -> str:
    return unicodedata.normalize("NFC", text).translate(PLAIN_CHARACTERS)


def normalise_name(name: str) -> str:
    """Return `name` without its letter case and punctuation."""
    return " ".join(re.findall(r"[^\W_]+|%", unicodedata.normalize("NFKC", name).casefold()))


def iterate_rows(text: str, delimiter: str) -> Iterator[Row]:
    """Yield the rows that are not empty."""
    csv.field_size_limit(MAX_BYTES)  # under a wrong delimiter, a whole line is one field
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    line = 1
    for fields in reader:
        cells = [field.strip() for field in fields]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield Row(line, cells, len(cells if delimiter == " " else fields))
        line = reader.line_num + 1


def match_columns(header: Sequence[str], choice: str | tuple[str, ...]) -> list[int]:
    """Return the columns that `choice` could mean. The first of several known names wins."""
    if isinstance(choice, str) and (name := clean_text(choice).strip()) in header:
        return [index for index, cell in enumerate(header) if cell == name]
    if isinstance(choice, str) and choice.isdecimal():
        return [int(choice) - 1] if 0 < int(choice) <= len(header) else []
    keys = [normalise_name(cell[:MAX_NAME_LENGTH]) for cell in header]
    names = [normalise_name(choice)] if isinstance(choice, str) else choice
    preferred = [index for index, key in enumerate(keys) if key and key == names[0]]
    return preferred or [index for index, key in enumerate(keys) if key and key in names]


def find_layout(text: str, alternatives: Sequence[Roles]) -> Layout:
    """Return the first header, under any delimiter, that has the roles of one of `alternatives`.

    A header that has numbers below it, in a row no wider than itself, is preferred to a title.
    """
    candidates, headers = [], []
    for delimiter in DELIMITERS:
        rows = list(islice(iterate_rows(text, delimiter), MAX_TITLE_ROWS))
        for layout, below in _propose_layouts(rows, delimiter, alternatives):
            defects = not any(map(is_number, below)), len(below) > len(layout.header)
            is_unsplit = len(layout.header or below) == 1
            rank = *defects, layout.first_line, is_unsplit, is_unsplit and delimiter != ","
            candidates.append((rank, layout))
            if not any(defects):
                break
        numeric = (i for i, row in enumerate(rows) if any(map(is_number, row.cells)))
        headers += [rows[max(index - 1, 0)].cells for index in islice(numeric, 1)]
    if candidates:
        return min(candidates, key=lambda candidate: candidate[0])[1]
    if not headers:
        raise NestkitError("No row has a number, so this is not a table of data.")
    options = ", or ".join(
        " and ".join(
            f"--{role} {choice!r}" if isinstance(choice, str) else f"--{role}"
            for role, choice in roles.items()
        )
        for roles in alternatives
    )
    names = ", ".join(map(repr, max(headers, key=_count_split_cells)))
    raise NestkitError(
        f"The table has the columns {names:.300}, which do not determine {options}. Choose "
        "columns by name, or by number from 1."
    )


def split_notes(rows: list[Row], header: list[str]) -> tuple[list[Row], list[Row]]:
    """Return the data rows, and the comments, notes and repeated headers.

    A lone label in a row of empty cells is a data row, whose values are missing, unless it stands
    below the table and is prose or set off by an empty row.
    """
    is_lone = [not any(row.cells[:-1]) and not UNSPLIT_ROW.search(row.cells[-1]) for row in rows]
    lines = [row.line for row, flag in zip(rows, is_lone) if not flag and not _is_comment(row)]
    last_line = lines[-1] if lines else 0
    row_spacing = last_line - lines[-2] if len(lines) > 1 else 1
    data_rows, notes, is_set_off = list[Row](), list[Row](), False
    for index, row in enumerate(rows):
        is_below, text = row.line > last_line, row.cells[-1]
        is_set_off |= is_below and index > 0 and row.line > rows[index - 1].line + row_spacing
        is_note = is_lone[index] and (
            (is_set_off and len(header) != 1)
            or (is_below and PROSE.search(text))
            or (row.width == 1 < len(header) and " " in text)
        )
        (notes if is_note or _is_comment(row) or row.cells == header else data_rows).append(row)
    return data_rows, notes


def _is_comment(row: Row) -> bool:
    """A row with numbers is data, whose label may be "#1"."""
    if not COMMENT.match(row.cells[0]):
        return False
    # Between spaces, a comment's words are cells of their own, and one may be a year.
    return sum(map(is_number, row.cells[1:])) <= (row.cells[0] == "#" and len(row.cells) > 3)


def _count_split_cells(cells: list[str]) -> int:
    return sum(not re.search(r"[,;\t|]", cell) for cell in cells)


def _propose_layouts(
    rows: list[Row], delimiter: str, alternatives: Sequence[Roles]
) -> Iterator[tuple[Layout, list[str]]]:
    """Yield each possible layout with its first data row."""
    for index, row in enumerate(rows):
        for roles in alternatives:
            positions = {
                role: [int(choice) - 1]
                for role, choice in roles.items()
                if isinstance(choice, str) and choice.isdecimal() and 0 < int(choice) <= row.width
            }
            if len(positions) == len(roles):
                if any(is_number(row.get_cell(column)) for (column,) in positions.values()):
                    yield _find_header_above(rows[: index + 1], delimiter, positions), row.cells
                    return
                continue
            header = row.cells
            if delimiter == " " and header[0] == "#":  # as numpy.savetxt writes it
                header = header[1:]
            matches = {role: match_columns(header, choice) for role, choice in roles.items()}
            if all(matches.values()):
                below = next((other for other in rows[index + 1 :] if not _is_comment(other)), None)
                yield (
                    Layout(delimiter, header, row.line + 1, matches),
                    below.cells if below else [],
                )
                break


def _find_header_above(rows: list[Row], delimiter: str, matches: dict[str, list[int]]) -> Layout:
    """The header is the top of the block of full rows that ends at the first numbers.

    Rows between it and the numbers are data whose values are missing, so that none is skipped.
    """
    first = len(rows) - 1
    while first and rows[first - 1].width >= len(rows[-1].cells):
        first -= 1
    for row in rows[first:-1]:
        if all(row.get_cell(column) for (column,) in matches.values()):
            return Layout(delimiter, row.cells, row.line + 1, matches)
    return Layout(delimiter, [], rows[first].line, matches)
