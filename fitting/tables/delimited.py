"""CSV and its relatives."""

import csv
import io
import re
from dataclasses import replace
from itertools import count, islice

import numpy as np
import pandas as pd

from fitting.errors import InputError
from fitting.tables.header import Wanted, find_header
from fitting.tables.limits import MAX_BYTES, MAX_ROWS, refuse_past_limits
from fitting.tables.table import Dialect, Table, new_table

_ROWS_SAMPLED = 5


def from_text(content: str, wanted: Wanted, name: str, legacy: bool) -> Table:
    csv.field_size_limit(MAX_BYTES - 1)
    headers = {}
    for separator in ",;\t|":
        headers[separator] = find_header(_rows(content, separator), wanted)
        if headers[separator].is_complete(wanted):
            break
    separator = max(headers, key=lambda separator: headers[separator][:3])
    header_row, rows = headers[separator].position + 1, _rows(content, separator)
    names = [cell.strip() for cell in next(islice(rows, header_row - 1, None), [])]
    body = "".join(content.split("\n", rows.line_num)[rows.line_num :])
    sample = [row for row in islice(rows, _ROWS_SAMPLED) if row]
    if sample and all(len(row) == len(names) + 1 and row[-1] for row in sample):
        names = ["", *names]  # R's write.table gives the row names no header

    kept = [at for at, header in enumerate(names) if wanted.includes(header)]
    lines = body.count("\n") + (not body.endswith("\n"))
    refuse_past_limits(name, min(lines, MAX_ROWS), len(kept))
    try:
        cells = _parse(body, separator, len(names), kept)
    except pd.errors.ParserError:
        _refuse_stray_quote(body, separator, name, header_row)
        raise InputError(f"{name}: cannot be read as a table. Save it again as CSV.") from None
    refuse_past_limits(name, len(cells), len(kept))
    dialect = Dialect(thousands="." if separator == ";" else ",", legacy=legacy)
    table = new_table(name, cells, [names[at] for at in kept], np.arange(len(cells)) + header_row + 1, dialect)
    table = replace(table, unread=tuple(header for header in names if header and not wanted.includes(header)))

    if lines > len(cells) > 0:  # some cell has several lines
        rowlike = _rowlike_line_in_a_cell(body, separator, len(names))
        if rowlike is None:
            _refuse_stray_quote(body, separator, name, header_row)
        elif rowlike:
            summary = "A quoted cell holds several lines that look like rows, and counts as one."
            table = table.noticing(summary, f"See {name}, row {header_row + rowlike}.")
    if (overflow := _first_overflow(body, separator, len(names), a_line_a_row=lines == len(cells))) is not None:
        advice = f"A cell that holds {separator!r} needs quotes around it."
        raise table.error(overflow, f"more cells than the header has. {advice}")
    return table.remarking(f"the header is row {header_row}") if header_row > 1 else table


def _rows(text: str, separator: str, *, strict: bool = False) -> "csv.Reader":
    lines = (line[0] for line in re.finditer(r".*\n|.+", text))
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _parse(body: str, separator: str, width: int, kept: list[int]) -> np.ndarray:
    """The `kept` columns. One more is read, so that rows are counted even if none is kept."""
    numbered = separator.join(map(str, range(width + 1)))
    frame = pd.read_csv(
        io.BytesIO(f"{numbered}\n{body}".encode(errors="replace")),
        sep=separator,
        usecols=[*kept, width],
        index_col=False,
        dtype=object,
        na_filter=False,
        skip_blank_lines=False,
        skipinitialspace=True,
        nrows=MAX_ROWS + 1,
    )
    return frame.to_numpy()[:, :-1].copy()


def _first_overflow(body: str, separator: str, width: int, *, a_line_a_row: bool) -> int | None:
    """The first row with something past the header's `width`. pandas drops that in silence when it skips columns."""
    lines = body.split("\n")
    suspects = [at for at, line in enumerate(lines) if not a_line_a_row or line.count(separator) >= width]
    rows = csv.reader((lines[at] for at in suspects), delimiter=separator, skipinitialspace=True)
    return next((at for at, row in zip(suspects, rows, strict=False) if any(row[width:])), None)


def _rowlike_line_in_a_cell(body: str, separator: str, width: int) -> int | None:
    """The first row whose cell breaks between two lines that each look whole, or 0. None if quotes are irregular."""
    text = np.frombuffer(f"\n{body}\n".encode(errors="replace"), np.uint8)
    quotes, ends = np.flatnonzero(text == ord('"')), np.flatnonzero(text == ord("\n"))
    before, after = (np.isin(np.arange(256), list(f'{separator}\n"{space}'.encode())) for space in (" ", ""))
    if len(quotes) % 2 or not (before[text[quotes[::2] - 1]].all() and after[text[quotes[1::2] + 1]].all()):
        return None
    inside = np.searchsorted(quotes, ends) % 2 == 1
    whole = np.diff(np.searchsorted(np.flatnonzero(text == ord(separator)), ends)) == width - 1
    suspects = np.flatnonzero(inside[1:-1] & whole[:-1] & whole[1:])
    return int((~inside[: suspects[0] + 1]).sum()) if len(suspects) and width > 1 else 0


def _refuse_stray_quote(body: str, separator: str, name: str, header_row: int) -> None:
    """It would swallow the rows up to the next one. Within one line, an irregular quote is only text."""
    rows = _rows(body + "\n\n", separator, strict=True)
    for row in count(header_row + 1):
        began = rows.line_num
        try:
            if next(rows, None) is None:
                return
        except csv.Error:
            if rows.line_num > began + 1:
                advice = 'Close it, or write it twice ("") inside a quoted cell.'
                raise InputError(f"{name}, row {row}: a quote is opened and not closed. {advice}") from None
