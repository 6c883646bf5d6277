"""Reading an earlier format version as today's. The stored file stays as it was."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from fitting.tables.labels import THOUSANDS, label_key

_MATCHED_TO_LABELS = ("state", "utterance", "judgment")
_EQUALS = re.compile(r"equals = .*(?=: dropped)")


def migrated_run(run: dict[str, Any]) -> dict[str, Any]:
    if run["format_version"] < 2:  # it did not count the search's arrivals, and each region was called a mode
        run = run | {"search": None, "regions": run["modes"]}
    if run["format_version"] < 3:
        run = run | {"inputs": [], "model_file": None}
    if run["format_version"] < 5:
        run = run | {"sampler": "rsa-jax"} | _evidence_of_all(run)
    return run


def _evidence_of_all(run: dict[str, Any]) -> dict[str, float | None]:
    """It is the regions' total mass, except in float32, where masses were counted from a peak."""
    logs, errors = np.array([(each["log_mass"], each["log_mass_se"]) for each in run["regions"]], float).T
    total = np.logaddexp.reduce(logs)
    figures = {"log_evidence_of_all": total, "log_evidence_of_all_se": np.linalg.norm(np.exp(logs - total) * errors)}
    known = run["settings"]["precision"] != "float32"
    return {name: float(value) if known and np.isfinite(value) else None for name, value in figures.items()}


def shareable_description(run: dict[str, Any], task: str) -> list[str]:
    """Earlier formats kept the values that a rule excludes, which may be ids."""
    lines = run["data"][task]["description"]
    return lines if run["format_version"] >= 3 else [_EQUALS.sub("equals = (withheld)", line) for line in lines]


def stores_as_shown(attributes: Mapping[Any, Any]) -> bool:
    """Earlier formats stored every variable as it was sampled."""
    return attributes["format_version"] >= 4


def total_log_likelihood(tree: xr.DataTree) -> np.ndarray:
    """[chain, draw]. Earlier formats did not store it, and had no latent classes."""
    if tree.attrs["format_version"] >= 4:
        return tree["likelihood/log_likelihood"].to_numpy()
    tasks = [group for name, group in tree.children.items() if name.startswith("task_")]
    return np.sum([task["trial_log_likelihood"].to_numpy() @ task["count"].to_numpy() for task in tasks], 0)


def migrated_study(
    version: int, document: dict[str, Any], tables: dict[str, pd.DataFrame]
) -> tuple[dict[str, Any], dict[str, pd.DataFrame]]:
    """A stored study and its tables, written so that today's rules give the model and counts that were fitted."""
    if version >= 3:
        return document, tables
    parameters = {name: _parameter(entry) for name, entry in document.get("parameters", {}).items()}
    tasks = {name: dict(task) for name, task in document["tasks"].items()}
    for task in tasks.values():
        if task["agent"] not in ("prior", "semantics"):  # in another letter case, these were main tasks
            task.setdefault("role", "main")
    agents = [task["agent"] for task in tasks.values()]
    if "prior" in map(str.lower, agents) and "prior" not in agents and (states := document.get("states")):
        parameters.setdefault("state_prior", {"value": 1 / len(states)})
    costs = _numbers(document.get("costs", {}), in_lists=False)

    spellings: dict[tuple[str, str], str] = {}  # the first task's spelling served them all
    tables = {name: _merged(frame, spellings if name in tasks else {}) for name, frame in tables.items()}
    return document | {"tasks": tasks, "parameters": parameters, "costs": costs}, tables


def _parameter(entry: dict[str, Any]) -> dict[str, Any]:
    entry = {
        key: _numbers(value, in_lists=True) if key in ("value", "fixed") else value for key, value in entry.items()
    }
    if not entry.get("varies"):
        entry.pop("sd_prior", None)
    slope_prior = entry.pop("slope_prior", "Normal(0, 1)")
    return entry | {"slope_prior": slope_prior} if entry.get("predictors") else entry


def _numbers(value: Any, *, in_lists: bool) -> Any:
    """`true` stood for 1."""
    if isinstance(value, dict):
        return {key: _numbers(each, in_lists=in_lists) for key, each in value.items()}
    if isinstance(value, list) and in_lists:
        return [_numbers(each, in_lists=True) for each in value]
    return float(value) if isinstance(value, bool) else value


def _merged(frame: pd.DataFrame, spellings: dict[tuple[str, str], str]) -> pd.DataFrame:
    """Cells that differed only in spelling were one label, in its commonest spelling. Any comma was decimal."""
    frame = frame.copy()
    for position, column in enumerate(frame.columns):
        cells, renamed = frame.iloc[:, position].astype(str), {}
        for cell in cells.value_counts(sort=False).sort_values(ascending=False, kind="stable").index:
            decimal = cell.replace(",", ".") if THOUSANDS[","].fullmatch(cell) and cell.count(",") == 1 else cell
            if re.sub(r"\W", "", column).lower() in _MATCHED_TO_LABELS:
                renamed[cell] = decimal
            else:
                renamed[cell] = spellings.setdefault((column, label_key(decimal)), cell)
        frame.isetitem(position, cells.map(renamed))
    return frame
