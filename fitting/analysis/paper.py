"""Names and tables as a paper prints them: Greek letters, digits that suit each error, and few columns."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from fitting.pages import format_cell

GREEK = {"alpha": "α", "lambda": "λ", "phi": "φ", "omega": "ω"}
ERROR_DIGITS = 2  # significant ones
_NAME = re.compile(rf"\[[^\]]*\]|\b({'|'.join(GREEK)})(?=2?(?:_|\b))")  # labels are skipped
_NAMING_COLUMNS = ("parameter", "first", "second", "expression")
_BESIDE_ESTIMATES = ("sd", "median", "interval", "r_hat", "ess_bulk", "ess_tail", "mcse_mean", "z")
_OF_A_COMPARISON = ("model", "log_bayes_factor", "elpd_diff", "elpd_cv_diff", "r2")


def with_greek(text: str) -> str:
    return _NAME.sub(lambda found: GREEK.get(found[1], found[0]), text)


def paper_table(frame: pd.DataFrame) -> pd.DataFrame:
    """As text. An interval is one column, and a figure shares its column with its standard error."""
    cells = {str(name): list(map(_plain, column)) for name, column in frame.items()}
    for name in cells.keys() & _NAMING_COLUMNS:
        cells[name] = list(map(with_greek, cells[name]))
    for name, error in [*((name, f"{name}_se") for name in cells), ("power", "se")]:
        if name in cells and error in cells:
            pairs = zip(
                _rounded(frame[name], frame[error]), _rounded(frame[error], frame[error]), frame[error], strict=True
            )
            cells[name] = [f"{value} ± {spread}" if size > 0 else value for value, spread, size in pairs]
            del cells[error]
    if {"mean", "lower", "upper"} <= cells.keys():
        errors = frame["sd"] if "sd" in cells else (frame["upper"] - frame["lower"]) / 4
        for name in cells.keys() & {"observed", "truth", "mean", "lower", "upper"}:
            cells[name] = _rounded(frame[name], errors)
        title = f"{frame['interval'].max() * 100:g}% interval" if "interval" in cells and len(frame) else "interval"
        cells["lower"] = [f"[{low}, {high}]" for low, high in zip(cells["lower"], cells.pop("upper"), strict=True)]
        cells = {
            title if name == "lower" else name: each for name, each in cells.items() if name not in _BESIDE_ESTIMATES
        }
    if {"log_bayes_factor", "trusted"} <= cells.keys():
        cells = {name: cells[name] for name in _OF_A_COMPARISON if name in cells}
        cells["model"] = [
            name if trusted else f"{name} (failed its checks)"
            for name, trusted in zip(cells["model"], frame["trusted"], strict=True)
        ]
    return pd.DataFrame(cells, dtype=object)


def _plain(value: object) -> str:
    return format_cell(value).replace("-", "−", 1) if isinstance(value, float) and value < 0 else format_cell(value)


def _rounded(values: Sequence[float], errors: Sequence[float]) -> list[str]:
    texts = []
    for value, error in zip(np.array(values, float), np.array(errors, float), strict=True):
        if not (0 < error < np.inf and np.isfinite(value)):
            texts.append(_plain(value))
            continue
        decimals = min(ERROR_DIGITS - 1 - int(np.floor(np.log10(error))), 12)
        texts.append(f"{round(value, decimals):z.{max(0, decimals)}f}".replace("-", "−"))
    return texts
