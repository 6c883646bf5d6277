"""Slurm, against stand-ins for its commands, and the limits of containers."""

import json
import os
import pickle

import pytest

import fitting
from fitting import InputError, machine


@pytest.fixture
def slurm(tmp_path, monkeypatch):
    def answer(command, script):
        (tmp_path / "bin" / command).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "bin" / command).chmod(0o755)

    (tmp_path / "bin").mkdir()
    answer("sbatch", f'cp "$1" {tmp_path}/script; echo "Submitted batch job 7"')
    for command in ("srun", "sacct", "squeue"):
        answer(command, "")
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")
    return answer


def test_any_option_reaches_sbatch(slurm, feedback, command, tmp_path):
    options = ["--account", "lab", "--qos", "long", "--constraint", "a|b", "--sbatch", "mail-type=END"]
    command("batch", feedback.name, "--out", tmp_path / "out", "--slurm", 2, *options, "--sbatch", "exclusive")
    lines = {line.removeprefix("#SBATCH --") for line in (tmp_path / "script").read_text().splitlines()}
    assert {"account=lab", "qos=long", "constraint='a|b'", "mail-type=END", "exclusive", "requeue"} <= lines
    assert not any("wckey" in line for line in lines)
    for sbatch in ({"comment": "a\nb"}, {"a b": "c"}, {"array": "1-3"}):
        with pytest.raises(InputError):
            fitting.submit(feedback.name, tmp_path / "out", jobs=2, sbatch=sbatch)


@pytest.mark.parametrize(
    ("accounted", "queued", "result", "shown", "status"),
    [
        ("RUNNING", "RUNNING", None, "RUNNING", 0),
        ("", "PENDING", None, "PENDING", 0),
        ("OUT_OF_MEMORY", "", None, "failed (OUT_OF_MEMORY)", 3),
        ("", "", None, "failed", 3),
        ("", "", ("error", "Traceback"), "failed", 3),
    ],
)
def test_status_shows_a_job_that_died(slurm, feedback, command, tmp_path, accounted, queued, result, shown, status):
    fitting.submit(feedback.name, tmp_path / "out", jobs=1)
    (job,) = json.loads((tmp_path / "out/.slurm/jobs.json").read_text())
    slurm("sacct", f"printf 'JobID|State|NodeList\\n{job}|{accounted}|node\\n'" if accounted else "exit 1")
    slurm("squeue", f"echo {queued}")
    if result:
        (tmp_path / f"out/.slurm/{job}_0_result.pkl").write_bytes(pickle.dumps(result))
    assert f"Slurm job {job}: {shown}" in command("status", tmp_path / "out", status=status).stdout


@pytest.mark.parametrize(
    ("membership", "folder", "limit", "usage"),
    [("0::/job/step", "job", "memory.max", "anon"), ("4:memory:/gone", "memory", "memory.limit_in_bytes", "total_rss")],
)
def test_free_memory_is_within_a_containers_limit(tmp_path, monkeypatch, membership, folder, limit, usage):
    (tmp_path / folder).mkdir()
    (tmp_path / folder / limit).write_text("3000\n")
    (tmp_path / folder / "memory.stat").write_text(f"{usage} 1000\nfile 1900\n")
    (tmp_path / "membership").write_text(membership)
    monkeypatch.setattr(machine, "CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "MEMBERSHIP", tmp_path / "membership")
    assert machine.free_memory() == 2000
