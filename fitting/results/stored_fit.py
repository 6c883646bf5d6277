"""What a finished fit holds. All of it lives in one tree, which is the file `posterior.nc`."""

import json
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from fitting.digits import decimals
from fitting.errors import InputError, suggestion
from fitting.files import PathLike
from fitting.results.frames import decode_frame
from fitting.results.migration import migrated_run
from fitting.results.netcdf import CHECKSUMS, groups_of, verify
from fitting.results.result import FORMAT_VERSION
from fitting.results.tidy import element_names
from fitting.tables.account import Dropped

if TYPE_CHECKING:  # these need JAX, which doubles the time to open a fit
    from fitting.results.stored_task import StoredTask
    from fitting.study import Study

_BRIEF_ROWS = 16  # of a parameter that is printed although the study does not list it
_BRIEF_COLUMNS = ["mean", "sd", "lower", "upper", "r_hat", "ess_bulk"]


class StoredFit:
    """`tree` is for ArviZ, `summary` is tidy, and `run` records how the fit was made."""

    def __init__(
        self, tree: xr.DataTree, study: "Study | None" = None, *, folder: Path | None = None, trust_model: bool = False
    ) -> None:
        self.tree, self._study, self._folder, self._trust_model = tree, study, folder, trust_model
        self.run: dict[str, Any] = migrated_run(json.loads(tree.attrs["run"]))
        self.summary: pd.DataFrame = decode_frame(tree["tables/summary"])

    @classmethod
    def load(cls, folder: PathLike, *, trust_model: bool = False) -> Self:
        """Open a result of this or any earlier release. It runs no code.

        Args:
            folder: That a fit was saved in.
            trust_model: Whether the result's own Python model may run later, even if its file is not on this disk.

        Examples:
            >>> fit = fitting.Fit.load("runs/feedback")
        """
        path = Path(folder) / "posterior.nc"
        if not path.is_file():
            raise InputError(f"{folder}: not the folder of a fit: it has no posterior.nc.")
        try:
            with xr.open_datatree(path, engine="h5netcdf") as tree:
                if (version := tree.attrs["format_version"]) > FORMAT_VERSION:
                    raise InputError(f"{path}: has format version {version}, which needs a newer rsa-jax.")
                tree = tree.load()
            if version >= 3 or CHECKSUMS in tree.attrs:
                verify(groups_of(tree))
                del tree.attrs[CHECKSUMS]
            return cls(tree, folder=Path(folder), trust_model=trust_model)
        except InputError:
            raise
        except Exception:  # damage raises whatever it happens to
            raise InputError(f"{path}: damaged, or not written by rsa-jax. Restore a copy, or fit again.") from None

    @property
    def inputs(self) -> list[str]:
        """The files that it was fitted from, as far as it records them."""
        named = [entry.get("file") for key in ("tasks", "tables") for entry in self.run["study"].get(key, {}).values()]
        beside = [str(Path(self.run["study_file"]).parent / file) for file in named if file]
        return [*self.run["inputs"], *beside]

    @property
    def model_source(self) -> str | None:
        """The Python code of the study's own model."""
        return self.tree["tables"].attrs["model_source"] or None

    @property
    def trusted(self) -> bool:
        return bool(self.run["verdict"]["trusted"])

    @property
    def log_evidence(self) -> float:
        return float(self.run["log_evidence"])

    @property
    def verdict(self) -> str:
        verdict = self.run["verdict"]
        remarks = [f"- {each}" for each in verdict["problems"] + verdict["warnings"]]
        return "\n".join(filter(None, [self.headline, *remarks, self.corroboration]))

    @property
    def corroboration(self) -> str:
        """How well the search for modes is borne out, if that was recorded."""
        if not (search := self.run["search"]):
            return ""
        attempts = self.run["starts"] + search["held_climbs"] + search["excursions"]
        return (
            f"The search reached every mode with 1% of the mass or more on at least {search['least_arrivals']:,} "
            f"separate attempt{'s' * (search['least_arrivals'] != 1)}, of {attempts:,} in {search['rounds']} rounds."
        )

    @property
    def headline(self) -> str:
        run = self.run
        divergences, draws = int(self.tree["sample_stats/diverging"].sum()), self.tree["sample_stats/diverging"].size
        figures = (
            f"largest R-hat {run['max_r_hat'] or float('nan'):.3f}, least bulk ESS {run['min_ess_bulk'] or 0:,.0f}, "
            f"{draws:,} draws of which {divergences} divergent"
        )
        return (
            f"The fit converged ({figures})."
            if self.trusted
            else f"The fit failed its checks: do not report it ({figures})."
        )

    @cached_property
    def tasks(self) -> dict[str, "StoredTask"]:
        from fitting.results.stored_task import StoredTask

        stored = (StoredTask(self.tree.children[f"task_{at}"]) for at in range(len(self.run["data"])))
        return {task.name: task for task in stored}

    def task(self, name: str | None = None) -> "StoredTask":
        """By default the last task that is not for calibration."""
        if name is None:
            return sorted(self.tasks.values(), key=lambda task: not task.is_calibration)[-1]
        if name not in self.tasks:
            raise InputError(f"no task {name!r}. {suggestion(name, self.tasks)}")
        return self.tasks[name]

    def table(self, name: str) -> pd.DataFrame:
        """The stored rows of a task or a lookup, as text."""
        stored = self.tree.children["tables"]
        return decode_frame(stored[f"table_{json.loads(stored.attrs['names']).index(name)}"])

    @property
    def of_the_population(self) -> np.ndarray:
        """Which rows of the summary are not one person's or one item's."""
        about = (json.loads(self.tree[f"task_{at}"].attrs["task"]) for at in range(len(self.run["data"])))
        individual = [column for task in about for column in task["individual"] if column in self.summary]
        return self.summary[individual].isna().all(axis=1).to_numpy()

    @property
    def derived(self) -> dict[str, str]:
        """The expression of each of the study's named quantities."""
        return json.loads(self.tree["tables"].attrs["study"]).get("derived", {})

    @property
    def study(self) -> "Study":
        """Rebuilt from the stored tables if need be, which runs `model_source`."""
        from fitting.results.stored_study import stored_study

        if self._study is None:
            self._study = stored_study(
                self.tree.children["tables"], self.run, self._folder, trust_model=self._trust_model
            )
        return self._study

    def __str__(self) -> str:
        owners, listed = self.summary["parameter"], self.run["study"].get("parameters", {})
        belongs_to_listed = owners.str.startswith(tuple(f"{name}_" for name in listed)) & self.of_the_population
        shown = owners.isin(listed) | belongs_to_listed | (owners.map(owners.value_counts()) <= _BRIEF_ROWS)
        shown |= not shown.any()
        table = self.summary.set_axis(element_names(self.summary)).loc[shown.to_numpy(), _BRIEF_COLUMNS]
        text = table.to_string(float_format=decimals, formatters={"ess_bulk": "{:.0f}".format})
        omitted = ", ".join(owners[~shown].unique())
        dropped = [
            f"\n{name}: {Dropped(**each)}" for name, task in self.run["data"].items() for each in task["dropped"]
        ]
        return (
            f"{text}\n"
            + f"(The summary also has {omitted}.)\n" * bool(omitted)
            + "".join(dropped)
            + f"\n{self.verdict}"
        )

    __repr__ = __str__
