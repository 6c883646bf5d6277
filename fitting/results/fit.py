"""A finished fit. All of it lives in one tree, which is the file `posterior.nc`."""

import json
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
import xarray as xr

from fitting.digits import decimals
from fitting.errors import InputError, suggestion
from fitting.files import FIT_MARKER, PathLike, check_output_folder, new_file
from fitting.outputs import check_output_file, holds
from fitting.results.frames import decode_frame
from fitting.results.migration import migrated_run
from fitting.results.netcdf import CHECKSUMS, groups_of, verify
from fitting.results.result import FORMAT_VERSION, Result
from fitting.results.tidy import element_names
from fitting.tables.account import Dropped

if TYPE_CHECKING:  # these need JAX, which doubles the time to open a fit
    from fitting.results.stored_task import StoredTask
    from fitting.study import Study


class Fit:
    """`tree` is for ArviZ, `summary` is tidy, and `run` records how the fit was made."""

    def __init__(
        self, tree: xr.DataTree, study: "Study | None" = None, *, folder: Path | None = None, trust_model: bool = False
    ) -> None:
        self.tree, self._study, self._folder, self._trust_model = tree, study, folder, trust_model
        self.run: dict[str, Any] = migrated_run(json.loads(tree.attrs["run"]))
        self.summary: pd.DataFrame = decode_frame(tree["tables/summary"])

    @classmethod
    def load(cls, folder: PathLike, *, trust_model: bool = False) -> Fit:
        """Runs no code. `trust_model` lets `study` run the result's `model_source`, even if it is not on this disk."""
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

    def save(self, folder: PathLike, *, overwrite: bool = False, report: bool = True) -> None:
        """All the files or none. The report comes last, so that no fault in it can lose a fit."""
        check_output_folder(folder, overwrite=overwrite, marker=FIT_MARKER)
        Result(groups_of(self.tree), self.summary, self.run).save(folder, overwrite=overwrite)
        if report:
            self.write_report(Path(folder) / "report.html", overwrite=True)

    def write_report(self, path: PathLike, *, overwrite: bool = False) -> None:
        from fitting.analysis.report import report

        check_output_file(
            path, (".html", ".htm"), overwrite=overwrite, is_own=holds('id="verdict"'), inputs=self.inputs
        )
        with new_file(path) as staged:
            staged.write_text(report(self), encoding="utf-8")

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
        rows = self.summary.assign(parameter=element_names(self.summary))
        large = self.summary.groupby("parameter")["mean"].transform("size") > 16
        table = rows.loc[~large | large.all(), ["parameter", "mean", "sd", "lower", "upper", "r_hat", "ess_bulk"]]
        text = (
            table.set_index("parameter")
            .rename_axis(None)
            .to_string(float_format=decimals, formatters={"ess_bulk": "{:.0f}".format}, max_rows=80)
        )
        omitted = ", ".join(self.summary["parameter"][large & ~large.all()].unique())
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
