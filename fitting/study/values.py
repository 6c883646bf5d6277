"""The values of fixed parameters, from the study file or from a table."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fitting.errors import InputError, suggestion
from fitting.models.family import Range
from fitting.models.priors import BOUNDS
from fitting.study.structure import Structure
from fitting.tables import Table, find_label
from fitting.tables.labels import header_key

MAX_TABLE_VALUES = 20_000_000
_ROW_NAMES = re.compile(r"|X|Unnamed: 0|\.\.\.1|index")  # as R, readr and pandas head them


def written(value: Any, axes: Sequence[Sequence[Any]], *, listed: bool = False) -> np.ndarray:
    """A number, nested lists, or tables by label → an array over `axes`. Raises ValueError.

    Only a table's entries, which are `listed`, may be true or false.
    """
    if isinstance(value, bool) and not listed:
        raise ValueError(f'should be a number, or a prior such as "Beta(1, 9)", not {str(value).lower()}.')
    if isinstance(value, int | float) and np.isfinite(value):
        return np.full([len(labels) for labels in axes], float(value))
    if isinstance(value, Mapping) and axes:
        by_position = {find_label(label, axes[0]): entry for label, entry in value.items()}
        for label in (label for label in value if find_label(label, axes[0]) < 0):
            raise ValueError(f"unknown label {label!r}. {suggestion(label, axes[0])}")
        if len(by_position) < len(value):
            raise ValueError("a label is listed twice, in two spellings.")
        for label in (label for at, label in enumerate(axes[0]) if at not in by_position):
            raise ValueError(f"no value for {label!r}.")
        value = [by_position[at] for at in range(len(axes[0]))]
    if not isinstance(value, list | tuple | np.ndarray) or not axes or len(value) != len(axes[0]):
        wanted = f"a value for each of {', '.join(map(str, axes[0]))}" if axes else "a number"
        raise ValueError(f"should be {wanted}, not {value!r}.")
    return np.stack([written(entry, axes[1:], listed=listed or len(axes) > 1) for entry in value])


def in_range(values: np.ndarray, range_: Range) -> np.ndarray:
    """Raises ValueError. Weights that sum to 1 but for rounding are rescaled."""
    low, high = BOUNDS[range_]
    for value in values[(values < low) | (values > high)][:1]:
        raise ValueError(f"{value:g} is outside the parameter's range, {low} to {high}.")
    if range_ != "simplex":
        return values
    totals = values.sum(-1, keepdims=True)
    for total in totals[np.abs(totals - 1) > 0.02][:1]:
        raise ValueError(f"the weights sum to {total:g}, and should sum to 1.")
    return values / totals


def from_table(structure: Structure, name: str) -> np.ndarray:
    """[key of the lookup, if any, *dims]. The last dim may run across columns."""
    spec, declared = structure.spec_of(name), structure.parameters[name]
    table = structure.setup.table(spec.table or "", f"parameters.{name}.table")
    on = structure.lookup_keys(name)
    axes = [structure.axes[dim] for dim in declared.dims]
    wide = bool(axes) and spec.column is None and not table.has(declared.dims[-1])
    down = list(declared.dims[: len(axes) - wide])
    if len(down) == 1 and not table.has(down[0]) and _ROW_NAMES.fullmatch(table.headers[0]):
        table = table.with_column(down[0], table.text(table.headers[0]).array)
    columns = [str(label) for label in axes[-1]] if wide else [spec.column or _only_other_column(table, on + down)]
    codes = [table.codes(dim, structure.axes[dim]) for dim in down]
    table.refuse_repeats(on + down, *codes)
    first, key = table.keys(on)
    if len(first) * np.prod([len(labels) for labels in axes], dtype=float) > MAX_TABLE_VALUES:
        raise InputError(f"{table.name}: {name} would have more than the limit of {MAX_TABLE_VALUES:,} values.")
    values = np.full((len(first), *map(len, axes)), np.nan)
    read = np.stack([_column(table, column, declared.range) for column in columns], -1)
    values[(key, *codes)] = read if wide else read[:, 0]
    if declared.range == "simplex":  # counts or proportions, in which what is not listed has none
        values = np.nan_to_num(values)
        for empty in np.argwhere(values.sum(-1) == 0)[:1]:
            raise table.error(first[empty[0]], f"every {columns[0]} for {table.describe(first[empty[0]], on)} is 0.")
        values /= values.sum(-1, keepdims=True)
    for gap in np.argwhere(np.isnan(values))[:1]:
        labels = ", ".join(f"{dim} {structure.axes[dim][at]!r}" for dim, at in zip(down, gap[1:], strict=False))
        raise InputError(
            f"{table.name}: no row for {labels}" + f" with {table.describe(first[gap[0]], on)}" * bool(on) + "."
        )
    return values if on else values[0]


def _only_other_column(table: Table, keys: list[str]) -> str:
    others = [column for column in table.headers if header_key(column) not in map(header_key, keys)]
    others = [column for column in others if column and not _ROW_NAMES.fullmatch(column)] or list(filter(None, others))
    if len(others) != 1:
        raise InputError(f"{table.name}: say which column holds the values, with `column`. {suggestion('', others)}")
    return others[0]


def _column(table: Table, column: str, range_: Range) -> np.ndarray:
    if range_ == "unit":
        return table.degrees(column)
    values = table.numbers(column)
    table.refuse((values < 0) & (range_ != "real"), column, lambda cell: f"{column} {cell} is negative.")
    return values
