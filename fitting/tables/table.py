"""A table of text cells, and their conversion to labels, numbers and truth values."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from fitting.errors import InputError, suggestion
from fitting.tables.labels import MISSING, TRUTH, header_key, label_index, label_key, look_up

_THOUSANDS_OR_DECIMAL = r"[+-]?[1-9]\d{0,2}%s\d{3}"


@dataclass(frozen=True)
class Table:
    """Columns are categorical text, so work on cells is done once per distinct value.

    The frame's index is the row number that a spreadsheet would show.
    """

    name: str
    frame: pd.DataFrame
    separator: str = ","
    _columns: dict[str, pd.Series] = field(default_factory=dict, init=False, repr=False, compare=False)

    def __len__(self) -> int:
        return len(self.frame)

    def _positions(self, column: str) -> list[int]:
        headers = self.frame.columns.tolist()
        exact = [position for position, header in enumerate(headers) if header == column]
        return exact or [
            position for position, header in enumerate(headers) if header_key(header) == header_key(column)
        ]

    def has(self, column: str) -> bool:
        return bool(self._positions(column))

    def text(self, column: str) -> pd.Series:
        """A column's cells, without surrounding spaces; an empty cell is ""."""
        positions = self._positions(column)
        if not positions:
            raise InputError(f"{self.name}: no column {column!r}. {suggestion(column, self.frame.columns)}")
        if len(positions) > 1:
            raise InputError(f"{self.name}: {len(positions)} columns are named {column!r}. Rename all but one.")
        if column not in self._columns:
            cells = self.frame.iloc[:, positions[0]]
            all_used = np.bincount(cells.array.codes, minlength=len(cells.array.categories)).all()
            self._columns[column] = cells if all_used else cells.cat.remove_unused_categories()
        return self._columns[column]

    def require(self, columns: Sequence[str]) -> None:
        for column in columns:
            self.text(column)

    def with_column(self, column: str, cells: Any) -> "Table":
        replaced = self._positions(column)
        frame = self.frame.iloc[:, [at for at in range(self.frame.shape[1]) if at not in replaced]].copy(deep=False)
        frame[column] = pd.Categorical(cells)
        return replace(self, frame=frame)

    def rows(self, keep: np.ndarray) -> "Table":
        return replace(self, frame=self.frame[keep])

    def rows_at(self, positions: np.ndarray | slice) -> "Table":
        return replace(self, frame=self.frame.iloc[positions])

    def with_constant(self, column: str, label: object) -> "Table":
        return self.with_column(column, pd.Categorical.from_codes(np.zeros(len(self), np.int8), [str(label)]))

    def error(self, position: int | np.integer, message: str) -> InputError:
        return InputError(f"{self.name}, row {self.frame.index[position]}: {message}")

    def refuse(self, bad: np.ndarray, column: str, describe: Callable[[str], str]) -> None:
        """Raise for the first bad row, if there is one; `describe` is given its cell."""
        if bad.any():
            position = int(np.argmax(bad))
            raise self.error(position, describe(self.text(column).iloc[position]))

    def map(self, column: str, convert: Callable[[str], Any], dtype: Any) -> np.ndarray:
        cells = self.text(column).array
        return np.array([convert(cell) for cell in cells.categories.tolist()], dtype=dtype)[cells.codes]

    def missing(self, column: str, labels: Sequence[object] = ()) -> np.ndarray:
        """Which cells are empty or say so (NA, null), unless that is one of `labels`."""
        index = label_index(labels)
        return self.map(column, lambda cell: label_key(cell) in MISSING and look_up(index, cell) < 0, bool)

    def find(self, column: str, labels: Sequence[object]) -> np.ndarray:
        """Each cell's position among `labels`, or -1."""
        index = label_index(labels)
        return self.map(column, lambda cell: look_up(index, cell), np.int64)

    def codes(self, column: str, labels: Sequence[object]) -> np.ndarray:
        """Each cell's position among `labels`; any other cell is an error."""
        codes = self.find(column, labels)
        self.refuse(codes < 0, column, lambda cell: f"unknown {column} {cell!r}. {self._hint(column, cell, labels)}")
        return codes

    def _hint(self, column: str, cell: str, labels: Sequence[object]) -> str:
        found = pd.to_numeric(self.text(column).cat.categories, errors="coerce")
        known = pd.to_numeric(pd.Index([str(label) for label in labels]), errors="coerce")
        if len(known) and not (found.isna().any() or known.isna().any()):
            return (
                f"The column runs from {found.min():g} to {found.max():g}, and the study from {known.min():g} to "
                f"{known.max():g}. If they are numbered differently, change the study's labels or use `recode`."
            )
        return suggestion(cell, labels)

    def levels(self, column: str) -> list[str]:
        """The distinct labels of a column, each in its commonest spelling."""
        self.refuse(self.map(column, lambda cell: not cell, bool), column, lambda _: f"{column} is empty.")
        spellings: dict[str, str] = {}
        cells = self.text(column).array
        for cell in cells.categories[np.argsort(-np.bincount(cells.codes), kind="stable")].tolist():
            spellings.setdefault(label_key(cell), cell)
        return sorted(spellings.values(), key=natural_order)

    def keys(self, columns: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """The first row with each distinct combination of labels in `columns`, and each row's combination."""
        combination = np.zeros(len(self), np.int64)
        for column in columns:
            levels = self.levels(column)
            combination = np.unique(combination * len(levels) + self.codes(column, levels), return_inverse=True)[1]
        return np.unique(combination, return_index=True)[1], combination

    def groups(self, columns: Sequence[str]) -> list[np.ndarray]:
        """The rows with each of `keys`."""
        combination = self.keys(columns)[1]
        return np.split(np.argsort(combination, kind="stable"), np.cumsum(np.bincount(combination))[:-1])

    def refuse_repeats(self, columns: Sequence[str]) -> None:
        first, combination = self.keys(columns)
        for position in np.flatnonzero(first[combination] != np.arange(len(self)))[:1]:
            earlier = self.frame.index[first[combination[position]]]
            raise self.error(position, f"{self.describe(position, columns)} is already in row {earlier}.")

    def describe(self, position: int | np.integer, columns: Sequence[str]) -> str:
        return ", ".join(f"{column} {self.text(column).iloc[position]!r}" for column in columns) or "the value"

    def is_truth(self, column: str, truths: Sequence[bool]) -> np.ndarray:
        return self.map(column, lambda cell: TRUTH.get(label_key(cell)) in truths, bool)

    def scores(self, column: str) -> np.ndarray:
        """Numbers, or truth values as 0 and 1."""
        return self.truths(column) * 1.0 if self.is_truth(column, [False, True]).all() else self.numbers(column)

    def degrees(self, column: str) -> np.ndarray:
        values = self.scores(column)
        self.refuse((values < 0) | (values > 1), column, lambda cell: f"{column} {cell} is not between 0 and 1.")
        return values

    def numbers(self, column: str) -> np.ndarray:
        """Finite numbers, with a decimal point or comma."""
        # The mark that this file's locale would use for thousands cannot be read as decimal unless a cell proves it.
        mark = "." if self.separator == ";" else ","
        unclear = re.compile(_THOUSANDS_OR_DECIMAL % re.escape(mark))
        if all(unclear.fullmatch(cell) for cell in self.text(column).cat.categories if mark in cell):
            self.refuse(
                self.map(column, lambda cell: bool(unclear.fullmatch(cell)), bool),
                column,
                lambda cell: f"in {column} {cell!r}, {mark!r} may mark thousands or decimals. Drop it, or add a 0.",
            )
        values = self.map(column, as_number, float)
        self.refuse(
            ~np.isfinite(values),
            column,
            lambda cell: f"{column} {cell!r} is not a number." if cell else f"{column} is missing.",
        )
        return values

    def truths(self, column: str) -> np.ndarray:
        values = self.map(column, lambda cell: TRUTH.get(label_key(cell), -1), np.int64)
        self.refuse(values < 0, column, lambda cell: f"{column} {cell!r} is not yes/no, true/false or 1/0.")
        return values.astype(bool)


def natural_order(label: str) -> tuple[bool, float, str]:
    """Numbers by value, then words alphabetically: an order that does not depend on the rows'."""
    value = as_number(label)
    return (False, value, label) if np.isfinite(value) else (True, 0.0, label_key(label))


def as_number(cell: str) -> float:
    try:
        return np.nan if "_" in cell else float(cell.replace(",", ".").replace("−", "-"))
    except ValueError:
        return np.nan
