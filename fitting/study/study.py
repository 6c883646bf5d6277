"""A study: its file, its tables, and the model and arrays that follow from them."""

import copy
import hashlib
import os
from collections.abc import Mapping, Sequence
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
from fitting.spec import StudySpec, TableSpec, without_reading
from fitting.study.classes import wired_shares
from fitting.study.describe import describe, rows_of
from fitting.study.encode import Counted, count_trials
from fitting.study.factors import find_levels, level_codes, with_own_participants
from fitting.study.layout import Layout
from fitting.study.lookups import read_lookup, with_lookups
from fitting.study.mistakes import refuse_idle_keys
from fitting.study.parse import document_of, merged, parse_study, read_toml
from fitting.study.people import is_participant, refuse_id_at_two_sites
from fitting.study.prepare import Origin, Prepared, needs_of, prepared_trials, recipe_of
from fitting.study.probe import needs_probe, probe
from fitting.study.structure import Structure, Task
from fitting.tables import Source, Table, header_key
from fitting.tables.reader import from_frame

_OF_A_FILE = ("file", "sheet", "encoding", "skip_rows", "wide", "exclude")


class Study:
    """A model bound to prepared trials, and checked when it is made.

    `tables` stands in for files, by the name of a task or lookup. What an `earlier` study has prepared in the same
    way is not read again. `design` has columns to keep, besides those that the study names.
    """

    def __init__(
        self,
        spec: StudySpec,
        *,
        name: str = "study",
        folder: PathLike = ".",
        tables: Mapping[str, Origin] | None = None,
        source: str | None = None,
        earlier: Study | None = None,
        design: Sequence[str] = (),
    ) -> None:
        self.spec, self.name, self.folder = spec, name, Path(folder)
        self._origins = self._given(tables or {})
        refuse_idle_keys(spec, name)
        setup = Setup(spec, name, {key: self._lookup(key, earlier) for key in spec.tables})
        self.source = source or model_source(setup, self.folder)
        self.structure = Structure(setup, build_family(setup, self.source))
        self._count({key: self._trials(task, earlier, design) for key, task in self.tasks.items()})
        for key, table in {**setup.tables, **self.trials}.items():
            if isinstance(self._origins.get(key), Prepared):
                self._origins[key] = Prepared(table)
        self.inputs: list[Path] = [*self._files(), *(earlier.inputs if earlier else [])]
        if self.tasks and needs_probe(self):
            probe(self)

    @classmethod
    def load(
        cls, path: PathLike, *, tables: Mapping[str, Source] | None = None, overrides: Mapping[str, Any] | None = None
    ) -> Study:
        """Read a study file. `overrides` change its keys, as a variant does."""
        path, name = Path(path), os.path.normpath(path)
        spec = parse_study(merged(read_toml(path), overrides or {}), name)
        study = cls(spec, name=name, folder=path.parent, tables=tables)
        study.inputs.append(path.absolute())
        return study

    @classmethod
    def from_dict(cls, document: Mapping[str, Any], folder: PathLike = ".") -> Study:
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

    def __copy__(self) -> Study:
        other = object.__new__(Study)
        vars(other).update(vars(self))
        return other

    def require_fittable(self) -> None:
        if not self.tasks:
            raise InputError(
                f"{self.name}: tasks: there is no task to fit. Add a [tasks.NAME] with `agent` and `file`."
            )
        if not self.layout.pooled_size:
            raise InputError(f"{self.name}: parameters: every parameter is fixed. Give one a prior, or use `predict`.")
        for name, task in self.tasks.items():
            if any(map(is_participant, task.factors)):
                refuse_id_at_two_sites(self.trials[name], task.spec)

    def variant(self, /, **overrides: Any) -> Study:
        """The study with some keys changed. It keeps these trials, whether real or simulated, unless given a `file`."""
        spec = self._changed(overrides)
        entries: dict[str, TableSpec] = {**spec.tables, **spec.tasks}
        renewed = {key for key, entry in _entries_in(overrides).items() if "file" in entry}
        origins = {key: origin for key, origin in self._origins.items() if key in entries and key not in renewed}
        source = self.source if spec.model == self.spec.model else None
        return Study(spec, name=self.name, folder=self.folder, tables=origins, source=source, earlier=self)

    def named_variant(self, name: str) -> Study:
        if name not in self.spec.variants:
            raise InputError(f"{self.name}: no variant {name!r}. {suggestion(name, self.spec.variants)}")
        overrides = copy.deepcopy(self.spec.variants[name])
        for key, entry in _entries_in(overrides).items():
            if isinstance(self._origins.get(key), Prepared):  # these keys speak of a file that has been replaced
                for each in _OF_A_FILE:
                    entry.pop(each, None)
        try:
            return self.variant(**overrides)
        except InputError as error:
            raise InputError(f"{error} (In variants.{name}.)") from None

    def keeping(self, column: str) -> Study:
        """The same study, with a column of its files that it does not name."""
        unread = {header_key(header) for table in self.trials.values() for header in table.unread}
        if header_key(column) not in unread:
            return self
        options: dict[str, Any] = {"tables": self._origins, "source": self.source, "earlier": self, "design": [column]}
        return Study(
            replace(self._changed({}), variants=self.spec.variants), name=self.name, folder=self.folder, **options
        )

    def with_trials(self, trials: Mapping[str, Table], *, same_levels: bool = False) -> Study:
        """The same model, on other prepared trials for some tasks."""
        other = copy.copy(self)
        other._origins = self._origins | {name: Prepared(table) for name, table in trials.items()}
        other._count(self.trials | dict(trials), self.layout.levels if same_levels else None, like=self)
        return other

    def with_parameters(self, parameters: Mapping[str, Any]) -> Study:
        """The same trials, with other entries in [parameters]."""
        other = copy.copy(self)
        changed = parse_study({"parameters": parameters}, self.name).parameters
        other.spec = replace(self.spec, parameters=self.spec.parameters | changed)
        setup = replace(self.structure.setup, spec=other.spec)
        other.structure = Structure(setup, build_family(setup, self.source))
        other._count(self.trials)
        return other

    def pooled(self) -> Study:
        """Without participant and item effects."""
        varying = {name: spec.pooled() for name, spec in self.spec.parameters.items() if spec.varies}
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

    def rows(self, task: str) -> pd.DataFrame:
        """For each of a task's files and sheets, the rows read, dropped for each reason, and fitted."""
        return rows_of(self.trials[task])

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

    def _given(self, tables: Mapping[str, Origin]) -> dict[str, Origin]:
        known = [*self.spec.tasks, *self.spec.tables]
        for key in tables.keys() - set(known):
            raise InputError(f"{self.name}: no task or table {key!r}. {suggestion(key, known)}")
        for key in self.spec.tasks.keys() & self.spec.tables.keys():
            raise InputError(f"{self.name}: {key!r} names both a task and a table.")
        return {
            key: from_frame(each, f"{self.name}: {self._key(key)}") if isinstance(each, pd.DataFrame) else each
            for key, each in tables.items()
        }

    def _key(self, name: str) -> str:
        return f"tasks.{name}" if name in self.spec.tasks else f"tables.{name}"

    def _origin(self, name: str) -> Origin:
        if name in self._origins:
            return self._origins[name]
        if not (file := {**self.spec.tables, **self.spec.tasks}[name].file):
            raise InputError(f"{self.name}: {self._key(name)}.file: this key is required.")
        return self.folder / file

    def _files(self) -> list[Path]:
        origins = [self._origin(name) for name in [*self.spec.tasks, *self.spec.tables]]
        paths = [Path(each) for each in origins if isinstance(each, str | os.PathLike)]
        return [path.absolute() for path in [*paths, *([self.folder / self.spec.model] if self.source else [])]]

    def _changed(self, overrides: Mapping[str, Any]) -> StudySpec:
        """Keys that have already shaped a prepared table must not shape it again."""

        def current[T: TableSpec](entries: dict[str, T]) -> dict[str, T]:
            prepared = {key for key, origin in self._origins.items() if isinstance(origin, Prepared)}
            return {key: without_reading(entry) if key in prepared else entry for key, entry in entries.items()}

        spec = replace(self.spec, tasks=current(self.spec.tasks), tables=current(self.spec.tables), variants={})
        return parse_study(merged(document_of(spec), overrides), self.name)

    def _lookup(self, name: str, earlier: Study | None) -> Table:
        spec, origin = self.spec.tables[name], self._origin(name)
        if earlier and earlier.spec.tables.get(name) == spec and earlier._origins.get(name) is self._origins.get(name):
            return earlier.structure.setup.tables[name]
        source = origin.table if isinstance(origin, Prepared) else origin
        return read_lookup(source, spec, self.spec, f"{self.name}: tables.{name}")

    def _trials(self, task: Task, earlier: Study | None, design: Sequence[str]) -> Table:
        structure, needs = self.structure, needs_of(self.structure, task, design)
        if (
            earlier
            and task.name in earlier.tasks
            and earlier._origins.get(task.name) is self._origins.get(task.name)
            and recipe_of(earlier.structure, earlier.tasks[task.name]) == recipe_of(structure, task)
            and all(map(earlier.trials[task.name].has, needs.columns))
            and not any(header_key(header) in (needs.only or ()) for header in earlier.trials[task.name].unread)
        ):
            table = earlier.trials[task.name]
        else:
            table = prepared_trials(self._origin(task.name), task, needs, structure.setup)
        columns = structure.columns(task)
        if "task" in map(str.lower, columns) and not table.has("task"):
            table = table.with_constant("task", task.name)
        return with_lookups(table, columns, structure.setup)

    def _layout(self, levels: Mapping[str, list[str]]) -> Layout:
        return Layout(self.structure, {name for task in self.tasks.values() for name in task.reach}, levels)

    def _count(
        self, trials: dict[str, Table], levels: Mapping[str, list[str]] | None = None, like: Study | None = None
    ) -> None:
        """What is unchanged from `like`, a study of the same model, is taken from it."""
        structure, self.trials = self.structure, trials
        trials = with_own_participants(structure, trials)
        levels = levels or find_levels(structure, trials)
        sizes = {name: len(labels) for name, labels in levels.items()}
        layout: Layout = like.layout if like and like.layout.levels == levels else self._layout(levels)
        self.layout: Layout = layout
        self.counted: dict[str, Counted] = {}
        codes: dict[str, dict[str, np.ndarray]] = {}
        for name, task in self.tasks.items():
            if like and layout is like.layout and self.trials[name] is like.trials[name] and not task.per:
                self.counted[name] = like.counted[name]
                continue
            codes[name] = {each: level_codes(structure, trials[name], each, levels[each]) for each in task.factors}
            counted = count_trials(structure, task, trials[name], sizes, codes[name])
            for at, factor in enumerate(task.factors):
                labels = np.array(levels[factor], object)[codes[name][factor][counted.cells.index]]
                column = ", ".join(structure.factors[factor].columns)
                if column not in counted.cells:
                    counted.cells.insert(min(at, counted.cells.shape[1]), column, labels)
            self.counted[name] = counted
        shares, share_data = wired_shares(structure, trials, sizes, codes) if structure.classes else (None, None)
        self.model = Model(tuple(layout.variables), tuple(each.model for each in self.counted.values()), shares)
        self.data = Data(layout.constants, layout.fills, tuple(each.data for each in self.counted.values()), share_data)
        if any("quadrature" in task.reach for task in self.tasks.values()):
            self.data = self.data.with_phi_nodes(PHI_NODES)


def _entries_in(overrides: Mapping[str, Any]) -> dict[str, Any]:
    """What overrides say of each task and lookup. Parsing refuses any that are malformed."""
    sections = [overrides[key] for key in ("tasks", "tables") if isinstance(overrides.get(key), Mapping)]
    return {name: entry for section in sections for name, entry in section.items() if isinstance(entry, Mapping)}
