"""A study that needs no other file: its prepared tables, and a study file that reads them as they are."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from fitting.files import PathLike, csv_text, new_folder
from fitting.spec import TableSpec
from fitting.study.parse import document_of
from fitting.study.study import Study


def _plain[T: TableSpec](spec: T, **others: Any) -> T:
    return replace(spec, file=None, columns={}, recode={}, where={}, constants={}, skip_rows=0, **others)


def trial_frame(study: Study, task: str) -> pd.DataFrame:
    """Only the columns that the model reads, and those that say whose trial it is."""
    table = study.trials[task]
    optional = ["participant", *["trial"] * (study.tasks[task].response_name == "points")]
    columns = [*filter(table.has, optional), *study.structure.columns(study.tasks[task]), *filter(table.has, ["count"])]
    return pd.DataFrame({column: table.text(column).array for column in columns})


def _is_read_by_the_model(study: Study, table: str) -> bool:
    """A lookup that is only joined has given the trials what they need, and may hold private columns besides."""
    displays = study.structure.family.displays
    named = [spec.table for spec in study.spec.parameters.values()]
    named += [entry.get("table") for entry in study.spec.costs.values() if isinstance(entry, dict)]
    return bool(study.source) or table in named or (displays is not None and table == displays.table)


def self_contained(study: Study) -> tuple[dict[str, Any], dict[str, pd.DataFrame]]:
    kept = [name for name in study.spec.tables if _is_read_by_the_model(study, name)]
    spec = replace(
        study.spec,
        tasks={name: _plain(task, exclude=[], wide=None) for name, task in study.spec.tasks.items()},
        tables={name: _plain(study.spec.tables[name]) for name in kept},
        variants={},
    )
    tables = {name: study.structure.setup.tables[name].frame.reset_index(drop=True) for name in kept}
    return document_of(spec), tables | {name: trial_frame(study, name) for name in study.tasks}


def save_study(study: Study, folder: PathLike, *, overwrite: bool, others: Mapping[str, str]) -> None:
    """Write study.toml, its tables and model, and `others` by file name."""
    import tomli_w

    document, tables = self_contained(study)
    files = dict(others)
    for name, frame in tables.items():
        stem = re.sub(r"[^a-z0-9_-]+", "_", name.lower())[:60]
        file = f"{stem}_{len(files)}.csv" if f"{stem}.csv" in files else f"{stem}.csv"
        files[file] = csv_text(frame)
        document["tasks" if name in study.tasks else "tables"][name]["file"] = file
    if study.source:
        document["model"], files["model.py"] = "model.py", study.source
    # The marker is a file of ours, so that a folder with the user's own study.toml is never taken for a result.
    with new_folder(folder, overwrite=overwrite, marker=next(iter(others))) as staged:
        for file, text in (files | {"study.toml": tomli_w.dumps(document)}).items():
            (staged / file).write_text(text, encoding="utf-8")
