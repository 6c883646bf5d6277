"""The conventions of tidy tables: how an element is named, and how draws are summed up."""

from typing import Any

import numpy as np
import pandas as pd


def element_names(summary: pd.DataFrame) -> list[str]:
    """Such as `omega[social, informational]`, for each row of a summary."""
    dims = summary.columns[summary.columns.get_loc("parameter") + 1 : summary.columns.get_loc("mean")]
    labels = [", ".join(str(cell) for cell in row if pd.notna(cell)) for row in summary[dims].to_numpy()]
    return [f"{name}[{label}]" if label else name for name, label in zip(summary["parameter"], labels, strict=True)]


def estimates(draws: np.ndarray, interval: float) -> dict[str, Any]:
    """Of draws along the first axis, with an equal-tailed interval."""
    lower, median, upper = np.quantile(draws, [(1 - interval) / 2, 0.5, (1 + interval) / 2], axis=0)
    return {
        "mean": draws.mean(0),
        "sd": draws.std(0, ddof=1),
        "median": median,
        "lower": lower,
        "upper": upper,
        "interval": interval,
    }
