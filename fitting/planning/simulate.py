"""Synthetic data in a study's design."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fitting.analysis.draws import Values, completed, distributions_at, given_values, stored_values
from fitting.cache import use_compilation_cache
from fitting.errors import InputError
from fitting.files import PathLike, csv_text
from fitting.planning.calibration import calibrated_draws
from fitting.planning.design import as_table, design_of, personal_variables, refuse_past_limit
from fitting.results import StoredFit
from fitting.results.variables import element_index
from fitting.spec import parameter_name
from fitting.study import Study
from fitting.study.encode import slider_ends
from fitting.study.export import save_study, trial_frame
from fitting.study.rules import trial_counts
from fitting.tables import Table
from fitting.tables.labels import with_numbers


class Simulation(NamedTuple):
    study: Study
    values: Values  # the truth, as a single draw

    @property
    def truth(self) -> pd.DataFrame:
        """Tidy, in the order of a summary's population rows."""
        variables = [variable for variable in self.study.model.variables if not variable.is_effect]
        index = element_index(self.study.layout, {each.name: self.study.layout.dims[each.name] for each in variables})
        return index.assign(
            truth=np.concatenate([each.view.shown(self.values[each.name]).ravel() for each in variables])
        )

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        frames = {name: trial_frame(self.study, name) for name in self.study.tasks}
        return {name: with_numbers(frame, frame.columns) for name, frame in frames.items()}

    def save(self, folder: PathLike, *, overwrite: bool = False) -> None:
        """The tables, a study.toml that reads them, and truth.csv."""
        save_study(self.study, folder, overwrite=overwrite, others={"truth.csv": csv_text(self.truth)})


def simulate(
    study: Study,
    values: Mapping[str, Any] | None = None,
    *,
    posterior: StoredFit | None = None,
    size: int | None = None,
    seed: int | list[int] = 0,
    calibrated: bool = True,
) -> Simulation:
    """One synthetic data set in the study's design.

    Args:
        study: The study.
        values: True values, by parameter. The rest are drawn.
        posterior: A fit to draw the other values from, in place of the prior.
        size: Each main task's participants or, if it has no such column, trials a cell.
        seed: For the random numbers.
        calibrated: Whether the prior is given the calibration tasks.

    Returns:
        Its `study`, `tables` and `truth`. `save(folder)` writes them.

    Examples:
        >>> simulation = fitting.simulate(study, {"alpha": 3}, size=40)
    """
    return Simulator.of(study, values, posterior, size, seed, calibrated=calibrated).data_set(seed)


class Simulator(NamedTuple):
    """Data sets of one design."""

    design: Study
    labelled: Study  # whose levels `values` and `posterior` name
    values: Mapping[str, Any]
    posterior: StoredFit | None
    measured: Values  # draws of what the calibration tasks measure
    personal: set[str]  # variables that are drawn from the prior, whatever is known of the real people

    @classmethod
    def of(
        cls,
        study: Study,
        values: Mapping[str, Any] | None,
        posterior: StoredFit | None,
        size: int | None,
        seed: Any,
        *,
        calibrated: bool,
    ) -> Simulator:
        use_compilation_cache()
        design = design_of(study, size, np.random.default_rng(seed).spawn(1)[0])
        given = [*map(parameter_name, values or {}), *(posterior.tree["posterior"].data_vars if posterior else [])]
        personal = personal_variables(study)
        measured = calibrated_draws(study, design, {*given, *personal}, seed) if calibrated else {}
        own, new = ([each.shape for each in one.model.variables if not each.is_effect] for one in (study, design))
        return cls(design, study if own == new else design, values or {}, posterior, measured, personal)

    def data_set(self, seed: int | list[int]) -> Simulation:
        design, rng = self.design, np.random.default_rng(seed)
        truth: Values = {}
        if self.measured:
            draw = rng.integers(len(next(iter(self.measured.values()))), size=1)
            truth = {name: each[draw] for name, each in self.measured.items()}
        if self.posterior is not None:
            group = self.posterior.tree.children["posterior"]
            draw = rng.integers(group.sizes["chain"] * group.sizes["draw"], size=1)
            truth |= stored_values(group, self.labelled.layout, draw, without=self.personal)
        truth = completed(design, truth | given_values(self.labelled, self.values, 1), 1, rng)
        trials = {
            name: _responded(design, name, each[0], rng) for name, each in distributions_at(design, truth, rng).items()
        }
        return Simulation(design.with_trials(trials, same_levels=True), truth)


def _responded(study: Study, name: str, distribution: np.ndarray, rng: np.random.Generator) -> Table:
    task, counted, table = study.tasks[name], study.counted[name], study.trials[name]
    counts = trial_counts(table) * (counted.trial == np.arange(len(table)))
    refuse_past_limit(counts.sum())
    rows = np.repeat(np.arange(len(table)), np.diff(np.round(np.cumsum(counts)), prepend=0).astype(int))
    cell, totals = counted.cell[counted.observation[rows]], counted.responses[counted.observation[rows]].sum(1)
    if np.isneginf(distribution[np.unique(cell)]).all(-1).any():
        raise InputError(f"{table.name}: the model allows no response at all to some trials. Add a `lapse`.")
    responses = counted.model.response.simulate(distribution[cell], rng, totals)
    frame, chosen = table.without_column("count").frame.iloc[rows], responses[:, 0].astype(int)
    match task.response_name:
        case "choice":
            frame[task.agent.asks] = counted.options[cell, chosen]
        case "yes_no":
            frame["judgment"] = chosen
        case "rating":
            frame["judgment"] = np.array(study.structure.rating_scale(task.spec, name), object)[chosen]
        case "slider":
            low, high = slider_ends(study.structure, task)
            frame["judgment"] = (low + (high - low) * responses[:, 0]).clip(low, high)
        case "points":
            trial, option = np.nonzero(counted.options[cell] != "")
            shared = {
                "trial": trial + 1,
                task.agent.asks: counted.options[cell[trial], option],
                "judgment": responses[trial, option].astype(int),
            }
            return as_table(study, name, frame.iloc[trial].assign(**shared))
    if table.has("count"):
        frame = frame.groupby(list(frame.columns), observed=True).size().reset_index(name="count")
    return as_table(study, name, frame)
