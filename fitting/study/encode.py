"""A task's trials → cells, counted responses, and the arrays that its likelihood reads."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fitting.errors import InputError
from fitting.models.density import RESPONSE_STEP, TaskData, TaskModel
from fitting.models.responses import MAX_POINTS, Response
from fitting.study.rules import trial_counts
from fitting.study.structure import Structure, Task
from fitting.tables import Table

_ALWAYS_DENSE = 256
_ROWS_AT_ONCE = 10_000
MAX_STATISTICS = 100_000_000


@dataclass(frozen=True)
class Counted:
    """A cell is one prediction. An observation is a distinct response in a cell, with its count."""

    model: TaskModel
    data: TaskData
    cell_rows: np.ndarray  # each cell's row in the model's output
    cells: pd.DataFrame
    options: np.ndarray  # labels [cell, option]; "" pads
    cell: np.ndarray  # by observation, as are the next three
    responses: np.ndarray
    counts: np.ndarray
    first_row: np.ndarray
    observation: np.ndarray  # by row of the table
    trial: np.ndarray  # by row of the table, its trial's first row: several rows make one trial of points

    def log_likelihoods(self, terms: np.ndarray, observations: np.ndarray) -> np.ndarray:
        """One trial's log likelihood [draw, observation], from the model's terms [draw, row, term]."""
        statistics = self.model.response.statistics(self.responses[observations])
        which, term = np.nonzero(statistics)
        products = terms[:, self.cell_rows[self.cell[observations]][which], term] * statistics[which, term]
        return np.add.reduceat(products, np.searchsorted(which, np.arange(len(observations))), 1)


def count_trials(
    structure: Structure, task: Task, table: Table, sizes: Mapping[str, int], codes: Mapping[str, np.ndarray]
) -> Counted:
    if np.prod([sizes[factor] for factor in task.factors], dtype=float) >= 2**63:
        raise InputError(f"{table.name}: {' × '.join(task.factors)} has too many combinations. Round the numeric ones.")
    wiring = task.graph.wire(RESPONSE_STEP, sizes, codes)
    display = codes.get(structure.display or "")
    places = [np.broadcast_to(wiring.groups.find(codes), len(table))]
    places += [_slots(structure, table, axis, display) for axis in task.cell_axes]
    shape = (len(wiring.groups.keys), *map(structure.size, task.cell_axes))
    distinct, cell_first_row, cell = np.unique(
        np.ravel_multi_index(places, shape), return_index=True, return_inverse=True
    )
    option = (
        _slots(structure, table, task.agent.asks, display) if task.response.over_options else np.zeros(len(table), int)
    )

    response, counts, trial = task.response, trial_counts(table), np.arange(len(table))
    if task.response_name == "points":
        response, trial, responses = _points(structure, task, table, cell, option)
        counts = counts * (trial == np.arange(len(table)))
    else:
        responses = (option if task.response_name == "choice" else _judgments(structure, task, table))[:, None] * 1.0
    if not counts.any():
        raise InputError(f"{table.name}: every count is 0.")
    observation = cell
    for part in responses.T:
        codes, values = pd.factorize(part, sort=True)
        observation = pd.factorize(observation * len(values) + codes, sort=True)[0]
    first_row = np.unique(observation, return_index=True)[1]
    totals = np.bincount(observation, counts)

    dense = np.prod(shape) <= max(_ALWAYS_DENSE, 2 * len(distinct))
    cell_rows = distinct if dense else np.arange(len(distinct))
    rows, terms = int(np.prod(shape)) if dense else len(distinct), response.statistics(responses[:1]).shape[1]
    if rows * terms > MAX_STATISTICS:
        raise InputError(f"{table.name}: {rows:,} cells × {terms:,} outcomes is past the limit of {MAX_STATISTICS:,}.")
    statistics = np.zeros((rows, terms))
    for start in range(0, len(first_row), _ROWS_AT_ONCE):
        part = slice(start, start + _ROWS_AT_ONCE)
        np.add.at(
            statistics,
            cell_rows[cell[first_row[part]]],
            totals[part, None] * response.statistics(responses[first_row[part]]),
        )
    cells = {
        axis: np.array(structure.axes[axis], object)[table.codes(axis, structure.axes[axis])[cell_first_row]]
        for axis in task.cell_axes
    }
    return Counted(
        TaskModel(wiring.plan, response),
        TaskData(wiring.indices, None if dense else distinct, statistics, np.zeros(statistics.shape)),
        cell_rows,
        pd.DataFrame(cells, index=cell_first_row),
        _option_labels(structure, task, len(distinct), None if display is None else display[cell_first_row]),
        cell[first_row],
        responses[first_row],
        totals,
        first_row,
        observation,
        trial,
    )


def _slots(structure: Structure, table: Table, axis: str, display: np.ndarray | None) -> np.ndarray:
    """Each row's position along an axis of the agent's table."""
    codes, slots = table.codes(axis, structure.axes[axis]), structure.slots(axis)
    if slots is None:
        return codes
    matches = slots[display] == codes[:, None]
    for position in np.flatnonzero(~matches.any(1))[:1]:
        shown = table.describe(position, structure.factors[structure.display or ""].columns)
        raise table.error(position, f"{table.describe(position, [axis])} is not in the display of {shown}.")
    return matches.argmax(1)


def _option_labels(structure: Structure, task: Task, cells: int, display: np.ndarray | None) -> np.ndarray:
    if not task.response.over_options:
        return np.full((cells, 1), "", object)
    labels, slots = np.array([*map(str, structure.axes[task.agent.asks]), ""], object), structure.slots(task.agent.asks)
    return np.tile(labels[:-1], (cells, 1)) if slots is None else labels[slots[display]]


def slider_ends(structure: Structure, task: Task) -> tuple[float, float]:
    match task.spec.scale or [0, 1]:
        case [int() | float() as low, int() | float() as high] if low < high:
            return low, high
    raise structure.setup.error(f"tasks.{task.name}.scale", "give the slider's two ends, as [0, 100].")


def _judgments(structure: Structure, task: Task, table: Table) -> np.ndarray:
    if task.response_name == "yes_no":
        return table.truths("judgment")
    if task.response_name == "rating":
        scale = structure.rating_scale(task.spec, task.name)
        codes = table.find("judgment", scale)
        table.refuse(
            codes < 0, "judgment", lambda cell: f"rating {cell!r} is off the scale: {', '.join(map(str, scale))}."
        )
        return codes
    (low, high), values = slider_ends(structure, task), table.numbers("judgment")
    off = (values < low) | (values > high)
    table.refuse(off, "judgment", lambda cell: f"judgment {cell} is off the slider, {low} to {high}. Set `scale`.")
    return (values - low) / (high - low)


def _points(
    structure: Structure, task: Task, table: Table, cell: np.ndarray, option: np.ndarray
) -> tuple[Response, np.ndarray, np.ndarray]:
    """The response type, each row's trial as the position of its first row, and that trial's points."""
    points = table.numbers("judgment")
    table.refuse((points < 0) | (points % 1 != 0), "judgment", lambda cell: f"{cell} is not a whole number of points.")
    who = table.keys([column for column in ("participant", "trial") if table.has(column)])[1]
    _, first, trial = np.unique(who * (cell.max() + 1) + cell, return_index=True, return_inverse=True)
    options = structure.size(task.agent.asks)
    repeated = pd.Series(trial * options + option).duplicated().to_numpy()
    advice = "already has points in this trial. A `participant` or `trial` column must tell trials apart."
    table.refuse(repeated, task.agent.asks, lambda cell: f"{task.agent.asks} {cell!r} {advice}")
    counts = trial_counts(table)
    table.refuse(counts != counts[first[trial]], "judgment", lambda _: "the rows of one trial differ in count.")
    shares = np.zeros((len(first), options))
    shares[trial, option] = points
    totals = shares.sum(1)[trial]
    bad = (totals == 0) | (totals > MAX_POINTS)
    table.refuse(bad, "judgment", lambda _: f"a trial must share out from 1 to {MAX_POINTS} points.")
    return replace(task.response, size=int(totals.max())), first[trial], shares[trial]
