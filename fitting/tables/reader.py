"""A file or a DataFrame → a `Table`. The header is the row that best matches the columns asked for."""

import csv
import io
import itertools
import json
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import charset_normalizer
import numpy as np
import pandas as pd

from fitting.errors import InputError
from fitting.tables.labels import header_key
from fitting.tables.table import Table

type Source = str | os.PathLike[str] | pd.DataFrame

MAX_ROWS = 20_000_000
MAX_BYTES = 2**31
ROWS_SEARCHED_FOR_HEADER = 100
ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "cp1252"]
WORKBOOKS = {".xlsx", ".xlsm", ".xls", ".ods"}


def read_table(source: Source, columns: Sequence[str], *, skip: int = 0, name: str = "the table") -> Table:
    """Read a table that must have `columns`, leaving out `skip` rows under its header.

    `name` stands for a DataFrame in messages.
    """
    if isinstance(source, pd.DataFrame):
        table = _body(Table(name, _from_frame(source, name)), skip)
    elif "*" in Path(source).name:
        table = _from_files(Path(source), columns, skip)
    else:
        table = _body(_from_file(Path(source), columns), skip)
    table.require(columns)
    if not len(table):
        raise InputError(f"{table.name}: the table has no rows.")
    return table


def _from_files(pattern: Path, columns: Sequence[str], skip: int) -> Table:
    """One under another, with each one's name in a column `file`. Each must have `columns`."""
    name, tables = os.path.normpath(pattern), []
    paths = sorted(
        path for path in pattern.parent.glob(re.sub(r"\*+", "*", pattern.name)) if not path.name.startswith((".", "~$"))
    )
    if not paths:
        raise InputError(f"{name}: no file has such a name.")
    if sum(path.stat().st_size for path in paths if path.exists()) > MAX_BYTES:
        raise InputError(f"{name}: the files are larger than the limit of {MAX_BYTES >> 30} GiB.")
    spellings: dict[str, str] = {}
    for path in paths:
        table = _body(_from_file(path, columns), skip)
        table = table if table.has("file") else table.with_constant("file", path.stem)
        table.require(columns)
        frame = table.frame.loc[:, (table.frame.columns != "") & ~table.frame.columns.duplicated(keep=False)]
        keys = pd.Index(map(header_key, frame.columns))
        if keys.is_unique:  # as the first file spells them
            frame = frame.set_axis(list(map(spellings.setdefault, keys, frame.columns)), axis=1)
        tables.append(frame.astype(object).rename(index=lambda row, file=path.name: f"{row} of {file}"))
    together = pd.concat(tables)
    return Table(name, _as_text(together, together.columns, name), table.separator)


def _from_file(path: Path, columns: Sequence[str]) -> Table:
    name = os.path.normpath(path)
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{name}: the file is larger than the limit of {MAX_BYTES >> 30} GiB.")
        if path.suffix.lower() in {".parquet", ".pq"}:
            return Table(name, _from_frame(pd.read_parquet(path), name))
        if path.suffix.lower() == ".json":
            records = json.loads(path.read_bytes(), parse_int=str, parse_float=str)
            if not (isinstance(records, list) and all(isinstance(each, dict) for each in records)):
                raise InputError(f"{name}: should be a list with an object for each row.")
            return Table(name, _from_frame(pd.json_normalize(records), name))
        if path.suffix.lower() in WORKBOOKS:
            return _from_workbook(path, columns, name)
        return _from_text(decode(path.read_bytes(), name), columns, name)
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"{name}: cannot be read: {error.strerror or error}.") from None
    except Exception as error:  # each format's library has errors of its own
        raise InputError(f"{name}: cannot be read: {' '.join(str(error).split())}") from None


def _from_frame(frame: pd.DataFrame, name: str) -> pd.DataFrame:
    if any(level is not None and level not in frame.columns for level in frame.index.names):
        frame = frame.reset_index()
    return _as_text(frame.set_axis(pd.RangeIndex(1, len(frame) + 1)), frame.columns, name)


def _from_workbook(path: Path, columns: Sequence[str], name: str) -> Table:
    sheets = pd.read_excel(path, sheet_name=None, header=None, dtype=object, na_filter=False, engine="calamine")
    headers = {
        title: _best_row(cells.head(ROWS_SEARCHED_FOR_HEADER).to_numpy().tolist(), columns)
        for title, cells in sheets.items()
        if len(cells)
    }
    if not headers:
        raise InputError(f"{name}: the workbook is empty.")
    complete = [title for title, (score, _) in headers.items() if score[0] == len(set(columns))]
    if len(complete) > 1:
        raise InputError(f"{name}: sheets {complete[0]!r} and {complete[1]!r} both fit. Save one of them by itself.")
    title = max(headers, key=lambda title: headers[title][0])
    cells, header = sheets[title].rename(index=lambda row: row + 1), headers[title][1]
    return Table(name, _as_text(cells.iloc[header + 1 :], cells.iloc[header], name))


def decode(content: bytes, name: str) -> io.StringIO:
    decoded = charset_normalizer.from_bytes(content, cp_isolation=ENCODINGS, threshold=1.0).best()
    if decoded is None:
        raise InputError(f"{name}: not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")
    return io.StringIO(str(decoded), newline=None)


def _from_text(text: io.StringIO, columns: Sequence[str], name: str) -> Table:
    tops = {}
    for separator in ",;\t|":
        text.seek(0)
        rows = csv.reader(text, delimiter=separator, skipinitialspace=True)
        tops[separator] = list(itertools.islice(rows, ROWS_SEARCHED_FOR_HEADER))
    if not any(cell.strip() for row in tops[","] for cell in row):
        raise InputError(f"{name}: the file is empty.")
    separator = max(tops, key=lambda separator: _best_row(tops[separator], columns)[0])
    header = _best_row(tops[separator], columns)[1]
    names, body = tops[separator][header], [row for row in tops[separator][header + 1 :] if row]
    if body and all(len(row) == len(names) + 1 and row[-1] for row in body):
        names = ["", *names]  # R's write.table gives the row names no header
    text.seek(0)
    cells = pd.read_csv(
        text,
        sep=separator,
        names=range(max(len(names) + 1, *map(len, tops[separator]))),
        index_col=False,
        dtype="category",
        na_filter=False,
        skip_blank_lines=False,
        skipinitialspace=True,
        nrows=MAX_ROWS + ROWS_SEARCHED_FOR_HEADER + 1,
    )
    cells.index += 1
    frame = _as_text(cells.iloc[header + 1 :], [*names, *[""] * (cells.shape[1] - len(names))], name)
    table = Table(name, frame.iloc[:, : len(names)], separator)
    overflowing = (frame.iloc[:, len(names) :] != "").any(axis=1).to_numpy()
    if overflowing.any():
        message = f"more cells than the header has. A cell that holds {separator!r} needs quotes around it."
        raise table.error(int(overflowing.argmax()), message)
    return table


def _best_row(rows: Sequence[Sequence[object]], columns: Sequence[str]) -> tuple[tuple[int, int], int]:
    """The score and position of the first row that names most of `columns`, or failing that is widest."""
    wanted = set(map(header_key, columns))
    scores = []
    for row in rows:
        keys = set(map(header_key, row)) - {""}
        scores.append((len(wanted & keys), 0 if wanted & keys else len(keys)))
        if wanted and wanted <= keys:
            break
    return max(scores), scores.index(max(scores))


def _as_text(cells: pd.DataFrame, headers: Iterable[object], name: str) -> pd.DataFrame:
    if len(cells) > MAX_ROWS:
        raise InputError(f"{name}: more rows than the limit of {MAX_ROWS:,}. Count the trials in a `count` column.")
    columns = {}
    for position in range(cells.shape[1]):
        column = cells.iloc[:, position]
        codes, values = pd.factorize(column.map(str, na_action="ignore") if column.dtype == object else column)
        merged, labels = pd.factorize(np.array([*(str(value).strip() for value in values), ""], dtype=object))
        columns[position] = pd.Categorical.from_codes(merged[codes], pd.Index(labels, dtype=object))
    return pd.DataFrame(columns, index=cells.index).set_axis([str(header).strip() for header in headers], axis=1)


def _body(table: Table, skip: int) -> Table:
    """Without the first `skip` rows, empty rows, and the headers that are left when files are pasted together."""
    table = table.rows_at(slice(skip, None))
    empty, repeated = np.ones(len(table), bool), np.ones(len(table), bool)
    for position, header in enumerate(table.frame.columns):
        if header:
            cells = table.frame.iloc[:, position]
            empty &= (cells == "").to_numpy()
            repeated &= (cells == header).to_numpy()
    return table.rows(~(empty | repeated))
