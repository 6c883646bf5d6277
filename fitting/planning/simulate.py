"""Synthetic data in a study's design."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fitting.analysis.draws import Values, completed, distributions_at, given_values, stored_values
from fitting.cache import use_compilation_cache
from fitting.errors import InputError
from fitting.files import PathLike, csv_text
from fitting.results import Fit
from fitting.results.variables import element_index
from fitting.study import Study
from fitting.study.encode import slider_ends
from fitting.study.export import save_study, trial_frame
from fitting.study.prepare import trial_counts
from fitting.tables import Table, read_table
from fitting.tables.reader import MAX_ROWS


class Simulation(NamedTuple):
    study: Study
    values: Values  # the truth, as a single draw

    @property
    def truth(self) -> pd.DataFrame:
        """Tidy, in the order of a summary's population rows."""
        names = [variable.name for variable in self.study.model.variables if not variable.is_effect]
        index = element_index(self.study.layout, {name: self.study.layout.dims[name] for name in names})
        return index.assign(truth=np.concatenate([self.values[name].ravel() for name in names]))

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        return {name: trial_frame(self.study, name) for name in self.study.tasks}

    def save(self, folder: PathLike, *, overwrite: bool = False) -> None:
        """The tables, a study.toml that reads them, and truth.csv."""
        save_study(self.study, folder, overwrite=overwrite, others={"truth.csv": csv_text(self.truth)})


def simulate(
    study: Study,
    values: Mapping[str, Any] | None = None,
    *,
    posterior: Fit | None = None,
    size: int | None = None,
    seed: int | list[int] = 0,
) -> Simulation:
    """One data set. Parameters come from `values`, else from one draw of `posterior`, else from the prior.

    `size` is each main task's number of participants or, if it has no such column, of trials a cell.
    """
    if not study.tasks:
        raise InputError(f"{study.name}: tasks: there is no task to simulate.")
    use_compilation_cache()
    study, rng = resized(study, size), np.random.default_rng(seed)
    truth: Values = {}
    if posterior is not None:
        group = posterior.tree.children["posterior"]
        truth = stored_values(group, study.layout, rng.integers(group.sizes["chain"] * group.sizes["draw"], size=1))
    truth = completed(study, truth | given_values(study, values or {}, 1), 1, rng)
    trials = {name: _responded(study, name, each[0], rng) for name, each in distributions_at(study, truth).items()}
    return Simulation(study.with_trials(trials, same_levels=True), truth)


def _as_table(study: Study, task: str, frame: pd.DataFrame) -> Table:
    return read_table(frame, [], name=f"{study.name}: simulated {task}")


def _refuse_past_limit(trials: float) -> None:
    if trials > MAX_ROWS:
        raise InputError(f"that would simulate {trials:,.0f} trials; the limit is {MAX_ROWS:,}.")


def resized(study: Study, size: int | None) -> Study:
    """The design at another sample size. Its responses are placeholders."""
    if size is None:
        return study
    if size < 1:
        raise InputError(f"size is {size}, and should be at least 1.")
    tables = {}
    for name in (name for name, task in study.tasks.items() if not task.is_calibration):
        table, frame, counted = study.trials[name], trial_frame(study, name), study.counted[name]
        if table.has("participant"):  # new people take the real ones' trials in turn
            theirs = table.groups(["participant"])
            _refuse_past_limit(len(frame) / len(theirs) * size)
            rows = [theirs[new % len(theirs)] for new in range(size)]
            frame = frame.iloc[np.concatenate(rows)].assign(
                participant=np.repeat(np.arange(size) + 1, list(map(len, rows)))
            )
        else:
            _refuse_past_limit(size * len(counted.cells))
            frame = frame[np.isin(counted.trial, counted.trial[counted.cells.index])].assign(count=size)
        tables[name] = _as_table(study, name, frame)
    return study.with_trials(tables)


def _responded(study: Study, name: str, distribution: np.ndarray, rng: np.random.Generator) -> Table:
    task, counted, table = study.tasks[name], study.counted[name], study.trials[name]
    counts = trial_counts(table) * (counted.trial == np.arange(len(table)))
    _refuse_past_limit(counts.sum())
    rows = np.repeat(np.arange(len(table)), np.diff(np.round(np.cumsum(counts)), prepend=0).astype(int))
    cell, totals = counted.cell[counted.observation[rows]], counted.responses[counted.observation[rows]].sum(1)
    if np.isneginf(distribution[np.unique(cell)]).all(-1).any():
        raise InputError(f"{table.name}: the model allows no response at all to some trials. Add a `lapse`.")
    responses = counted.model.response.simulate(distribution[cell], rng, totals)
    frame, chosen = (
        trial_frame(study, name).drop(columns="count", errors="ignore").iloc[rows],
        responses[:, 0].astype(int),
    )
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
            return _as_table(study, name, frame.iloc[trial].assign(**shared))
    if table.has("count"):
        frame = frame.groupby(list(frame.columns), observed=True).size().reset_index(name="count")
    return _as_table(study, name, frame)
