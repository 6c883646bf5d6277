"""Differences between conditions."""

import itertools
import re

import numpy as np
import pandas as pd

from fitting.errors import InputError, suggestion
from fitting.results import Fit
from fitting.results.frames import netcdf_name
from fitting.results.tidy import element_names, estimates
from fitting.spec import as_list
from fitting.tables import find_label

MAX_LEVELS = 12


def element_draws(fit: Fit, group: str = "posterior") -> pd.DataFrame:
    """A column for each row of the summary, named like `omega[social, informational]`, and a row for each draw."""
    names, stored = np.array(element_names(fit.summary)), fit.tree.children[group].data_vars
    present = [name for name in fit.summary["parameter"].unique() if netcdf_name(name) in stored]
    arrays = [stored[netcdf_name(name)].to_numpy() for name in present]
    flat = np.concatenate([each.reshape(each.shape[0] * each.shape[1], -1) for each in arrays], 1)
    return pd.DataFrame(flat, columns=names[fit.summary["parameter"].isin(present)])


def find_element(name: str, names: list[str]) -> int:
    if (position := find_label(re.sub(r"\s*,\s*", ", ", name), names)) < 0:
        raise InputError(f"no parameter {name!r}. {suggestion(name, names)}")
    return position


def contrast(fit: Fit, first: str | None = None, second: str | None = None) -> pd.DataFrame:
    """`first` − `second`, such as "phi[social]" and "phi[informative]"; by default, every pair of `by` levels.

    `p_direction` is the probability that the difference has the sign of its median.
    """
    if (first is None) != (second is None):
        raise InputError("name two parameters to contrast, or none for every pair of conditions.")
    draws = element_draws(fit)
    names = list(draws.columns)
    pairs = [(find_element(first, names), find_element(second, names))] if first and second else _pairs(fit)
    left, right = np.array(pairs, int).reshape(-1, 2).T
    differences = draws.to_numpy()[:, left] - draws.to_numpy()[:, right]
    table = pd.DataFrame({"first": draws.columns[left], "second": draws.columns[right]})
    direction = np.maximum((differences > 0).mean(0), (differences < 0).mean(0))
    return table.assign(**estimates(differences, fit.run["settings"]["interval"]), p_direction=direction)


def _pairs(fit: Fit) -> list[tuple[int, int]]:
    pairs: list[tuple[int, int]] = []
    for name, entry in fit.run["study"].get("parameters", {}).items():
        rows = fit.summary.index[fit.summary["parameter"] == name].to_numpy()
        if len(rows):
            places = rows.reshape(fit.tree["posterior"][name].shape[2:])
            for axis in (axis for axis in range(len(as_list(entry.get("by", [])))) if places.shape[axis] <= MAX_LEVELS):
                for one, other in itertools.combinations(np.moveaxis(places, axis, 0), 2):
                    pairs += zip(np.ravel(one), np.ravel(other), strict=True)
    return pairs
