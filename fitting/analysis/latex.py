"""Tables for a LaTeX manuscript (they need the booktabs package)."""

import re
from collections.abc import Callable, Collection, Iterable
from pathlib import Path

import pandas as pd

from fitting.analysis.paper import GREEK, paper_table
from fitting.outputs import has_columns

_SYMBOLS = {letter: name for name, letter in GREEK.items()} | {"φ": "varphi", "θ": "theta", "±": "pm", "×": "times"}
_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "\n": " "}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}"}
    | {symbol: f"$\\{name}$" for symbol, name in _SYMBOLS.items()}
    | {"−": "$-$"}
)
_FIGURES = re.compile(r"[-−+±\d.,e\[\] ]*")


def latex_table(frame: pd.DataFrame) -> str:
    """A table for a manuscript, with Greek letters, digits that suit each error, and few columns.

    Args:
        frame: Any table, such as a summary, contrast or comparison.

    Returns:
        A `tabular` for the booktabs package.

    Examples:
        >>> source = fitting.latex_table(fitting.contrast(fit))
    """
    table = paper_table(frame)
    alignment = "".join("r" if all(map(_FIGURES.fullmatch, cells)) else "l" for _, cells in table.items())
    header = _row(name.replace("_", " ") for name in table.columns)
    lines = [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", header, r"\midrule"]
    return "\n".join([*lines, *map(_row, table.itertuples(index=False)), r"\bottomrule", r"\end{tabular}", ""])


def is_table_like(frame: pd.DataFrame, optional: Collection[str] = ()) -> Callable[[Path], bool]:
    """Whether a file has the frame's columns, either all of them or as a paper prints them."""
    whole = has_columns(frame.columns, [*optional, "interval"])
    printed = has_columns(paper_table(frame).columns, optional)
    return lambda path: whole(path) or printed(path)


def _row(cells: Iterable[str]) -> str:
    return " & ".join(cell.translate(_ESCAPES) for cell in cells) + r" \\"
