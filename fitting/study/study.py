"""A study: its file and its tables, read once, and its variants."""

import copy
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from fitting.errors import InputError, suggestion
from fitting.files import PathLike
from fitting.models import Setup
from fitting.models.registry import build_family, model_source
from fitting.spec import StudySpec, TableSpec, without_reading
from fitting.study.bound import BoundStudy
from fitting.study.describe import describe, rows_of
from fitting.study.design import design_words
from fitting.study.lookups import read_lookup, with_lookups
from fitting.study.mistakes import refuse_idle_keys
from fitting.study.parse import document_of, merged, parse_study, read_toml
from fitting.study.prepare import Origin, Prepared, needs_of, prepared_trials, recipe_of
from fitting.study.probe import needs_probe, probe
from fitting.study.quantities import quantities
from fitting.study.structure import Structure, Task
from fitting.tables import Source, Table, header_key
from fitting.tables.reader import from_frame

_OF_A_FILE = ("file", "sheet", "encoding", "skip_rows", "wide", "exclude")


class Study(BoundStudy):
    """A model bound to its trials, and checked when it is made. Printing it shows the model, priors and counts.

    Attributes:
        spec: The keys of its study file.
        name: Its file's name, for messages.

    Examples:
        >>> study = fitting.Study.load("feedback/study.toml")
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
        """`tables` stands in for files, by the name of a task or lookup. What an `earlier` study has prepared in the
        same way is not read again. `design` has columns to keep, besides those that the study names.
        """
        self.spec, self.name, self.folder = spec, name, Path(folder)
        self._origins = self._given(tables or {})
        refuse_idle_keys(spec, name)
        setup = Setup(spec, name, {key: self._lookup(key, earlier) for key in spec.tables})
        source = source or model_source(setup, self.folder)
        super().__init__(spec, name, source, Structure(setup, build_family(setup, source)))
        self._bind({key: self._trials(task, earlier, design) for key, task in self.tasks.items()})
        for key, table in {**setup.tables, **self.trials}.items():
            if isinstance(self._origins.get(key), Prepared):
                self._origins[key] = Prepared(table)
        self.inputs: list[Path] = [*self._files(), *(earlier.inputs if earlier else [])]
        self.design: set[str] = {*map(header_key, design), *design_words(spec), *(earlier.design if earlier else ())}
        inherited = earlier.spec.derived.items() if earlier else ()
        quantities(self, [name for name, text in spec.derived.items() if self.tasks and (name, text) not in inherited])
        if self.tasks and needs_probe(self):
            probe(self)

    @classmethod
    def load(
        cls, path: PathLike, *, tables: Mapping[str, Source] | None = None, overrides: Mapping[str, Any] | None = None
    ) -> Study:
        """Read a study file, and its tables.

        Args:
            path: A TOML file.
            tables: DataFrames or other files, by the name of the task or lookup that they are for.
            overrides: Keys to change, as a variant does.

        Examples:
            >>> wider = {"parameters": {"alpha": "LogNormal(1, 2)"}}
            >>> other = fitting.Study.load("feedback/study.toml", overrides=wider)
        """
        path, name = Path(path), os.path.normpath(path)
        spec = parse_study(merged(read_toml(path), overrides or {}), name)
        study = cls(spec, name=name, folder=path.parent, tables=tables)
        study.inputs.append(path.absolute())
        return study

    @classmethod
    def from_dict(cls, document: Mapping[str, Any], folder: PathLike = ".") -> Study:
        """A study from the keys of a study file.

        Args:
            document: Those keys. A `file` may be a DataFrame.
            folder: Where files are looked for.

        Examples:
            >>> game = fitting.Study.from_dict({"model": "vanilla", "states": ["a", "b"], "utterances": ["x", "y"]})
        """
        document, tables = dict(document), {}
        for section in ("tasks", "tables"):
            if isinstance(document.get(section), Mapping):
                document[section] = entries = dict(document[section])
                for key, entry in entries.items():
                    if isinstance(entry, Mapping) and isinstance(entry.get("file"), pd.DataFrame | os.PathLike):
                        entries[key] = dict(entry)
                        tables[key] = entries[key].pop("file")
        return cls(parse_study(document, "study"), folder=folder, tables=tables)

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
        self._bind(self.trials, levels)

    def __copy__(self) -> Study:
        other = object.__new__(Study)
        vars(other).update(vars(self))
        return other

    def variant(self, /, **overrides: Any) -> Study:
        """The study with some keys changed. It keeps these trials, whether real or simulated, unless given a `file`.

        Args:
            **overrides: Keys of a study file.

        Examples:
            >>> blunt = study.variant(parameters={"phi": 1})
        """
        spec = self._changed(overrides)
        entries: dict[str, TableSpec] = {**spec.tables, **spec.tasks}
        renewed = {key for key, entry in _entries_in(overrides).items() if "file" in entry}
        origins = {key: origin for key, origin in self._origins.items() if key in entries and key not in renewed}
        source = self.source if spec.model == self.spec.model else None
        return Study(spec, name=self.name, folder=self.folder, tables=origins, source=source, earlier=self)

    def named_variant(self, name: str) -> Study:
        """One of the study's [variants].

        Args:
            name: Its key.

        Examples:
            >>> rival = study.named_variant("one_phi")
        """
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
        other._bind(self.trials | dict(trials), self.layout.levels if same_levels else None, like=self)
        return other

    def with_parameters(self, parameters: Mapping[str, Any]) -> Study:
        """The same trials, with other entries in [parameters]."""
        other = copy.copy(self)
        changed = parse_study({"parameters": parameters}, self.name).parameters
        other.spec = replace(self.spec, parameters=self.spec.parameters | changed)
        setup = replace(self.structure.setup, spec=other.spec)
        other.structure = Structure(setup, build_family(setup, self.source))
        other._bind(self.trials)
        return other

    def pooled(self) -> Study:
        """Without participant and item effects."""
        varying = {name: spec.pooled() for name, spec in self.spec.parameters.items() if spec.varies}
        return self.with_parameters(document_of(varying))

    def rows(self, task: str) -> pd.DataFrame:
        """For each of a task's files and sheets, the rows read, dropped for each reason, and fitted.

        Args:
            task: Its name.

        Examples:
            >>> account = study.rows("feedback")
        """
        return rows_of(self.trials[task])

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


def _entries_in(overrides: Mapping[str, Any]) -> dict[str, Any]:
    """What overrides say of each task and lookup. Parsing refuses any that are malformed."""
    sections = [overrides[key] for key in ("tasks", "tables") if isinstance(overrides.get(key), Mapping)]
    return {name: entry for section in sections for name, entry in section.items() if isinstance(entry, Mapping)}
