"""A task's trials → cells, counted responses, and the arrays that its likelihood reads."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fitting.errors import InputError
from fitting.models.classes import CLASS
from fitting.models.density import RESPONSE_STEP, TaskData, TaskModel
from fitting.models.responses import MAX_POINTS, Response
from fitting.study.rules import trial_counts
from fitting.study.structure import Structure, Task
from fitting.tables import Table

_ALWAYS_DENSE = 256
MAX_STATISTICS = 100_000_000


@dataclass(frozen=True)
class Counted:
    """A cell is one prediction. An observation is a distinct response in a cell, with its count."""

    model: TaskModel
    data: TaskData
    cell_rows: np.ndarray  # each cell's row in the model's output. With classes, a cell has one unit's trials
    cells: pd.DataFrame
    options: np.ndarray  # labels [cell, option]; "" pads
    cell: np.ndarray  # by observation, as are the next three
    responses: np.ndarray
    counts: np.ndarray
    first_row: np.ndarray
    observation: np.ndarray  # by row of the table
    trial: np.ndarray  # by row of the table, its trial's first row: several rows make one trial of points

    def log_likelihoods(self, terms: np.ndarray, observations: np.ndarray) -> np.ndarray:
        """One trial's log likelihood [..., observation], from the model's terms [..., row, term]."""
        rows = self.cell_rows[self.cell[observations]]
        return self.model.response.log_likelihoods(terms, rows, self.responses[observations])

    def distributions(self, of_rows: np.ndarray, classes: np.ndarray | None) -> np.ndarray:
        """[draw, cell, term], from the model's. With latent classes, each unit is of its one of `classes`."""
        if classes is None or self.data.units is None:
            return of_rows[:, self.cell_rows]
        return of_rows[np.arange(len(of_rows))[:, None], classes[:, self.data.units], self.cell_rows]


def drawn_classes(log_odds: np.ndarray | None, rng: np.random.Generator) -> np.ndarray | None:
    """[draw, unit], from [draw, unit, class]."""
    return None if log_odds is None else (log_odds + rng.gumbel(size=log_odds.shape)).argmax(-1)


def count_trials(
    structure: Structure, task: Task, table: Table, sizes: Mapping[str, int], codes: Mapping[str, np.ndarray]
) -> Counted:
    factors = task.graph.factors(RESPONSE_STEP)
    if np.prod([sizes[factor] for factor in factors], dtype=float) >= 2**63:
        raise InputError(f"{table.name}: {' × '.join(factors)} has too many combinations. Round the numeric ones.")
    # A trial is predicted once for each class.
    classes = sizes[CLASS] if task.per else 1
    every = {factor: np.broadcast_to(each, (classes, len(table))) for factor, each in codes.items()}
    if task.per:
        every[CLASS] = np.broadcast_to(np.arange(classes)[:, None], (classes, len(table)))
    wiring = task.graph.wire(RESPONSE_STEP, sizes, every)
    display = codes.get(structure.display or "")
    places = [np.broadcast_to(wiring.groups.find(every), (classes, len(table)))]
    places += [_slots(structure, table, axis, display) for axis in task.cell_axes]
    shape = (len(wiring.groups.keys), *map(structure.size, task.cell_axes))
    predictions = np.ravel_multi_index(places, shape)  # [class, row]
    unit = codes[task.per] if task.per else 0
    distinct, cell_first_row, cell = np.unique(
        unit * np.prod(shape) + predictions[0], return_index=True, return_inverse=True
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
        numbered, values = pd.factorize(part, sort=True)
        observation = pd.factorize(observation * len(values) + numbered, sort=True)[0]
    first_row = np.unique(observation, return_index=True)[1]
    totals = np.bincount(observation, counts)

    dense = not task.per and np.prod(shape) <= max(_ALWAYS_DENSE, 2 * len(distinct))
    cell_rows = distinct if dense else np.arange(len(distinct))
    rows, terms = int(np.prod(shape)) if dense else len(distinct), response.width(responses.shape[1])
    if classes * rows * terms > MAX_STATISTICS:
        size = f"{classes * rows:,} cells × {terms:,} outcomes"
        raise InputError(f"{table.name}: {size} is past the limit of {MAX_STATISTICS:,}.")
    statistics = response.summed(responses[first_row], totals, cell_rows[cell[first_row]], rows)
    data = TaskData(wiring.indices, None if dense else distinct, statistics, np.zeros(statistics.shape))
    if rows > _ALWAYS_DENSE:
        data = data._replace(wanted=response.wanted(responses[first_row], cell_rows[cell[first_row]], rows))
    if task.per:
        data = data._replace(cells=predictions[:, cell_first_row], units=codes[task.per][cell_first_row])
    cells = {
        axis: np.array(structure.axes[axis], object)[table.codes(axis, structure.axes[axis])[cell_first_row]]
        for axis in task.cell_axes
    }
    return Counted(
        TaskModel(wiring.plan, response),
        data,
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
