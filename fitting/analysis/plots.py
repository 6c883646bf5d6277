"""Figures. Each function returns a matplotlib Figure, and touches no global state."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fitting.files import PathLike, new_file
from fitting.outputs import PICTURES, SIGNATURE, check_output_file, holds
from fitting.pages import COLOURS, plot_style, png

MAX_PANELS = 16
MAX_TICKS = 24
MODEL, DATA, PRIOR = COLOURS[0], COLOURS[5], "#999999"


class _Figure(Figure):
    _repr_png_ = png  # a notebook shows an ordinary figure only once pyplot has drawn one


def save_figure(figure: Figure, path: PathLike, *, overwrite: bool = False) -> None:
    """It replaces a picture that rsa-jax made, and any other only with `overwrite`."""
    check_output_file(path, PICTURES, overwrite=overwrite, is_own=holds(SIGNATURE))
    write_figure(figure, path)


def write_figure(figure: Figure, path: PathLike) -> None:
    with plot_style(), new_file(path) as staged:
        figure.savefig(staged, dpi=160, metadata={"Creator": SIGNATURE})


def _short(label: object, most: int = 36) -> str:
    text = str(label)
    return text if len(text) <= most else f"{text[: most - 1]}…"


def _panels(
    titles: Sequence[object], height: float = 1.25, below: float = 0.3, columns: int = 4
) -> tuple[Figure, list[Any]]:
    """Margins are set in inches: matplotlib's automatic layout would double the time."""
    columns = min(columns, len(titles))
    rows, width = math.ceil(len(titles) / columns), max(2.3 * columns, 4.0) + 0.4
    total = rows * (height + below + 0.3) + 0.1
    figure = _Figure(figsize=(width, total))
    grid = figure.add_gridspec(
        rows, columns, left=0.65 / width, right=1 - 0.15 / width, top=1 - 0.3 / total, bottom=(below + 0.1) / total,
        hspace=(below + 0.3) / height, wspace=0.25,
    )  # fmt: skip
    panels = [figure.add_subplot(grid[at]) for at in range(len(titles))]
    for panel, title in zip(panels, titles, strict=True):
        panel.set_title(_short(title), fontsize=8, y=1.0)
        panel.tick_params(labelsize=7)
        panel.xaxis.set_major_locator(MaxNLocator(4))
        panel.yaxis.set_major_locator(MaxNLocator(3))
    return figure, panels


@plot_style()
def prior_and_posterior(posterior: pd.DataFrame, prior: pd.DataFrame) -> Figure:
    """Of draws by column. The axis follows the posterior, so a wide prior shows as a low line."""
    figure, panels = _panels(list(posterior.columns[:MAX_PANELS]), height=0.9)
    for panel, name in zip(panels, posterior.columns, strict=False):
        low, high = posterior[name].quantile([0.001, 0.999])
        reach = prior[name] if name in prior else posterior[name]
        margin = (high - low) / 2 + 1e-9
        edges = np.linspace(
            min(low, max(low - margin, reach.min())), max(high, min(high + margin, reach.max())) + 1e-9, 41
        )
        for draws, bins, style in (
            (posterior, edges, {"fill": True, "color": MODEL}),
            (prior, edges[::4], {"color": PRIOR, "lw": 1.5}),
        ):
            if name in draws:
                panel.stairs(np.histogram(draws[name], bins)[0] / len(draws) / (bins[1] - bins[0]), bins, **style)
        panel.set_yticks([])
        panel.spines["left"].set_visible(False)
    return figure


@plot_style()
def traces(posterior: pd.DataFrame, chains: int) -> Figure:
    figure, panels = _panels(list(posterior.columns[:MAX_PANELS]), height=1.0)
    for panel, name in zip(panels, posterior.columns, strict=False):
        draws = posterior[name].to_numpy().reshape(chains, -1).T
        every = max(1, len(draws) // 300)
        panel.plot(np.arange(0, len(draws), every), draws[::every], lw=0.5, alpha=0.8)
    return figure


@plot_style()
def by_condition(table: pd.DataFrame, keys: Sequence[str], measure: str) -> Figure:
    """The last of `keys` runs along each panel, and the others make the panels.

    Bars are `mean`, `probability` or `value`, with `lower` to `upper` if given; points are `observed`.
    """
    *outer, inner = keys or [""]
    parts = list(table.groupby(outer, sort=False))[:MAX_PANELS] if outer else [((), table)]
    ticks = [[_short(label, 18) for label in (part[inner] if inner else [""])][:MAX_TICKS] for _, part in parts]
    longest = max(len(label) for each in ticks for label in each)
    titles = [
        ", ".join(f"{column} {level}" for column, level in zip(outer, levels, strict=True)) for levels, _ in parts
    ]
    figure, panels = _panels(titles, below=0.35 + 0.045 * longest * (longest > 3))
    height = next(column for column in ("mean", "probability", "value") if column in table)
    for panel, (_, part), labels in zip(panels, parts, ticks, strict=True):
        part, places = part.iloc[:MAX_TICKS], np.arange(len(labels))
        panel.vlines(places, 0, part[height], color=MODEL, alpha=0.45, lw=min(24, 100 / len(places)), capstyle="butt")
        if "lower" in part:
            panel.vlines(places, part["lower"], part["upper"], color=MODEL, lw=1.5)
        if "observed" in part:
            panel.plot(places, part["observed"], "o", color=DATA, ms=3.5, clip_on=False)
        panel.set_xticks(
            places, labels, **({"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if longest > 3 else {})
        )
        panel.set(xlim=(-0.6, len(places) - 0.4), ylim=(0, 1), yticks=[0, 0.5, 1])
    figure.supylabel(measure, fontsize=8, x=0.01)
    return figure


@plot_style()
def against(tables: dict[str, pd.DataFrame], x: str, y: str, labels: tuple[str, str]) -> Figure:
    """A panel for each table: column `y` with its interval, against column `x`."""
    figure, panels = _panels(list(tables)[:MAX_PANELS], height=1.9, below=0.45)
    for panel, table in zip(panels, tables.values(), strict=False):
        panel.vlines(table[x], table["lower"], table["upper"], color=MODEL, alpha=0.35, lw=1)
        panel.plot(table[x], table[y], "o", color=MODEL, ms=2.5)
        panel.axline((table[x].mean(),) * 2, slope=1, color=PRIOR, lw=1)
        panel.set_xlabel(labels[0], fontsize=8)
    figure.supylabel(labels[1], fontsize=8, x=0.01)
    return figure


def plot_prediction(table: pd.DataFrame) -> Figure:
    """Of a table from `predict`."""
    last = next(at for at, column in enumerate(table) if column in ("mean", "probability", "value"))
    return by_condition(table, list(table.columns[:last]), "value" if "value" in table else "probability")


def plot_recovery(table: pd.DataFrame) -> Figure:
    """Of a table from `recover`: a panel for each parameter."""
    return against(dict(iter(table.groupby("parameter", sort=False))), "truth", "median", ("true value", "estimate"))
