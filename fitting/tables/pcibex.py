"""The results of PCIbex and Ibex, in which comments name the columns anew whenever they change."""

import re

import numpy as np

from fitting.errors import InputError
from fitting.tables.limits import refuse_past_limits
from fitting.tables.table import Dialect, Table, new_table

_NEW_COLUMNS = re.compile(r"^# (Columns below this comment are as follows|The lines below this comment are in)", re.M)
_COLUMN = re.compile(r"#\s+(?:Col\. )?(\d+)[.:] (.*?)\.?\s*")


def is_pcibex(text: str) -> bool:
    return text.lstrip().startswith("#") and bool(_NEW_COLUMNS.search(text))


def from_pcibex(text: str, name: str, legacy: bool) -> Table:
    refuse_past_limits(name, text.count("\n"), 1)
    positions: dict[tuple[str, int], int] = {}  # by name, and how often it has come before in its line
    forms: list[list[tuple[str, int]]] = []  # lines take these in turn
    rows, turn, naming = {}, 0, False
    for number, line in enumerate(text.split("\n"), 1):
        if _NEW_COLUMNS.match(line):
            forms, turn, naming = [], 0, True
        elif naming and (column := _COLUMN.fullmatch(line)):
            if column[1] == "1" or not forms:
                forms.append([])
            forms[-1].append((column[2], sum(earlier == column[2] for earlier, _ in forms[-1])))
            positions.setdefault(forms[-1][-1], len(positions))
        elif line.strip() and not line.startswith("#"):
            form, cells = forms[turn % len(forms)] if forms else [], line.split(",")
            if len(cells) != len(form):
                raise InputError(f"{name}, row {number}: has {len(cells)} cells, and the comments name {len(form)}.")
            rows[number], turn, naming = (form, cells), turn + 1, False
    refuse_past_limits(name, len(rows), len(positions))
    table = np.full((len(rows), len(positions)), "", object)
    for target, (form, cells) in zip(table, rows.values(), strict=True):
        target[[positions[column] for column in form]] = [cell.replace("%2C", ",") for cell in cells]
    return new_table(
        name, table, [column for column, _ in positions], np.array(list(rows), int), Dialect(legacy=legacy)
    )
