"""Finding the header among the first rows."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import islice
from typing import NamedTuple

from fitting.tables.labels import header_key

ROWS_SEARCHED = 100
_LONGEST_HEADER = 1000


class Wanted(NamedTuple):
    required: Sequence[str]
    likely: Sequence[str] = ()
    only: Collection[str] | None = None  # by `header_key`: if given, other columns need not be read

    def includes(self, header: str) -> bool:
        return self.only is None or header_key(header) in self.only


class Header(NamedTuple):
    """The greater of two is the better."""

    required: int  # how many of the wanted columns it names
    likely: int
    aligned: int  # if it names none, how many rows are as wide as it
    position: int

    def is_complete(self, wanted: Wanted) -> bool:
        return 0 < self.required == len(wanted.required)


def find_header(rows: Iterable[Sequence[object]], wanted: Wanted) -> Header:
    """The first row that names most of the wanted columns, or failing that is as wide as most rows."""
    required, likely = [keys_for(name) for name in wanted.required], set(map(header_key, wanted.likely))
    best, widths = Header(0, 0, 0, 0), []
    for position, row in enumerate(islice(rows, ROWS_SEARCHED)):
        cells = [str(cell).strip() for cell in row]
        keys = {header_key(cell) for cell in cells if len(cell) < _LONGEST_HEADER}
        header = Header(sum(not keys.isdisjoint(each) for each in required), len(keys & likely), 0, position)
        if header.is_complete(wanted):
            return header
        if header[:2] > best[:2]:
            best = header
        widths.append(max((at + 1 for at, cell in enumerate(cells) if cell), default=0))
    if best.required or best.likely or not any(widths):
        return best
    usual = Counter(width for width in widths if width > 1).most_common(1)
    width, aligned = usual[0] if usual else (1, 0)
    return Header(0, 0, aligned, next(at for at, each in enumerate(widths) if each >= width))


def keys_for(name: str) -> set[str]:
    """`response.Q0` may be a header, or lie within the cells of `response`."""
    return {header_key(name[: cut.start()]) for cut in re.finditer(r"(?<=.)([.\[]|$)", name)}
