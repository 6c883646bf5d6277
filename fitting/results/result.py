"""What a fit's folder holds, as plain arrays and tables. A batch writes this without building a `Fit`."""

import json
from typing import Any, NamedTuple

import pandas as pd

from fitting.files import FIT_MARKER, PathLike, csv_text, new_folder
from fitting.results.netcdf import Group, file_bytes

FORMAT_VERSION = 5
FILES = ("posterior.nc", "summary.csv", FIT_MARKER, "report.html")


class Result(NamedTuple):
    groups: dict[str, Group]
    summary: pd.DataFrame
    run: dict[str, Any]

    def save(self, folder: PathLike, *, overwrite: bool) -> None:
        """All the files or none, into a folder that the caller has checked."""
        netcdf, run = file_bytes(self.groups), json.dumps(self.run, indent=1, ensure_ascii=False)
        with new_folder(folder, overwrite=overwrite, marker=FIT_MARKER, owned=FILES) as staged:
            (staged / "posterior.nc").write_bytes(netcdf)
            (staged / "summary.csv").write_text(csv_text(self.summary), encoding="utf-8")
            (staged / FIT_MARKER).write_text(run + "\n", encoding="utf-8")
