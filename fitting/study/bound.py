"""A model bound to prepared trials: the layout, the counts and the arrays that follow from the two."""

import hashlib
from collections.abc import Mapping
from dataclasses import replace

import jax
import numpy as np
import pandas as pd

from fitting.errors import InputError
from fitting.models.density import PHI_NODES, Data, Model
from fitting.spec import StudySpec
from fitting.study.classes import wired_shares
from fitting.study.encode import Counted, count_trials
from fitting.study.factors import find_levels, level_codes, with_own_participants
from fitting.study.layout import Layout
from fitting.study.parse import document_of
from fitting.study.people import is_participant, refuse_id_at_two_sites
from fitting.study.structure import Structure, Task
from fitting.tables import Table
from fitting.tables.labels import with_numbers


class BoundStudy:
    """It knows nothing of files or variants, which `Study` adds."""

    def __init__(self, spec: StudySpec, name: str, source: str | None, structure: Structure) -> None:
        self.spec, self.name, self.source, self.structure = spec, name, source, structure

    @property
    def tasks(self) -> dict[str, Task]:
        return self.structure.tasks

    @property
    def has_effects(self) -> bool:
        return any(variable.is_effect for variable in self.model.variables)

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

    def counts(self, task: str) -> pd.DataFrame:
        """A task's trials, counted.

        Args:
            task: Its name.

        Examples:
            >>> counts = study.counts("feedback")
        """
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
        frame = with_numbers(frame, frame.columns.intersection([*self.structure.axes, "judgment"]))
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

    def _layout(self, levels: Mapping[str, list[str]]) -> Layout:
        return Layout(self.structure, {name for task in self.tasks.values() for name in task.reach}, levels)

    def _bind(
        self, trials: dict[str, Table], levels: Mapping[str, list[str]] | None = None, like: BoundStudy | None = None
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
