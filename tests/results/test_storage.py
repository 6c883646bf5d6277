import errno
import json
from pathlib import Path

import arviz as az
import pandas as pd
import pytest
import xarray as xr

import fitting
from fitting import Fit, InputError
from fitting.analysis.draws import stored_values

FIXTURES = Path(__file__).parent.parent / "fixtures"


def test_a_result_loads_back_whole_and_opens_in_arviz(fit_a, tmp_path):
    fit_a.save(tmp_path / "fit", report=False)
    loaded, tree = Fit.load(tmp_path / "fit"), az.from_netcdf(tmp_path / "fit/posterior.nc")
    assert loaded.tree.identical(fit_a.tree)
    assert loaded.run == json.loads((tmp_path / "fit/run.json").read_text(encoding="utf-8"))
    assert loaded.study.counts("production").equals(fit_a.study.counts("production"))
    assert tree["posterior/omega"].sel(goal="social", utility="social").dims == ("chain", "draw")
    assert tree["posterior/semantics"].sel(utterance="yes_bad", state=0).mean() > 0.9
    assert "diverging" in tree["sample_stats"] and "log_likelihood" not in tree
    theirs, ours = az.summary(tree, round_to="none"), pd.read_csv(tmp_path / "fit/summary.csv")
    assert ours["mean"].to_numpy() == pytest.approx(theirs["mean"].to_numpy())
    assert theirs["ess_bulk"].min() >= 1000 and theirs["r_hat"].max() <= 1.01


def test_columns_that_the_model_does_not_read_are_not_stored(feedback, tmp_path):
    trials = pd.read_csv(feedback.folder / "trials.csv").assign(worker_id="secret-1")
    people = pd.DataFrame({"participant": trials["subject"].unique(), "email": "secret-2", "group": "a"})
    overrides = {"tables": {"people": {"on": "participant"}}, "parameters": {"alpha": {"by": "group"}}}
    study = fitting.Study.load(feedback.name, tables={"feedback": trials, "people": people}, overrides=overrides)
    fitting.fit(study, draws=20, progress=False).save(tmp_path / "fit", report=False)
    assert not any(b"secret" in file.read_bytes() for file in (tmp_path / "fit").iterdir())
    assert Fit.load(tmp_path / "fit").study.model == study.model


@pytest.mark.parametrize("version", [1, 2, 3, 4, 5])
def test_every_format_version_opens_whole(version):
    folder = FIXTURES / f"format_{version}"
    fit = Fit.load(folder)
    assert fit.run["format_version"] == version
    assert fit.summary["mean"].to_numpy() == pytest.approx(pd.read_csv(folder / "summary.csv")["mean"].to_numpy())
    assert fitting.compare([folder])["r2"][0] > 0.8
    assert len(fitting.predict(fit, "S1")) == 50
    assert "phi[friend]" in fitting.report(fit)
    assert fit.run["log_evidence_of_all"] == pytest.approx(fit.log_evidence)
    assert fit.to_arviz()["log_likelihood/feedback"].shape == (2, 50, 271)
    assert fit.run["regions"][0]["draws"] == 50
    assert ("The search reached" in fit.verdict) == (version > 1)


def test_an_earlier_result_is_replaced_only_if_asked_and_other_files_stay(feedback_fit, tmp_path):
    out = tmp_path / "fit"
    feedback_fit.save(out, report=False)
    (out / "notes.txt").write_text("mine")
    (out / "report.html").write_text("stale")
    with pytest.raises(InputError, match="--overwrite"):
        feedback_fit.save(out)
    with pytest.raises(InputError, match="other files"):
        feedback_fit.save(tmp_path, overwrite=True)
    feedback_fit.save(out, overwrite=True, report=False)
    assert sorted(each.name for each in out.iterdir()) == ["notes.txt", "posterior.nc", "run.json", "summary.csv"]


def test_a_full_disk_leaves_the_earlier_result_and_nothing_else(feedback_fit, tmp_path, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    feedback_fit.save(tmp_path / "fit", report=False)
    monkeypatch.setattr(Path, "write_text", full)
    with pytest.raises(InputError, match="No space left"):
        feedback_fit.save(tmp_path / "fit", overwrite=True)
    assert [each.name for each in tmp_path.iterdir()] == ["fit"]
    assert Fit.load(tmp_path / "fit").trusted


def test_damaged_and_newer_results_are_named(feedback_fit, tmp_path):
    (tmp_path / "posterior.nc").write_bytes(b"not netcdf")
    with pytest.raises(InputError, match="damaged"):
        Fit.load(tmp_path)
    newer = feedback_fit.tree.copy()
    newer.attrs["format_version"] = 99
    newer.to_netcdf(tmp_path / "posterior.nc", engine="h5netcdf")
    with pytest.raises(InputError, match="newer rsa-jax"):
        Fit.load(tmp_path)


def test_a_result_of_version_1_gives_the_counts_that_were_fitted_although_its_cells_now_read_otherwise():
    folder = FIXTURES / "format_1_spellings"
    fit = Fit.load(folder)
    counted = pd.read_csv(folder / "counts.csv", dtype={"participant": str}, keep_default_na=False)
    pd.testing.assert_frame_equal(fit.study.counts("t"), counted, check_dtype=False)
    assert {each.name for each in fit.study.pooled().model.variables} <= set(fit.tree["posterior"].data_vars)
    assert len(fitting.predict(fit, "L1")) == 8


def test_sds_of_a_simplex_stored_before_they_were_centred_give_the_same_model(yoon):
    trials = yoon.counts("production").assign(participant="a")
    varying = {"parameters": {"omega": {"varies": "participant"}}}
    layout = fitting.Study.load(yoon.name, tables={"production": trials}, overrides=varying).layout
    sds = xr.DataArray([[[1, 1, 1.0]]], {"utility": list(layout.labels("utility"))}, ["chain", "draw", "utility"])
    for version, sampled in [(3, 1), (4, 1.5**0.5)]:
        groups = {
            "/": xr.Dataset(attrs={"format_version": version}),
            "posterior": sds.to_dataset(name="omega_sd_participant"),
        }
        values = stored_values(xr.DataTree.from_dict(groups)["posterior"], layout, [0])
        assert values["omega_sd_participant"] == pytest.approx(sampled)
