"""Files or a DataFrame → a `Table`, with every row accounted for."""

import json
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from fitting.errors import InputError
from fitting.tables import workbook
from fitting.tables.account import Account, counted, listed
from fitting.tables.delimited import from_text
from fitting.tables.header import Wanted, keys_for
from fitting.tables.limits import MAX_BYTES, refuse_past_limits
from fitting.tables.nested import with_nested
from fitting.tables.pcibex import from_pcibex, is_pcibex
from fitting.tables.stack import stacked
from fitting.tables.table import Dialect, Table, as_text, categorical
from fitting.tables.text import decode

type Source = str | os.PathLike[str] | pd.DataFrame


def read_table(
    source: Source | Table,
    columns: Sequence[str],
    *,
    likely: Sequence[str] = (),
    only: Iterable[str] | None = None,
    skip: int = 0,
    sheets: Sequence[str] = (),
    encoding: str | None = None,
    name: str = "the table",
) -> Table:
    """Read a table that must have `columns`, leaving out `skip` rows under its header.

    `likely` columns help to find the header. If `only` is given, any further column may be left unread.
    `name` stands for a DataFrame in messages.
    """
    if isinstance(source, Table):
        table = source
    elif isinstance(source, pd.DataFrame):
        table = from_frame(source, name)
    else:
        keys = None if only is None else {key for name in [*columns, *likely, *only] for key in keys_for(name)}
        table = _from_files(Path(source), Wanted(list(dict.fromkeys(columns)), likely, keys), sheets, encoding)
    if not any(table.headers) and not table.unread:
        raise InputError(f"{table.name}: the file is empty.")
    table = with_nested(_body(table, skip), [*columns, *likely])
    table.require(columns)
    if not len(table):
        raise InputError(f"{table.name}: the table has no rows.")
    return table


def from_frame(frame: pd.DataFrame, name: str, *, checked: bool = False) -> Table:
    refuse_past_limits(name, *frame.shape)
    if any(level is not None and level not in frame.columns for level in frame.index.names):
        frame = frame.reset_index()
    cells = frame.copy()  # so that what the user does to theirs changes no study
    cells.index = pd.RangeIndex(1, len(frame) + 1)
    cells.columns = pd.Index([str(header).strip() for header in frame.columns], object)
    return Table(name, cells, Account.of(len(cells)), Dialect(checked=checked))


def matching_files(pattern: Path) -> list[Path]:
    if "*" not in pattern.name:
        return [pattern]
    found = pattern.parent.glob(re.sub(r"\*+", "*", pattern.name))
    return sorted(path for path in found if not path.name.startswith((".", "~$")) and not path.is_dir())


def _from_files(pattern: Path, wanted: Wanted, sheets: Sequence[str], encoding: str | None) -> Table:
    """Several files get a column `file`, and several sheets a column `sheet`."""
    name, paths, many = os.path.normpath(pattern), matching_files(pattern), "*" in pattern.name
    if not paths:
        raise InputError(f"{name}: no file has such a name.")
    if sum(path.stat().st_size for path in paths if path.exists()) > MAX_BYTES:
        raise InputError(f"{name}: larger than the limit of {MAX_BYTES >> 30} GiB.")
    supplied = ["file"] * many + ["sheet"] * (len(sheets) > 1)
    wanted = wanted._replace(required=[column for column in wanted.required if column.casefold() not in supplied])
    parts, origins = {}, []
    for path in paths:
        for sheet, table in _from_file(path, wanted, sheets, encoding).items():
            origins.append({"file": path.stem, "sheet": sheet})
            parts[", ".join([path.name] * many + [f"sheet {sheet}"] * (len(sheets) > 1))] = table
    if not supplied:
        return parts[""]

    table = stacked(name, parts)
    for column in supplied:
        if not table.has(column):
            table = table.with_column(column, categorical([origin[column] for origin in origins], table.part))
    kind = "file" if many else "sheet"
    if empty := [part for part, each in parts.items() if not len(each)]:
        table = table.noticing(f"{counted(len(empty), f'empty {kind}')}.", f"See {listed(empty)}.")
    for column in filter(table.has, wanted.required):
        if lacking := [part for part, each in parts.items() if len(each) and not each.has(column)]:
            summary = f"The column {column!r} is absent from {counted(len(lacking), kind)}, and taken as empty there."
            table = table.noticing(summary, f"See {listed(lacking)}.")
    return table


def _from_file(path: Path, wanted: Wanted, sheets: Sequence[str], encoding: str | None) -> dict[str, Table]:
    """By sheet."""
    name, suffix = os.path.normpath(path), path.suffix.lower()
    if sheets and suffix not in workbook.SUFFIXES:
        raise InputError(f"{name}: is not a workbook, so it has no `sheet`.")
    try:
        if suffix in workbook.SUFFIXES:
            return workbook.from_workbook(path, wanted, name, sheets)
        if suffix in (".parquet", ".pq"):
            return {"": _from_parquet(path, name)}
        text, legacy = decode(path.read_bytes(), name, encoding)
    except OSError as error:
        raise InputError(f"{name}: cannot be read: {error.strerror or 'it is damaged'}.") from None
    if suffix == ".json":
        return {"": replace(_from_json(text, name), dialect=Dialect(legacy=legacy))}
    return {"": from_pcibex(text, name, legacy) if is_pcibex(text) else from_text(text, wanted, name, legacy)}


def _from_parquet(path: Path, name: str) -> Table:
    try:
        frame = pd.read_parquet(path)
    except ImportError:
        raise InputError(f"{name}: reading Parquet needs `pip install pyarrow`.") from None
    except ValueError:
        raise InputError(f"{name}: not a Parquet file, or one that is damaged.") from None
    return from_frame(frame, name)


def _from_json(text: str, name: str) -> Table:
    try:
        records = json.loads(text.strip() or "[]", parse_int=str, parse_float=str)
    except json.JSONDecodeError as error:
        raise InputError(f"{name}, line {error.lineno}: not valid JSON, from character {error.colno} on.") from None
    except RecursionError:
        records = None
    if not (isinstance(records, list) and all(isinstance(each, dict) for each in records)):
        raise InputError(f"{name}: should be a list with an object for each row.")
    return from_frame(pd.DataFrame([_flattened(record, "") for record in records], dtype=object), name)


def _flattened(record: dict, prefix: str) -> dict:
    flat: dict = {}
    for key, value in record.items():
        if isinstance(value, dict):
            flat |= _flattened(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = value
    return flat


def _body(table: Table, skip: int) -> Table:
    """Without each part's first `skip` rows, empty rows, and the headers left when files are pasted together."""
    if table.dialect.checked:
        return table
    if skip:
        starts = np.cumsum(table.account.read) - table.account.read
        table = table.dropping(np.arange(len(table)) - starts[table.part] < skip, f"skip_rows = {skip}")
    empty = "empty in every column that is read" if table.unread else "empty rows"
    for reason, expected in [(empty, [""] * len(table.headers)), ("repeated headers", table.headers)]:
        suspects = np.arange(len(table))
        for position, header in enumerate(table.headers):
            if header and len(suspects):
                suspects = suspects[as_text(table.cells.iloc[:, position].iloc[suspects]) == expected[position]]
        if len(suspects):
            table = table.dropping(np.isin(np.arange(len(table)), suspects), reason)
    return table
