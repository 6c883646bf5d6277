"""A study that needs no other file, and holds nothing that its model does not read."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fitting.errors import InputError
from fitting.files import PathLike, check_output_folder, csv_text, new_folder
from fitting.spec import StudySpec, TableSpec, without_reading
from fitting.study.design import design_columns
from fitting.study.lookups import lookup_rows
from fitting.study.parse import document_of
from fitting.study.people import may_identify
from fitting.study.quantities import quantities
from fitting.study.rules import withheld
from fitting.study.study import Study
from fitting.study.usage import columns_read
from fitting.tables import Table, header_key
from fitting.tables.labels import is_missing


def text_frame(table: Table, columns: Iterable[str], labels: Mapping[str, Sequence[Any]]) -> pd.DataFrame:
    """Missing cells are empty, so that any other is a label."""
    cells = {}
    for column in {header_key(column): column for column in columns}.values():
        missing = table.missing(column, labels.get(column, []))
        cells[column] = np.where(missing, "", table.text(column)) if missing.any() else table.text(column).array
    return pd.DataFrame(cells)


def trial_columns(study: Study, name: str) -> list[str]:
    """Only those that the model reads, and those that say whose trial it is."""
    table, task = study.trials[name], study.tasks[name]
    optional = ["participant", "trial"] if task.response_name == "points" else ["participant"]
    return [*filter(table.has, optional), *study.structure.columns(task), *filter(table.has, ["count"])]


def trial_frame(study: Study, name: str) -> pd.DataFrame:
    labels = {**study.structure.axes, "judgment": study.tasks[name].spec.scale or []}
    return text_frame(study.trials[name], trial_columns(study, name), labels)


def with_design(study: Study, name: str, frame: pd.DataFrame) -> pd.DataFrame:
    """A task's `trial_frame`, with the columns that the model does not read and that trials may be grouped by."""
    table, columns = design_columns(study, name, study.design - set(map(header_key, frame.columns)))
    return pd.concat([frame, text_frame(table, columns, {})], axis=1) if columns else frame


def lookup_frames(study: Study) -> dict[str, pd.DataFrame]:
    """The columns that the model reads. A lookup that is only joined has none.

    A table of parameter values keeps only the rows that trials use, unless it is keyed as the displays are.
    """
    structure, frames = study.structure, {}
    setup, family = structure.setup, structure.family
    for name, (used, by_the_family) in columns_read(study).items():
        if used:
            table = setup.tables[name]
            columns = [header for header in table.headers if header in used]
            columns += [column for column in setup.on(name) if header_key(column) not in map(header_key, columns)]
            keyed = [factor.columns for factor in structure.factors.values() if factor.table == name]
            as_displays = family.displays and keyed == [tuple(setup.on(family.displays.table))]
            rows = table if by_the_family or as_displays or not keyed else _rows_in_use(study, table, keyed[0])
            frames[name] = pd.DataFrame({each: text_frame(rows, [each], structure.axes)[each] for each in columns})
    return frames


def _rows_in_use(study: Study, lookup: Table, on: Sequence[str]) -> Table:
    used = []
    for trials in study.trials.values():
        if all(map(trials.has, on)):
            with suppress(InputError):  # a task that does not use the lookup
                used.append(lookup_rows(trials, lookup, on))
    return lookup.rows(np.isin(lookup.keys(on)[1], np.concatenate(used) if used else [0]))


def plain_spec(study: Study, lookups: Iterable[str]) -> StudySpec:
    """For tables that are already prepared."""
    return replace(
        study.spec,
        tasks={name: without_reading(task) for name, task in study.spec.tasks.items()},
        tables={name: without_reading(study.spec.tables[name]) for name in lookups},
    )


def self_contained(study: Study) -> tuple[dict[str, Any], dict[str, pd.DataFrame]]:
    lookups = lookup_frames(study)
    derived = {name: study.spec.derived[name] for name in quantities(study)}
    document = document_of(replace(plain_spec(study, lookups), derived=derived, variants={}))
    return document, lookups | {name: trial_frame(study, name) for name in study.tasks}


def without_ids(study: Study) -> dict[str, Any]:
    """The study file, less any value in its rules that could identify someone."""
    tables = {**study.structure.setup.tables, **study.trials}
    specs: dict[str, TableSpec] = {**study.spec.tables, **study.spec.tasks}

    def entry_without_ids(name: str, entry: dict[str, Any]) -> dict[str, Any]:
        def shown(column: str, values: Any) -> Any:
            private = may_identify(tables[name], specs[name], column)
            return withheld(list(values) if isinstance(values, dict) else values) if private else values

        entry = dict(entry)
        for key in entry.keys() & {"where", "recode"}:
            entry[key] = {column: shown(column, values) for column, values in entry[key].items()}
        if "exclude" in entry:
            entry["exclude"] = [
                rule | {"equals": withheld(rule["equals"])} if "equals" in rule else rule for rule in entry["exclude"]
            ]
        return entry

    document = document_of(replace(study.spec, variants={}))
    for section in document.keys() & {"tasks", "tables"}:
        document[section] = {name: entry_without_ids(name, entry) for name, entry in document[section].items()}
    return document


def save_study(study: Study, folder: PathLike, *, overwrite: bool, others: Mapping[str, str]) -> None:
    """Write study.toml, its tables and model, and `others` by file name."""
    import tomli_w

    document, tables = self_contained(study)
    files = dict(others)
    for name, frame in tables.items():
        stem = re.sub(r"[^a-z0-9_-]+", "_", name.lower())[:60]
        file = f"{stem}_{len(files)}.csv" if f"{stem}.csv" in files else f"{stem}.csv"
        files[file] = csv_text(frame)
        entry = document["tasks" if name in study.tasks else "tables"][name]
        entry["file"] = file
        if "count" in frame:
            entry["columns"] = {"count": "count"}
        for column, cells in frame.items():
            if words := {cell: cell for cell in cells.unique() if cell and is_missing(cell)}:
                entry.setdefault("recode", {})[column] = words
    if study.source:
        document["model"], files["model.py"] = "model.py", study.source
    # The marker is a file of ours, so that a folder with the user's own study.toml is never taken for a result.
    marker = next(iter(others))
    check_output_folder(folder, overwrite=overwrite, marker=marker, inputs=study.inputs)
    with new_folder(folder, overwrite=overwrite, marker=marker) as staged:
        for file, text in (files | {"study.toml": tomli_w.dumps(document)}).items():
            (staged / file).write_text(text, encoding="utf-8")
