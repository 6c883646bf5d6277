"""Matching cells to the labels that a study declares. Any other cell is text, and equals only itself."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from decimal import Decimal
from functools import lru_cache

import pandas as pd

MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", "undefined"})
TRUTH = {
    **dict.fromkeys(["1", "true", "t", "yes", "y"], True),
    **dict.fromkeys(["0", "false", "f", "no", "n"], False),
}
THOUSANDS = {mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}({re.escape(mark)}\d{{3}})+") for mark in ",."}

# Leading zeros mark an id such as 007, which is not the number 7.
_DECIMAL = re.compile(r"[+-]?(0|[1-9]\d{0,14})([.,]\d+)?")
_FRACTION = re.compile(r"-?\d+\.\d+")
_SCIENTIFIC = re.compile(r"-?\d([.,]\d+)?e[+-]\d\d")
_SPREADSHEET_ESCAPE = re.compile(r"^'(?=[=+@-])")
_TYPOGRAPHY = str.maketrans(
    {"’": "'", "‘": "'", "“": '"', "”": '"', "−": "-", "\u200b": None, "\ufeff": None, "\0": None}
)
_LONGEST_MISSING = max(map(len, MISSING))


def label_key(label: object) -> str:
    """What is left of a label without its letter case, stray spaces and way of writing a number."""
    text = " ".join(unicodedata.normalize("NFKC", str(label)).translate(_TYPOGRAPHY).casefold().split())
    text = _SPREADSHEET_ESCAPE.sub("", text)
    if _SCIENTIFIC.fullmatch(text):
        text = f"{Decimal(text.replace(',', '.')):f}"
    if _DECIMAL.fullmatch(text) and not THOUSANDS[","].fullmatch(text):
        whole, _, fraction = text.lstrip("+").replace(",", ".").partition(".")
        return f"{whole}.{fraction}".rstrip("0").rstrip(".")
    return text


@lru_cache(4096)
def header_key(name: str) -> str:
    """As `label_key`. R and spreadsheets also swap spaces, dots and underscores, and R puts an X before a digit."""
    return re.sub(r"[ ._-]+", "_", label_key(re.sub(r"^[Xx](?=\d+$)", "", name)))


def is_missing(cell: str) -> bool:
    """Whether software writes this for no value. "None" is Python's, but "none" is a word."""
    if len(cell) > _LONGEST_MISSING:
        return False
    key = cell.casefold()
    return cell == "None" if key == "none" else key in MISSING


def match(cells: Sequence[str], labels: Sequence[object], *, thousands: str = ",", ids: bool = False) -> list[int]:
    """Each of the distinct `cells`' position among `labels`, or -1.

    A cell in another spelling matches if only one label could be meant. `thousands` has the marks that may not be
    decimal. Two spellings never share a label if they are `ids`, or text such as "2.1" and "2.10". The only other
    spelling of an id is the 7.0 that a spreadsheet makes of 7.
    """
    exact = {str(label): position for position, label in enumerate(labels)}
    if all(cell in exact for cell in cells):
        return [exact[cell] for cell in cells]
    by_key: dict[str, list[int]] = {}
    for position, label in enumerate(labels):
        by_key.setdefault(label_key(label), []).append(position)
    found = [exact[cell] if cell in exact else _leniently(cell, by_key, thousands) for cell in cells]
    spellings = Counter(found)
    for at, position in enumerate(found):
        if position < 0 or cells[at] in exact:
            continue
        label, shared = labels[position], spellings[position] > 1
        if ids:
            found[at] = position if not shared and label_key(label).isdecimal() else -1
        elif shared and isinstance(label, str) and _FRACTION.fullmatch(label_key(label)):
            found[at] = -1
    return found


def _leniently(cell: str, by_key: dict[str, list[int]], thousands: str) -> int:
    mark = next((mark for mark in {",", *thousands} if THOUSANDS[mark].fullmatch(cell)), None)
    if mark is None:
        meant = by_key.get(label_key(cell), [])
    else:
        as_decimal = by_key.get(label_key(cell.replace(",", ".")), [])
        if as_decimal and cell.endswith("000"):  # 10,000 is never 10
            return -1
        meant = as_decimal + by_key.get(label_key(cell.replace(mark, "")), [])
    return meant[0] if len(meant) == 1 else -1


def find_label(cell: object, labels: Sequence[object]) -> int:
    """A cell's position among labels, or -1."""
    return match([str(cell)], labels)[0]


def lookalikes(labels: Iterable[str]) -> list[list[str]]:
    """The groups of labels that differ only in spelling."""
    groups: dict[str, list[str]] = {}
    for label in labels:
        groups.setdefault(label_key(label), []).append(label)
    return [group for group in groups.values() if len(group) > 1]


def natural_order(label: str) -> tuple[bool, float, str, str]:
    """Numbers by value, then words alphabetically: an order that does not depend on the rows'."""
    value = as_number(label)
    return (False, value, label, "") if abs(value) < float("inf") else (True, 0.0, label_key(label), label)


def as_number(cell: str) -> float:
    try:
        return float("nan") if "_" in cell else float(cell.replace(",", ".").replace("−", "-"))
    except ValueError:
        return float("nan")


def with_numbers(frame: pd.DataFrame, columns: Iterable[str]) -> pd.DataFrame:
    """Each of these columns as numbers, if no label would be spelt otherwise for it: `2.10` and `007` stay text."""
    frame = frame.copy(deep=False)
    for column in columns:
        cells = frame[column].astype(str)
        numbers = {label: as_number(label) for label in cells.unique()}
        whole = {label: int(value) for label, value in numbers.items() if abs(value) < 1e15 and label == f"{value:.0f}"}
        exact = all(
            label in whole or (label == repr(value) and abs(value) < float("inf")) for label, value in numbers.items()
        )
        if exact and len(set(numbers.values())) == len(numbers):
            frame[column] = cells.map(numbers | whole)
    return frame
