"""What a batch is made of: a fit for each value of a column, for each variant, or for each entry of a manifest."""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fitting.errors import InputError, suggestion
from fitting.files import PathLike
from fitting.study import Study
from fitting.study.lookups import with_lookups
from fitting.study.parse import read_toml
from fitting.study.people import is_participant
from fitting.tables import Table
from fitting.tables.labels import natural_order

type BatchSource = Study | PathLike | Mapping[str, Study]
type Jobs = dict[str, Callable[[], Study]]  # built when needed, so that memory does not grow with the batch

BASE = "base"
MAX_FITS = 100_000
_WINDOWS_DEVICES = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)", re.IGNORECASE)


def find_jobs(source: BatchSource, each: str | None = None) -> Jobs:
    if isinstance(source, Mapping):
        jobs: Jobs = {str(name): partial(lambda study: study, study) for name, study in source.items()}
    elif not isinstance(source, Study) and "fits" in (manifest := read_toml(Path(source))):
        jobs = _from_manifest(manifest, Path(source))
    else:
        study = source if isinstance(source, Study) else Study.load(source)
        if each is None and not study.spec.variants:
            raise InputError(f"{study.name}: say what differs between the fits: a column with --each, or [variants].")
        jobs = _for_each(study, each) if each else _variants(study)
        each = None
    if each is not None:
        jobs = {
            f"{name}, {level}": job for name, make in jobs.items() for level, job in _for_each(make(), each).items()
        }
    if not 0 < len(jobs) <= MAX_FITS:
        raise InputError(f"the batch has {len(jobs):,} fits, and may have from 1 to {MAX_FITS:,}.")
    return jobs


def _variants(study: Study) -> Jobs:
    if BASE in study.spec.variants:
        raise InputError(f"{study.name}: variants.{BASE}: this name is taken by the study itself.")
    return {BASE: lambda: study} | {name: partial(study.named_variant, name) for name in study.spec.variants}


def _from_manifest(manifest: dict[str, Any], path: Path) -> Jobs:
    name = os.path.normpath(path)
    for key in manifest.keys() - {"fits"}:
        raise InputError(f"{name}: {key}: unknown key. A manifest holds only [fits.NAME] tables.")
    if not isinstance(manifest["fits"], dict):
        raise InputError(f"{name}: fits: should be [fits.NAME] tables.")
    jobs: Jobs = {}
    for fit, entry in manifest["fits"].items():
        if not isinstance(entry, dict) or not isinstance(entry.get("study"), str):
            raise InputError(f'{name}: fits.{fit}: needs study = "FILE".')
        overrides = {key: value for key, value in entry.items() if key != "study"}
        jobs[fit] = partial(
            lambda file, keys: Study.load(file, overrides=keys), path.parent / entry["study"], overrides
        )
    return jobs


def _for_each(study: Study, column: str) -> Jobs:
    """Values keep their own spelling. A task is shared if it lacks the column, or calibrates on other people."""
    study = study.keeping(column)
    tables = {name: with_lookups(table, [column], study.structure.setup) for name, table in study.trials.items()}
    rows: dict[str, dict[str, np.ndarray]] = {}
    for name, table in tables.items():
        if table.has(column):
            rows[name] = dict(zip(table.levels(column), table.groups([column]), strict=True))
    if not rows:
        columns = dict.fromkeys(each for table in tables.values() for each in [*table.headers, *table.unread])
        raise InputError(f"{study.name}: no task has a column {column!r}. {suggestion(column, columns)}")

    main = {level for name in rows if not study.tasks[name].is_calibration for level in rows[name]}
    other_people = is_participant(column) and not study.spec.shared_participants
    for name in [name for name in rows if main and study.tasks[name].is_calibration]:
        if other_people or main.isdisjoint(rows[name]):
            del rows[name]

    def subset(level: str) -> Study:
        kept: dict[str, Table] = {}
        for name, by_level in rows.items():
            if level not in by_level:
                raise InputError(
                    f"{tables[name].name}: no row has {column} {level!r}. To share a task, rename its column."
                )
            kept[name] = tables[name].keeping(by_level[level], f"another {column}")
        return study.with_trials(kept)

    levels = sorted({level for by_level in rows.values() for level in by_level}, key=natural_order)
    return {level: partial(subset, level) for level in levels}


def folder_names(names: Iterable[str]) -> dict[str, str]:
    """A name is its own folder if that is safe on any system; otherwise it is cleaned and given a hash."""
    names = list(names)
    folded = Counter(name.casefold() for name in names)
    folders = {}
    for name in names:
        safe = re.sub(r"[^A-Za-z0-9_-]+", "_", name).strip("_-")[:60]
        plain = safe == name and safe and folded[name.casefold()] == 1 and not _WINDOWS_DEVICES.fullmatch(name)
        folders[name] = name if plain else f"{safe or 'fit'}+{hashlib.sha256(name.encode()).hexdigest()[:10]}"
    return folders
