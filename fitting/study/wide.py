"""A survey's table, with a row a person and a column a question → a row a trial."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from pandas.api.types import union_categoricals

from fitting.errors import InputError, suggestion
from fitting.tables import Table
from fitting.tables.labels import header_key
from fitting.tables.reader import MAX_ROWS

_FIELD = re.compile(r"\{([^{}]+)\}")


def fields_of(pattern: str) -> list[str]:
    return _FIELD.findall(pattern)


def stacked(table: Table, pattern: str, response: str, others: Collection[str]) -> Table:
    """A header that matches `pattern` gives its fields' values, and its cells the `response`. `others` stay."""
    fields, spared = fields_of(pattern), set(map(header_key, others))
    if not fields or len({*fields, response}) <= len(fields):
        raise InputError(
            f"{table.name}: `wide` should name conditions in braces, once each, as in 'Q_{{goal}}_{{state}}'."
        )
    expression = re.compile("(.+?)".join(map(re.escape, _FIELD.split(pattern)[::2])), re.IGNORECASE)
    questions = {
        at: found.groups()
        for at, header in enumerate(table.frame.columns)
        if header_key(header) not in spared and (found := expression.fullmatch(header))
    }
    if not questions:
        raise InputError(f"{table.name}: no header matches {pattern!r}. {suggestion(pattern, table.frame.columns)}")
    if len(table) * len(questions) > MAX_ROWS:
        raise InputError(f"{table.name}: rows × questions is more than the limit of {MAX_ROWS:,}.")
    rest = [at for at in range(table.frame.shape[1]) if at not in questions]
    trials = replace(table, frame=table.frame.iloc[np.tile(np.arange(len(table)), len(questions)), rest])
    columns = {response: union_categoricals([table.frame.iloc[:, at] for at in questions])}
    columns |= dict(
        zip(fields, (_each(labels, len(table)) for labels in zip(*questions.values(), strict=True)), strict=True)
    )
    for column, cells in columns.items():
        if trials.has(column):
            raise InputError(f"{table.name}: `wide` supplies {column!r}, which the table already has.")
        trials = trials.with_column(column, cells)
    return trials


def _each(labels: Sequence[str], times: int) -> pd.Categorical:
    return pd.Categorical([label.strip() for label in labels]).repeat(times)
