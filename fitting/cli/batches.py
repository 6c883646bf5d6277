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


def _conclude(batch: "Batch", out: Path, *, jobs_failed: bool = False) -> None:
    troubled = batch.fits[batch.fits["status"].isin(["failed", "error"])]
    for fit in troubled.head(_LISTED).itertuples():
        print(f"{fit.fit} ({fit.status}): {fit.message}")
    counts = ", ".join(f"{count:,} {status}" for status, count in batch.fits["status"].value_counts().items())
    print(f"{counts}. See fits.csv and summary.csv in {out}.")
    stranded = jobs_failed and (batch.fits["status"] == "waiting").any()
    if stranded:
        print(f"A job has failed and left fits undone. See its log in {out / '.slurm'}, and submit the batch again.")
    raise typer.Exit(FAILED_CHECKS if len(troubled) or stranded else 0)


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
    account: Annotated[str | None, Option(help="Slurm's account.")] = None,
    qos: Annotated[str | None, Option(help="Slurm's quality of service.")] = None,
    constraint: Annotated[str | None, Option(help="Slurm's constraint on nodes.")] = None,
    sbatch: Annotated[
        list[str] | None, Option(metavar="NAME[=VALUE]", help="Any other option of sbatch. Repeatable.")
    ] = None,
    **settings: Any,
) -> None:
    """Many fits, resumed if interrupted. Exits with 3 if any fails."""
    if not (parts := re.fullmatch(r"(\d+)/(\d+)", shard)):
        raise InputError(f"--shard {shard}: write I/N, such as 1/4.")
    others = {name: value if equals else True for name, equals, value in (each.partition("=") for each in sbatch or [])}
    cluster: dict[str, Any] = {"minutes": minutes, "memory_gb": memory_gb, "cpus": cpus, "gpus": gpus}
    cluster |= {
        "partition": partition,
        "account": account,
        "qos": qos,
        "constraint": constraint,
        "sbatch": others or None,
    }
    cluster = {name: value for name, value in cluster.items() if value is not None}
    options = {"each": each, "overwrite": overwrite, "report": report, **settings}
    if (shard != "1/1") if slurm is not None else cluster:
        raise InputError("Slurm's options, such as --partition and --time, go with --slurm, and --shard does not.")
    if slurm is None:
        _conclude(fitting.fit_batch(source, out, shard=(int(parts[1]), int(parts[2])), **options), out)
    else:
        array = fitting.submit(source, out, jobs=slurm, **cluster, **options)
        print(f"Submitted {', '.join(job.job_id for job in array)}. Follow them with `rsa-jax status`.")


@app.command()
def status(folder: Annotated[Path, Argument(metavar="DIR", help="The folder of a batch.")]) -> None:
    """Show how far a batch is, and gather what it has finished."""
    from fitting.batch.slurm import has_failed, job_states

    states = job_states(folder)
    for job, state in states.items():
        print(f"Slurm job {job}: {f'failed ({state})' if has_failed(state) else state}")
    _conclude(fitting.gather(folder), folder, jobs_failed=any(map(has_failed, states.values())))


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
