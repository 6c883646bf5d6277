"""An immutable table of text cells, and their conversion to labels, numbers and truth values."""

import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fitting.errors import InputError, suggestion
from fitting.tables.account import Account, Dropped, Notice
from fitting.tables.labels import THOUSANDS, TRUTH, as_number, header_key, is_missing, label_key, match, natural_order

ROWS_A_PART = 2**32
_LONGEST_QUOTED = 80


class Dialect(NamedTuple):
    """What is known of how cells were written."""

    thousands: str = ","  # the marks that may group digits
    typed: frozenset[str] = frozenset()  # cells that were stored as numbers, whose point is decimal
    legacy: bool = False  # not Unicode, and read as Windows-1252 for want of a named encoding
    words: frozenset[str] = frozenset()  # look missing, but the study says that they are labels
    checked: bool = False  # stored with a fit, so that every cell means what it says


@dataclass(frozen=True)
class Table:
    """A column becomes categorical text when it is first used, so work is done once for each distinct cell.

    The index of `cells` is part × ROWS_A_PART + the row number that a spreadsheet would show.
    """

    name: str
    cells: pd.DataFrame
    account: Account
    dialect: Dialect = Dialect()  # noqa: RUF009
    dialects: Mapping[str, Dialect] = field(default_factory=dict)  # of the columns that differ, by `header_key`
    unread: tuple[str, ...] = ()  # the headers of columns that nothing asked for
    used: set[str] | None = None  # if given, it collects the headers that are read
    _text: dict[str, pd.Series] = field(default_factory=dict, init=False, repr=False, compare=False)

    def __len__(self) -> int:
        return len(self.cells)

    @property
    def headers(self) -> list[str]:
        return self.cells.columns.tolist()

    @property
    def frame(self) -> pd.DataFrame:
        """Every named column, as text."""
        return pd.DataFrame({header: self.text(header) for header in self.headers if header})

    @property
    def part(self) -> np.ndarray:
        """Each row's file or sheet, among the account's."""
        return self.cells.index.to_numpy() // ROWS_A_PART

    def _positions(self, column: str) -> list[int]:
        headers, key = self.headers, header_key(column)
        exact = [at for at, header in enumerate(headers) if header == column]
        return exact or [at for at, header in enumerate(headers) if header_key(header) == key]

    def has(self, column: str) -> bool:
        return bool(self._positions(column))

    def dialect_of(self, column: str) -> Dialect:
        return self.dialects.get(header_key(column), self.dialect)

    def text(self, column: str) -> pd.Series:
        """A column's cells, without surrounding spaces; an empty cell is ""."""
        if column not in self._text:
            positions = self._positions(column)
            if not positions:
                choices = suggestion(column, filter(None, [*self.headers, *self.unread]))
                raise InputError(f"{self.name}: no column {column!r}. {choices}")
            if len(positions) > 1:
                raise InputError(f"{self.name}: {len(positions)} columns are named {column!r}. Rename all but one.")
            if self.used is not None:
                self.used.add(self.headers[positions[0]])
            self._text[column] = pd.Series(as_text(self.cells.iloc[:, positions[0]]), self.cells.index)
        return self._text[column]

    def spellings(self, column: str) -> list[str]:
        """The distinct cells, in the order of their first rows."""
        return self.text(column).array.categories.tolist()

    def require(self, columns: Iterable[str]) -> None:
        for column in columns:
            self.text(column)

    def without_column(self, column: str) -> Table:
        positions = self._positions(column)
        kept = [at for at in range(self.cells.shape[1]) if at not in positions]
        return replace(self, cells=self.cells.iloc[:, kept]) if positions else self

    def with_column(self, column: str, cells: Any, dialect: Dialect | None = None) -> Table:
        frame = self.without_column(column).cells.copy(deep=False)
        frame[column] = pd.Categorical(cells)
        return replace(
            self, cells=frame, dialects={**self.dialects, header_key(column): dialect or self.dialect_of(column)}
        )

    def with_constant(self, column: str, label: object) -> Table:
        cells = pd.Categorical.from_codes(np.zeros(len(self), np.int8), [str(label)])
        return self.with_column(column, cells, Dialect(checked=True))

    def with_spellings(self, column: str, spellings: Sequence[str], words: Iterable[str] = ()) -> Table:
        """Each of `spellings(column)` replaced. `words` are labels from now on, however they look."""
        dialect = self.dialect_of(column)
        cells = categorical(spellings, self.text(column).array.codes)
        return self.with_column(column, cells, dialect._replace(words=dialect.words | set(words)))

    def rows(self, keep: np.ndarray) -> Table:
        return replace(self, cells=self.cells[keep])

    def rows_at(self, positions: np.ndarray | slice) -> Table:
        return replace(self, cells=self.cells.iloc[positions])

    def dropping(self, rows: np.ndarray, reason: str, people: int = 0) -> Table:
        """Without the rows under a mask, which the account remembers."""
        return self.keeping(np.flatnonzero(~rows), reason, people)

    def keeping(self, positions: np.ndarray, reason: str, people: int = 0) -> Table:
        """`reason` is why the others go."""
        kept, account = self.rows_at(positions) if len(positions) < len(self) else self, self.account
        by_part = account.kept - np.bincount(kept.part, minlength=len(account.parts))
        account = account._replace(
            dropped=(*account.dropped, Dropped(reason, int(by_part.sum()), people)),
            dropped_from=(*account.dropped_from, by_part),
        )
        return replace(kept, account=account)

    def remarking(self, remark: str) -> Table:
        return replace(self, account=self.account._replace(remarks=(*self.account.remarks, remark)))

    def merging(self, line: str) -> Table:
        return replace(self, account=self.account._replace(merges=(*self.account.merges, line)))

    def noticing(self, summary: str, detail: str = "") -> Table:
        return replace(self, account=self.account._replace(notices=(*self.account.notices, Notice(summary, detail))))

    def place(self, position: int | np.integer) -> str:
        part, row = divmod(int(self.cells.index[position]), ROWS_A_PART)
        return f"row {row} of {self.account.parts[part]}" if self.account.parts[part] else f"row {row}"

    def error(self, position: int | np.integer, message: str) -> InputError:
        return InputError(f"{self.name}, {self.place(position)}: {message}")

    def refuse(self, bad: np.ndarray, column: str, describe: Callable[[str], str]) -> None:
        """Raise for the first bad row, if there is one; `describe` is given its cell."""
        if bad.any():
            position = int(np.argmax(bad))
            cell = self.text(column).iloc[position]
            raise self.error(position, describe(cell if len(cell) <= _LONGEST_QUOTED else cell[:_LONGEST_QUOTED] + "…"))

    def by_row(self, column: str, by_spelling: Sequence[Any], dtype: Any) -> np.ndarray:
        return np.array(by_spelling, dtype=dtype)[self.text(column).array.codes]

    def map(self, column: str, convert: Callable[[str], Any], dtype: Any) -> np.ndarray:
        return self.by_row(column, [convert(cell) for cell in self.spellings(column)], dtype)

    def missing(self, column: str, labels: Sequence[object] = ()) -> np.ndarray:
        """Which cells are empty or say so (NA, null), unless that is one of `labels`."""
        dialect = self.dialect_of(column)
        if dialect.checked:
            return self.map(column, lambda cell: not cell, bool)
        missing = self.map(column, lambda cell: is_missing(cell) and cell not in dialect.words, bool)
        return missing & (self.find(column, labels) < 0) if len(labels) and missing.any() else missing

    def refuse_missing(self, column: str) -> None:
        def describe(cell: str) -> str:
            if not cell:
                return f"{column} is empty."
            recode = f'recode = {{ {column} = {{ "{cell}" = "{cell}" }} }}'
            return f"{column} is missing ({cell!r}). Fill it in or exclude the row. If it is a label, add {recode}."

        self.refuse(self.missing(column), column, describe)

    def find(self, column: str, labels: Sequence[object], *, ids: bool = False) -> np.ndarray:
        """Each cell's position among `labels`, or -1."""
        found = match(self.spellings(column), labels, thousands=self.dialect_of(column).thousands, ids=ids)
        return self.by_row(column, found, np.int64)

    def codes(self, column: str, labels: Sequence[object]) -> np.ndarray:
        """Each cell's position among `labels`; any other cell is an error."""
        codes = self.find(column, labels)
        self.refuse(codes < 0, column, lambda cell: f"unknown {column} {cell!r}. {self._hint(column, cell, labels)}")
        return codes

    def _hint(self, column: str, cell: str, labels: Sequence[object]) -> str:
        if self.dialect_of(column).legacy and not cell.isascii():
            return f"{_NAME_THE_ENCODING} {suggestion(cell, labels)}"
        if any(pattern.fullmatch(cell) for pattern in THOUSANDS.values()):
            return f"Its mark may stand for thousands or decimals: use `recode`. {suggestion(cell, labels)}"
        found = pd.to_numeric(pd.Index(self.spellings(column)), errors="coerce")
        known = pd.to_numeric(pd.Index([str(label) for label in labels]), errors="coerce")
        if len(known) and not (found.isna().any() or known.isna().any()):
            return (
                f"The column runs from {found.min():g} to {found.max():g}, and the study from {known.min():g} to "
                f"{known.max():g}. If they are numbered differently, change the study's labels or use `recode`."
            )
        return suggestion(cell, labels)

    def refuse_unsure_letters(self, column: str) -> None:
        """A legacy encoding cannot be told from a few words, so only a match with a declared label confirms it."""
        dialect = self.dialect_of(column)
        if dialect.legacy:
            unsure = self.map(column, lambda cell: not cell.isascii() and cell not in dialect.words, bool)
            self.refuse(unsure, column, lambda cell: f"{column} may or may not be {cell!r}. {_NAME_THE_ENCODING}")

    def levels(self, column: str) -> list[str]:
        """The distinct labels of a column that has no declared ones."""
        self.refuse_missing(column)
        self.refuse_unsure_letters(column)
        return sorted(self.spellings(column), key=natural_order)

    def keys(self, columns: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """The first row with each distinct combination of cells in `columns`, and each row's combination."""
        combination = np.zeros(len(self), np.int64)
        for column in columns:
            self.refuse_missing(column)
            levels = sorted(self.spellings(column), key=natural_order)
            combination = np.unique(combination * len(levels) + self.find(column, levels), return_inverse=True)[1]
        return np.unique(combination, return_index=True)[1], combination

    def groups(self, columns: Sequence[str]) -> list[np.ndarray]:
        """The rows with each of `keys`."""
        combination = self.keys(columns)[1]
        return np.split(np.argsort(combination, kind="stable"), np.cumsum(np.bincount(combination))[:-1])

    def refuse_repeats(self, columns: Sequence[str], *codes: np.ndarray) -> None:
        """`codes` stand for the last of `columns`, which have declared labels."""
        keys = np.column_stack([self.keys(columns[: len(columns) - len(codes)])[1], *codes])
        _, first, combination = np.unique(keys, axis=0, return_index=True, return_inverse=True)
        earlier = first[combination]
        if (repeated := earlier != np.arange(len(self))).any():
            position = repeated.argmax()
            raise self.error(
                position, f"{self.describe(position, columns)} is already in {self.place(earlier[position])}."
            )

    def describe(self, position: int | np.integer, columns: Sequence[str]) -> str:
        return ", ".join(f"{column} {self.text(column).iloc[position]!r}" for column in columns) or "the value"

    def scores(self, column: str) -> np.ndarray:
        """Numbers, or truth values as 0 and 1."""
        is_truth = all(label_key(cell) in TRUTH for cell in self.spellings(column))
        return self.truths(column) * 1.0 if is_truth else self.numbers(column)

    def degrees(self, column: str) -> np.ndarray:
        values = self.scores(column)
        self.refuse((values < 0) | (values > 1), column, lambda cell: f"{column} {cell} is not between 0 and 1.")
        return values

    def numbers(self, column: str) -> np.ndarray:
        """Finite numbers, with a decimal point or comma."""
        values = self.map(column, as_number, float)
        self.refuse(
            ~np.isfinite(values),
            column,
            lambda cell: f"{column} is missing." if is_missing(cell) else f"{column} {cell!r} is not a number.",
        )
        if not self.dialect_of(column).checked:
            for mark in self.dialect_of(column).thousands:
                self._refuse_thousands(column, mark)
            self._refuse_two_marks(column)
        return values

    def _refuse_thousands(self, column: str, mark: str) -> None:
        """A mark that may group digits is decimal only if some cell proves it."""
        marked = {cell for cell in self.spellings(column) if mark in cell} - self.dialect_of(column).typed
        if marked and all(map(THOUSANDS[mark].fullmatch, marked)):
            self.refuse(
                self.map(column, marked.__contains__, bool),
                column,
                lambda cell: f"in {column} {cell!r}, {mark!r} may mark thousands or decimals. Drop it, or add a 0.",
            )

    def _refuse_two_marks(self, column: str) -> None:
        commas, points = (self.map(column, lambda cell, mark=mark: mark in cell, bool) for mark in ",.")  # type: ignore[misc]
        if commas.any() and points.any():
            rare, usual = (commas, points) if commas.sum() <= points.sum() else (points, commas)
            other = f"{self.place(usual.argmax())} has {self.text(column).iloc[usual.argmax()]!r}"
            self.refuse(rare, column, lambda cell: f"{column} {cell!r} may not be one number, since {other}.")

    def truths(self, column: str) -> np.ndarray:
        values = self.map(column, lambda cell: TRUTH.get(label_key(cell), -1), np.int64)
        self.refuse(values < 0, column, lambda cell: f"{column} {cell!r} is not yes/no, true/false or 1/0.")
        return values.astype(bool)


_NAME_THE_ENCODING = (
    'The file is not UTF-8. Save it as that, or name its `encoding`: "cp1252" if those letters are right.'
)


def categorical(labels: Sequence[str], codes: np.ndarray) -> pd.Categorical:
    """`labels[codes]`, where labels may repeat."""
    merged, distinct = pd.factorize(np.array(labels, object))
    return pd.Categorical.from_codes(merged[codes], pd.Index(distinct, dtype=object), validate=False)


def as_text(column: pd.Series) -> pd.Categorical:
    if column.dtype == object and pd.api.types.infer_dtype(column) != "string":
        column = column.map(str, na_action="ignore")  # or True would equal 1, and a list could not be hashed
    codes, values = pd.factorize(column)
    labels = [unicodedata.normalize("NFC", str(value).strip("\0").strip()) for value in values]
    return categorical([*labels, ""] if (codes < 0).any() else labels, codes)


def new_table(name: str, cells: np.ndarray, headers: Iterable[object], rows: Any, dialect: Dialect) -> Table:
    frame = pd.DataFrame(cells, rows, pd.Index([str(header).strip() for header in headers], object), object, copy=False)
    return Table(name, frame, Account.of(len(frame)), dialect)
