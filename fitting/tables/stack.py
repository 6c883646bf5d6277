"""Several files or sheets as one table."""

from collections import Counter
from dataclasses import replace

import numpy as np

from fitting.tables.account import Account
from fitting.tables.labels import header_key
from fitting.tables.limits import refuse_past_limits
from fitting.tables.table import ROWS_A_PART, Dialect, Table, new_table


def stacked(name: str, tables: dict[str, Table]) -> Table:
    """One under another, by the name of each part. A column that a part lacks is empty there."""
    alike = {
        key for table in tables.values() for key, times in Counter(map(header_key, table.headers)).items() if times > 1
    }
    columns: dict[tuple[str, int], int] = {}  # by name, and how often it has come before in its part
    headers: list[str] = []
    places = []
    for table in tables.values():
        seen, place = Counter[str](), []
        for header in table.headers:
            key = header if header_key(header) in alike else header_key(header)
            if (key, seen[key]) not in columns:
                columns[key, seen[key]] = len(headers)
                headers.append(header)
            place.append(columns[key, seen[key]])
            seen[key] += 1
        places.append(place)

    lengths = np.array([len(table) for table in tables.values()])
    refuse_past_limits(name, int(lengths.sum()), len(headers))
    cells = np.full((lengths.sum(), len(headers)), "", object)
    for table, place, end in zip(tables.values(), places, np.cumsum(lengths), strict=True):
        cells[end - len(table) : end, place] = table.cells.to_numpy(object)
    rows = np.concatenate([table.cells.index + at * ROWS_A_PART for at, table in enumerate(tables.values())])
    dialects = [table.dialect for table in tables.values() if len(table)]
    dialect = Dialect(
        thousands="".join(sorted({mark for each in dialects for mark in each.thousands})),
        typed=frozenset().union(*(each.typed for each in dialects)),
        legacy=any(each.legacy for each in dialects),
    )
    accounts = [table.account for table in tables.values()]
    account = Account(
        tuple(tables),
        lengths,
        np.zeros_like(lengths),
        remarks=tuple(dict.fromkeys(remark for each in accounts for remark in each.remarks)),
        notices=tuple(dict.fromkeys(notice for each in accounts for notice in each.notices)),
    )
    unread = tuple(dict.fromkeys(header for table in tables.values() for header in table.unread))
    return replace(new_table(name, cells, headers, rows.astype(np.int64), dialect), account=account, unread=unread)
