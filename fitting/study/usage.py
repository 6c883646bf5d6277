"""What a study reads of its tables, and which of its keys have no effect."""

from contextlib import suppress
from dataclasses import replace
from difflib import get_close_matches
from typing import NamedTuple

from fitting.errors import InputError
from fitting.models.registry import build_family
from fitting.spec import TableSpec, as_list
from fitting.study.bound import BoundStudy
from fitting.study.mistakes import words_in
from fitting.study.parse import document_of
from fitting.study.rules import tested_columns
from fitting.study.structure import Structure
from fitting.study.values import from_table
from fitting.tables import header_key

_ALWAYS_READ = ["participant", "count", "trial"]


class Read(NamedTuple):
    headers: set[str]
    by_the_family: bool  # and not only for the values of parameters


class IdleKey(NamedTuple):
    message: str
    likely_a_slip: bool  # it is nearly the name of something else


def columns_read(study: BoundStudy) -> dict[str, Read]:
    """Of each lookup, found by watching the model read it. Joins to the trials do not count."""
    setup = study.structure.setup
    if not setup.tables:
        return {}
    watched = {name: replace(table, used=set()) for name, table in setup.tables.items()}
    family = build_family(replace(setup, tables=watched), study.source)
    by_the_family = {name for name, table in watched.items() if table.used}
    structure = Structure(replace(setup, tables=watched), family)
    for parameter in (name for name, entry in study.spec.parameters.items() if entry.table):
        with suppress(InputError):  # no task reaches it, or it would have been refused before
            from_table(structure, parameter)
    return {name: Read(set(table.used or ()), name in by_the_family) for name, table in watched.items()}


def idle_keys(study: BoundStudy) -> list[IdleKey]:
    spec, found, of_trials = study.spec, [], []
    elsewhere = [*words_in(spec.variants), *(column for each in spec.tables.values() for column in as_list(each.on))]
    for name, task in study.tasks.items():
        read = [*study.structure.columns(task), *tested_columns(task.spec)]
        found += _unread(f"tasks.{name}", task.spec, [*read, *_ALWAYS_READ], elsewhere)
        of_trials += read
    if any(lookup.columns or lookup.constants or lookup.recode for lookup in spec.tables.values()):
        for name, (headers, _) in columns_read(study).items():
            lookup, asked = spec.tables[name], [each.column for each in spec.parameters.values() if each.column]
            read = [*sorted(headers), *of_trials, *asked, *tested_columns(lookup)]
            found += _unread(f"tables.{name}", lookup, read, elsewhere)
    return found + _unread_lookups(study, elsewhere)


def _unread(key: str, spec: TableSpec, read: list[str], elsewhere: list[str]) -> list[IdleKey]:
    sources = {header_key(part) for parts in spec.columns.values() for part in as_list(parts)}
    entries = [("columns", column) for column in spec.columns] + [("constants", column) for column in spec.constants]
    entries += [("recode", column) for column in spec.recode if header_key(column) not in sources]
    found = []
    for section, column in entries:
        if header_key(column) not in map(header_key, [*read, *elsewhere]):
            nearest = get_close_matches(column.lower(), read, 1, 0.85)
            advice = f" Did you mean {nearest[0]!r}?" if nearest else ""
            found.append(IdleKey(f"{key}.{section}: the model does not read {column!r}.{advice}", bool(nearest)))
    return found


def _unread_lookups(study: BoundStudy, elsewhere: list[str]) -> list[IdleKey]:
    spec, displays, found = study.spec, study.structure.family.displays, []
    entries = [document_of(each) for each in [*spec.parameters.values(), *spec.tasks.values()]]
    named = set(words_in([entries, spec.costs, elsewhere]))
    for name, table in study.structure.setup.tables.items():
        joined = any(
            trials.has(header) and header_key(header) in named
            for trials in study.trials.values()
            for header in table.headers
        )
        if not (study.source or joined or header_key(name) in named or (displays and displays.table == name)):
            found.append(IdleKey(f"tables.{name}: nothing reads this table.", False))
    return found
