"""One task of a stored fit: its counts beside the model's predictions."""

import copy
import json
from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr
from scipy.sparse import csr_array
from scipy.special import softmax

from fitting.models.responses import RESPONSES, Categorical
from fitting.results.frames import decode_frame

_NUMBERS_OF_FINER_CELLS, _LEAST_SAMPLES = 20_000_000, 200


class StoredTask:
    def __init__(self, stored: xr.DataTree) -> None:
        about = json.loads(stored.attrs["task"])
        self.name: str = about["name"]
        self.is_calibration: bool = about["calibration"]
        self.option: str | None = about["option"]
        self.response = RESPONSES[about["response"]](about["size"])
        self.cells = decode_frame(stored["cells"])
        self.options = decode_frame(stored["options"]).to_numpy()
        self.individual: list[str] = about["individual"]
        self.conditions = [column for column in self.cells if column not in self.individual]
        self.cell, self.responses, self.counts = (stored[name].to_numpy() for name in ("cell", "response", "count"))
        self.log_likelihood = stored["trial_log_likelihood"].to_numpy()  # [chain, draw, observation]
        self.distribution = stored["distribution"].to_numpy()  # [sample, cell, term]

    @property
    def cell_trials(self) -> np.ndarray:
        return np.bincount(self.cell, self.counts, len(self.cells))

    def subdivided(self, columns: pd.DataFrame, observation: np.ndarray, counts: np.ndarray) -> StoredTask:
        """With a cell for each combination of its own and `columns`. The arguments have an entry for each row."""
        cell = _numbered(columns.assign(**{"": self.cell[observation]}), ["", *columns], sort=True)
        first = np.unique(cell, return_index=True)[1]
        parent = self.cell[observation[first]]
        (finer_cell, kept), place = np.unique([cell, observation], axis=1, return_inverse=True)
        samples = max(_LEAST_SAMPLES, _NUMBERS_OF_FINER_CELLS // (len(first) * self.distribution.shape[-1]))

        finer = copy.copy(self)
        parts = self.cells.iloc[parent], columns.iloc[first]
        finer.cells = pd.concat([part.reset_index(drop=True) for part in parts], axis=1)
        finer.options = self.options[parent]
        finer.cell, finer.responses, finer.counts = finer_cell, self.responses[kept], np.bincount(place, counts)
        finer.distribution = self.distribution[:: max(1, len(self.distribution) // samples), parent]
        del finer.log_likelihood
        return finer

    def long(self) -> pd.DataFrame:
        """A row for each cell and option, in the order of a flattened [cell, option] array."""
        rows = self.cells.loc[self.cells.index.repeat(self.options.shape[1])].reset_index(drop=True)
        return rows.assign(**{self.option: self.options.ravel()}) if self.option else rows

    def totals(self, responses: np.ndarray, cell: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """The plotted measure, summed over trials, as a flattened [cell, option]."""
        observed = self.response.observed(responses) * counts[:, None]
        return np.stack([np.bincount(cell, column, len(self.cells)) for column in observed.T], 1).ravel()

    def expected_totals(self, distribution: np.ndarray) -> np.ndarray:
        expected = self.response.expected(distribution.astype(float)) * self.cell_trials[:, None]
        return expected.reshape(len(distribution), -1)

    def replicated_totals(self, distribution: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """`totals` of a new data set of the same design, from one draw's distribution."""
        if isinstance(self.response, Categorical):  # as counts, so that time does not grow with the trials
            trials, chances = np.ceil(self.cell_trials).astype(int), softmax(distribution.astype(float).clip(-1e3), -1)
            counts = rng.multinomial(trials, chances) * (self.cell_trials / np.maximum(trials, 1))[:, None]
            return (counts @ self.response.observed(np.arange(self.response.size)[:, None])).ravel()
        trials = np.ceil(self.counts).astype(int)
        each = np.repeat(np.arange(len(trials)), trials)
        responses = self.response.simulate(distribution[self.cell[each]], rng, self.responses.sum(1)[each])
        return self.totals(responses, self.cell[each], (self.counts / trials)[each])

    def averager(self, rows: pd.DataFrame, by: Sequence[str], within: Sequence[str]) -> tuple[pd.DataFrame, csr_array]:
        """The groups of `rows` (from `long`), and a matrix that turns totals into their means over trials.

        `within` are those of `by` that describe a cell; the others describe an option.
        """
        width = self.options.shape[1]
        trials = np.repeat(self.cell_trials, width)
        kept = np.flatnonzero((trials > 0) & ((self.options.ravel() != "") | (self.option is None)))
        group = _numbered(rows.iloc[kept], by)
        condition = _numbered(rows, within)
        condition_trials = np.bincount(condition, trials) / width
        first = kept[np.unique(group, return_index=True)[1]]
        groups = rows.iloc[first][list(by)].assign(trials=condition_trials[condition[first]]).reset_index(drop=True)
        return groups, csr_array((1 / condition_trials[condition[kept]], (kept, group)), shape=(len(rows), len(groups)))


def _numbered(rows: pd.DataFrame, columns: Sequence[str], *, sort: bool = False) -> np.ndarray:
    return rows.groupby(list(columns), sort=sort).ngroup().to_numpy() if columns else np.zeros(len(rows), int)
