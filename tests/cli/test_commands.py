import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.conftest import ROOT


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)


def test_the_tutorial_runs(tmp_path):
    script = "set -e\n" + "".join(blocks("docs/tutorial.md", "sh"))
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    subprocess.run(["bash", "-c", script], cwd=tmp_path, env=os.environ | {"PATH": path}, check=True)
    subprocess.run([sys.executable, "-c", "".join(blocks("docs/tutorial.md", "python"))], cwd=tmp_path, check=True)
    assert (tmp_path / "runs/models/comparison.csv").read_text().splitlines()[1].startswith("base,True")
    assert "The fit converged" in (tmp_path / "runs/feedback/report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("page", ["docs/python.md", "docs/webppl.md"])
def test_python_examples_run(page, tmp_path):
    (tmp_path / "experiments").symlink_to(ROOT / "experiments")
    assert subprocess.run(
        [sys.executable, "-c", "".join(blocks(page, "python"))], cwd=tmp_path, capture_output=True, check=True
    ).stdout


def test_the_documented_model_is_the_example():
    assert blocks("docs/own-model.md", "python") == [
        (ROOT / "fitting/examples/own_model/lexical_uncertainty.py").read_text()
    ]


def test_exit_statuses(command, feedback, tmp_path):
    (tmp_path / "bad.toml").write_text("states = [0, 1")
    assert command("check", tmp_path / "bad.toml", status=2).stderr.count("\n") == 1
    assert "cannot be written" in command("fit", feedback.name, "--out", tmp_path / "bad.toml/out", status=2).stderr
    assert (
        "failed its checks" in command("fit", feedback.name, "--out", tmp_path / "out", "--draws", 20, status=3).stdout
    )
    assert "failed its checks" in (tmp_path / "out/report.html").read_text(encoding="utf-8")


def test_a_damaged_or_unwritable_cache_changes_nothing(command, feedback, tmp_path):
    def summary(name, cache):
        command(
            "fit",
            feedback.name,
            "--out",
            tmp_path / name,
            "--no-report",
            env=os.environ | {"XDG_CACHE_HOME": str(cache)},
        )
        return (tmp_path / name / "summary.csv").read_text()

    expected = summary("first", tmp_path / "cache")
    entries = list((tmp_path / "cache/rsa-jax").iterdir())
    for entry in entries:
        entry.write_bytes(entry.read_bytes()[:100])
    assert entries
    assert summary("damaged", tmp_path / "cache") == summary("unwritable", tmp_path / "first/run.json") == expected


def interrupted(*arguments, when):
    """What it prints after Ctrl-C. A background job inherits a SIGINT that is ignored, so that is undone."""
    script = "import signal, fitting.cli; signal.signal(signal.SIGINT, signal.default_int_handler); fitting.cli.main()"
    command = [sys.executable, "-c", script, *map(str, arguments)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, process_group=0) as process:
        next(line for line in process.stderr if when in line)
        os.killpg(process.pid, signal.SIGINT)  # as a terminal does
        printed = process.stderr.read()  # which ends only once the workers have
    assert process.returncode == 130
    return printed


def test_ctrl_c_leaves_nothing(tmp_path):
    study = ROOT / "experiments/yoon2020.toml"
    assert "Traceback" not in interrupted("fit", study, "--out", tmp_path / "out", "--draws", 500000, when="sampling:")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("lanes", [[], ["--lanes", 8]])
def test_ctrl_c_stops_a_batch_and_its_workers_quietly(feedback, tmp_path, lanes):
    options = ["--datasets", 500, "--workers", 2, "--out", tmp_path / "out", *lanes]
    printed = interrupted("recover", feedback.name, *options, when="left")
    assert [line for line in printed.splitlines() if line.strip() and "fits:" not in line] == []


def test_importing_changes_no_setting_and_loads_no_more_than_it_needs():
    script = """
import sys, fitting.cli
assert not {"jax", "pandas"} & set(sys.modules)
import jax, matplotlib
before = dict(jax.config.values), matplotlib.rcParams.copy()
for name in fitting.__all__:
    getattr(fitting, name)
assert all(jax.config.values[key] == value for key, value in before[0].items())
assert dict(dict.items(before[1])) == dict(dict.items(matplotlib.rcParams))
assert not {"flax", "arviz", "arviz_stats", "huggingface_hub"} & set(sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
