"""The report: one HTML page that needs no other file."""

import re
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from fitting.analysis import facets, plots
from fitting.analysis.checks import fitted, noise_ceiling, predictive_check, r_squared
from fitting.analysis.compare import HIGH_PARETO_K, loo
from fitting.analysis.contrasts import contrast, element_draws
from fitting.analysis.figures import declared_columns, roles_for
from fitting.analysis.latex import is_table_like, latex_table
from fitting.analysis.methods import methods
from fitting.analysis.paper import paper_table
from fitting.analysis.sensitivity import notices, sensitivity
from fitting.files import PathLike, new_file
from fitting.outputs import PICTURES, SIGNATURE, TABLES, check_output_file, holds
from fitting.pages import render_page
from fitting.results import StoredFit
from fitting.results.migration import shareable_description
from fitting.results.tidy import element_names

MAX_TABLE_ROWS = 300
_TRACES = 8
_WORST_CELLS = 5
_LOO_UP_TO = 1500
_PANELS_UP_TO = 100  # more take too long to draw unasked, and the scatter of all cells stands in
_drawing = threading.Lock()  # matplotlib's settings are shared between threads


@dataclass(frozen=True)
class _Parts:
    figures: dict[str, Figure]
    tables: dict[str, pd.DataFrame]
    tasks: list[dict[str, Any]]


def _parts(fit: StoredFit) -> _Parts:
    summary = fit.summary.assign(parameter=element_names(fit.summary))
    population = fit.of_the_population
    calibrated = fit.summary["parameter"].isin(fit.run["calibrated"]).to_numpy()
    main = population & ~calibrated if (population & ~calibrated).any() else population
    draws, hardest = element_draws(fit), summary["ess_bulk"][population].nsmallest(_TRACES // 2).index
    traced = list(dict.fromkeys([*hardest, *np.flatnonzero(main)]))[:_TRACES]
    columns = ["parameter", "mean", "sd", "median", "lower", "upper", "interval"]
    tables = {
        "priors": pd.DataFrame(fit.run["priors"]),
        "estimates": summary.loc[main, columns],
        "other_estimates": summary.loc[population & ~main, columns],
        "contrasts": contrast(fit)[["first", "second", *columns[1:], "p_direction"]],
        "diagnostics": summary.loc[population, ["parameter", "r_hat", "ess_bulk", "ess_tail", "mcse_mean"]],
        "modes": pd.DataFrame(fit.run["modes"]).filter(
            ["weight", "arrivals", "max_r_hat", "min_ess_bulk", "divergences"]
        ),
    }
    figures = {
        "prior_and_posterior": plots.prior_and_posterior(draws.loc[:, main], element_draws(fit, "prior")),
        "traces": plots.traces(draws.iloc[:, traced], fit.run["settings"]["chains"]),
    }
    tasks, means = [], {}
    for at, (name, task) in enumerate(fit.tasks.items()):
        key = f"task{at + 1}_{re.sub(r'[^A-Za-z0-9]+', '_', name)[:40]}"
        means[name], check = fitted(fit, name), predictive_check(fit, name)
        keys = list(check.columns[: check.columns.get_loc("trials")])
        roles = roles_for(check, keys, facets.Roles(None))
        levels = check[roles.x].nunique() if roles.x else 1
        if facets.panel_count(check, roles) <= _PANELS_UP_TO and levels <= facets.MAX_LEVELS:
            ordered = declared_columns(fit, name)
            figures[key] = facets.by_condition(check.sort_index(), roles, task.response.measure, ordered)
        tables[key] = check.head(_WORST_CELLS)[[*keys, "trials", "observed", "mean", "lower", "upper", "interval", "p"]]
        outside = (check["observed"] < check["lower"] - 1e-9) | (check["observed"] > check["upper"] + 1e-9)
        tasks.append({
            "name": name,
            "key": key,
            "lines": shareable_description(fit.run, name),
            "r2": r_squared(means[name]["observed"], means[name]["mean"]),
            "ceiling": noise_ceiling(fit, name),
            "cells": len(check),
            "outside": int(outside.sum()),
        })  # fmt: skip
    figures["model_against_data"] = plots.against(means, "observed", "mean", ("observed", "model"))
    return _Parts(figures, tables, tasks)


def _from_arviz(fit: StoredFit) -> dict[str, Any]:
    from arviz_stats.base import array_stats

    sensitive, scores = sensitivity(fit), None
    if sum(len(task.counts) for task in fit.tasks.values()) <= _LOO_UP_TO:
        table = loo(fit)
        scores = {
            "elpd": table["elpd"] @ table["count"],
            "high_k": table["count"][table["pareto_k"] > HIGH_PARETO_K].sum(),
        }
    bfmi = array_stats.bfmi(fit.tree["sample_stats/energy"].to_numpy()).min()
    return {"sensitive": sensitive[sensitive["diagnosis"] != ""], "loo": scores, "bfmi": bfmi}


def report(fit: StoredFit) -> str:
    """The report, as the HTML of a page that needs no other file.

    Args:
        fit: A fit.

    Examples:
        >>> page = fitting.report(fit)
    """
    with _drawing:
        parts = _parts(fit)
        return render_page(
            "report.html",
            title=" · ".join(filter(None, [Path(fit.run["study_file"]).stem, fit.run["name"]])),
            fit=fit,
            run=fit.run,
            figures=parts.figures,
            tables={name: paper_table(table.head(MAX_TABLE_ROWS)) for name, table in parts.tables.items()},
            diagnostics=parts.tables["diagnostics"].head(MAX_TABLE_ROWS),  # by the names that commands take
            tasks=parts.tasks,
            notices=notices(fit),
            methods=methods(fit),
            panels=plots.MAX_PANELS,
            percent=f"{fit.run['settings']['interval'] * 100:g}%",
            **_from_arviz(fit),
        )


def export(fit: StoredFit, folder: PathLike, figure_format: str = "pdf", *, overwrite: bool = False) -> None:
    """Write the report's figures, and its tables as LaTeX.

    Args:
        fit: A fit.
        folder: Where they go.
        figure_format: pdf, svg or png.
        overwrite: Whether to replace files that rsa-jax did not make.

    Examples:
        >>> fitting.export(fit, "paper", "svg")
    """
    with _drawing:
        parts = _parts(fit)
        figures = {Path(folder) / f"{name}.{figure_format}": figure for name, figure in parts.figures.items()}
        tables = {Path(folder) / f"{name}.tex": table for name, table in parts.tables.items()}
        for path in figures:
            check_output_file(path, PICTURES, overwrite=overwrite, is_own=holds(SIGNATURE))
        for path, table in tables.items():
            check_output_file(path, TABLES, overwrite=overwrite, is_own=is_table_like(table))
        for path, figure in figures.items():
            plots.write_figure(figure, path)
    for path, table in tables.items():
        with new_file(path) as staged:
            staged.write_text(latex_table(table), encoding="utf-8")
