"""Small panels of draws and of recovery, and the saving of any figure."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fitting.analysis.paper import with_greek
from fitting.files import PathLike, new_file
from fitting.outputs import PICTURES, SIGNATURE, check_output_file, holds
from fitting.pages import COLOURS, fonts_for, plot_style, png

MAX_PANELS = 32
MODEL, PRIOR = COLOURS[0], "#999999"


class _Figure(Figure):
    _repr_png_ = png  # a notebook shows an ordinary figure only once pyplot has drawn one


def save_figure(figure: Figure, path: PathLike, *, overwrite: bool = False) -> None:
    """Write a figure whole or not at all.

    Args:
        figure: Any matplotlib figure.
        path: Ending in .png, .pdf or .svg.
        overwrite: Whether to replace a picture that rsa-jax did not make.

    Examples:
        >>> fitting.save_figure(fitting.plot_forest(fit, "phi"), "phi.pdf")
    """
    check_output_file(path, PICTURES, overwrite=overwrite, is_own=holds(SIGNATURE))
    write_figure(figure, path)


def write_figure(figure: Figure, path: PathLike) -> None:
    with plot_style(), new_file(path) as staged:
        figure.savefig(staged, dpi=160, metadata={"Creator": SIGNATURE})


def _panels(
    titles: Sequence[object], height: float = 1.25, below: float = 0.3, columns: int = 4
) -> tuple[Figure, list[Any]]:
    """Margins are set in inches: matplotlib's automatic layout would double the time."""
    columns = min(columns, len(titles))
    rows, width = math.ceil(len(titles) / columns), max(2.3 * columns, 4.0) + 0.4
    wrapped = [textwrap.fill(with_greek(str(title)), 34) for title in titles]
    above, fonts = 0.17 + 0.13 * max(title.count("\n") + 1 for title in wrapped), fonts_for(wrapped)
    total = rows * (height + below + above) + 0.1
    figure = _Figure(figsize=(width, total))
    grid = figure.add_gridspec(
        rows, columns, left=0.65 / width, right=1 - 0.15 / width, top=1 - above / total, bottom=(below + 0.1) / total,
        hspace=(below + above) / height, wspace=0.25,
    )  # fmt: skip
    panels = [figure.add_subplot(grid[at]) for at in range(len(titles))]
    for panel, title in zip(panels, wrapped, strict=True):
        panel.set_title(title, fontsize=8, y=1.0, family=fonts)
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


def plot_recovery(table: pd.DataFrame) -> Figure:
    """Estimates against true values, in a panel for each parameter.

    Args:
        table: From `recover`.

    Returns:
        A matplotlib figure.

    Examples:
        >>> figure = fitting.plot_recovery(recovered)
    """
    return against(dict(iter(table.groupby("parameter", sort=False))), "truth", "median", ("true value", "estimate"))
