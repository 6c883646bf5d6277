"""A stored task's trials, row by row. Results hold counts, so the rows are counted again by the stored study."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from fitting.errors import InputError
from fitting.results import StoredFit
from fitting.study.rules import trial_counts


class Trials(NamedTuple):
    """Each field but the last has an entry for each row that counts."""

    design: pd.DataFrame  # the cell's labels, and then the other stored columns
    observation: np.ndarray  # among the stored task's
    counts: np.ndarray
    study_cells: np.ndarray  # for each of the stored task's cells, its place among those of `fit.study`


def further_columns(fit: StoredFit, task: str) -> list[str]:
    """Those by which trials can be grouped, besides the cells' own."""
    stored = fit.task(task)
    taken = [*stored.cells, stored.option, "judgment", "count"]
    return [column for column in fit.table(task) if column not in taken]


def trials_of(fit: StoredFit, task: str) -> Trials:
    stored, counted = fit.task(task), fit.study.counted[task]
    counts = trial_counts(fit.study.trials[task]) * (counted.trial == np.arange(len(counted.trial)))
    rows = np.flatnonzero(counts)
    # An earlier release may have put the cells in another order.
    study_cells = _places(stored.cells.to_numpy(str), counted.cells[stored.cells.columns].to_numpy(str))
    ours = np.column_stack([study_cells[stored.cell], stored.responses])
    observation = _places(np.column_stack([counted.cell, counted.responses]), ours)[counted.observation[rows]]
    if (observation < 0).any():
        raise InputError(f"task {task}: the stored trials are not those that were counted. Fit the study again.")
    parts = stored.cells.iloc[stored.cell[observation]], fit.table(task)[further_columns(fit, task)].iloc[rows]
    design = pd.concat([part.reset_index(drop=True) for part in parts], axis=1)
    return Trials(design, observation, counts[rows], study_cells)


def _places(rows: np.ndarray, among: np.ndarray) -> np.ndarray:
    """−1 for a row that is not there."""
    places = {tuple(row): at for at, row in enumerate(among.tolist())}
    return np.array([places.get(tuple(row), -1) for row in rows.tolist()])
