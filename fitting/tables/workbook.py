"""Excel and OpenDocument workbooks."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from fitting.errors import InputError, suggestion
from fitting.tables.account import counted, listed
from fitting.tables.header import Wanted, find_header
from fitting.tables.labels import find_label
from fitting.tables.table import Dialect, Table, new_table

SUFFIXES = {".xlsx", ".xlsm", ".xls", ".ods"}


def from_workbook(path: Path, wanted: Wanted, name: str, named: Sequence[str]) -> dict[str, Table]:
    """The sheets that are `named`, or else the one that best matches the wanted columns."""
    from python_calamine import CalamineError

    try:
        read = pd.read_excel(path, sheet_name=None, header=None, dtype=object, na_filter=False, engine="calamine")
    except CalamineError:
        raise InputError(f"{name}: not a workbook, or one that is damaged or has a password.") from None
    sheets = {title: cells.to_numpy() for title, cells in read.items() if len(cells)} or {
        next(iter(read)): np.empty((1, 0))
    }
    headers = {title: find_header(cells, wanted) for title, cells in sheets.items()}

    titles = []
    for title in named:
        if (position := find_label(title, list(sheets))) < 0:
            raise InputError(f"{name}: no sheet {title!r} with anything in it. {suggestion(title, sheets)}")
        titles.append(list(sheets)[position])
    if not named:
        best = max(header[:2] for header in headers.values())
        titles = [title for title, header in headers.items() if header[:2] == best]
        if len(titles) > 1 and best[0] == len(wanted.required):
            advice = f'Name one, as sheet = "{titles[0]}", or list those to read together.'
            raise InputError(f"{name}: the sheets {listed(titles)} fit equally well. {advice}")
        titles = titles[:1]

    tables = {title: _sheet(sheets[title], headers[title].position, name) for title in titles}
    first = tables[titles[0]]
    if len(sheets) > 1:
        first = first.remarking(f"read {'sheets' if len(titles) > 1 else 'sheet'} {listed(titles)}")
    for title in [title for title in sheets if title not in titles]:
        rows = len(sheets[title]) - headers[title].position - 1
        first = first.remarking(f"did not read sheet {title!r}, of {counted(rows, 'row')}")
        if not named and 2 * headers[title].required >= len(wanted.required) > 0:
            first = first.noticing(f"Sheet {title!r} has some of the columns, and was not read. Choose with `sheet`.")
    return tables | {titles[0]: first}


def _sheet(cells: np.ndarray, header: int, name: str) -> Table:
    # A number in a text cell was pasted from who knows where, so either mark may group its digits.
    dialect = Dialect(thousands=",.", typed=frozenset(str(cell) for cell in cells.flat if isinstance(cell, float)))
    table = new_table(name, cells[header + 1 :], cells[header], np.arange(header + 1, len(cells)) + 1, dialect)
    return table.remarking(f"the header is row {header + 1}") if header else table
