import json
import os
import subprocess
import sys
import time
from dataclasses import replace

import jax
import numpy as np
import pandas as pd
import pytest

import fitting
from fitting import Fit, InputError
from fitting.batch import run
from fitting.batch.jobs import find_jobs, folder_names
from fitting.inference.programs import Programs, numerics
from fitting.inference.runner import Runner
from fitting.inference.target import Target
from fitting.runtime import make_runner

SITES = ["../x", "a/b", "US", "us", "=1", "plain"]


@pytest.fixture
def study_file(tmp_path):
    path = fitting.example("trials", tmp_path / "study")
    trials = pd.read_csv(path.with_name("trials.csv"))
    trials.assign(site=np.repeat(SITES, 50)).to_csv(path.with_name("trials.csv"), index=False)
    return path


def draws(folder):
    fits = json.loads((folder / "batch.json").read_text())["fits"]
    return {name: Fit.load(folder / fit["folder"]).tree["posterior"].to_dataset() for name, fit in fits.items()}


def assert_agree(one, other):
    assert (
        np.abs(one["mean"].to_numpy() - other["mean"].to_numpy())
        < 4 * np.hypot(one["mcse_mean"].to_numpy(), other["mcse_mean"].to_numpy())
    ).all()


def test_each_value_gets_a_safe_folder_and_the_fit_it_would_get_alone(study_file, tmp_path):
    batch = fitting.fit_batch(study_file, tmp_path / "out", each="site", progress=False)
    assert sorted(batch.fits["fit"]) == sorted(SITES)
    assert set(batch.fits["status"]) == {"converged"}
    assert {each.name for each in tmp_path.iterdir()} == {"out", "study"}
    assert batch.fits["folder"].str.lower().is_unique
    alone = fitting.Study.load(study_file, overrides={"tasks": {"feedback": {"where": {"site": "plain"}}}})
    assert_agree(batch.summary.query("fit == 'plain'"), fitting.fit(alone, progress=False).summary)
    assert list(pd.read_csv(tmp_path / "out/summary.csv").columns[:2]) == ["fit", "parameter"]


def test_each_participant_shares_the_norming_of_other_people(yoon):
    norming, production = (yoon.counts(name).assign(participant="1") for name in ("norming", "production"))
    production["participant"] = production["goal"].map({"both": "1", "social": "2", "informative": "3"})
    study = fitting.Study.load(yoon.name, tables={"norming": norming, "production": production})
    totals = [
        [each.counts.sum() for each in job().counted.values()] for job in find_jobs(study, "participant").values()
    ]
    assert totals == [[1568, 812]] * 3


def test_folder_names_are_safe_on_any_system():
    folders = folder_names(["", ".", "con", "x" * 300, "日本", "summary.csv", "-rf", "a b", "a_b"]).values()
    assert len(set(folders)) == 9
    assert all(
        name.isascii() and name[0].isalnum() and "." not in name and len(name) < 80 and name != "con"
        for name in folders
    )


def test_killed_and_raced_runs_end_with_the_draws_of_an_unbroken_one(study_file, tmp_path, command):
    arguments = ["batch", study_file, "--each", "site", "--out"]
    command(*arguments, tmp_path / "unbroken")
    broken, rng, finished = tmp_path / "broken", np.random.default_rng(0), {}

    def start():
        return subprocess.Popen(
            [sys.executable, "-m", "fitting", *arguments, broken, "--workers", "2"],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
        )

    for _ in range(3):
        with start() as process:
            process.stderr.readline()
            time.sleep(rng.uniform(1, 3.5))
            process.kill()
        finished = {path: path.stat().st_mtime_ns for path in broken.glob("[!.]*/posterior.nc")} | finished
    for racer in [start(), start()]:
        racer.communicate()
        assert racer.returncode == 0
    assert all(path.stat().st_mtime_ns == made for path, made in finished.items())
    assert not list(broken.glob(".writing-*/new"))
    expected = draws(tmp_path / "unbroken")
    assert all(each.equals(expected[name]) for name, each in draws(broken).items())


def test_shards_changes_and_one_failure(study_file, tmp_path, monkeypatch):
    options, fit_on = {"each": "site", "progress": False, "draws": 30}, run.fit_on
    first = fitting.fit_batch(study_file, tmp_path / "out", shard=(1, 2), **options)
    assert first.fits["status"].tolist() == ["failed", "waiting"] * 3
    with monkeypatch.context() as patch:
        patch.setattr(run, "fit_on", lambda *each: 1 / 0 if each[3] == "plain" else fit_on(*each))
        second = fitting.fit_batch(study_file, tmp_path / "out", shard=(2, 2), **options)
    assert second.fits.set_index("fit")["status"].to_dict() == dict.fromkeys(SITES, "failed") | {"plain": "error"}
    assert fitting.gather(tmp_path / "out").summary.query("fit == 'plain'")["fit_status"].tolist() == ["error"]

    with pytest.raises(InputError, match="seed has changed"):
        fitting.fit_batch(study_file, tmp_path / "out", seed=1, **options)
    table = study_file.with_name("trials.csv")
    table.write_text(table.read_text().replace(",good,", ",okay,", 1))
    with pytest.raises(InputError, match="the study or a table has changed"):
        fitting.fit_batch(study_file, tmp_path / "out", **options)
    assert set(fitting.fit_batch(study_file, tmp_path / "out", overwrite=True, **options).fits["status"]) == {"failed"}


def test_a_manifest_is_checked_whole_before_any_work(study_file, tmp_path):
    manifest = study_file.with_name("manifest.toml")
    manifest.write_text('[fits.good]\nstudy = "study.toml"\n[fits.bad]\nstudy = "study.toml"\nparameters.alpha = -1\n')
    with pytest.raises(InputError, match=r"fit 'bad': .*parameters\.alpha"):
        fitting.fit_batch(manifest, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_absent_devices_and_slurm_are_errors(study_file, tmp_path, monkeypatch):
    with pytest.raises(InputError, match="'tpu' was asked for"):
        fitting.fit_batch(study_file, tmp_path / "out", each="site", device="tpu")
    with pytest.raises(InputError, match="partition"):
        fitting.submit(study_file, tmp_path / "out", jobs=2, each="site", partition="a\nrm -r x")
    monkeypatch.setenv("PATH", "")
    with pytest.raises(InputError, match="sbatch"):
        fitting.submit(study_file, tmp_path / "out", jobs=2, each="site")


def test_sharding_over_virtual_devices_agrees_with_threads(study_file, tmp_path, command):
    devices = os.environ | {"JAX_NUM_CPU_DEVICES": "3"}
    command(
        "batch", study_file, "--each", "site", "--lanes", 12, "--workers", 2, "--out", tmp_path / "sharded", env=devices
    )
    threads = fitting.fit_batch(study_file, tmp_path / "threads", each="site", progress=False)
    assert Fit.load(tmp_path / "sharded/plain").run["device"]["count"] == 3
    assert_agree(fitting.gather(tmp_path / "sharded").summary, threads.summary)


def test_lanes_halve_when_memory_runs_out(monkeypatch):
    launch, widths = Programs.run, []

    def cramped(self, stage, data, item):
        widths.append(len(item))
        if len(item) > 2:
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")
        return launch(self, stage, data, item)

    monkeypatch.setattr(Programs, "run", cramped)
    with make_runner(fitting.Settings(lanes=8)) as runner:
        assert runner.map(jax.numpy.add, 10.0, [1.0, 2.0, 3.0], lockstep=True) == [11, 12, 13]
    assert widths == [8, 4, 2, 2]


@pytest.mark.parametrize(("platform", "precision"), [("cuda", "float64"), ("tpu", "float32")])
def test_every_lockstep_stage_lowers_for_accelerators_at_full_precision(yoon, platform, precision):
    stages = []
    with Runner(precision) as runner, numerics(precision):
        runner.prepare = lambda stage, *inputs: stages.append(
            (replace(stage, lockstep=True), jax.tree.map(lambda leaf: np.stack([leaf] * 4), runner.cast(inputs)))
        )
        Target(runner, yoon.model, yoon.data).prepare(44)
        jitted = Programs(jax.devices(), precision, lockstep=True).jitted
        programs = [
            jax.export.export(jitted(stage), platforms=[platform])(*inputs).mlir_module() for stage, inputs in stages
        ]
    products = [line for program in programs for line in program.splitlines() if "dot_general " in line]
    assert len(programs) == 2
    assert products and all("HIGHEST" in line for line in products)
    assert precision == "float64" or not any("xf64" in program for program in programs)
