"""From a table as saved to one with the study's names for its columns and cells."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fitting.errors import InputError, suggestion
from fitting.spec import Label, TableSpec, TaskSpec, as_list
from fitting.study.people import holds_ids
from fitting.study.rules import matched, with_merges_listed
from fitting.study.wide import fields_of, long_form
from fitting.tables import Source, Table, header_key, label_key, read_table
from fitting.tables.account import listed
from fitting.tables.labels import is_missing, match
from fitting.tables.table import categorical


class Needs(NamedTuple):
    """What a model asks of a table."""

    columns: Sequence[str]
    labels: Mapping[str, Sequence[Any]]  # by column, where they are declared
    response: str = ""
    likely: Sequence[str] = ()  # columns that help to find the header
    only: Collection[str] | None = None  # if given, no further column is needed


def read_as_named(source: Source | Table, spec: TableSpec, needs: Needs, name: str) -> Table:
    wide = spec.wide if isinstance(spec, TaskSpec) else None
    supplied = {header_key(column) for column in [*spec.columns, *spec.constants]}
    headers = [raw for parts in spec.columns.values() for raw in as_list(parts)]
    headers += [column for column in [*needs.columns, *spec.recode] if header_key(column) not in supplied]
    if wide:
        made = [*fields_of(wide), "count" if needs.response in fields_of(wide) else needs.response]
        headers = [header for header in headers if header_key(header) not in map(header_key, made)]
    table = read_table(
        source,
        headers,
        likely=needs.likely,
        only=None if wide else needs.only,
        skip=spec.skip_rows,
        sheets=as_list(spec.sheet),
        encoding=spec.encoding,
        name=name,
    )
    if wide:
        table = long_form(table, wide, needs.response, needs.labels.get(needs.response, []), headers)

    later = [column for column in spec.recode if not table.has(column)]
    for column in spec.recode:
        if column not in later:
            table = _recoded(table, column, spec)
    table = _with_columns(table, spec, needs)
    for column, value in spec.constants.items():
        if table.has(column):
            raise InputError(f"{table.name}: `constants` sets {column!r}, which the table already has.")
        table = table.with_constant(column, value)
    for column in later:
        table = _recoded(table, column, spec)
    return table


def _with_columns(raw: Table, spec: TableSpec, needs: Needs) -> Table:
    sources = {header_key(part) for parts in spec.columns.values() for part in as_list(parts)}
    table = raw.without_column("count") if "count" in sources else raw  # it is something else, so not a weight
    declared = {header_key(column): labels for column, labels in needs.labels.items()}
    for column, parts in spec.columns.items():
        parts = as_list(parts)
        if not parts:
            raise InputError(f"{raw.name}: `columns` gives no column for {column!r}.")
        if len(parts) == 1:
            cells = raw.text(parts[0]).array
        else:
            cells = _joined(raw, parts, declared.get(header_key(column), []), whole=header_key(column) == "participant")
        table = table.with_column(column, cells, raw.dialect_of(parts[0]))
    return table


def _recoded(table: Table, column: str, spec: TableSpec) -> Table:
    codes: dict[str, Label] = spec.recode[column]
    cells, new = table.spellings(column), [str(value) for value in codes.values()]
    found = matched(table, column, list(codes), ids=holds_ids(spec, column))
    table = with_merges_listed(table, column, list(codes), found)
    left = [cell for cell, at in zip(cells, found, strict=True) if at < 0]
    # Where the cells are codes for labels, "None" is a code that was never given, even if "none" is a label.
    translates = max(match([cell for cell in left if not is_missing(cell)], new), default=-1) < 0
    blanked = {cell for cell in left if translates and is_missing(cell)}
    for cell in sorted(blanked - {""}):
        table = table.merging(f"{column}: {cell!r} is read as missing, since `recode` does not list it")
    met = set(found)
    if idle := [code for at, code in enumerate(codes) if at not in met]:
        others = [cell for cell in left if not is_missing(cell)]
        if others:
            summary = f"`recode` of {column} lists something that no row has, and leaves other cells as they are."
            table = table.noticing(summary, f"No row has {listed(idle)}. {suggestion(idle[0], others)}")
        else:
            table = table.merging(f"{column}: no row has {listed(idle)}, which `recode` lists")
    renamed = [new[at] if at >= 0 else "" if cell in blanked else cell for cell, at in zip(cells, found, strict=True)]
    return table.with_spellings(column, renamed, words=filter(None, new))


def _joined(table: Table, parts: list[str], declared: Sequence[Any], *, whole: bool) -> pd.Categorical:
    """With "_" between the parts. A missing part is left out, or if `whole` makes the label missing."""
    combination = np.zeros(len(table), np.int64)
    for part in parts:
        cells = table.text(part).array
        combination = pd.factorize(combination * len(cells.categories) + cells.codes)[0]
    first = np.unique(combination, return_index=True)[1]
    written = np.column_stack([table.text(part).to_numpy(object)[first] for part in parts])
    absent = np.column_stack([table.missing(part)[first] for part in parts])
    present = [() if whole and gaps.any() else tuple(row[~gaps]) for row, gaps in zip(written, absent, strict=True)]

    # "a_b" and "c" must not be "a" and "b_c".
    ways = Counter("_".join(pieces) for pieces in set(present))
    labels = [("_" if ways["_".join(pieces)] == 1 else " | ").join(pieces) for pieces in present]
    known = set(map(label_key, declared))
    for at in range(len(labels) if known else 0):
        labels[at] = next(
            (each for each in _readings(written[at], present[at]) if label_key(each) in known), labels[at]
        )
    return categorical(labels, combination)


def _readings(written: Sequence[str], present: Sequence[str]) -> Iterator[str]:
    """A part that looks missing may be a word of a declared label, and a spreadsheet's 1.0 its 1."""
    for pieces in (written, present):
        yield "_".join(filter(None, pieces))
        yield "_".join(filter(None, map(label_key, pieces)))
