import json
import os
import subprocess
import sys
import time

import arviz as az
import numpy as np
import pandas as pd
import pytest

import fitting
from experiments import common
from fitting import Fit, InputError
from fitting.batch import run
from fitting.batch.jobs import find_jobs, folder_names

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
    options, infer = {"each": "site", "progress": False, "draws": 30}, run.infer
    first = fitting.fit_batch(study_file, tmp_path / "out", shard=(1, 2), **options)
    assert first.fits["status"].tolist() == ["failed", "waiting"] * 3
    with monkeypatch.context() as patch:
        patch.setattr(run, "infer", lambda *each, **more: 1 / 0 if each[3] == "plain" else infer(*each, **more))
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


def test_a_result_is_small_keeps_its_effective_draws_and_serves_every_analysis(tmp_path):
    study = common.study_with(common.resampled(4).query("copy > 1"), tmp_path)
    batch = fitting.fit_batch(study, tmp_path / "out", each="copy", progress=False)
    folders = [tmp_path / "out" / name for name in batch.fits["folder"]]
    for folder in folders:
        draws = Fit.load(folder).tree["sample_stats/lp"].size
        assert (folder / "posterior.nc").stat().st_size < 700_000 + 220 * draws
        assert az.summary(az.from_netcdf(folder / "posterior.nc"))["ess_bulk"].min() >= 1000
    first, second = map(Fit.load, folders)
    assert first.tree["prior"].equals(second.tree["prior"])  # they share their norming
    assert not fitting.sensitivity(first).isna().any(axis=None)
    assert fitting.predict(first, "S2")["mean"].sum() == pytest.approx(12)
    compact, whole = (fitting.loo(each) for each in (first, fitting.fit(first.study, progress=False)))
    assert compact["elpd"] @ compact["count"] == pytest.approx(whole["elpd"] @ whole["count"], abs=1)
    assert "converged" in fitting.report(first)


def test_a_rerun_redoes_what_is_damaged_or_gone_and_writes_reports(study_file, tmp_path):
    out, options = tmp_path / "out", {"each": "site", "progress": False, "draws": 30}
    folders = [out / each for each in fitting.fit_batch(study_file, out, **options).fits["folder"]]
    expected = draws(out)
    content = bytearray((folders[0] / "posterior.nc").read_bytes())
    content[content.index(expected[min(SITES)]["alpha"].to_numpy().tobytes())] ^= 1
    (folders[0] / "posterior.nc").write_bytes(content)
    (folders[1] / "posterior.nc").unlink()
    (folders[2] / "summary.csv").write_text("")
    (folders[3] / "run.json").write_text("{")
    (out / ".checksums" / folders[4].name).unlink()
    untouched = [(each / "posterior.nc").stat().st_mtime_ns for each in folders[4:]]
    assert fitting.gather(out).fits["status"].tolist() == ["error"] * 4 + ["failed"] * 2
    assert set(fitting.fit_batch(study_file, out, **options).fits["status"]) == {"failed"}
    assert all(each.equals(expected[name]) for name, each in draws(out).items())
    fitting.fit_batch(study_file, out, report=True, shard=(6, 6), **options)
    assert (folders[5] / "report.html").exists()
    assert [(each / "posterior.nc").stat().st_mtime_ns for each in folders[4:]] == untouched
