"""A batch as a Slurm job array, through submitit. Each task is one shard of an ordinary batch."""

import json
import re
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Unpack

import submitit

from fitting.batch.engine import GB_A_WORKER
from fitting.batch.jobs import BatchSource, find_jobs
from fitting.batch.run import begin, fit_batch
from fitting.errors import InputError
from fitting.files import PathLike, new_file
from fitting.settings import Keywords
from fitting.single import as_settings

_LOGS = ".slurm"
_MAX_REQUEUES_AFTER_TIMEOUT = 20
_SET_BY_SUBMITIT = ("array", "output", "error", "signal", "open-mode", "wrap")
_FAILED = ("FAILED", "OUT_OF_MEMORY", "TIMEOUT", "CANCELLED", "NODE_FAIL", "BOOT_FAIL", "DEADLINE")


class _Shard(submitit.helpers.Checkpointable):
    """Requeued as it is when pre-empted or out of time: a batch resumes by itself. Users' text travels pickled."""

    def __call__(self, source: BatchSource, out: Path, shard: tuple[int, int], options: dict[str, Any]) -> None:
        fit_batch(source, out, shard=shard, **options)


def submit(
    source: BatchSource,
    out: PathLike,
    *,
    jobs: int,
    partition: str | None = None,
    minutes: int = 60,
    memory_gb: int = 4,
    cpus: int = 2,
    gpus: int = 0,
    account: str | None = None,
    qos: str | None = None,
    constraint: str | None = None,
    sbatch: Mapping[str, str | bool] | None = None,
    each: str | None = None,
    overwrite: bool = False,
    report: bool = False,
    **settings: Unpack[Keywords],
) -> list[submitit.Job[None]]:
    """Check a batch, and submit it to Slurm as an array of jobs.

    Args:
        source: A study, its file, a manifest, or studies by name.
        out: The batch's folder.
        jobs: How many share the fits.
        partition: Slurm's.
        minutes: For each job. One that runs out requeues itself.
        memory_gb: For each job.
        cpus: For each job.
        gpus: For each job.
        account: Slurm's.
        qos: Slurm's.
        constraint: Slurm's.
        sbatch: Any other options, by long name.
        each: A column, for a fit to each of its values.
        overwrite: Whether to redo fits whose study or settings have changed.
        report: Whether to write report.html.
        **settings: Any of the fields of `Settings`.

    Examples:
        >>> jobs = fitting.submit(study, "runs/people", jobs=20, each="participant")  # doctest: +SKIP
    """
    options = _sbatch_options({"account": account, "qos": qos, "constraint": constraint, **(sbatch or {})})
    logs = Path(out).resolve() / _LOGS
    if partition is not None and not re.fullmatch(r"[\w.,-]+", partition):
        raise InputError(f"partition {partition!r} should be letters, digits, and any of _ . , -")
    if re.search(r"[^\w ./+,@=-]", str(logs)):
        raise InputError(f"{out}: Slurm reads some characters of this path as patterns. Use letters, digits, - and _.")
    if min(jobs, minutes, memory_gb, cpus) < 1 or gpus < 0:
        raise InputError("Slurm's jobs, minutes, memory and CPUs should each be at least 1, and GPUs at least 0.")
    if shutil.which("sbatch") is None:
        raise InputError(
            "Slurm was asked for, and `sbatch` is not on this machine. For another scheduler, use --shard."
        )
    source = Path(source).resolve() if isinstance(source, str | Path) else source
    if gpus and not settings.get("device"):
        settings["device"] = "gpu"
    if (room := memory_gb // GB_A_WORKER - 1) < cpus:  # without cgroups, a job sees the node's memory as free
        settings["workers"] = settings.get("workers") or max(room, 1)
    fits = find_jobs(source, each)
    begin(fits, out, as_settings(settings), overwrite=overwrite)
    executor = submitit.SlurmExecutor(logs, max_num_timeout=_MAX_REQUEUES_AFTER_TIMEOUT)
    executor.update_parameters(
        job_name="rsa-jax",
        time=minutes,
        mem=None if options.keys() & {"mem_per_cpu", "mem_per_gpu"} else f"{memory_gb}G",
        cpus_per_task=cpus,
        partition=partition,
        gres=f"gpu:{gpus}" if gpus else None,
        wckey=None,  # a cluster that tracks these refuses submitit's own
        additional_parameters=options if "no_requeue" in options else {"requeue": True} | options,
    )
    shards, batch = min(jobs, len(fits)), {"each": each, "overwrite": overwrite, "report": report, **settings}
    try:
        with executor.batch():
            array = [executor.submit(_Shard(), source, logs.parent, (at + 1, shards), batch) for at in range(shards)]
    except submitit.core.utils.FailedJobError as error:
        raise InputError(f"Slurm refused the job: {' '.join(str(error).split())}") from None
    with new_file(logs / "jobs.json") as staged:
        staged.write_text(json.dumps([job.job_id for job in array]))
    return array


def _sbatch_options(options: Mapping[str, str | bool | None]) -> dict[str, str | bool]:
    """Each becomes a line of a shell script, where submitit quotes the value."""
    checked: dict[str, str | bool] = {}
    for key, value in options.items():
        key = key.lstrip("-").replace("_", "-")
        if not re.fullmatch(r"[a-z][a-z0-9-]+", key):
            raise InputError(f"{key!r} is not the long name of an sbatch option, such as mail-type.")
        if key in _SET_BY_SUBMITIT:
            raise InputError(f"sbatch's --{key} cannot be changed: the batch relies on it.")
        if not str(value).isprintable():
            raise InputError(f"Slurm's {key} {value!r} should be one line of text.")
        if value is not None and value is not False:
            checked[key.replace("-", "_")] = value
    return checked


def job_states(out: PathLike) -> dict[str, str]:
    """Of the array last submitted for this folder, if any, in Slurm's words."""
    logs = Path(out).resolve() / _LOGS
    if not (logs / "jobs.json").exists():
        return {}
    jobs = [submitit.SlurmJob[None](logs, job_id) for job_id in json.loads((logs / "jobs.json").read_text())]
    return {job.job_id: _state(job) for job in jobs}


def has_failed(state: str) -> bool:
    return state.partition(" ")[0] in _FAILED


def _state(job: submitit.SlurmJob[None]) -> str:
    if job.paths.result_pickle.exists():
        # It begins with "success" or "error". Unpickling would run whatever a stranger's folder held.
        if b"success" in job.paths.result_pickle.read_bytes()[:32]:
            return "ENDED"
        return job.state if has_failed(job.state) else "FAILED"
    if job.state not in ("UNKNOWN", "COMPLETED") or shutil.which("squeue") is None:
        return job.state
    # A cluster with no accounting forgets a job once it ends, and one that was killed leaves no result.
    asked = ["squeue", "--noheader", "--states=all", "--format=%T", f"--jobs={job.job_id}"]
    queue = subprocess.run(asked, capture_output=True, text=True)
    if queue.stdout.split():
        return queue.stdout.split()[0]
    gone = queue.returncode == 0 or "Invalid job id" in queue.stderr
    return "FAILED" if gone and not job.paths.result_pickle.exists() else job.state
