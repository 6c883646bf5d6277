"""The conventions of tidy tables: how an element is named, and how draws are summed up."""

from typing import Any

import numpy as np
import pandas as pd


def element_names(summary: pd.DataFrame) -> list[str]:
    """Such as `omega[social, informational]`, for each row of a summary."""
    cells = summary.to_numpy()[:, summary.columns.get_loc("parameter") : summary.columns.get_loc("mean")]
    labels = [", ".join(map(str, row[1:][present[1:]])) for row, present in zip(cells, pd.notna(cells), strict=True)]
    return [f"{name}[{label}]" if label else name for name, label in zip(cells[:, 0], labels, strict=True)]


def estimates(draws: np.ndarray, interval: float) -> dict[str, Any]:
    """Of draws along the first axis, with an equal-tailed interval."""
    ordered = np.moveaxis(draws, 0, -1).astype(float, order="C")
    ordered.sort()  # which NumPy does several times faster than it finds quantiles
    places = np.array([(1 - interval) / 2, 0.5, (1 + interval) / 2]) * (len(draws) - 1)
    below, above = ordered[..., np.floor(places).astype(int)], ordered[..., np.ceil(places).astype(int)]
    lower, median, upper = np.moveaxis(below + places % 1 * (above - below), -1, 0)
    return {
        "mean": ordered.mean(-1),
        "sd": ordered.std(-1, ddof=1),
        "median": median,
        "lower": lower,
        "upper": upper,
        "interval": interval,
    }
