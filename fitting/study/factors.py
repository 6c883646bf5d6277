"""The levels of each factor, over all the tasks that use it, and each trial's level."""

from collections.abc import Mapping

import numpy as np

from fitting.spec import StudySpec, as_list
from fitting.study.lookups import lookup_rows
from fitting.study.people import is_participant
from fitting.study.structure import Structure
from fitting.tables import Table
from fitting.tables.labels import natural_order


def numeric_columns(spec: StudySpec) -> set[str]:
    predictors = {column for parameter in spec.parameters.values() for column in as_list(parameter.predictors)}
    return predictors | {each.column for each in spec.parameters.values() if each.column and not each.table}


def with_own_participants(structure: Structure, trials: Mapping[str, Table]) -> dict[str, Table]:
    """Where several tasks have participant effects, an id is prefixed with its task, unless they share people."""
    users = [name for name, task in structure.tasks.items() if any(map(is_participant, task.factors))]
    prefixed = dict(trials)
    if len(users) > 1 and not structure.setup.spec.shared_participants:
        for name in users:
            trials[name].refuse_missing("participant")
            ids = [f"{name}:{each}" for each in trials[name].spellings("participant")]
            prefixed[name] = trials[name].with_spellings("participant", ids)
    return prefixed


def find_levels(structure: Structure, trials: Mapping[str, Table]) -> dict[str, list[str]]:
    numeric = numeric_columns(structure.setup.spec)
    listed: dict[str, list[str]] = {}
    for spec in structure.setup.spec.parameters.values():
        if len(as_list(spec.by)) == 1:
            listed[as_list(spec.by)[0]] = list(spec.value if isinstance(spec.value, Mapping) else spec.fixed)
    levels = {}
    for name, factor in structure.factors.items():
        if factor.table:
            lookup = structure.setup.tables[factor.table]
            keys = lookup.rows_at(lookup.keys(factor.columns)[0])
            levels[name] = [", ".join(key) for key in zip(*map(keys.text, factor.columns), strict=True)]
            continue
        if not factor.columns:  # the latent classes
            levels[name] = structure.axes[name]
            continue
        found: set[str] = set()
        for task in (task for task in structure.tasks.values() if name in task.factors):
            if name in numeric:
                trials[task.name].numbers(name)
            found.update(trials[task.name].levels(name))
        # A study with no trials can still predict, for the levels whose values it lists.
        levels[name] = sorted(found, key=natural_order) or listed.get(name, [])
    return levels


def level_codes(structure: Structure, table: Table, name: str, levels: list[str]) -> np.ndarray:
    factor = structure.factors[name]
    if factor.table:
        return lookup_rows(table, structure.setup.tables[factor.table], factor.columns)
    return table.codes(name, levels)
