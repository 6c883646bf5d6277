"""When two spellings are the same label."""

import re
import unicodedata
from collections.abc import Sequence
from decimal import Decimal

MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", "undefined"})
TRUTH = {
    **dict.fromkeys(["1", "true", "t", "yes", "y"], True),
    **dict.fromkeys(["0", "false", "f", "no", "n"], False),
}

# Leading zeros mark an id such as 007, which is not the number 7.
_DECIMAL = re.compile(r"[+-]?(0|[1-9]\d{0,14})([.,]\d+)?")
_SCIENTIFIC = re.compile(r"-?\d([.,]\d+)?e[+-]\d\d")
_SPREADSHEET_ESCAPE = re.compile(r"^'(?=[=+@-])")
_TYPOGRAPHY = str.maketrans(
    {"’": "'", "‘": "'", "“": '"', "”": '"', "−": "-", "\u200b": None, "\ufeff": None, "\0": None}
)


def label_key(label: object) -> str:
    """What is left of a label without its letter case, stray spaces and way of writing a number."""
    text = " ".join(unicodedata.normalize("NFKC", str(label)).translate(_TYPOGRAPHY).casefold().split())
    text = _SPREADSHEET_ESCAPE.sub("", text)
    if _SCIENTIFIC.fullmatch(text):
        text = f"{Decimal(text.replace(',', '.')):f}"
    if _DECIMAL.fullmatch(text):
        whole, _, fraction = text.lstrip("+").replace(",", ".").partition(".")
        return f"{whole}.{fraction}".rstrip("0").rstrip(".")
    return text


def header_key(name: object) -> str:
    """As `label_key`; R and spreadsheets also swap spaces, dots and underscores in headers."""
    return re.sub(r"[ ._-]+", "_", label_key(name))


def label_index(labels: Sequence[object]) -> dict[str, int]:
    """Positions by exact spelling and, where only one label has it, by key."""
    by_key: dict[str, list[int]] = {}
    for position, label in enumerate(labels):
        by_key.setdefault(label_key(label), []).append(position)
    unambiguous = {key: positions[0] for key, positions in by_key.items() if len(positions) == 1}
    return unambiguous | {str(label): position for position, label in enumerate(labels)}


def look_up(index: dict[str, int], cell: object) -> int:
    """A cell's position in a `label_index`, or -1."""
    return index[str(cell)] if str(cell) in index else index.get(label_key(cell), -1)


def find_label(cell: object, labels: Sequence[object]) -> int:
    """A cell's position among labels, or -1."""
    return look_up(label_index(labels), cell)
