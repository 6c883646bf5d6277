"""The whole path, from a study to a judged posterior."""

import time

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import fitting
from experiments import common
from fitting.analysis.contrasts import element_draws
from fitting.inference import programs
from fitting.pipeline import quadrature
from fitting.progress import shown
from fitting.study import bound
from tests.conftest import ROOT


def assert_is_fit_a(fit):
    means, sds = common.deviations(element_draws(fit), common.REFERENCE_A)
    assert fit.run["verdict"] == {"trusted": True, "problems": [], "warnings": []}
    assert means.max() < 0.25
    assert sds.max() < 0.15
    assert fit.log_evidence == pytest.approx(common.EVIDENCE_A, abs=0.5)


def test_fit_a(fit_a):
    assert_is_fit_a(fit_a)
    assert fit_a.summary["r_hat"].max() <= 1.01
    assert fit_a.summary["ess_bulk"].min() >= 1000


def test_the_same_seed_gives_the_same_draws_and_new_counts_compile_nothing(yoon, fit_a):
    compiled = len(programs._compiled)
    assert fitting.fit(yoon, progress=False).tree["posterior"].equals(fit_a.tree["posterior"])
    other = fitting.Study.load(common.STUDY_A, tables={"production": common.resampled(1)})
    assert fitting.fit(other, draws=50, progress=False).log_evidence != fit_a.log_evidence
    assert len(programs._compiled) == compiled


def test_float32_is_right_and_keeps_its_digits_with_large_counts(yoon, monkeypatch):
    assert_is_fit_a(fitting.fit(yoon, precision="float32", progress=False))
    tables = {
        name: pd.read_csv(ROOT / f"data/yoon2020/{name}_counts.csv").eval("count = count * 4000") for name in yoon.tasks
    }
    # float32's rounding hides the error of 64 nodes at these counts, so both are given the 128 that float64 takes.
    monkeypatch.setattr(bound, "PHI_NODES", 128)
    large = fitting.Study.load(common.STUDY_A, tables=tables)
    single, double = (fitting.fit(large, precision=each, progress=False) for each in ("float32", "float64"))
    assert single.trusted and double.trusted
    assert double.tree["posterior/lambda"].mean() > 5  # not the decoy, where λ is near 0
    errors = np.hypot(single.summary["mcse_mean"], double.summary["mcse_mean"])
    assert ((single.summary["mean"] - double.summary["mean"]).abs() < 4 * errors).all()


def test_coarse_quadrature_is_refined(monkeypatch):
    monkeypatch.setattr(bound, "PHI_NODES", 16)
    fit = fitting.fit(common.STUDY_A, progress=False)
    assert fit.run["phi_nodes"] > 16
    assert_is_fit_a(fit)


def test_nodes_in_float32_change_the_log_density_by_far_less_than_the_tolerance(yoon):
    positions = np.random.default_rng(0).normal(0, 0.5, (50, yoon.model.dimension))
    with programs.numerics():
        log_densities = jax.jit(jax.vmap(yoon.model, (0, None)))
        rounding = log_densities(positions, quadrature.first_data(yoon)) - log_densities(positions, yoon.data)
    assert 0 < np.abs(np.asarray(rounding)).max() < quadrature.TOLERANCE / 10


def test_conjugate_posteriors_and_evidence_given_calibration():
    first, second = np.array([[3, 9], [20, 1], [0, 12], [5, 5]]), np.array([[6, 7], [10, 0], [2, 30], [1, 8]])
    cells = pd.MultiIndex.from_product([["a", "b"], [0, 1], [0, 1]], names=["utterance", "state", "judgment"]).to_frame(
        index=False
    )
    tasks = {
        "first": {"agent": "semantics", "file": cells.assign(count=first.ravel())},
        "second": {"agent": "semantics", "file": cells.assign(count=second.ravel()), "role": "main"},
    }
    fit = fitting.fit(
        fitting.Study.from_dict({"states": [0, 1], "utterances": ["a", "b"], "tasks": tasks}), progress=False
    )
    no, yes = (1 + first + second).T
    assert fit.log_evidence == pytest.approx((special.betaln(yes, no) - special.betaln(*(1 + first).T)).sum(), abs=0.05)
    assert ((fit.summary["mean"] - stats.beta.mean(yes, no)).abs() < 4 * fit.summary["mcse_mean"]).all()


def test_too_few_draws_fail_the_checks(feedback):
    fit = fitting.fit(feedback, draws=20, progress=False)
    assert not fit.trusted
    assert "Leave `draws` unset" in fit.verdict


def test_warnings_name_a_binding_prior_and_an_uninformed_parameter(feedback, capsys):
    fit = fitting.fit(feedback.variant(parameters={"alpha": "Uniform(0, 0.5)", "phi": 1}))
    assert "alpha is piled against 0.5" in fit.verdict
    progress = capsys.readouterr().err
    assert progress.index("No task can inform lambda") < progress.index("sampling")


def test_participant_effects_come_back(feedback):
    study = feedback.variant(parameters={"phi": {"by": "addressee", "varies": "participant"}})
    simulation = fitting.simulate(study, {"alpha": 4, "lambda": 1.25, "phi": 0.5, "phi_sd_participant": 1.0}, size=150)
    fit = fitting.fit(simulation.study, progress=False)
    own, spread = fit.tree["posterior/phi_participant"], fit.tree["posterior/phi_sd_participant"]
    assert fit.trusted
    assert own.dims == ("chain", "draw", "addressee", "participant")
    assert abs(spread.mean() - 1) < 3 * spread.std() < 0.6
    assert np.corrcoef(own.mean(["chain", "draw", "addressee"]), simulation.values["phi_z_participant"][0])[0, 1] > 0.75
    assert "phi_sd_participant" in fitting.report(fit)
    assert len(fitting.predictive_check(fit, prior=True)) == 50


def test_degen_2020(shared_data):
    fit = fitting.fit(ROOT / "experiments/papers/degen2020.toml", progress=False)
    reference = {"alpha": (33.2, 1.6), "fidelity[size]": (0.784, 0.012), "fidelity[color]": (0.882, 0.013)}
    assert fit.trusted
    assert common.deviations(element_draws(fit), reference)[0].max() < 0.3


def test_a_model_of_ones_own_fits_and_predicts_from_its_result(tmp_path):
    study = fitting.example("own_model", tmp_path / "own")
    fitting.fit(study, progress=False).save(tmp_path / "fit")
    study.with_name("lexical_uncertainty.py").unlink()
    fit = fitting.Fit.load(tmp_path / "fit", trust_model=True)
    some = fitting.predict(fit, "L1", at={"utterance": "some"}).set_index("state")["mean"]
    assert fit.trusted
    assert some[0] == 0 and some[3] < some[2] / 2


def test_a_quiet_stage_is_still_reported_with_its_bar_and_the_time_left(capsys, monkeypatch):
    monkeypatch.setattr("fitting.progress._SECONDS_BETWEEN_LOG_LINES", 0)
    with shown(True) as display:
        display.status("sampling", steps=4)
        display.advance(1)
        written = ""
        for _ in range(600):
            if "left" in (written := written + capsys.readouterr().err):
                break
            time.sleep(0.05)
    assert "sampling [#####               ] about 0:0" in written
