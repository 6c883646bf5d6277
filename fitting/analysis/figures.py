"""The figures that a paper needs: the model beside the data, a parameter by group, and an agent's predictions."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from fitting.analysis import facets
from fitting.analysis.checks import find_columns, fitted
from fitting.analysis.compare import Fits, named_fits
from fitting.analysis.facets import Roles
from fitting.analysis.paper import with_greek
from fitting.analysis.predict import kept_levels
from fitting.errors import InputError, suggestion
from fitting.results import StoredFit
from fitting.spec import as_list

MODEL = "model"
_DECLARED = (MODEL, "state", "utterance", "utility", "weight", "class")  # whose order the study gives
_FIGURES = (
    "mean",
    "sd",
    "median",
    "lower",
    "upper",
    "interval",
    "r_hat",
    "ess_bulk",
    "ess_tail",
    "mcse_mean",
    "fit_status",
)
_MOST_COLUMNS = 6  # of a grid that is chosen by default


def plot(
    fits: StoredFit | Fits,
    task: str | None = None,
    *,
    x: str | None = None,
    colour: str | None = None,
    rows: str | None = None,
    columns: str | None = None,
    at: Mapping[str, Any] | None = None,
) -> Figure:
    """The model beside the data. Every condition is drawn, unless `x` is given: those not named are then averaged.

    Args:
        fits: A fit, or several in a list or by name, which the column `model` then tells apart.
        task: By default, the last that is not for calibration.
        x: The column along each panel.
        colour: The column that colours tell apart.
        rows: The column that makes rows of panels.
        columns: The column that makes columns of panels.
        at: The levels to keep, by column.

    Returns:
        A matplotlib figure.

    Examples:
        >>> figure = fitting.plot(fit, x="state", colour="addressee", columns="utterance")
    """
    named = {"": fits} if isinstance(fits, StoredFit) else named_fits(fits)
    first, several = next(iter(named.values())), len(named) > 1
    stored = first.task(task)

    def spelt(column: str) -> str:
        return column if several and column == MODEL else find_columns(first, stored.name, [column])[0]

    x, colour, rows, columns = (each and spelt(each) for each in (x, colour, rows, columns))
    levels = {spelt(column): as_list(wanted) for column, wanted in (at or {}).items()}
    conditions = [] if x else [column for fit in named.values() for column in fit.task(task).conditions]
    by = [*conditions, *filter(None, [rows, columns, colour, x]), *levels]
    if several:
        tables = {name: fitted(fit, task, [each for each in by if each != MODEL]) for name, fit in named.items()}
        table = pd.concat(tables, names=[MODEL]).reset_index(MODEL).reset_index(drop=True)
    else:
        table = fitted(first, task, by)
    table, measure = kept_levels(table, levels), stored.response.measure

    if single := {column: table[column].iloc[0] for column in levels if table[column].nunique() == 1}:
        measure += f" ({', '.join(f'{column}: {level}' for column, level in single.items())})"
    keys = [key for key in table.columns[: table.columns.get_loc("trials")] if key not in single]
    roles = roles_for(table, keys, Roles(x, colour, as_list(rows or []), as_list(columns or [])))
    return facets.by_condition(table, roles, measure, declared_columns(first, stored.name))


def declared_columns(fit: StoredFit, task: str) -> list[str]:
    return [*_DECLARED, *filter(None, [fit.task(task).option]), *fit.run["study"].get("utterance_parts", [])]


def roles_for(table: pd.DataFrame, keys: Sequence[str], chosen: Roles) -> Roles:
    """Every one of `keys` gets a role. The last runs along each panel, unless another was chosen to."""
    left = [key for key in keys if key not in [chosen.x, chosen.colour, *chosen.rows, *chosen.columns]]
    roles = chosen._replace(x=chosen.x or (left.pop() if left else None))
    if roles.columns:
        return roles._replace(rows=[*left, *roles.rows])
    if roles.rows or len(left) < 2:
        return roles._replace(columns=left)
    grid = roles._replace(rows=left[:-1], columns=left[-1:])
    is_full = facets.panel_count(table, grid) == len(table[left].drop_duplicates())
    return grid if is_full and 1 < table[left[-1]].nunique() <= _MOST_COLUMNS else roles._replace(columns=left)


def plot_forest(source: StoredFit | Fits | pd.DataFrame, parameter: str, *, colour: str | None = None) -> Figure:
    """A parameter's mean and interval in each group.

    Args:
        source: A fit, several fits, or a batch's `summary`.
        parameter: Its name in the summary, such as `phi` or `alpha_participant`.
        colour: One of its dimensions, or `model`.

    Returns:
        A matplotlib figure.

    Examples:
        >>> figure = fitting.plot_forest(fit, "phi")
    """
    if isinstance(source, StoredFit | pd.DataFrame):
        summary = source.summary if isinstance(source, StoredFit) else source
    else:
        summary = pd.concat({name: fit.summary for name, fit in named_fits(source).items()}, names=[MODEL]).reset_index(
            MODEL
        )
    table = summary[summary["parameter"] == parameter].dropna(axis=1, how="all")
    if table.empty:
        raise InputError(f"no parameter {parameter!r}. {suggestion(parameter, summary['parameter'].unique())}")
    keys = [key for key in table.columns if key not in (*_FIGURES, "parameter")]
    if colour is not None and colour not in keys:
        raise InputError(f"{parameter} does not differ by {colour!r}. {suggestion(colour, keys)}")
    table = table.astype(dict.fromkeys(keys, object)).fillna(dict.fromkeys(keys, "all"))
    # The groups are the fits if there are several, or else what has the most levels.
    groups = sorted(
        (key for key in keys if key != colour), key=lambda key: (key in (MODEL, "fit"), table[key].nunique())
    )
    roles = roles_for(table, keys, Roles(groups[-1] if groups else None, colour))
    return facets.forest(
        table, roles, f"{with_greek(parameter)}, with its {table['interval'].max() * 100:g}% interval", _DECLARED
    )


def plot_prediction(table: pd.DataFrame) -> Figure:
    """An agent's predictions in every condition.

    Args:
        table: From `predict`.

    Returns:
        A matplotlib figure.

    Examples:
        >>> figure = fitting.plot_prediction(fitting.predict(fit, "S1"))
    """
    height = next(column for column in table if column in ("mean", "probability", "value"))
    keys = list(table.columns[: table.columns.get_loc(height)])
    measure, table = "value" if height == "value" else "probability", table.rename(columns={height: "mean"})
    return facets.by_condition(table, roles_for(table, keys, Roles(None)), measure, [*_DECLARED, *keys[-1:]])
