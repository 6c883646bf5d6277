"""Commands for many fits: batch, variants and status."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

import fitting
from fitting.cli.options import FAILED_CHECKS, OutFolder, Overwrite, Report, StudyFile, show, with_settings
from fitting.errors import InputError

if TYPE_CHECKING:
    from fitting.batch.folder import Batch

app = typer.Typer()

_LISTED = 10


def _conclude(batch: "Batch", out: Path) -> None:
    troubled = batch.fits[batch.fits["status"].isin(["failed", "error"])]
    for fit in troubled.head(_LISTED).itertuples():
        print(f"{fit.fit} ({fit.status}): {fit.message}")
    counts = ", ".join(f"{count:,} {status}" for status, count in batch.fits["status"].value_counts().items())
    print(f"{counts}. See fits.csv and summary.csv in {out}.")
    raise typer.Exit(FAILED_CHECKS if len(troubled) else 0)


@app.command()
@with_settings
def batch(
    source: Annotated[Path, Argument(metavar="STUDY|MANIFEST", help="A study file, or a manifest of studies.")],
    out: OutFolder,
    each: Annotated[str | None, Option(metavar="COLUMN", help="A fit for each value of this column.")] = None,
    shard: Annotated[str, Option(metavar="I/N", help="Take only the Ith of N parts, counting from 1.")] = "1/1",
    report: Report = False,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Redo fits whose study, tables or settings changed.")
    ] = False,
    slurm: Annotated[int | None, Option(metavar="JOBS", help="Submit a Slurm array of this many jobs.")] = None,
    partition: Annotated[str | None, Option(help="Slurm's partition.")] = None,
    minutes: Annotated[
        int | None, Option("--time", metavar="MINUTES", help="For each Slurm job.  [default: 60]")
    ] = None,
    memory_gb: Annotated[int | None, Option("--memory", metavar="GB", help="For each Slurm job.  [default: 4]")] = None,
    cpus: Annotated[int | None, Option(help="For each Slurm job.  [default: 2]")] = None,
    gpus: Annotated[int | None, Option(help="For each Slurm job.  [default: 0]")] = None,
    **settings: Any,
) -> None:
    """Many fits, resumed if interrupted. Exits with 3 if any fails."""
    if not (parts := re.fullmatch(r"(\d+)/(\d+)", shard)):
        raise InputError(f"--shard {shard}: write I/N, such as 1/4.")
    cluster = {"partition": partition, "minutes": minutes, "memory_gb": memory_gb, "cpus": cpus, "gpus": gpus}
    cluster = {name: value for name, value in cluster.items() if value is not None}
    options = {"each": each, "overwrite": overwrite, "report": report, **settings}
    if (shard != "1/1") if slurm is not None else cluster:
        raise InputError("--partition, --time, --memory, --cpus and --gpus go with --slurm, and --shard does not.")
    if slurm is None:
        _conclude(fitting.fit_batch(source, out, shard=(int(parts[1]), int(parts[2])), **options), out)
    array = fitting.submit(source, out, jobs=slurm, **cluster, **options)
    print(f"Submitted {', '.join(job.job_id for job in array)}. Follow them with `rsa-jax status`.")


@app.command()
def status(folder: Annotated[Path, Argument(metavar="DIR", help="The folder of a batch.")]) -> None:
    """Show how far a batch is, and gather what it has finished."""
    from fitting.batch.slurm import job_states

    for job, state in job_states(folder).items():
        print(f"Slurm job {job}: {state}")
    _conclude(fitting.gather(folder), folder)


@app.command()
@with_settings
def variants(
    study: StudyFile, out: OutFolder, report: Report = False, overwrite: Overwrite = False, **settings: Any
) -> None:
    """Fit a study and all its [variants], and compare them."""
    table = fitting.fit_variants(study, out, overwrite=overwrite, report=report, **settings)
    show(
        table[
            [
                "model",
                "trusted",
                "log_evidence",
                "log_evidence_se",
                "log_bayes_factor",
                "elpd_diff",
                "elpd_diff_se",
                "r2",
            ]
        ]
    )
    print(f"See comparison.csv in {out}.")
    raise typer.Exit(0 if table["trusted"].all() else FAILED_CHECKS)
