"""A batch as a Slurm job array, through submitit. Each task is one shard of an ordinary batch."""

import json
import re
import shutil
from pathlib import Path
from typing import Any

import submitit

from fitting.batch.engine import GB_A_WORKER
from fitting.batch.jobs import BatchSource, find_jobs
from fitting.batch.run import begin, fit_batch
from fitting.errors import InputError
from fitting.files import PathLike, new_file
from fitting.single import as_settings

_LOGS = ".slurm"
_MAX_REQUEUES_AFTER_TIMEOUT = 20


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
    each: str | None = None,
    overwrite: bool = False,
    report: bool = False,
    **settings: Any,
) -> list[submitit.Job[None]]:
    """Check the batch, and submit it as an array of `jobs` tasks."""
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
    settings = (
        {"device": "gpu"} | {key: value for key, value in settings.items() if value is not None} if gpus else settings
    )
    if (room := memory_gb // GB_A_WORKER - 1) < cpus:  # a job sees the whole node's memory as free
        settings["workers"] = settings.get("workers") or max(room, 1)
    fits = find_jobs(source, each)
    begin(fits, out, as_settings(settings), overwrite=overwrite)
    executor = submitit.SlurmExecutor(logs, max_num_timeout=_MAX_REQUEUES_AFTER_TIMEOUT)
    executor.update_parameters(
        job_name="rsa-jax", time=minutes, mem=f"{memory_gb}G", cpus_per_task=cpus, partition=partition,
        gres=f"gpu:{gpus}" if gpus else None, additional_parameters={"requeue": True},
    )  # fmt: skip
    shards, options = min(jobs, len(fits)), {"each": each, "overwrite": overwrite, "report": report, **settings}
    try:
        with executor.batch():
            array = [executor.submit(_Shard(), source, logs.parent, (at + 1, shards), options) for at in range(shards)]
    except submitit.core.utils.FailedJobError as error:
        raise InputError(f"Slurm refused the job: {' '.join(str(error).split())}") from None
    with new_file(logs / "jobs.json") as staged:
        staged.write_text(json.dumps([job.job_id for job in array]))
    return array


def job_states(out: PathLike) -> dict[str, str]:
    """Of the array last submitted for this folder, if any."""
    logs = Path(out).resolve() / _LOGS
    if not (logs / "jobs.json").exists():
        return {}
    jobs = [submitit.SlurmJob[None](logs, job_id) for job_id in json.loads((logs / "jobs.json").read_text())]
    return {job.job_id: "ENDED" if job.paths.result_pickle.exists() else job.state for job in jobs}
