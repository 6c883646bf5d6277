"""A table with a column for each question, or for each option's count → a row a trial."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from pandas.api.types import union_categoricals

from fitting.errors import InputError, suggestion
from fitting.tables import Table, header_key
from fitting.tables.account import counted, listed
from fitting.tables.labels import match
from fitting.tables.limits import MAX_CELLS, MAX_ROWS
from fitting.tables.table import as_text, categorical

_FIELD = re.compile(r"\{([^{}]+)\}")


def fields_of(pattern: str) -> list[str]:
    return _FIELD.findall(pattern)


def long_form(table: Table, pattern: str, response: str, options: Sequence[Any], others: Collection[str]) -> Table:
    """A header that matches `pattern` gives its fields' values, and its cells the `response`. `others` stay.

    If the response is itself a field, the cells are counts.
    """
    fields, spared = fields_of(pattern), set(map(header_key, others))
    if not fields or len(set(fields)) < len(fields):
        example = "as in 'Q_{goal}_{state}'"
        raise InputError(f"{table.name}: `wide` should name conditions in braces, once each, {example}.")
    expression = re.compile("(.+?)".join(map(re.escape, _FIELD.split(pattern)[::2])), re.IGNORECASE)
    questions = {
        at: [label.strip() for label in found.groups()]
        for at, header in enumerate(table.headers)
        if header_key(header) not in spared and (found := expression.fullmatch(header))
    }
    if response in fields:
        table, questions = _naming_options(table, questions, fields.index(response), options)
    if not questions:
        raise InputError(f"{table.name}: no header matches {pattern!r}. {suggestion(pattern, table.headers)}")
    rest = [at for at in range(len(table.headers)) if at not in questions]
    if len(table) * len(questions) > min(MAX_ROWS, MAX_CELLS / (len(rest) + 1)):
        raise InputError(f"{table.name}: rows × questions is more than the limit of {MAX_ROWS:,}.")

    question = np.repeat(np.arange(len(questions)), len(table))
    added = np.bincount(table.part, minlength=len(table.account.parts)) * (len(questions) - 1)
    trials = replace(
        table,
        cells=table.cells.iloc[np.tile(np.arange(len(table)), len(questions)), rest],
        account=table.account._replace(added=added),
    ).remarking(f"wide: {counted(len(table), 'row')} × {counted(len(questions), 'column')} make {len(question):,} rows")
    cells = union_categoricals([as_text(table.cells.iloc[:, at]) for at in questions])
    columns = {"count" if response in fields else response: cells}
    for field, labels in zip(fields, zip(*questions.values(), strict=True), strict=True):
        columns[field] = categorical(labels, question)
    for column, cells in columns.items():
        if trials.has(column):
            raise InputError(f"{table.name}: `wide` supplies {column!r}, which the table already has.")
        trials = trials.with_column(column, cells)
    if response in fields and (empty := trials.missing("count")).any():
        trials = trials.dropping(empty, "no count")
    return trials


def _naming_options(
    table: Table, questions: dict[int, list[str]], field: int, options: Sequence[Any]
) -> tuple[Table, dict[int, list[str]]]:
    """Only the headers that name an option. R may have changed them."""
    by_key = {header_key(str(option)): str(option) for option in options}
    kept, left = {}, []
    for at, labels in questions.items():
        if match([labels[field]], options)[0] < 0:
            if header_key(labels[field]) not in by_key:
                left.append(table.headers[at])
                continue
            labels[field] = by_key[header_key(labels[field])]
        kept[at] = labels
    if left:
        table = table.noticing(f"`wide` reads no counts from {listed(left)}, which the study has no label for.")
    return table, kept
