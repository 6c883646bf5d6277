"""An evaluation as one HTML page."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from fitting.pages import plot_style, render_page
from fitting.tables.table import natural_order

MOST_NUMBERED_CLASSES = 20


def report_page(about: dict[str, str], notes: list[str], tables: dict[str, pd.DataFrame]) -> str:
    with plot_style():
        return render_page(
            "principles.html",
            title="Principle classifier: held-out scores",
            about=about,
            notes=notes,
            splits=tables["splits"],
            overall=_wide(tables["scores"].query("over != 'class'")),
            by_class=_wide(tables["scores"].query("over == 'class'")),
            people=_wide(tables["people"]) if "people" in tables else None,
            confusion=_confusion(tables["confusion"]),
            calibration=_calibration(tables["calibration"]),
        )


def _wide(scores: pd.DataFrame) -> pd.DataFrame:
    """A column for each k, in percent."""
    titles = {"stories": "All stories", "classes": "Mean of classes"}
    rows: dict[tuple, dict[str, str]] = {}
    for row in scores.to_dict("records"):
        start = {"": titles.get(row["over"], row["principle"])} | ({"judge": row["judge"]} if "judge" in row else {})
        cells = rows.setdefault((row["over"] == "class", row["principle"], *start.values()), start)
        cells[row["score"]] = f"{100 * row['accuracy']:.1f} ({100 * row['lower']:.1f} to {100 * row['upper']:.1f})"
    return pd.DataFrame([rows[key] for key in sorted(rows, key=lambda key: (key[0], natural_order(key[1])))])


def _confusion(confusion: pd.DataFrame) -> Figure:
    counts = confusion.iloc[:, 1:].to_numpy()
    names = [name if len(name) <= 30 else name[:29] + "…" for name in confusion.iloc[:, 0]]
    shares = 100 * counts / np.maximum(counts.sum(1, keepdims=True), 1)
    side = min(3 + 0.25 * len(names), 20)
    figure = Figure(figsize=(side, side), layout="constrained")
    axes = figure.subplots()
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=100)
    axes.set_xticks(range(len(names)), names, rotation=45, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(names)), names)
    axes.set(xlabel="first pick", ylabel="label")
    if len(names) <= MOST_NUMBERED_CLASSES:
        for row, column in np.argwhere(shares >= 0.5).tolist():
            colour = "white" if shares[row, column] > 55 else "black"
            axes.text(column, row, f"{shares[row, column]:.0f}", ha="center", va="center", color=colour)
    return figure


def _calibration(calibration: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(3.4, 3.2), layout="constrained")
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], color="0.7", linewidth=1)
    axes.plot(calibration["probability"], calibration["accuracy"], marker="o")
    axes.set(xlabel="probability of the first pick", ylabel="share that are right")
    return figure
