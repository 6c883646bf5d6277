"""Joining trials to the study's lookup tables."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fitting.errors import suggestion
from fitting.models import Setup
from fitting.spec import LookupSpec, StudySpec, as_list
from fitting.study.naming import Needs, read_as_named
from fitting.study.people import is_named_like_ids
from fitting.study.rules import with_merges_listed, with_where
from fitting.tables import Source, Table
from fitting.tables.labels import match


def read_lookup(source: Source | Table, spec: LookupSpec, study: StudySpec, name: str) -> Table:
    labels: dict[str, Sequence[Any]] = {"state": study.states, "utterance": study.utterances}
    values = [parameter.column for parameter in study.parameters.values() if parameter.column]
    likely = ["utterance", "state", "object", *(study.features or []), *values]
    table = read_as_named(source, spec, Needs([*as_list(spec.on), *spec.where], labels, likely=likely), name)
    declared = frozenset(map(str, [*study.states, *study.utterances]))
    return with_where(replace(table, dialect=table.dialect._replace(words=declared)), spec)


def lookup_rows(trials: Table, lookup: Table, on: Sequence[str]) -> np.ndarray:
    """For each trial, which of `lookup.keys(on)` it has."""
    first, _ = lookup.keys(on)
    theirs = [lookup.text(column).array.codes[first] for column in on]
    ours = [trials.by_row(column, _matches(trials, lookup, column), int) for column in on]
    found = pd.MultiIndex.from_arrays(theirs).get_indexer(pd.MultiIndex.from_arrays(ours))
    if (found < 0).any():
        position = found.argmin()
        nearest = suggestion(trials.text(on[0]).iloc[position], lookup.spellings(on[0])) if len(on) == 1 else ""
        raise trials.error(position, f"{lookup.name} has no row for {trials.describe(position, on)}. {nearest}".strip())
    return found


def _matches(trials: Table, lookup: Table, column: str) -> list[int]:
    thousands = trials.dialect_of(column).thousands
    return match(trials.spellings(column), lookup.spellings(column), thousands=thousands, ids=is_named_like_ids(column))


def with_keys_listed(trials: Table, lookup: Table, on: Sequence[str]) -> Table:
    """With the keys that the lookup spells otherwise on its account."""
    for column in on:
        trials = with_merges_listed(trials, column, lookup.spellings(column), _matches(trials, lookup, column))
    return trials


def with_lookups(trials: Table, columns: Sequence[str], setup: Setup) -> Table:
    """Fetch from the study's lookup tables those of `columns` that the trials lack."""
    for column in columns:
        for name, lookup in setup.tables.items():
            on = setup.on(name)
            if not trials.has(column) and lookup.has(column) and on and all(map(trials.has, on)):
                lookup.refuse_repeats(on)
                rows = lookup.keys(on)[0][lookup_rows(trials, lookup, on)]
                trials = with_keys_listed(trials, lookup, on)
                trials = trials.with_column(column, lookup.text(column).array[rows], lookup.dialect_of(column))
    return trials
