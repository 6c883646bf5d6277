"""A study's design at some sample size, with made-up people in place of the real ones."""

from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fitting.errors import InputError
from fitting.spec import ParameterSpec, as_list
from fitting.study import Study
from fitting.study.export import lookup_frames, plain_spec, text_frame, trial_columns, trial_frame
from fitting.study.factors import numeric_columns
from fitting.study.lookups import lookup_rows, with_lookups
from fitting.study.parse import document_of
from fitting.study.people import is_named_like_ids, is_participant
from fitting.study.prepare import Prepared
from fitting.tables import Table, find_label, header_key
from fitting.tables.labels import as_number, natural_order
from fitting.tables.limits import MAX_ROWS
from fitting.tables.reader import from_frame

_MOST_DOSES = 5  # a number with more values than this is an attribute of people, and not a condition


def design_of(study: Study, size: int | None, rng: np.random.Generator) -> Study:
    """Its responses are placeholders. It has the columns that the study's variants read, too.

    `size` is each main task's number of participants or, if it has no such column, of trials a cell.
    """
    if not study.tasks:
        raise InputError(f"{study.name}: tasks: there is no task to simulate.")
    if size is not None and size < 1:
        raise InputError(f"size is {size}, and should be at least 1.")
    rivals = _variants(study)
    models = [study, *rivals.values()]
    frames = {name: _with_columns_of(list(rivals.values()), study, name) for name in study.tasks}
    people = _people_columns(study, rivals.values())
    grouping = {header_key(each) for model in models for each in _named(model, "varies") + _named(model, "by")}
    aliases = {key: _aliases(frames, key, size) for key in people}
    attributes = {header_key(column) for model in models for column in numeric_columns(model.spec)} - grouping

    stand_ins: dict[str, str] = {}  # each made-up participant's real one
    for name, frame in frames.items():
        real = {key: frame[column].to_numpy(object) for column in frame if (key := header_key(column)) in people}
        frame = frame.assign(**{each: _renamed(frame[each], aliases) for each in frame if header_key(each) in people})
        rows = np.arange(len(frame))
        if size is not None and not study.tasks[name].is_calibration:
            width = len(str(max(size, len(aliases["participant"]))))
            response = header_key(study.tasks[name].response_column)
            frame, rows = _resized(study, name, frame, size, width, {*people, response, "count", "trial"})
        if "participant" in real:
            made_up = frame[next(filter(is_participant, frame))]
            stand_ins = dict(zip(made_up, real["participant"][rows], strict=True)) | stand_ins
        frames[name] = _with_new_attributes(frame, people, attributes, rng)

    lookups = lookup_frames(study)
    for key in sorted(people):
        real_ones = stand_ins if key == "participant" else {alias: real for real, alias in aliases[key].items()}
        lookups = {name: _rekeyed(study, name, frame, key, real_ones, rng) for name, frame in lookups.items()}
    spec = replace(
        plain_spec(study, lookups),
        parameters={name: _with_aliases(entry, aliases) for name, entry in study.spec.parameters.items()},
        variants={name: _variant_on_design(study, name, rivals.get(name), lookups) for name in study.spec.variants},
    )
    tables = {name: Prepared(as_table(study, name, frame)) for name, frame in (lookups | frames).items()}
    return Study(spec, name=study.name, folder=study.folder, tables=tables, source=study.source, earlier=study)


def _people_columns(study: Study, rivals: Iterable[Study]) -> set[str]:
    """The keys of the columns that may name people."""
    models = [study, *rivals]
    varying = {header_key(each) for model in models for each in _named(model, "varies")}
    varying |= {header_key(task.per) for model in models for task in model.tasks.values() if task.per}
    grouping = varying | {header_key(each) for model in models for each in _named(model, "by")}
    return {"participant", *filter(is_named_like_ids, grouping), *varying - _stimuli(study)}


def personal_variables(study: Study) -> set[str]:
    """Those with a value for each person. A simulation never takes them from the real data."""
    people = _people_columns(study, _variants(study).values())
    return {name for name, dims in study.layout.dims.items() if people & set(map(header_key, dims))}


def as_table(study: Study, name: str, frame: pd.DataFrame) -> Table:
    return from_frame(frame, f"{study.name}: simulated {name}", checked=True)


def refuse_past_limit(trials: float) -> None:
    if trials > MAX_ROWS:
        raise InputError(f"that would simulate {trials:,.0f} trials; the limit is {MAX_ROWS:,}.")


def _named(study: Study, key: str) -> list[str]:
    return [column for entry in study.spec.parameters.values() for column in as_list(getattr(entry, key))]


def _stimuli(study: Study) -> set[str]:
    """Any other column that a parameter varies with may hold people, whatever its name."""
    displays = study.structure.family.displays
    return {"item", *map(header_key, study.structure.setup.on(displays.table) if displays else [])}


def _variants(study: Study) -> dict[str, Study]:
    rivals = {}
    for name in study.spec.variants:
        with suppress(InputError):  # it is refused when it is asked for
            rivals[name] = study.named_variant(name)
    return rivals


def _with_columns_of(rivals: list[Study], study: Study, name: str) -> pd.DataFrame:
    table, others = study.trials[name], []
    for rival in (rival for rival in rivals if name in rival.tasks):
        task, theirs = rival.tasks[name], rival.trials[name]
        for column in [*rival.structure.columns(task), *task.spec.where.keys() - study.tasks[name].spec.where.keys()]:
            if not table.has(column) and theirs.cells.index.equals(table.cells.index):
                table = table.with_column(column, theirs.text(column).array, theirs.dialect_of(column))
            with suppress(InputError):
                table = with_lookups(table, [column], rival.structure.setup)
            others.append(column)
    own = trial_frame(study, name)
    extra = [column for column in others if table.has(column) and header_key(column) not in map(header_key, own)]
    return pd.concat([own, text_frame(table, extra, {})], axis=1) if extra else own


def _variant_on_design(study: Study, name: str, rival: Study | None, kept: Collection[str]) -> dict[str, Any]:
    """Without the keys that made the columns which the design now has."""
    overrides = dict(study.spec.variants[name])
    if rival is None:
        return overrides
    tasks = {}
    for task, entry in overrides.get("tasks", {}).items():
        tasks[task] = entry = dict(entry)
        if task in study.tasks:
            own = trial_columns(study, task)
            for key in entry.keys() & {"columns", "constants", "recode"}:
                entry[key] = {column: each for column, each in entry[key].items() if column in own}
    tables = {
        table: overrides.get("tables", {}).get(table, {}) if table in kept else document_of(rival.spec.tables[table])
        for table in lookup_frames(rival)
    }
    return overrides | {"tasks": tasks, "tables": tables}


def _alias(number: int, width: int) -> str:
    return f"sim{number:0{width}d}"


def _aliases(frames: Mapping[str, pd.DataFrame], key: str, size: int | None) -> dict[str, str]:
    """In the order of the real ids, so that levels keep their places."""
    columns = [frame[column] for frame in frames.values() for column in frame if header_key(column) == key]
    ids = sorted({each for column in columns for each in column.unique()} - {""}, key=natural_order)
    return {real: _alias(at + 1, len(str(max(size or 0, len(ids))))) for at, real in enumerate(ids)}


def _renamed(column: pd.Series, aliases: Mapping[str, Mapping[str, str]]) -> pd.Series:
    return column.astype(object).map(aliases[header_key(str(column.name))]).fillna("")


def _with_aliases(entry: ParameterSpec, aliases: Mapping[str, Mapping[str, str]]) -> ParameterSpec:
    names = {real: alias for column in as_list(entry.by) for real, alias in aliases.get(header_key(column), {}).items()}

    def renamed(key: object) -> Any:
        if (position := find_label(key, list(names))) >= 0:
            return list(names.values())[position]
        return ", ".join(map(renamed, map(str.strip, key.split(",")))) if isinstance(key, str) and "," in key else key

    if not names:
        return entry
    return replace(
        entry,
        value={renamed(key): each for key, each in entry.value.items()}
        if isinstance(entry.value, dict)
        else entry.value,
        fixed={renamed(key): each for key, each in entry.fixed.items()},
        tied={renamed(key): renamed(each) for key, each in entry.tied.items()},
    )


def _resized(
    study: Study, name: str, frame: pd.DataFrame, size: int, width: int, not_conditions: set[str]
) -> tuple[pd.DataFrame, np.ndarray]:
    """And the real row that each row copies."""
    table, counted = study.trials[name], study.counted[name]
    if not table.has("participant"):
        refuse_past_limit(size * len(counted.cells))
        rows = np.flatnonzero(np.isin(counted.trial, counted.trial[counted.cells.index]))
        return frame.iloc[rows].assign(count=size), rows
    theirs = table.groups(["participant"])  # new people take the real ones' trials in turn
    refuse_past_limit(len(frame) / len(theirs) * size)
    conditions = frame.drop(columns=[each for each in frame if header_key(each) in not_conditions])
    order = _balanced_order(_between_people(conditions, theirs), size % len(theirs))
    taken = [theirs[person] for person in [*range(len(theirs))] * (size // len(theirs)) + order]
    ids = np.repeat([_alias(new + 1, width) for new in range(size)], list(map(len, taken)))
    rows = np.concatenate(taken)
    return frame.iloc[rows].assign(**{next(filter(is_participant, frame)): ids}), rows


def _between_people(conditions: pd.DataFrame, theirs: list[np.ndarray]) -> np.ndarray:
    """Each person's level [person, column] in the columns that people share and that never change within one."""
    columns = [np.zeros(len(theirs), int)]
    for _, cells in conditions.items():
        codes = pd.factorize(cells)[0]
        levels = codes[[rows[0] for rows in theirs]]
        if all((codes[rows] == level).all() for rows, level in zip(theirs, levels, strict=True)):
            columns += [levels] if 2 * (levels.max() + 1) <= len(theirs) else []
    return np.column_stack(columns)


def _balanced_order(levels: np.ndarray, count: int) -> list[int]:
    """People who keep the proportions of each column's levels and of their combinations, as nearly as can be."""
    cells, cell, sizes = np.unique(levels, axis=0, return_inverse=True, return_counts=True)
    cells = np.column_stack([cells, np.arange(len(cells))])
    shares = np.column_stack([np.bincount(column, sizes)[column] for column in cells.T]) / len(levels)
    waiting = [list(np.flatnonzero(cell == at)[::-1]) for at in range(len(cells))]
    owed, chosen = np.zeros(cells.shape), []
    for _ in range(count):
        owed += shares
        best = np.where(list(map(bool, waiting)), owed.sum(1), -np.inf).argmax()
        owed -= cells == cells[best]
        chosen.append(int(waiting[best].pop()))
    return chosen


def _with_new_attributes(
    frame: pd.DataFrame, people: set[str], attributes: set[str], rng: np.random.Generator
) -> pd.DataFrame:
    """A number that belongs to a person, such as age, is drawn anew from the spread of the real ones."""
    for who in [column for column in frame if header_key(column) in people]:
        person = pd.factorize(frame[who])[0]
        first = np.unique(person, return_index=True)[1]
        for column in [column for column in frame if header_key(column) in attributes]:
            values = frame[column].astype(object).map(as_number).to_numpy(float)
            shared = np.unique(values[first], return_counts=True)[1]
            is_a_condition = len(shared) <= _MOST_DOSES and shared.min() > 1
            if np.array_equal(values, values[first][person]) and not is_a_condition:
                drawn = np.quantile(values[first], (rng.permutation(len(first)) + rng.random(len(first))) / len(first))
                frame = frame.assign(**{column: np.array([f"{each:.6g}" for each in drawn])[person]})
    return frame


def _rekeyed(
    study: Study, name: str, frame: pd.DataFrame, key: str, stand_ins: Mapping[str, str], rng: np.random.Generator
) -> pd.DataFrame:
    """A lookup by the people in column `key`, for the made-up ones."""
    on = study.structure.setup.on(name)
    if key not in map(header_key, on):
        return frame
    who, table = next(each for each in frame if header_key(each) == key), as_table(study, name, frame)
    real = as_table(study, name, pd.DataFrame({who: list(stand_ins.values())}))
    known = real.find(who, table.spellings(who), ids=True) >= 0
    theirs = table.groups([who])
    taken = [theirs[at] for at in lookup_rows(real.rows(known), table, [who])]
    ids = np.repeat(np.array(list(stand_ins))[known], list(map(len, taken)))
    values = set(map(header_key, frame)) - set(map(header_key, on))
    return _with_new_attributes(frame.iloc[np.concatenate(taken)].assign(**{who: ids}), {key}, values, rng)
