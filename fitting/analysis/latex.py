"""Tables for a LaTeX manuscript (they need the booktabs package)."""

import pandas as pd

from fitting.pages import format_cell

_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "\n": " "}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}"}
)


def latex_table(frame: pd.DataFrame) -> str:
    def row(cells: object) -> str:
        return " & ".join(format_cell(cell).translate(_ESCAPES) for cell in cells) + r" \\"  # type: ignore[attr-defined]

    alignment = "".join("r" if dtype.kind in "iuf" else "l" for dtype in frame.dtypes)
    lines = [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", row(frame.columns), r"\midrule"]
    return "\n".join([*lines, *map(row, frame.itertuples(index=False)), r"\bottomrule", r"\end{tabular}", ""])
