"""From a table as saved to the trials that a task means. They are prepared once, and models are bound to them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fitting.models import Setup
from fitting.study import mistakes
from fitting.study.lookups import with_lookups
from fitting.study.naming import Needs, read_as_named
from fitting.study.parse import document_of
from fitting.study.people import SITES
from fitting.study.rules import dropping, tested_columns, with_exclusions, with_where
from fitting.study.structure import Structure, Task
from fitting.tables import Source, Table, header_key
from fitting.tables.labels import TRUTH, as_number, is_missing, match
from fitting.tables.nested import as_cell, contents


class Prepared(NamedTuple):
    """A table that stands for itself, and for no file: simulated, stored with a fit, or part of another."""

    table: Table


type Origin = Source | Table | Prepared


def needs_of(structure: Structure, task: Task, design: Sequence[str] = ()) -> Needs:
    """Lookups may supply any column but the response. `design` has columns to keep that the study does not name."""
    lookups = structure.setup.tables.values()
    columns = [
        column
        for column in [*structure.columns(task), *tested_columns(task.spec)]
        if column == task.response_column or not (column.lower() == "task" or any(each.has(column) for each in lookups))
    ]
    labels: dict[str, Sequence[Any]] = {axis: structure.axes[axis] for axis in task.agent.axes}
    if task.response_name == "rating":
        labels["judgment"] = structure.rating_scale(task.spec, task.name)
    elif task.response_name == "yes_no":
        labels["judgment"] = list(TRUTH)
    named = {
        *mistakes.words_in(document_of(structure.setup.spec)),
        *map(header_key, [*structure.columns(task), *design]),
    }
    only = {*named, *mistakes.COUNT_NAMES, *SITES, "trial", "task", "file", "sheet"}
    return Needs(columns, labels, task.response_column, ["participant", "count"], only)


def recipe_of(structure: Structure, task: Task) -> Any:
    """Tasks with one origin and one recipe have the same trials, whatever their models."""
    spec = replace(task.spec, agent="", classes={}, per=None, given=None, asks=None, role=None, lapse=None)
    return spec, structure.setup.spec.tables, task.response_column, needs_of(structure, task).labels


def prepared_trials(origin: Origin, task: Task, needs: Needs, setup: Setup) -> Table:
    spec, key = task.spec, f"{setup.name}: tasks.{task.name}"
    table = read_as_named(origin.table if isinstance(origin, Prepared) else origin, spec, needs, key)
    as_saved = not isinstance(origin, Prepared)
    design = [*needs.columns, *needs.labels, *(column for lookup in setup.tables for column in setup.on(lookup))]
    if as_saved:
        table = mistakes.without_trial_counter(table, spec, design)
    table = with_exclusions(with_where(with_lookups(table, tested_columns(spec), setup), spec), spec, f"{key}.exclude")
    labels = needs.labels.get(needs.response, [])
    table = _with_listed_response(table, needs.response, labels)
    mistakes.refuse_missing_lookalike(table, needs.response, labels)
    if (unanswered := table.missing(needs.response, labels)).any():
        table = dropping(table, unanswered, "no response")
    if as_saved:
        table = mistakes.without_unused_counts(table, spec, design, setup.spec)
        if task.response_name == "slider":
            mistakes.refuse_proportions(table, spec)
    return table


def _with_listed_response(table: Table, column: str, labels: Sequence[Any]) -> Table:
    """Where each cell is a list or an object, the one element that can be the response."""
    cells = table.spellings(column)
    given = [cell for cell in cells if not is_missing(cell)]
    if not given or not all(map(contents, given)) or max(match(given, labels)) >= 0:
        return table
    elements, readable = [contents(cell) for cell in cells], {}
    for step in contents(given[0]):
        inner = [as_cell(each.get(step)) for each in elements]
        answers = [cell for cell in set(inner) if not is_missing(cell)]
        if answers and (
            min(match(answers, labels)) >= 0 if labels else np.isfinite(list(map(as_number, answers))).all()
        ):
            readable[step] = inner
    if len(readable) != 1:
        step = next(iter(readable or contents(given[0])))
        advice = f"Say which, by adding {step} to the column's name in `columns`."
        table.refuse(~table.missing(column), column, lambda cell: f"{column} {cell!r} holds several values. {advice}")
    ((step, inner),) = readable.items()
    return table.with_spellings(column, inner).remarking(f"{column} is the element {step} of each cell")
