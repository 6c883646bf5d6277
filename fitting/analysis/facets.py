"""Tidy tables as faceted figures, by plotnine. Users' words are only ever labels, since it evaluates column names."""

import math
import re
import textwrap
from collections.abc import Collection, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import plotnine as gg
from matplotlib.figure import Figure
from matplotlib.text import Text

from fitting.errors import InputError
from fitting.pages import COLOURS, fonts_for, plot_style, png

MAX_PANELS = 200
MAX_LEVELS = 500  # along an axis
_WIDEST_GRID = 8  # panels
_CHARACTERS_AN_INCH = 15
_MOST_NUMBERED_TICKS = 7
# An empty title falls back to the column's name, and legends with equal ones merge.
_UNTITLED = {"model": " ", "people": "  ", "colour": "   "}


class Roles(NamedTuple):
    """Which columns go where. `rows` alone, or `columns` alone, wrap."""

    x: str | None
    colour: str | None = None
    rows: Sequence[str] = ()
    columns: Sequence[str] = ()


class _Levels(NamedTuple):
    codes: pd.Categorical
    labels: dict[str, str]  # by code, in order


def human_order(label: object) -> list[tuple[float, str]]:
    """2 before 10, also within words."""
    if isinstance(label, int | float):
        return [(label, "")]
    return [
        (float(part), "") if part.isdecimal() else (math.inf, part.casefold())
        for part in re.findall(r"\d+|\D+", str(label))
    ]


def _levels(table: pd.DataFrame, columns: Sequence[str], ordered: Collection[str], width: int = 0) -> _Levels:
    """Of the combinations that occur. Columns that are `ordered` keep the table's order. A `width` makes titles."""
    ranks = np.zeros((len(table), max(1, len(columns))), int)
    for at, column in enumerate(columns):
        levels = table[column].drop_duplicates().tolist()
        if column not in ordered or table[column].dtype.kind in "if":
            levels.sort(key=human_order)
        ranks[:, at] = pd.Index(levels).get_indexer(table[column])
    _, first, codes = np.unique(ranks, axis=0, return_index=True, return_inverse=True)

    def label(row: int) -> str:
        cells = {column: table[column].iloc[row] for column in columns}
        if not width:
            return ", ".join(map(str, cells.values()))
        lines = [str(cell) if column == "model" else f"{column}: {cell}" for column, cell in cells.items()]
        return "\n".join(textwrap.fill(line, width) for line in lines)

    labels = {str(code): label(row) for code, row in enumerate(first.tolist())}
    return _Levels(pd.Categorical.from_codes(codes, list(labels)), labels)


def panel_count(table: pd.DataFrame, roles: Roles) -> int:
    return math.prod(len(table[list(each)].drop_duplicates()) if each else 1 for each in (roles.rows, roles.columns))


class _Canvas:
    """What both kinds of figure share: the levels of each role, the panels, the colours and the size."""

    def __init__(self, table: pd.DataFrame, roles: Roles, ordered: Collection[str]) -> None:
        if (panels := panel_count(table, roles)) > MAX_PANELS:
            raise InputError(
                f"the figure would have {panels:,} panels; the limit is {MAX_PANELS}. Group by fewer columns."
            )
        self.table, self.roles, self.ordered = table, roles, ordered
        self.x, self.colour = (_levels(table, [each] if each else [], ordered) for each in (roles.x, roles.colour))
        for column, levels in ((roles.x, self.x), (roles.colour, self.colour)):
            if len(levels.labels) > MAX_LEVELS:
                raise InputError(f"{column} has {len(levels.labels):,} levels; a figure's limit is {MAX_LEVELS}.")
        self.data = pd.DataFrame(
            {name: table[name].to_numpy(float) for name in ("mean", "lower", "upper", "observed") if name in table}
        )
        self.data = self.data.assign(x=self.x.codes, colour=self.colour.codes)
        self.longest_tick = max(map(len, self.x.labels.values()))

    def colours(self) -> list[Any]:
        labels, title = list(self.colour.labels.values()), self.roles.colour
        options: dict[str, Any] = {
            "name": _UNTITLED["colour"] if title == "model" else title,
            "labels": labels,
            "guide": "legend" if title else None,
        }
        if len(labels) > len(COLOURS):
            return [gg.scale_colour_hue(**options), gg.scale_fill_hue(**options)]
        return [gg.scale_colour_manual(COLOURS, **options), gg.scale_fill_manual(COLOURS, **options)]

    def drawn(self, layers: list[Any], panel: tuple[float, float], margins: tuple[float, float]) -> Figure:
        """`panel` and `margins` are widths and heights, in inches. The margins hold the ticks' labels."""
        (width, height), roles = panel, self.roles
        is_grid = bool(roles.rows and roles.columns)
        across = _levels(self.table, roles.columns or roles.rows, self.ordered, int(width * _CHARACTERS_AN_INCH))
        down = _levels(self.table, roles.rows if is_grid else [], self.ordered, int(height * _CHARACTERS_AN_INCH))
        lines = [max(label.count("\n") + 1 for label in each.labels.values()) for each in (across, down)]
        titles: Any = gg.labeller(across=across.labels.__getitem__, down=down.labels.__getitem__)
        wide, tall = len(across.labels), len(down.labels)
        if is_grid:
            layers = [*layers, gg.facet_grid("down", "across", labeller=titles)]
        elif roles.rows or roles.columns:
            most = min(_WIDEST_GRID, max(round(8 / width), math.ceil(wide**0.5))) if roles.columns else 1
            tall = math.ceil(wide / most)
            wide = math.ceil(wide / tall)
            layers = [*layers, gg.facet_wrap("across", ncol=wide, labeller=titles)]
        titled = 1 if is_grid else tall
        size = (
            max(wide * width + margins[0] + 0.17 * lines[1] * is_grid + 0.7, 4.0),
            tall * height + titled * (0.15 * lines[0] + 0.1) + margins[1] + 0.9,
        )
        legend_width = 2 + sum(0.5 + len(label) / _CHARACTERS_AN_INCH for label in self.colour.labels.values())
        style = gg.theme_bw(base_size=9) + gg.theme(
            figure_size=size,
            legend_position="top" if legend_width < size[0] else "right",
            legend_box="horizontal",
            legend_key=gg.element_blank(),
            panel_grid_minor=gg.element_blank(),
            strip_background=gg.element_rect(fill="#f2f2f2"),
        )
        plot = gg.ggplot(self.data.assign(across=across.codes, down=down.codes)) + style + self.colours() + layers
        with plot_style():
            figure = plot.draw()
        texts = figure.findobj(Text)  # a theme would deal a list of fonts out among them
        fonts = fonts_for(text.get_text() for text in texts)
        for text in texts:
            text.set_fontfamily(fonts)
        figure._repr_png_ = partial(png, figure)  # type: ignore[attr-defined]  # for a notebook
        return figure


def by_condition(table: pd.DataFrame, roles: Roles, measure: str, ordered: Collection[str]) -> Figure:
    """The `mean`, with any `lower` to `upper`, as lines along numbers or else as bars; and any `observed` as points."""
    canvas = _Canvas(table, roles, ordered)
    canvas.data = canvas.data.assign(model="model", people="people")
    layers = [gg.aes("x", "mean", group="colour"), gg.labs(x=roles.x or "", y=measure), gg.expand_limits(y=0)]
    legend = {"name": _UNTITLED["model"], "guide": "legend" if "observed" in table else None}
    if roles.x and len(canvas.x.labels) > 2 and table[roles.x].dtype.kind in "if":
        canvas.data["x"] = table[roles.x].to_numpy(float)
        return _lines(canvas, layers, legend)
    return _bars(canvas, layers, legend)


def _lines(canvas: _Canvas, layers: list[Any], legend: dict[str, Any]) -> Figure:
    if "lower" in canvas.data:
        layers.append(gg.geom_ribbon(gg.aes(ymin="lower", ymax="upper", fill="colour"), alpha=0.25, show_legend=False))
    layers += [gg.geom_line(gg.aes(colour="colour", linetype="model")), gg.scale_linetype_manual(["solid"], **legend)]
    if len(canvas.x.labels) <= _MOST_NUMBERED_TICKS:
        layers.append(gg.scale_x_continuous(breaks=np.unique(canvas.data["x"]).tolist()))
    return canvas.drawn([*layers, *_points(canvas, "identity", colour="colour")], (1.7, 1.3), (0.2, 0.1))


def _bars(canvas: _Canvas, layers: list[Any], legend: dict[str, Any]) -> Figure:
    place, ticks, below = gg.position_dodge(0.85), len(canvas.x.labels), 0.1
    width = float(np.clip(ticks * (0.1 + 0.08 * len(canvas.colour.labels)), 1.7, 60))
    layers += [
        gg.geom_col(gg.aes(fill="colour", alpha="model"), position=place, width=0.8),
        gg.scale_alpha_manual([0.5], **legend),
        gg.scale_x_discrete(labels=canvas.x.labels),
        gg.theme(panel_grid_major_x=gg.element_blank()),
    ]
    if "lower" in canvas.data:
        interval = gg.aes(ymin="lower", ymax="upper", colour="colour")
        layers.append(gg.geom_linerange(interval, position=place, size=0.7, show_legend=False))
    if canvas.longest_tick * ticks > 0.8 * width * _CHARACTERS_AN_INCH:
        layers.append(gg.theme(axis_text_x=gg.element_text(rotation=45, ha="right")))
        below = 0.05 * canvas.longest_tick
    return canvas.drawn([*layers, *_points(canvas, place)], (width, 1.3), (0.2, below))


def _points(canvas: _Canvas, place: Any, **mapping: str) -> list[Any]:
    if "observed" not in canvas.data:
        return []
    points = gg.aes(y="observed", shape="people", **mapping)
    return [
        gg.geom_point(points, position=place, size=1.3, show_legend={"colour": False}),
        gg.scale_shape_manual(["o"], name=_UNTITLED["people"]),
    ]


def forest(table: pd.DataFrame, roles: Roles, measure: str, ordered: Collection[str]) -> Figure:
    """The `mean`, and `lower` to `upper`, along a row for each level of `roles.x`."""
    canvas, place = _Canvas(table, roles, ordered), gg.position_dodge(0.6)
    layers = [
        gg.aes("x", "mean", ymin="lower", ymax="upper", colour="colour"),
        gg.geom_pointrange(position=place, size=0.6, fatten=2),
        gg.scale_x_discrete(limits=list(canvas.x.labels)[::-1], labels=canvas.x.labels),
        gg.coord_flip(),
        gg.labs(x=roles.x or "", y=measure),
    ]
    height = max(0.9, len(canvas.x.labels) * (0.08 + 0.08 * len(canvas.colour.labels)))
    return canvas.drawn(layers, (2.4, height), (0.065 * canvas.longest_tick, 0.1))
