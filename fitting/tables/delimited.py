"""CSV and its relatives."""

import csv
import io
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice

import charset_normalizer
import numpy as np
import pandas as pd

from fitting.errors import InputError
from fitting.tables.header import Wanted, find_header
from fitting.tables.limits import MAX_BYTES, MAX_ROWS, refuse_past_limits
from fitting.tables.table import Dialect, Table, new_table

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # the first that is valid
_ROWS_SAMPLED = 5


def decode(content: bytes, name: str, encoding: str | None = None) -> tuple[str, bool]:
    """The text with Unix line ends, and whether it had to be taken for Windows-1252."""
    text, legacy = None, False
    if encoding:
        with suppress(UnicodeError):
            text = content.decode(encoding).removeprefix("\ufeff")
    else:
        valid = charset_normalizer.from_bytes(
            content, steps=1, chunk_size=16, threshold=np.inf, cp_isolation=_ENCODINGS, preemptive_behaviour=False
        )
        if first := min(valid, key=lambda each: _ENCODINGS.index(each.encoding), default=None):
            text, legacy = str(first), first.encoding == "cp1252"
    if text is None or "\0" in text[:100]:
        advice = "Save it as CSV in UTF-8, or name its `encoding`."
        raise InputError(f"{name}: not text in {encoding or 'UTF-8, UTF-16 or Windows-1252'}. {advice}")
    return text.replace("\r\n", "\n").replace("\r", "\n"), legacy


def from_text(content: str, wanted: Wanted, name: str, legacy: bool) -> Table:
    csv.field_size_limit(MAX_BYTES - 1)
    text, headers = io.StringIO(content), {}
    for separator in ",;\t|":
        text.seek(0)
        headers[separator] = find_header(_rows(text, separator), wanted)
        if headers[separator].is_complete(wanted):
            break
    separator = max(headers, key=lambda separator: headers[separator][:3])
    above = headers[separator].position

    text.seek(0)
    list(islice(_rows(text, separator), above))
    start = text.tell()
    names, *sample = list(islice(_rows(text, separator), 1 + _ROWS_SAMPLED)) or [[]]
    sample = [row for row in sample if row]
    if sample and all(len(row) == len(names) + 1 and row[-1] for row in sample):
        names = ["", *names]  # R's write.table gives the row names no header
    dialect = Dialect(thousands="." if separator == ";" else ",", legacy=legacy)
    if not any(names) or not content[start:].partition("\n")[2].strip():
        return new_table(name, np.empty((0, len(names)), object), names, np.arange(0), dialect)

    lines = content.count("\n", start) + (not content.endswith("\n"))
    width = max(map(len, [names, *sample]))
    refuse_past_limits(name, min(lines, MAX_ROWS), width)
    try:
        cells = _parse(text, start, separator, width)
    except pd.errors.ParserError:  # a row is wider than the first few, or a quote is never closed
        _check_quotes(text, start, separator, name, above + 1, every_line=True)
        text.seek(start)
        width = max(map(len, _rows(text, separator)))
        refuse_past_limits(name, min(lines, MAX_ROWS), width)
        cells = _parse(text, start, separator, width)
    refuse_past_limits(name, len(cells) - 1, width)
    table = new_table(name, cells[1:, : len(names)], names, np.arange(1, len(cells)) + above + 1, dialect)

    if lines > len(cells):
        spanned, rowlike = _check_quotes(text, start, separator, name, above + 1, every_line=False)
        if spanned != lines - len(cells):
            _, rowlike = _check_quotes(text, start, separator, name, above + 1, every_line=True)
        if rowlike:
            summary = "A quoted cell holds several lines that look like rows, and counts as one."
            table = table.noticing(summary, f"See {name}, row {rowlike[0]}.")
    for position, beyond in enumerate(cells[1:, len(names) :] if width > len(names) else []):
        if any(isinstance(cell, str) and cell.strip() for cell in beyond):
            advice = f"A cell that holds {separator!r} needs quotes around it."
            raise table.error(position, f"more cells than the header has. {advice}")
    return table.remarking(f"the header is row {above + 1}") if above else table


def _rows(lines: Iterator[str], separator: str, *, strict: bool = False) -> "csv.Reader":
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _parse(text: io.StringIO, start: int, separator: str, width: int) -> np.ndarray:
    text.seek(start)
    return pd.read_csv(
        text,
        sep=separator,
        names=range(width),
        index_col=False,
        dtype=object,
        na_filter=False,
        skip_blank_lines=False,
        skipinitialspace=True,
        nrows=MAX_ROWS + 2,
    ).to_numpy()


def _check_quotes(
    text: io.StringIO, start: int, separator: str, name: str, first_row: int, *, every_line: bool
) -> tuple[int, list[int]]:
    """Refuse a stray quote, which swallows the rows up to the next one.

    Returns the number of lines that continue a cell, and the rows in which those look like rows themselves.
    """
    text.seek(start)
    spanned, rowlike = 0, []
    for row, line in enumerate(text, first_row):
        if line.count('"') % 2 or (every_line and '"' in line):
            began = text.tell()
            record = _rows(chain([line], text, [""]), separator, strict=True)
            try:
                cells = next(record)
            except csv.Error:
                if record.line_num > 1:
                    advice = 'Close it, or write it twice ("") inside a quoted cell.'
                    raise InputError(f"{name}, row {row}: a quote is opened and not closed. {advice}") from None
                continue
            if record.line_num > 1:
                spanned += record.line_num - 1
                text.seek(began)
                following = list(islice(text, record.line_num - 1))
                if len(cells) > 1 and all(each.count(separator) == len(cells) - 1 for each in [line, *following]):
                    rowlike.append(row)
    return spanned, rowlike
