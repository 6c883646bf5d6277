import subprocess
import sys

import pandas as pd
from typer.testing import CliRunner

from fitting.cli.principles import app
from tests.principles.toy import CLASSES, TINY, stories


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


def test_train_predict_and_evaluate(tmp_path):
    table, saved, out = tmp_path / "stories.csv", tmp_path / "saved", tmp_path / "out.csv"
    stories().to_csv(table, index=False)
    options = ["--encoder", TINY["encoder"], "--speaker", "Goofus", "--splits", 1]
    assert "Held out: top1" in run("train", table, "--out", saved, *options).output
    assert {"classifier.json", "classifier.safetensors", "report.html"} <= {each.name for each in saved.iterdir()}
    assert "--overwrite" in str(run("train", table, "--out", saved, *options).exception)
    assert "holds a classifier" in str(run("evaluate", table, "--out", saved, "--overwrite", *options).exception)

    assert run("predict", saved, table, "--out", out).exit_code == 0
    assert list(pd.read_csv(out)) == ["id", "description", "top1", "top2", "top3", "set", *CLASSES]
    assert "is an input" in str(run("predict", saved, table, "--out", table).exception)

    pd.DataFrame({"id": ["s0", "s1"], "pick1": "sharing"}).to_csv(tmp_path / "picks.csv")
    result = run("evaluate", table, "--out", tmp_path / "scores", "--people", tmp_path / "picks.csv", *options)
    assert "people: top1 50.0%" in result.output
    assert "People and the classifier" in (tmp_path / "scores" / "report.html").read_text()


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)


def test_flax_is_imported_only_by_the_classifiers():
    assert (
        python("import sys, rsa_jax, fitting, fitting.cli.principles; print('flax' in sys.modules)").stdout == "False\n"
    )


def test_without_the_extra_the_message_says_how_to_install_it():
    result = python("import sys; sys.modules['tokenizers'] = None; import fitting.principles")
    assert 'pip install ".[principles]"' in result.stderr
