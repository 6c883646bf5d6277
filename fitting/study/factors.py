"""The levels of each factor, over all the tasks that use it, and each trial's level."""

from collections.abc import Mapping

import numpy as np

from fitting.spec import as_list
from fitting.study.prepare import lookup_rows
from fitting.study.structure import Structure
from fitting.tables import Table, label_key
from fitting.tables.table import natural_order


def with_own_participants(structure: Structure, trials: Mapping[str, Table]) -> dict[str, Table]:
    """Where several tasks have participant effects, an id is prefixed with its task, unless they share people."""
    users = [name for name, task in structure.tasks.items() if "participant" in task.factors]
    prefixed = dict(trials)
    if len(users) > 1 and not structure.setup.spec.shared_participants:
        for name in users:
            ids = trials[name].levels("participant")
            labels = np.array([f"{name}:{each}" for each in ids], object)
            prefixed[name] = trials[name].with_column("participant", labels[trials[name].codes("participant", ids)])
    return prefixed


def find_levels(structure: Structure, trials: Mapping[str, Table]) -> dict[str, list[str]]:
    numeric = set()
    listed: dict[str, list[str]] = {}
    for spec in structure.setup.spec.parameters.values():
        numeric |= {*as_list(spec.predictors), None if spec.table else spec.column}
        if len(as_list(spec.by)) == 1:
            listed[as_list(spec.by)[0]] = list(spec.value if isinstance(spec.value, Mapping) else spec.fixed)
    levels = {}
    for name, factor in structure.factors.items():
        if factor.table:
            lookup = structure.setup.tables[factor.table]
            keys = lookup.rows_at(lookup.keys(factor.columns)[0])
            levels[name] = [", ".join(key) for key in zip(*map(keys.text, factor.columns), strict=True)]
            continue
        spellings: dict[str, str] = {}
        for task in (task for task in structure.tasks.values() if name in task.factors):
            if name in numeric:
                trials[task.name].numbers(name)
            spellings = {label_key(level): level for level in trials[task.name].levels(name)} | spellings
        # A study with no trials can still predict, for the levels whose values it lists.
        levels[name] = sorted(spellings.values(), key=natural_order) or listed.get(name, [])
    return levels


def level_codes(structure: Structure, table: Table, name: str, levels: list[str]) -> np.ndarray:
    factor = structure.factors[name]
    if factor.table:
        return lookup_rows(table, structure.setup.tables[factor.table], factor.columns)
    return table.codes(name, levels)
