"""What a fit stores of each task: its cells and counts, with one trial's log likelihood beside each count."""

import json

import numpy as np
import pandas as pd
import xarray as xr

from fitting.pipeline import Inference
from fitting.results.frames import encode_frame
from fitting.study import Study

# Cells keep about this many numbers, from evenly spaced draws.
POINTWISE_NUMBERS, POINTWISE_DRAWS = 8_000_000, (100, 4000)
DISTRIBUTION_NUMBERS, DISTRIBUTION_DRAWS = 2_000_000, (200, 2000)
_NUMBERS_AT_ONCE = 8_000_000


def task_groups(inference: Inference, positions: np.ndarray) -> dict[str, xr.Dataset]:
    """From the pooled `positions` [chain, draw, coordinate]. The log prior is stored at the same draws."""
    study, (chains, length, dimension) = inference.study, positions.shape
    observations = sum(int(np.count_nonzero(each.counts)) for each in study.counted.values())
    draws = np.arange(0, length, _stride(chains * length, observations, POINTWISE_NUMBERS, POINTWISE_DRAWS))
    log_prior, log_likelihoods, distributions = _evaluate(inference, positions[:, draws].reshape(-1, dimension))
    coords = {"chain": np.arange(chains), "draw": draws}
    groups = {"prior_density": xr.Dataset({"log_prior": (("chain", "draw"), log_prior.reshape(chains, -1))}, coords)}
    for at, name in enumerate(study.tasks):
        group = _task(study, name, log_likelihoods[at].reshape(chains, len(draws), -1), distributions[at])
        groups[f"task_{at}"] = group.assign_coords(coords)
    return groups


def _stride(draws: int, numbers_a_draw: int, budget: int, limits: tuple[int, int]) -> int:
    return max(1, round(draws / np.clip(budget // numbers_a_draw, *limits)))


def _evaluate(inference: Inference, positions: np.ndarray) -> tuple[np.ndarray, list[np.ndarray], list[np.ndarray]]:
    """The log prior, and by task the observations' log likelihoods and the cells' distributions."""
    tasks = list(inference.study.counted.values())
    width = sum(each.data.statistics.size for each in tasks)
    every = _stride(len(positions), width, DISTRIBUTION_NUMBERS, DISTRIBUTION_DRAWS)
    terms_a_draw = max(width, sum(len(each.counts) * each.data.statistics.shape[1] for each in tasks))
    at_once, parts = max(8, _NUMBERS_AT_ONCE // terms_a_draw), []
    for start in range(0, len(positions), at_once):
        described = inference.describe(positions[start : start + at_once])
        part = [described.log_prior]
        for each, terms, distribution in zip(tasks, described.terms, described.distributions, strict=True):
            part.append(each.log_likelihoods(terms, np.flatnonzero(each.counts)))
            part.append(distribution[-start % every :: every, each.cell_rows].astype(np.float32))
        parts.append(part)
    log_prior, *by_task = map(np.concatenate, zip(*parts, strict=True))
    return log_prior, by_task[::2], by_task[1::2]


def _task(study: Study, name: str, log_likelihood: np.ndarray, distribution: np.ndarray) -> xr.Dataset:
    task, counted = study.tasks[name], study.counted[name]
    with_effects = {study.layout.dims[each.name][0] for each in study.model.variables if each.is_effect}
    about = {
        "name": name,
        "response": task.response_name,
        "size": counted.model.response.size,
        "calibration": task.is_calibration,
        "option": task.agent.asks if task.response.over_options else None,
        "individual": [factor for factor in task.factors if factor in with_effects],
    }
    seen = np.flatnonzero(counted.counts)
    arrays = {
        "cells": encode_frame(counted.cells.reset_index(drop=True).astype(str), "cells"),
        "options": encode_frame(pd.DataFrame(counted.options).rename(columns=str), "options"),
        "cell": ("observation", counted.cell[seen]),
        "response": (("observation", "part"), counted.responses[seen]),
        "count": ("observation", counted.counts[seen]),
        "trial_log_likelihood": (("chain", "draw", "observation"), log_likelihood),
        "distribution": (("sample", "cells_row", "term"), distribution),
    }
    return xr.Dataset(arrays, attrs={"task": json.dumps(about)})
