"""From a table as saved to the trials that a task means: recoded, renamed, joined and filtered."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from fitting.errors import InputError, suggestion
from fitting.models import Setup
from fitting.spec import Exclusion, TableSpec, TaskSpec, as_list
from fitting.study.wide import fields_of, stacked
from fitting.tables import Source, Table, label_key, read_table
from fitting.tables.labels import MISSING, header_key, label_index, look_up


class Dropped(NamedTuple):
    reason: str
    rows: int
    people: int

    def __str__(self) -> str:
        people = f" and {self.people:,} {'person' if self.people == 1 else 'people'}" * bool(self.people)
        return f"{self.reason}: dropped {self.rows:,} row{'s' * (self.rows != 1)}{people}"


def read_as_named(source: Source, spec: TableSpec, columns: Sequence[str], name: str, response: str = "") -> Table:
    """The table with the study's names for its columns and cells."""
    wide = spec.wide if isinstance(spec, TaskSpec) else None
    supplied = {header_key(column) for column in [*spec.columns, *spec.constants]}
    headers = [raw for parts in spec.columns.values() for raw in as_list(parts)]
    headers += [column for column in [*columns, *spec.recode] if header_key(column) not in supplied]
    from_headers = set(map(header_key, [response, *fields_of(wide)] if wide else []))
    headers = [header for header in dict.fromkeys(headers) if header_key(header) not in from_headers]
    table = read_table(source, headers, skip=spec.skip_rows, name=name)
    if wide:
        table = stacked(table, wide, response, headers)
    later = [column for column in spec.recode if not table.has(column)]
    raw = _recoded(table, {column: codes for column, codes in spec.recode.items() if column not in later})
    table = raw
    for column, parts in spec.columns.items():
        table = table.with_column(column, _joined(raw, as_list(parts)))
    for column, value in spec.constants.items():
        if table.has(column):
            raise InputError(f"{table.name}: `constants` sets {column!r}, which the table already has.")
        table = table.with_constant(column, value)
    return _recoded(table, {column: spec.recode[column] for column in later})


def _recoded(table: Table, recode: dict[str, dict]) -> Table:
    for column, codes in recode.items():
        index, new = label_index(list(codes)), [str(value) for value in codes.values()]
        cells = table.text(column).cat
        renamed = [new[at] if (at := look_up(index, cell)) >= 0 else cell for cell in cells.categories]
        table = table.with_column(column, _categorical(renamed, cells.codes.to_numpy()))
    return table


def _joined(table: Table, parts: list[str]) -> pd.Categorical:
    joined = table.text(parts[0]).array
    for part in parts[1:]:
        cells = table.text(part).array
        codes, pairs = pd.factorize(joined.codes.astype(np.int64) * len(cells.categories) + cells.codes)
        left, right = np.divmod(pairs, len(cells.categories))
        joined = _categorical(list(map(_join_two, joined.categories[left], cells.categories[right])), codes)
    return joined


def _join_two(left: str, right: str) -> str:
    if label_key(left) in MISSING and label_key(right) in MISSING:
        return ""
    # A spreadsheet's 1.0 is 1, which could not be told once it is inside a longer label.
    return "_".join(
        label_key(part) if part[:1].isdigit() and not part[-1].isalpha() else part for part in (left, right) if part
    )


def _categorical(labels: list[str], codes: np.ndarray) -> pd.Categorical:
    merged, distinct = pd.factorize(np.array(labels, object))
    return pd.Categorical.from_codes(merged[codes], distinct)


def lookup_rows(trials: Table, lookup: Table, on: Sequence[str]) -> np.ndarray:
    """For each trial, which of `lookup.keys(on)` it has."""
    first, _ = lookup.keys(on)
    levels = [lookup.levels(column) for column in on]
    theirs = pd.MultiIndex.from_arrays([lookup.codes(*each)[first] for each in zip(on, levels, strict=True)])
    found = theirs.get_indexer(pd.MultiIndex.from_arrays([trials.find(*each) for each in zip(on, levels, strict=True)]))
    for position in np.flatnonzero(found < 0)[:1]:
        raise trials.error(position, f"{lookup.name} has no row for {trials.describe(position, on)}.")
    return found


def with_lookups(trials: Table, columns: Sequence[str], setup: Setup) -> Table:
    """Fetch from the study's lookup tables those of `columns` that the trials lack."""
    for column in columns:
        for name, lookup in setup.tables.items():
            on = setup.on(name)
            if not trials.has(column) and lookup.has(column) and on and all(map(trials.has, on)):
                lookup.refuse_repeats(on)
                rows = lookup.keys(on)[0][lookup_rows(trials, lookup, on)]
                trials = trials.with_column(column, lookup.text(column).array[rows])
    return trials


class Filter:
    """Drops rows, and keeps count of them."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self.dropped: list[Dropped] = []

    def drop(self, rows: np.ndarray, reason: str) -> None:
        kept = self.table.rows(~rows) if rows.any() else self.table
        if not len(kept):
            raise InputError(f"{self.table.name}: no rows are left after `{reason}`.")
        self.dropped.append(Dropped(reason, int(rows.sum()), _people(self.table) - _people(kept) if rows.any() else 0))
        self.table = kept

    def where(self, spec: TableSpec) -> None:
        for column, wanted in spec.where.items():
            for label in as_list(wanted):
                if not _equals(self.table, column, [label]).any():
                    choices = suggestion(label, self.table.text(column).cat.categories)
                    raise InputError(
                        f"{self.table.name}: `where` wants {column} {label!r}, which no row has. {choices}"
                    )
            self.drop(~_equals(self.table, column, as_list(wanted)), f"where {column} = {wanted!r}")

    def exclude(self, spec: TaskSpec, key: str) -> None:
        for rule in spec.exclude:
            settings = {name: value for name, value in vars(rule).items() if value is not None}
            tests = settings.keys() - {"column", "drop"}
            if not tests or (rule.column is None) != (tests == {"fewer_trials_than"}):
                raise InputError(f"{key}: a rule has `column` and a test of it, or `fewer_trials_than` alone.")
            reason = ", ".join(f"{name} = {value!r}" for name, value in settings.items() if value != "trial")
            self.drop(_excluded(self.table, rule), f"exclude {reason}")


def _people(table: Table) -> int:
    return len(set(map(label_key, table.text("participant").cat.categories))) if table.has("participant") else 0


def _equals(table: Table, column: str, labels: Sequence[object]) -> np.ndarray:
    truths = [label for label in labels if isinstance(label, bool)]
    return (table.find(column, labels) >= 0) | table.is_truth(column, truths)


def trial_counts(table: Table) -> np.ndarray:
    if not table.has("count"):
        return np.ones(len(table))
    counts = table.numbers("count")
    table.refuse(counts < 0, "count", lambda cell: f"count {cell} is negative.")
    return counts


def _excluded(table: Table, rule: Exclusion) -> np.ndarray:
    by_person = rule.drop == "participant" or rule.mean_below is not None or rule.fewer_trials_than is not None
    person = table.keys(["participant"])[1] if by_person else np.arange(len(table))
    if rule.column is None:
        return np.bincount(person, trial_counts(table))[person] < (rule.fewer_trials_than or 0)
    hit = np.zeros(len(table), bool) if rule.equals is None else _equals(table, rule.column, as_list(rule.equals))
    if (rule.below, rule.above, rule.mean_below) != (None, None, None):
        present, values = ~table.missing(rule.column), np.full(len(table), np.nan)
        values[present] = table.rows(present).scores(rule.column)
        hit |= values < (-np.inf if rule.below is None else rule.below)
        hit |= values > (np.inf if rule.above is None else rule.above)
        if rule.mean_below is not None:
            counts = trial_counts(table) * present
            with np.errstate(invalid="ignore"):
                means = np.bincount(person, np.nan_to_num(values) * counts) / np.bincount(person, counts)
            hit |= means[person] < rule.mean_below
    return np.isin(person, person[hit])
