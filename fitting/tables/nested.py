"""Values inside a cell that holds JSON or a Python list: `response.Q0`, `response[1]`."""

import ast
import json
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from fitting.tables.labels import find_label
from fitting.tables.table import Table, categorical

_STEP = re.compile(r"\.([^.\[]+)|\[(\d+)\]")


def contents(cell: str) -> dict[str, Any]:
    """A list's elements by `[0]`, `[1]`, or an object's by `.key`. Any other cell has none."""
    parsed = None
    if cell.startswith(("[", "{", "(")):
        try:
            parsed = json.loads(cell, parse_int=str, parse_float=str)
        except ValueError, RecursionError:
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                parsed = ast.literal_eval(cell)
    if isinstance(parsed, list | tuple):
        return {f"[{at}]": each for at, each in enumerate(parsed)}
    return {f".{key}": each for key, each in parsed.items()} if isinstance(parsed, dict) else {}


def as_cell(value: Any) -> str:
    return "" if value is None else str(value).strip()


def with_nested(table: Table, columns: Iterable[str]) -> Table:
    """With those of `columns` that are not headers, but paths into a column's cells."""
    for column in columns:
        cuts = [step.start() for step in _STEP.finditer(column) if step.start() and table.has(column[: step.start()])]
        if cuts and not table.has(column):
            outer = column[: cuts[-1]]
            cells = table.spellings(outer)
            for step in _STEP.finditer(column, cuts[-1]):
                cells = [_element(contents(cell), step[0]) for cell in cells]
            if any(cells):
                inner = categorical(cells, table.text(outer).array.codes)
                table = table.with_column(column, inner, table.dialect_of(outer)._replace(thousands=","))
    return table


def _element(elements: dict[str, Any], step: str) -> str:
    if step[1:].isdecimal() and step not in elements:
        step = f"[{step[1:]}]"
    position = find_label(step, list(elements))
    return as_cell(list(elements.values())[position]) if position >= 0 else ""
