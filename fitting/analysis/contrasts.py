"""Differences between conditions, and other quantities that follow from the parameters."""

import itertools
import re

import numpy as np
import pandas as pd

from fitting.errors import InputError
from fitting.expressions import Expression
from fitting.results import StoredFit
from fitting.results.frames import netcdf_name
from fitting.results.tidy import element_names, estimates
from fitting.spec import as_list
from fitting.tables import find_label

MAX_LEVELS = 12


def element_draws(fit: StoredFit, group: str = "posterior") -> pd.DataFrame:
    """A column for each row of the summary, named like `omega[social, informational]`, and a row for each draw."""
    names, stored = np.array(element_names(fit.summary)), fit.tree.children[group].data_vars
    present = [name for name in fit.summary["parameter"].unique() if netcdf_name(name) in stored]
    arrays = [stored[netcdf_name(name)].to_numpy() for name in present]
    flat = np.concatenate([each.reshape(each.shape[0] * each.shape[1], -1) for each in arrays], 1)
    return pd.DataFrame(flat, columns=names[fit.summary["parameter"].isin(present)])


def contrast(fit: StoredFit, first: str | None = None, second: str | None = None) -> pd.DataFrame:
    """A quantity that follows from the parameters, with its interval.

    Args:
        fit: A fit.
        first: An expression of parameters, numbers, `+ - * / ^ < >`, abs, exp, log, logistic, logit and sqrt. By
            default, the difference of every pair of `by` levels.
        second: Another, to subtract.

    Returns:
        Its estimates, and `p_direction`: the probability that it has the sign of its median.

    Examples:
        >>> difference = fitting.contrast(fit, "phi[stranger]", "phi[friend]")
        >>> product = fitting.contrast(fit, "alpha * (1 - phi[friend])")
    """
    if first is None and second is not None:
        raise InputError("give one expression, two to subtract, or none for every pair of conditions.")
    draws = element_draws(fit)
    names, values = list(draws.columns), draws.to_numpy()
    if first is None:
        left, right = np.array(_pairs(fit), int).reshape(-1, 2).T
        table = pd.DataFrame({"first": draws.columns[left], "second": draws.columns[right]})
        found = values[:, left] - values[:, right]
    elif second is None:
        table, found = pd.DataFrame({"expression": [first]}), _at_draws(first, names, values)
    else:
        table = pd.DataFrame({"first": [_spelt(first, names)], "second": [_spelt(second, names)]})
        found = _at_draws(first, names, values) - _at_draws(second, names, values)
    direction = np.maximum((found > 0).mean(0), (found < 0).mean(0))
    return table.assign(**estimates(found, fit.run["settings"]["interval"]), p_direction=direction)


def _at_draws(text: str, names: list[str], values: np.ndarray) -> np.ndarray:
    found = Expression.parse(text, names)(values)
    if not np.isfinite(found).all():
        raise InputError(f"{text!r} is undefined or infinite in {np.mean(~np.isfinite(found)):.1%} of the draws.")
    return found[:, None]


def _spelt(text: str, names: list[str]) -> str:
    position = find_label(re.sub(r"\s*,\s*", ", ", text), names)
    return names[position] if position >= 0 else text


def _pairs(fit: StoredFit) -> list[tuple[int, int]]:
    pairs: list[tuple[int, int]] = []
    for name, entry in fit.run["study"].get("parameters", {}).items():
        rows = fit.summary.index[fit.summary["parameter"] == name].to_numpy()
        if len(rows):
            places = rows.reshape(fit.tree["posterior"][name].shape[2:])
            for axis in (axis for axis in range(len(as_list(entry.get("by", [])))) if places.shape[axis] <= MAX_LEVELS):
                for one, other in itertools.combinations(np.moveaxis(places, axis, 0), 2):
                    pairs += zip(np.ravel(one), np.ravel(other), strict=True)
    return pairs
