"""A batch's output folder: which fits it should hold, which it does, and their gathered summary."""

import json
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from filelock import FileLock

from fitting.batch.jobs import folder_names
from fitting.errors import InputError
from fitting.files import (
    FIT_MARKER,
    PathLike,
    check_output_folder,
    csv_text,
    new_file,
    remove_unfinished,
    save_or_rescue,
    write_csv,
)
from fitting.results import StoredFit
from fitting.results.result import Result
from fitting.settings import Settings

FORMAT_VERSION = 1
INDEX = "batch.json"
_FIGURES = ("max_r_hat", "min_ess_bulk", "log_evidence", "log_evidence_se")
_NUMBERS = ("mean", "sd", "median", "lower", "upper", "interval", "r_hat", "ess_bulk", "ess_tail", "mcse_mean")
_SEALED = ("posterior.nc", "summary.csv", FIT_MARKER)
_OF_THE_MACHINE = ("device", "lanes", "workers")


class Batch(NamedTuple):
    """`fits` has each fit's status: converged, failed (its checks), error or waiting."""

    fits: pd.DataFrame
    summary: pd.DataFrame


def _recipe(fingerprint: str, settings: Settings) -> dict[str, Any]:
    chosen = {key: value for key, value in settings.as_stored().items() if key not in _OF_THE_MACHINE}
    if settings.max_seconds is None:  # stored batches may lack the key
        del chosen["max_seconds"]
    return {"fingerprint": fingerprint, **chosen}


class BatchFolder:
    def __init__(self, path: PathLike) -> None:
        self.path = Path(path)
        self.fits: dict[str, dict[str, Any]] = {}  # by name: its folder, and the recipe that it must be made by

    @classmethod
    def open(cls, path: PathLike) -> BatchFolder:
        folder = cls(path)
        try:
            index = json.loads((folder.path / INDEX).read_text(encoding="utf-8"))
        except OSError, ValueError:
            raise InputError(f"{path}: not the folder of a batch: it has no readable {INDEX}.") from None
        if index["format_version"] > FORMAT_VERSION:
            raise InputError(f"{path}: has format version {index['format_version']}, which needs a newer rsa-jax.")
        folder.fits = index["fits"]
        return folder

    def begin(self, fingerprints: dict[str, str], settings: Settings, *, overwrite: bool) -> None:
        """Record the fits to come. Finished ones that were made otherwise are refused, unless `overwrite`."""
        if (
            self.path.exists()
            and not (self.path / ".locks").exists()
            and (self.path.is_file() or any(each.name != "lost+found" for each in self.path.iterdir()))
        ):
            raise InputError(f"{self.path}: holds other files. Choose a new or empty folder.")
        with self.locked(INDEX):
            earlier = self.open(self.path).fits if (self.path / INDEX).exists() else {}
            folders = folder_names({**earlier, **fingerprints}) | {name: fit["folder"] for name, fit in earlier.items()}
            self.fits = {
                name: {"folder": folders[name], "recipe": _recipe(each, settings)}
                for name, each in fingerprints.items()
            }
            for name, fit in self.fits.items():
                if not overwrite and (run := self._run(name)) and run.get("batch") != fit["recipe"]:
                    changed = [key for key, value in fit["recipe"].items() if run.get("batch", {}).get(key) != value]
                    what = "the study or a table" if "fingerprint" in changed else ", ".join(changed)
                    raise InputError(
                        f"{self.folder(name)}: {what} has changed since this fit was made. Choose another "
                        f"folder, or pass --overwrite."
                    )
            with new_file(self.path / INDEX) as staged:
                staged.write_text(
                    json.dumps({"format_version": FORMAT_VERSION, "fits": self.fits}, indent=1), encoding="utf-8"
                )

    def folder(self, name: str) -> Path:
        return self.path / self.fits[name]["folder"]

    @contextmanager
    def locked(self, entry: str) -> Iterator[None]:
        """The system releases the lock when its holder dies, so a killed run blocks no later one."""
        try:
            (self.path / ".locks").mkdir(parents=True, exist_ok=True)
            held = FileLock(self.path / ".locks" / f"{entry}.lock").acquire()
        except OSError as error:
            raise InputError(f"{self.path}: cannot be written: {error.strerror}.") from None
        with held:
            remove_unfinished(self.path / entry)
            yield

    def _run(self, name: str) -> dict[str, Any] | None:
        try:
            run = json.loads((self.folder(name) / FIT_MARKER).read_text(encoding="utf-8"))
        except OSError, ValueError:
            return None
        return run if isinstance(run, dict) else None

    def _made(self, name: str) -> dict[str, Any] | None:
        """The fit's run.json, if it has been made by the current recipe."""
        run = self._run(name)
        return run if run and run.get("batch") == self.fits[name]["recipe"] else None

    def finished(self, name: str) -> dict[str, Any] | None:
        """The fit's run.json, if it has been made by the current recipe and its files are as they were written."""
        run = self._made(name)
        return run if run and self._is_whole(name) else None

    def save(self, name: str, result: Result, *, overwrite: bool) -> None:
        """The caller holds the fit's lock. What is left of a damaged result is replaced."""

        def into(folder: Path) -> None:
            remains = self._seal(name).exists() or (folder / "posterior.nc").exists()
            if not (self._made(name) or (remains and not self._run(name))):
                check_output_folder(folder, overwrite=overwrite, marker=FIT_MARKER)
            result.save(folder, overwrite=True)

        save_or_rescue(into, self.folder(name))
        self._error_file(name).unlink(missing_ok=True)
        self._record_seal(name)

    def _seal(self, name: str) -> Path:
        return self.path / ".checksums" / self.fits[name]["folder"]

    def _checksums(self, name: str) -> str:
        return " ".join(str(zlib.crc32((self.folder(name) / file).read_bytes())) for file in _SEALED)

    def _record_seal(self, name: str) -> None:
        with suppress(InputError), new_file(self._seal(name)) as staged:
            staged.write_text(self._checksums(name))

    def _is_whole(self, name: str) -> bool:
        """Opening a result takes a hundred times as long as its checksums, so that is done only if they differ."""
        with suppress(OSError, UnicodeError):
            if self._seal(name).read_text() == self._checksums(name):
                return True
        try:
            fit = StoredFit.load(self.folder(name))
            whole = (self.folder(name) / "summary.csv").read_text(encoding="utf-8") == csv_text(fit.summary)
            whole &= self._run(name) in (fit.run, json.loads(fit.tree.attrs["run"]))
        except InputError, OSError, UnicodeError:
            return False
        if whole:
            self._record_seal(name)
        return whole

    def _error_file(self, name: str) -> Path:
        return self.path / ".errors" / f"{self.fits[name]['folder']}.txt"

    def record_error(self, name: str, message: str) -> None:
        with suppress(InputError), new_file(self._error_file(name)) as staged:  # the disk may be full
            staged.write_text(message, encoding="utf-8")

    def gather(self, errors: dict[str, str | None] | None = None) -> Batch:
        """Also writes fits.csv and summary.csv."""
        with self.locked("summary.csv"):
            rows = [self._status(name, (errors or {}).get(name)) for name in self.fits]
            summary = pd.concat([self._summary(row) for row in rows], ignore_index=True)
            figures = [column for column in _NUMBERS if column in summary]
            batch = Batch(
                pd.DataFrame(rows), summary[[*summary.columns.drop([*figures, "fit_status"]), *figures, "fit_status"]]
            )
            write_csv(batch.fits, self.path / "fits.csv")
            write_csv(batch.summary, self.path / "summary.csv")
        return batch

    def _status(self, name: str, error: str | None) -> dict[str, Any]:
        row = {
            "fit": name,
            "folder": self.fits[name]["folder"],
            "status": "waiting",
            **dict.fromkeys(_FIGURES),
            "message": "",
        }
        if run := self.finished(name):
            verdict = run["verdict"]
            status = {
                "status": "converged" if verdict["trusted"] else "failed",
                "message": " ".join(verdict["problems"] + verdict["warnings"]),
            }
            return row | status | {key: run[key] for key in _FIGURES}
        if error or self._error_file(name).exists():
            return row | {"status": "error", "message": error or self._error_file(name).read_text(encoding="utf-8")}
        if self._made(name) or (self._seal(name).exists() and not self._run(name)):
            return row | {"status": "error", "message": "Its files are damaged or gone. Run the batch again."}
        return row

    def _summary(self, row: dict[str, Any]) -> pd.DataFrame:
        table = pd.DataFrame({"parameter": [""], "mean": [float("nan")]})
        if row["status"] in ("converged", "failed"):
            types: Any = defaultdict(lambda: object, dict.fromkeys(_NUMBERS, float))
            table = pd.read_csv(
                self.folder(row["fit"]) / "summary.csv", dtype=types, keep_default_na=False, na_values=[""]
            )
        table.insert(0, "fit", row["fit"])
        return table.assign(fit_status=row["status"])
