"""A study's latent classes: who has one, and which must be kept in order."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fitting.models import Setup
from fitting.models.classes import CLASS, SHARE, ShareData, Shares
from fitting.spec import as_list
from fitting.tables import Table, header_key

if TYPE_CHECKING:
    from fitting.study.layout import Layout
    from fitting.study.structure import Structure

MAX_CLASSES = 20


class Classes(NamedTuple):
    """The tasks that have classes all have the same ones, though their agents may differ."""

    names: list[str]
    per: str


def classes_of(setup: Setup) -> Classes | None:
    found: Classes | None = None
    for name, task in setup.spec.tasks.items():
        key = f"tasks.{name}"
        if task.agent and task.classes:
            raise setup.error(f"{key}.classes", "these stand in place of `agent`. Delete one of the two.")
        if not task.classes:
            if not task.agent:
                raise setup.error(f"{key}.agent", "this key is required.")
            if task.per:
                raise setup.error(f"{key}.per", "has no effect without `classes`.")
            continue
        if not 2 <= len(task.classes) <= MAX_CLASSES:
            raise setup.error(f"{key}.classes", f"list from 2 to {MAX_CLASSES}.")
        own = Classes(list(task.classes), task.per or "participant")
        if found and (set(found.names), header_key(found.per)) != (set(own.names), header_key(own.per)):
            advice = f'For separate shares, write {SHARE} = {{ by = "task" }}.'
            raise setup.error(key, f"every task with classes needs the same names, and the same `per`. {advice}")
        found = found or own
    if not found:
        return None
    # A column is one factor, however its name is spelt.
    named = [column for each in setup.spec.parameters.values() for column in [*as_list(each.by), *as_list(each.varies)]]
    return found._replace(per=next((each for each in named if header_key(each) == header_key(found.per)), found.per))


def wired_shares(
    structure: "Structure",
    trials: Mapping[str, Table],
    sizes: Mapping[str, int],
    codes: Mapping[str, Mapping[str, np.ndarray]],
) -> tuple[Shares, ShareData]:
    """`codes` has each trial's level, by task and factor."""
    assert structure.classes
    per, output = structure.classes.per, structure.source(SHARE)
    tasks = [name for name, task in structure.tasks.items() if task.per]
    of_units = {factor: np.zeros(sizes[per], int) for factor in structure.graph.factors(output)}
    for factor, levels in of_units.items():
        for name in tasks:
            levels[codes[name][per]] = codes[name][factor]
        for name in tasks:
            message = f"{SHARE} depends on {factor}, so it must be the same on all the trials of a {per}."
            if (differs := levels[codes[name][per]] != codes[name][factor]).any():
                raise trials[name].error(differs.argmax(), message)
    wiring = structure.graph.wire(output, sizes, of_units)
    rows = np.broadcast_to(wiring.groups.find(of_units), sizes[per])
    return Shares(wiring.plan, output), ShareData(wiring.indices, rows)


def orders(layout: "Layout") -> dict[str, list[tuple[int, ...]]]:
    """By parameter, the sets of its free values that must increase, so that no two classes can trade labels.

    Classes that are alike in their agents and fixed values are ordered by the first value that is free in each.
    """
    structure, names = layout.structure, layout.labels(CLASS)
    parameters = [name for name in dict.fromkeys([*structure.setup.spec.parameters, SHARE]) if name in layout.dims]
    tables = {name: _by_class(layout, name) for name in parameters if CLASS in layout.dims[name]}
    alike: dict[Any, list[int]] = {}
    for at, name in enumerate(names):
        agents = [task.spec.classes[name].lower() for task in structure.tasks.values() if task.per]
        alike.setdefault((*agents, *(_what_is_given(*table, at) for table in tables.values())), []).append(at)

    found: dict[str, list[tuple[int, ...]]] = {}
    for members in (members for members in alike.values() if len(members) > 1):
        candidates = (
            (name, tuple(column.tolist()))
            for name, (places, _) in tables.items()
            for column in places[members].T
            if name != SHARE and column.min() >= 0 and len(set(column)) == len(members)
        )
        if not (first := next(candidates, None)):
            task = next(task for task in structure.tasks.values() if task.per)
            raise structure.setup.error(
                f"tasks.{task.name}.classes",
                f"nothing tells {names[members[0]]} from {names[members[1]]}. Give them other agents, or a parameter "
                'with by = "class".',
            )
        found.setdefault(first[0], []).append(first[1])
    return found


def _by_class(layout: "Layout", name: str) -> tuple[np.ndarray, np.ndarray]:
    """For each class: the places of its free values in the site, or −1; and its fixed values, or NaN."""
    dims, shape = layout.dims[name], [len(layout.labels(dim)) for dim in layout.dims[name]]
    whole_simplex = layout.structure.parameters[name].range == "simplex" and name != SHARE
    levels = shape[:-1] if whole_simplex else shape
    if name in layout.constants:
        places, values = np.full(levels, -1), np.broadcast_to(layout.constants[name].reshape(shape), shape)
    elif name in layout.fills and name != SHARE:
        fixed, every = layout.fills[name]
        free = every.max() + 1 - len(fixed)
        places = np.where(every < free, every, -1).reshape(levels)
        values = np.concatenate([np.full((free, *fixed.shape[1:]), np.nan), fixed])[every].reshape(shape)
    else:
        places, values = np.arange(np.prod(levels)).reshape(levels), np.full(shape, np.nan)
    at = dims.index(CLASS)
    return np.moveaxis(places, at, 0).reshape(shape[at], -1), np.moveaxis(values, at, 0).reshape(shape[at], -1)


def _what_is_given(places: np.ndarray, values: np.ndarray, at: int) -> tuple[bytes, bytes]:
    """A class's fixed values, and its ties to other classes."""
    tied = (places == places[at]).sum(0) > 1
    return values[at].tobytes(), np.where(tied, places[at], -1).tobytes()
