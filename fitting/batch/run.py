"""Running a batch into a folder, from wherever an earlier run left off."""

import sys
import threading
from pathlib import Path
from typing import Unpack

import pandas as pd

from fitting.analysis.compare import compare
from fitting.analysis.fit import Fit
from fitting.batch.engine import Work, run_many
from fitting.batch.folder import Batch, BatchFolder
from fitting.batch.jobs import BatchSource, Jobs, find_jobs
from fitting.errors import InputError
from fitting.files import PathLike, write_csv
from fitting.inference.runner import Runner
from fitting.pipeline import Inference, infer
from fitting.results.assemble import assemble
from fitting.results.netcdf import as_tree
from fitting.runtime import find_devices
from fitting.settings import Keywords, Settings
from fitting.single import as_settings, as_study
from fitting.study import Study


def begin(jobs: Jobs, out: PathLike, settings: Settings, *, overwrite: bool) -> BatchFolder:
    """Check every study, and only then touch the folder."""
    fingerprints = {}
    for name, make in jobs.items():
        try:
            (study := make()).require_fittable()
        except InputError as error:
            raise InputError(f"fit {name!r}: {error}") from None
        fingerprints[name] = study.fingerprint()
    folder = BatchFolder(out)
    folder.begin(fingerprints, settings, overwrite=overwrite)
    return folder


def fit_batch(
    source: BatchSource,
    out: PathLike,
    *,
    each: str | None = None,
    shard: tuple[int, int] = (1, 1),
    overwrite: bool = False,
    report: bool = False,
    compact: bool = True,
    progress: bool = True,
    **settings: Unpack[Keywords],
) -> Batch:
    """Many fits, into one folder. Those that it holds already are not redone.

    Args:
        source: A study, its file, a manifest, or studies by name.
        out: The batch's folder.
        each: A column, for a fit to each of its values.
        shard: (i, n) takes every nth fit from the ith, counting from 1.
        overwrite: Whether to redo fits whose study or settings have changed.
        report: Whether to write report.html.
        compact: Whether results keep their draws in float32, with fewer of the prior and of the predictions.
        progress: Whether to show progress.
        **settings: Any of the fields of `Settings`.

    Returns:
        Its `fits`, with their status, and their `summary`.

    Examples:
        >>> batch = fitting.fit_batch(study, "runs/each", each="addressee")
    """
    chosen, (index, shards) = as_settings(settings), shard
    if not 1 <= index <= shards:
        raise InputError(f"shard {index}/{shards}: the first number should be from 1 to the second.")
    find_devices(chosen)
    jobs = find_jobs(source, each)
    folder = begin(jobs, out, chosen, overwrite=overwrite)

    def failed(name: str, error: Exception) -> str:
        message = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        folder.record_error(name, message)
        print(f"\nfit {name!r}: {message}", file=sys.stderr)
        return message

    async def fit(runner: Runner, name: str) -> Inference | str | None:
        """Or what went wrong; or None, if another process has made it."""
        try:
            return None if folder.finished(name) else await infer(jobs[name](), chosen, runner, name, compact=compact)
        except Exception as error:
            return failed(name, error)

    def save(name: str, inference: Inference | str | None) -> str | None:
        """What went wrong, if anything."""
        if not isinstance(inference, Inference):
            return inference
        try:
            result, path = assemble(inference, batch=folder.fits[name]["recipe"]), folder.folder(name)
            with folder.locked(path.name):
                if not folder.finished(name):
                    folder.save(name, result, overwrite=overwrite)
                    if report and threading.current_thread() is threading.main_thread():  # pyplot may need that
                        Fit(as_tree(result.groups), inference.main.study).write_report(path / "report.html")
        except Exception as error:
            return failed(name, error)
        return None

    mine = list(jobs)[index - 1 :: shards]
    waiting = [name for name in mine if not folder.finished(name)]
    errors = run_many(Work(fit, save), waiting, chosen, progress, batch_size=len(mine)) if waiting else []
    for name in mine if report else []:
        if not (folder.folder(name) / "report.html").exists() and folder.finished(name):
            Fit.load(folder.folder(name)).write_report(folder.folder(name) / "report.html")
    return folder.gather(dict(zip(waiting, errors, strict=True)))


def fit_variants(
    study: Study | PathLike,
    out: PathLike,
    *,
    overwrite: bool = False,
    report: bool = False,
    compact: bool = False,
    progress: bool = True,
    **settings: Unpack[Keywords],
) -> pd.DataFrame:
    """Fit a study and its [variants] as a batch, and compare them in comparison.csv.

    Args:
        study: A study, or its file.
        out: The batch's folder.
        overwrite: Whether to redo fits whose study or settings have changed.
        report: Whether to write report.html.
        compact: Whether results keep their draws in float32, with fewer of the prior and of the predictions.
        progress: Whether to show progress.
        **settings: Any of the fields of `Settings`.

    Returns:
        The table of `compare`.

    Examples:
        >>> table = fitting.fit_variants(study, "runs/variants")
    """
    study = as_study(study)
    if not study.spec.variants:
        raise InputError(f"{study.name}: has no [variants.NAME] tables.")
    fits = fit_batch(
        study, out, overwrite=overwrite, report=report, compact=compact, progress=progress, **settings
    ).fits
    for broken in fits[fits["status"] == "error"].itertuples():
        raise InputError(f"variant {broken.fit!r} could not be fitted: {broken.message}")
    table = compare({fit.fit: Path(out) / fit.folder for fit in fits.itertuples()})
    write_csv(table, Path(out) / "comparison.csv")
    return table


def gather(out: PathLike) -> Batch:
    """A batch's status and summary so far.

    Args:
        out: The batch's folder.

    Examples:
        >>> waiting = fitting.gather("runs/each").fits.query("status == 'waiting'")
    """
    return BatchFolder.open(out).gather()
