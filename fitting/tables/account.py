"""What became of every row that was read."""

from typing import NamedTuple

import numpy as np


class Notice(NamedTuple):
    """`detail` quotes cells or file names, which may identify someone, so results keep only the `summary`."""

    summary: str
    detail: str = ""

    def __str__(self) -> str:
        return f"{self.summary} {self.detail}".rstrip()


class Dropped(NamedTuple):
    reason: str
    rows: int
    people: int

    def __str__(self) -> str:
        people = f" and {counted(self.people, 'person', 'people')}" if self.people else ""
        return f"{self.reason}: dropped {counted(self.rows, 'row')}{people}"


class Account(NamedTuple):
    """A part is a file or a sheet. For each, rows read + added = rows kept + dropped."""

    parts: tuple[str, ...]
    read: np.ndarray  # by part, as are the next two
    added: np.ndarray  # by making several rows of each
    dropped_from: tuple[np.ndarray, ...] = ()  # for each of `dropped`
    dropped: tuple[Dropped, ...] = ()
    remarks: tuple[str, ...] = ()  # on how it was read
    notices: tuple[Notice, ...] = ()  # of what may be a mistake
    merges: tuple[str, ...] = ()  # cells that were read as something else. Only `check` shows them

    @property
    def kept(self) -> np.ndarray:
        return self.read + self.added - sum(self.dropped_from)

    @classmethod
    def of(cls, rows: int) -> Account:
        return cls(("",), np.array([rows]), np.zeros(1, int))


def counted(number: float, one: str, several: str = "") -> str:
    return f"{number:,.10g} {one if number == 1 else several or one + 's'}"


def listed(names: list[str], most: int = 5) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + more
