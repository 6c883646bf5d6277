"""What a fit stores of each task: its cells and counts, with one trial's log likelihood beside each count."""

import json

import numpy as np
import pandas as pd

from fitting.pipeline.inference import Pointwise
from fitting.results.frames import encode_frame
from fitting.results.netcdf import Array, Group, coordinates
from fitting.study import Study


def task_groups(study: Study, pointwise: Pointwise, precision: type) -> dict[str, Group]:
    """The log prior and the whole log likelihood are stored at the same draws."""
    labels = coordinates({"chain": np.arange(len(pointwise.log_prior)), "draw": pointwise.draws})
    groups = {
        "prior_density": Group({"log_prior": Array(("chain", "draw"), pointwise.log_prior), **labels}),
        "likelihood": Group({"log_likelihood": Array(("chain", "draw"), pointwise.log_likelihood), **labels}),
    }
    for at, name in enumerate(study.tasks):
        arrays, attrs = _task(study, name, pointwise.log_likelihoods[at].astype(precision), pointwise.distributions[at])
        groups[f"task_{at}"] = Group(arrays | labels, attrs)
    return groups


def _task(study: Study, name: str, log_likelihood: np.ndarray, distribution: np.ndarray) -> Group:
    task, counted = study.tasks[name], study.counted[name]
    about = {
        "name": name,
        "response": task.response_name,
        "size": counted.model.response.size,
        "calibration": task.is_calibration,
        "option": task.agent.asks if task.response.over_options else None,
        "individual": [factor for factor in task.factors if factor in [*study.layout.groups, task.per]],
    }
    seen = np.flatnonzero(counted.counts)
    arrays = {
        "cells": encode_frame(
            pd.DataFrame(counted.cells.to_numpy(str), columns=counted.cells.columns, dtype=object), "cells"
        ),
        "options": encode_frame(
            pd.DataFrame(counted.options, columns=list(map(str, range(counted.options.shape[1]))), dtype=object),
            "options",
        ),
        "cell": Array(("observation",), counted.cell[seen]),
        "response": Array(("observation", "part"), counted.responses[seen]),
        "count": Array(("observation",), counted.counts[seen]),
        "trial_log_likelihood": Array(("chain", "draw", "observation"), log_likelihood),
        "distribution": Array(("sample", "cells_row", "term"), distribution),
    }
    return Group(arrays, {"task": json.dumps(about)})
