"""A study: its file, its tables, and the model and arrays that follow from them."""

import copy
import hashlib
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd

from fitting.errors import InputError, suggestion
from fitting.files import PathLike
from fitting.models import Setup
from fitting.models.density import PHI_NODES, Data, Model
from fitting.models.registry import build_family, model_source
from fitting.spec import StudySpec, TableSpec, as_list
from fitting.study.describe import describe
from fitting.study.encode import Counted, count_trials
from fitting.study.factors import find_levels, level_codes, with_own_participants
from fitting.study.layout import Layout
from fitting.study.parse import document_of, merged, parse_study, read_toml
from fitting.study.prepare import Dropped, Filter, read_as_named, with_lookups
from fitting.study.probe import needs_probe, probe
from fitting.study.structure import Structure, Task
from fitting.tables import Source, Table


class Study:
    """Checked when it is made. `tables` stands in for files, by the name of a task or lookup."""

    def __init__(
        self,
        spec: StudySpec,
        *,
        name: str = "study",
        folder: PathLike = ".",
        tables: Mapping[str, Source] | None = None,
        source: str | None = None,
    ) -> None:
        self.spec, self.name, self.folder, self._given = spec, name, Path(folder), dict(tables or {})
        for key in self._given.keys() - {*spec.tasks, *spec.tables}:
            raise InputError(f"{name}: no task or table {key!r}. {suggestion(key, [*spec.tasks, *spec.tables])}")
        for key in spec.tasks.keys() & spec.tables.keys():
            raise InputError(f"{name}: {key!r} names both a task and a table.")
        lookups = {}
        for key, lookup in spec.tables.items():
            kept = Filter(self._read(f"tables.{key}", lookup, [*as_list(lookup.on), *lookup.where]))
            kept.where(lookup)
            lookups[key] = kept.table
        setup = Setup(spec, name, lookups)
        self.source = source or model_source(setup, self.folder)
        self.structure = Structure(setup, build_family(setup, self.source))
        self.dropped: dict[str, list[Dropped]] = {}
        self._count({key: self._trials(task) for key, task in self.tasks.items()})
        if self.tasks and needs_probe(self):
            probe(self)

    @classmethod
    def load(
        cls, path: PathLike, *, tables: Mapping[str, Source] | None = None, overrides: Mapping[str, Any] | None = None
    ) -> "Study":
        """Read a study file. `overrides` change its keys, as a variant does."""
        path, name = Path(path), os.path.normpath(path)
        return cls(
            parse_study(merged(read_toml(path), overrides or {}), name), name=name, folder=path.parent, tables=tables
        )

    @classmethod
    def from_dict(cls, document: Mapping[str, Any], folder: PathLike = ".") -> "Study":
        """From the keys of a study file. A `file` may be a DataFrame."""
        document, tables = dict(document), {}
        for section in ("tasks", "tables"):
            if isinstance(document.get(section), Mapping):
                document[section] = entries = dict(document[section])
                for key, entry in entries.items():
                    if isinstance(entry, Mapping) and isinstance(entry.get("file"), pd.DataFrame | os.PathLike):
                        entries[key] = dict(entry)
                        tables[key] = entries[key].pop("file")
        return cls(parse_study(document, "study"), folder=folder, tables=tables)

    @property
    def tasks(self) -> dict[str, Task]:
        return self.structure.tasks

    @property
    def has_effects(self) -> bool:
        return any(variable.is_effect for variable in self.model.variables)

    def __str__(self) -> str:
        return describe(self)

    __repr__ = __str__

    def __getstate__(self) -> Any:
        """Without the model, since one's own may not pickle. It is built again from its source."""
        kept = {
            name: each
            for name, each in vars(self).items()
            if name not in ("structure", "layout", "counted", "model", "data")
        }
        return kept, self.structure.setup, self.layout.levels

    def __setstate__(self, state: Any) -> None:
        kept, setup, levels = state
        vars(self).update(kept)
        self.structure = Structure(setup, build_family(setup, self.source))
        self._count(self.trials, levels)

    def __copy__(self) -> "Study":
        other = object.__new__(Study)
        vars(other).update(vars(self))
        return other

    def require_something_to_fit(self) -> None:
        if not self.tasks:
            raise InputError(
                f"{self.name}: tasks: there is no task to fit. Add a [tasks.NAME] with `agent` and `file`."
            )
        if not self.layout.pooled_size:
            raise InputError(f"{self.name}: parameters: every parameter is fixed. Give one a prior, or use `predict`.")

    def variant(self, /, **overrides: Any) -> "Study":
        """The study with some keys changed."""
        spec = parse_study(merged(document_of(replace(self.spec, variants={})), overrides), self.name)
        source = self.source if spec.model == self.spec.model else None
        return Study(spec, name=self.name, folder=self.folder, tables=self._given, source=source)

    def named_variant(self, name: str) -> "Study":
        if name not in self.spec.variants:
            raise InputError(f"{self.name}: no variant {name!r}. {suggestion(name, self.spec.variants)}")
        try:
            return self.variant(**self.spec.variants[name])
        except InputError as error:
            raise InputError(f"{error} (In variants.{name}.)") from None

    def with_trials(self, trials: Mapping[str, Table], *, same_levels: bool = False) -> "Study":
        """The same model, on other prepared trials for some tasks."""
        other = copy.copy(self)
        other._count(self.trials | dict(trials), self.layout.levels if same_levels else None, like=self)
        return other

    def with_parameters(self, parameters: Mapping[str, Any]) -> "Study":
        """The same trials, with other entries in [parameters]."""
        other = copy.copy(self)
        changed = parse_study({"parameters": parameters}, self.name).parameters
        other.spec = replace(self.spec, parameters=self.spec.parameters | changed)
        setup = replace(self.structure.setup, spec=other.spec)
        other.structure = Structure(setup, build_family(setup, self.source))
        other._count(self.trials)
        return other

    def pooled(self) -> "Study":
        """Without participant and item effects."""
        varying = {name: replace(spec, varies=[]) for name, spec in self.spec.parameters.items() if spec.varies}
        return self.with_parameters(document_of(varying))

    def counts(self, task: str) -> pd.DataFrame:
        """A task's trials, counted."""
        counted, table = self.counted[task], self.trials[task]
        frame = counted.cells.iloc[counted.cell].reset_index(drop=True)
        if self.tasks[task].response_name == "choice":
            frame[self.tasks[task].agent.asks] = counted.options[counted.cell, counted.responses[:, 0].astype(int)]
        elif self.tasks[task].response_name == "yes_no":
            frame["judgment"] = counted.responses[:, 0].astype(int)
        elif self.tasks[task].response_name == "points":
            frame["points"] = list(map(tuple, counted.responses.astype(int).tolist()))
        else:
            frame["judgment"] = table.text("judgment").to_numpy()[counted.first_row]
        return frame.assign(count=counted.counts)[counted.counts > 0].reset_index(drop=True)

    def fingerprint(self) -> str:
        """Changes with anything that could change the posterior."""
        digest = hashlib.sha256(
            repr((document_of(replace(self.spec, variants={})), self.source, self.layout.levels)).encode()
        )
        for leaf in jax.tree.leaves(self.data):
            digest.update(np.ascontiguousarray(leaf).tobytes())
        for counted in self.counted.values():
            digest.update(counted.responses.tobytes())
        return digest.hexdigest()

    def _read(self, key: str, spec: TableSpec, columns: list[str], response: str = "") -> Table:
        source = self._given.get(key.partition(".")[2], self.folder / spec.file if spec.file else None)
        if source is None:
            raise InputError(f"{self.name}: {key}.file: this key is required.")
        if spec.skip_rows < 0:
            raise InputError(f"{self.name}: {key}.skip_rows: should not be negative.")
        return read_as_named(source, spec, columns, f"{self.name}: {key}", response)

    def _trials(self, task: Task) -> Table:
        setup, columns = self.structure.setup, self.structure.columns(task)
        tested = [*task.spec.where, *(rule.column for rule in task.spec.exclude if rule.column)]
        elsewhere = {column for column in columns + tested if any(each.has(column) for each in setup.tables.values())}
        own = [column for column in columns + tested if column not in {*elsewhere, "task"} - {task.response_column}]
        table = self._read(f"tasks.{task.name}", task.spec, own, task.response_column)
        if "task" in columns and not table.has("task"):
            table = table.with_constant("task", task.name)
        kept = Filter(with_lookups(table, tested, setup))
        kept.where(task.spec)
        kept.exclude(task.spec, f"{self.name}: tasks.{task.name}.exclude")
        labels = self.structure.axes.get(task.response_column, task.spec.scale or [])
        if (unanswered := kept.table.missing(task.response_column, labels)).any():
            kept.drop(unanswered, "no response")
        self.dropped[task.name] = kept.dropped
        return with_lookups(kept.table, columns, setup)

    def _layout(self, levels: Mapping[str, list[str]]) -> Layout:
        return Layout(self.structure, {name for task in self.tasks.values() for name in task.reach}, levels)

    def _count(
        self, trials: dict[str, Table], levels: Mapping[str, list[str]] | None = None, like: "Study | None" = None
    ) -> None:
        """What is unchanged from `like`, a study of the same model, is taken from it."""
        structure, self.trials = self.structure, trials
        trials = with_own_participants(structure, trials)
        levels = levels or find_levels(structure, trials)
        sizes = {name: len(labels) for name, labels in levels.items()}
        layout: Layout = like.layout if like and like.layout.levels == levels else self._layout(levels)
        self.layout: Layout = layout
        self.counted: dict[str, Counted] = {}
        for name, task in self.tasks.items():
            if like and layout is like.layout and self.trials[name] is like.trials[name]:
                self.counted[name] = like.counted[name]
                continue
            codes = {factor: level_codes(structure, trials[name], factor, levels[factor]) for factor in task.factors}
            counted = count_trials(structure, task, trials[name], sizes, codes)
            for at, factor in enumerate(task.factors):
                labels = np.array(levels[factor], object)[codes[factor][counted.cells.index]]
                column = ", ".join(structure.factors[factor].columns)
                if column not in counted.cells:
                    counted.cells.insert(min(at, counted.cells.shape[1]), column, labels)
            self.counted[name] = counted
        self.model = Model(tuple(layout.variables), tuple(each.model for each in self.counted.values()))
        self.data = Data(layout.constants, layout.fills, tuple(each.data for each in self.counted.values()))
        if any("quadrature" in task.reach for task in self.tasks.values()):
            self.data = self.data.with_phi_nodes(PHI_NODES)
