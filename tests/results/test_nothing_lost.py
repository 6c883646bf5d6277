"""No command destroys a file that is not its own, or a fit that has finished."""

import h5py
import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import fitting
from fitting import Fit, InputError, files
from fitting.cli import app


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def fitted_here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fitting.fit(fitting.example("trials", "study"), draws=50, progress=False).save("fit", report=False)
    return tmp_path


def test_only_a_commands_own_output_is_replaced(fitted_here):
    for name in ("out.csv", "out.tex"):
        run("fitted", "fit", "--out", name)
        first = (fitted_here / name).read_text()
        run("fitted", "fit", "--by", "state", "--out", name)
        assert (fitted_here / name).read_text() != first
    annotated = pd.read_csv("out.csv").assign(note="mine")
    for table in (annotated, annotated.set_index("note").reset_index()):
        table.to_csv("out.csv", index=False)
        with pytest.raises(InputError, match="--overwrite"):
            run("fitted", "fit", "--out", "out.csv")
    assert "note" in pd.read_csv("out.csv")
    run("fitted", "fit", "--out", "out.csv", "--overwrite")
    assert "note" not in pd.read_csv("out.csv")
    with pytest.raises(InputError, match=r"should end in \.csv or \.tex"):
        run("contrast", "fit", "--out", "out.xlsx")


@pytest.mark.parametrize("suffix", ["png", "pdf", "svg"])
def test_only_its_own_pictures_are_replaced(fitted_here, suffix):
    arguments = ["predict", "fit", "--agent", "S1", "--out", f"plot.{suffix}"]
    assert run(*arguments).exit_code == run(*arguments).exit_code == 0
    (fitted_here / f"plot.{suffix}").write_text("a photograph")
    with pytest.raises(InputError, match="--overwrite"):
        run(*arguments)


def test_inputs_and_parts_of_results_are_never_replaced(fitted_here, monkeypatch):
    (fitted_here / "link.csv").symlink_to("study/trials.csv")
    monkeypatch.chdir("study")
    for name, message in [
        ("trials.csv", "an input"),
        ("meanings.csv", "an input"),
        ("../link.csv", "an input"),
        ("../fit/summary.csv", "part of a result"),
    ]:
        with pytest.raises(InputError, match=message):
            run("fitted", "../fit", "--out", name, "--overwrite")
    run("simulate", "study.toml", "--out", "../simulated")
    with pytest.raises(InputError, match="which this command reads"):
        run("simulate", "../simulated/study.toml", "--out", "../simulated", "--overwrite")


def test_a_folder_is_filled_where_it_stands_and_links_stay_links(feedback_fit, tmp_path):
    (out := tmp_path / "real").mkdir()
    (tmp_path / "fit").symlink_to(out)
    inode = out.stat().st_ino  # a mount point cannot be renamed or replaced
    feedback_fit.save(tmp_path / "fit", report=False)
    (out / "dangling").symlink_to("nowhere")
    (out / "data").symlink_to(tmp_path)
    (out / "summary.csv").rename(tmp_path / "shared.csv")
    (out / "summary.csv").symlink_to(tmp_path / "shared.csv")
    feedback_fit.save(tmp_path / "fit", overwrite=True, report=False)
    assert out.stat().st_ino == inode
    assert all(each.is_symlink() for each in (tmp_path / "fit", out / "dangling", out / "data", out / "summary.csv"))
    assert Fit.load(out).trusted


def test_a_fit_that_loses_a_race_for_its_folder_is_saved_beside_it(feedback, feedback_fit, tmp_path, monkeypatch):
    def beaten(*_, **__):
        feedback_fit.save(tmp_path / "fit", report=False)
        return feedback_fit

    monkeypatch.setattr(fitting, "fit", beaten, raising=False)
    with pytest.raises(InputError, match=r"The result is in .*fit-rescued-"):
        run("fit", feedback.name, "--out", tmp_path / "fit")
    assert [Fit.load(each).trusted for each in tmp_path.iterdir()] == [True, True]


def test_of_two_writers_at_once_only_one_fills_the_folder(tmp_path):
    with pytest.raises(InputError), files.new_folder(tmp_path / "out", overwrite=False, marker="who") as slow:
        (slow / "who").write_text("slow")
        with files.new_folder(tmp_path / "out", overwrite=False, marker="who") as quick:
            (quick / "who").write_text("quick")
    assert (tmp_path / "out/who").read_text() == "quick"
    assert [each.name for each in tmp_path.iterdir()] == ["out"]


def test_damage_to_a_result_is_noticed_or_harmless(feedback_fit, tmp_path):
    feedback_fit.save(tmp_path / "fit", report=False)
    path = tmp_path / "fit/posterior.nc"
    whole = path.read_bytes()
    with h5py.File(path) as file:
        assert file["posterior/alpha"].fletcher32
    in_text = [whole.index(word) for word in (b"stranger", b"log_evidence", b"terrible")]
    for place in [*in_text, *np.random.default_rng(0).integers(len(whole), size=12)]:
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
        try:
            assert Fit.load(path.parent).tree.identical(feedback_fit.tree)
        except InputError as error:
            assert "damaged" in str(error)
