import json
import shutil
import subprocess

import arviz as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import special, stats

import fitting
from experiments.chapter import politeness as chapter
from fitting import InputError
from tests import oracle
from tests.conftest import ROOT


def written_out(fit):
    """An ArviZ tree with a log likelihood for every trial, by enumeration from the posterior's draws."""
    posterior = fit.tree["posterior"].to_dataset().isel(draw=fit.tree["prior_density/draw"].values)
    trials, L0 = fit.study.trials["feedback"], oracle.L0(fit.study.data.constants["semantics"], np.ones(5))
    state, utterance = trials.codes("state", range(1, 6)), trials.codes("utterance", fit.study.spec.utterances)
    phi = (
        posterior["phi"].values[..., trials.codes("addressee", ["friend", "stranger"]), None]
        if "addressee" in posterior.dims
        else posterior["phi"].values[..., None, None]
    )
    alpha, lambda_ = (posterior[name].values[..., None, None] for name in ("alpha", "lambda"))
    odds = np.exp(alpha * (phi * np.log(L0.T[state]) + (1 - phi) * lambda_ * (L0 @ np.arange(1, 6))))
    log_likelihood = np.log(odds[..., np.arange(len(state)), utterance] / odds.sum(-1))
    return xr.DataTree.from_dict(
        {
            "posterior": posterior,
            "log_likelihood": xr.Dataset(
                {"y": (("chain", "draw", "trial"), log_likelihood)}, posterior[["chain", "draw"]].coords
            ),
        }
    )


def test_loo_from_counts_equals_arvizs_on_the_trials_written_out(feedback_fit, rival):
    table = fitting.compare({"two": feedback_fit, "one": rival}).set_index("model")
    theirs = {name: az.loo(written_out(fit), pointwise=True) for name, fit in [("two", feedback_fit), ("one", rival)]}
    for name, scores in theirs.items():
        ours = table.loc[name, ["elpd_loo", "elpd_loo_se", "p_loo", "max_pareto_k"]].tolist()
        assert ours == pytest.approx([scores.elpd, scores.se, scores.p, float(scores.pareto_k.max())], abs=1e-6)
    differences = (theirs["one"].elpd_i - theirs["two"].elpd_i).values
    assert table["elpd_diff_se"]["one"] == pytest.approx(np.sqrt(len(differences) * differences.var(ddof=1)), abs=1e-6)
    assert list(table.index) == ["two", "one"]
    assert table["r2"]["one"] < table["r2"]["two"]


def test_compare_refuses_other_data_and_marks_failed_fits(feedback, feedback_fit):
    fewer = feedback.with_trials({"feedback": feedback.trials["feedback"].rows_at(np.arange(200))})
    with pytest.raises(InputError, match="different data"):
        fitting.compare({"all": feedback_fit, "fewer": fitting.fit(fewer, draws=20, progress=False)})
    table = fitting.compare({"good": feedback_fit, "short": fitting.fit(feedback, draws=100, progress=False)})
    assert table.set_index("model")["trusted"].to_dict() == {"good": True, "short": False}


def test_leaving_people_out_agrees_with_leaving_trials_out_when_people_are_alike(feedback_fit, rival):
    fits = {"two": feedback_fit, "one": rival}
    table = fitting.compare(fits).merge(fitting.cross_validate(fits, 4, progress=False))
    assert table["elpd_cv"].to_numpy() == pytest.approx(table["elpd_loo"].to_numpy(), abs=4)


def test_contrasts_are_differences_of_draws(feedback_fit):
    phi = feedback_fit.tree["posterior/phi"]
    difference = (phi.sel(addressee="friend") - phi.sel(addressee="stranger")).values
    table = fitting.contrast(feedback_fit)
    assert table[["mean", "upper", "p_direction"]].iloc[0].tolist() == pytest.approx(
        [difference.mean(), np.quantile(difference, 0.975), (difference < 0).mean()]
    )
    assert table.equals(fitting.contrast(feedback_fit, "phi[friend]", "phi[Stranger]"))


def test_results_by_part_of_the_utterance(fit_a):
    counts = pd.read_csv(ROOT / "data/yoon2020/production_counts.csv")
    negated = counts[counts["utterance"].str.startswith("not")].groupby(["goal", "state"])["count"].sum() / 203
    table = fitting.fitted(fit_a, by=["goal", "state", "particle"]).query("particle == 'not'")
    assert table["observed"].to_numpy() == pytest.approx(negated.to_numpy())
    predicted = (
        fitting.predict(fit_a, "S2").query("utterance.str.startswith('not')").groupby(["goal", "state"])["mean"].sum()
    )
    assert table["mean"].to_numpy() == pytest.approx(predicted.to_numpy(), abs=0.005)
    assert fitting.compare([fit_a])["r2"][0] == pytest.approx(0.9915, abs=0.0005)


def test_predictive_checks_have_binomial_width_and_the_prior_is_wider(fit_a):
    check, model = fitting.predictive_check(fit_a).sort_index(), fitting.fitted(fit_a)
    assert check["sd"].to_numpy() == pytest.approx(
        np.hypot(model["sd"], stats.binom.std(203, model["mean"]) / 203), rel=0.2, abs=0.001
    )
    assert fitting.predictive_check(fit_a, prior=True)["sd"].mean() > 4 * check["sd"].mean()
    assert 0.99 < fitting.noise_ceiling(fit_a) < 1


def test_sensitivity_equals_arvizs(feedback_fit):
    tree = written_out(feedback_fit)
    tree["log_prior"] = feedback_fit.tree["prior_density"].to_dataset()
    posterior = tree["posterior"]
    assert tree["log_prior/log_prior"].values == pytest.approx(
        stats.lognorm.logpdf(posterior["alpha"], 1, scale=np.e) + stats.lognorm.logpdf(posterior["lambda"], 1)
    )
    theirs = az.psense_summary(tree, round_to=6)
    assert fitting.sensitivity(feedback_fit)[["prior", "likelihood"]].to_numpy() == pytest.approx(
        theirs[["prior", "likelihood"]].to_numpy(float), rel=0.05
    )
    assert "lambda with phi[friend]" in " ".join(fitting.notices(feedback_fit))


def test_predictions_by_label_match_the_chapter():
    known = json.loads((ROOT / "tests/fixtures/indirect_speech.json").read_text())
    ours = chapter.tables["self-presenting speakers"].query("condition == 'both'")
    assert ours["utterance"].tolist() == known["utterances"]
    assert ours["probability"].tolist() == pytest.approx(known["S2"][0]["p"], abs=1e-9)
    ours = chapter.tables["what negations say of phi"].query("utterance == 'not_bad'")
    assert ours["probability"].tolist() == pytest.approx(known["L1_phi"]["not_bad"], abs=1e-9)


def test_predictions_for_a_condition_that_was_not_run(feedback_fit):
    table = fitting.predict(feedback_fit, "S1", phi={"enemy": 1.0}, alpha=2, at={"state": 1})
    L0 = oracle.L0(feedback_fit.study.data.constants["semantics"], np.ones(5))
    assert table["mean"].to_numpy() == pytest.approx(oracle.normalised(L0[:, 0] ** 2))


def test_users_text_stays_text_in_every_output(feedback, tmp_path):
    label, formula = "<b>$x_{$</b>", "=1+1"
    trials = (
        pd.read_csv(feedback.folder / "trials.csv")
        .replace({"friend": label, "stranger": formula})
        .rename(columns={"addressee": "to/whom"})
    )
    study = fitting.Study.load(
        feedback.name, tables={"feedback": trials}, overrides={"parameters": {"phi": {"by": "to/whom"}}}
    )
    fitting.fit(study, progress=False).save(tmp_path / "fit")
    fit = fitting.Fit.load(tmp_path / "fit")
    fitting.export(fit, tmp_path / "paper", "svg")
    assert set(fit.tree["posterior/phi"]["to_whom"].values) == {label, formula}
    assert ",'=1+1," in (tmp_path / "fit/summary.csv").read_text()
    assert r"\textless{}b\textgreater{}\$x\_\{\$" in (tmp_path / "paper/estimates.tex").read_text()
    assert (tmp_path / "paper/traces.svg").stat().st_size > 1000
    if not (chromium := shutil.which("chromium")):
        pytest.skip("the rest needs chromium")
    page = tmp_path / "fit/report.html"
    probe = """<script>onload = () => document.title = JSON.stringify([
        document.querySelectorAll('b').length,
        [...document.images].filter(image => image.naturalWidth).length,
        document.images.length,
        document.body.innerText.includes('phi[<b>$x_{$</b>]'),
        document.querySelector('h1').nextElementSibling.id,
    ])</script>"""
    page.write_text(page.read_text() + probe)
    flags = [
        "--headless",
        "--no-sandbox",
        "--disable-gpu",
        "--disable-background-networking",
        "--disable-component-update",
        "--no-first-run",
    ]
    rendered = subprocess.run(
        [chromium, *flags, f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom", page.as_uri()],
        capture_output=True,
        text=True,
        check=True,
    )
    assert '<title>[0,4,4,true,"verdict"]</title>' in rendered.stdout


def test_a_notebook_can_show_a_figure_and_a_study(feedback_fit):
    assert fitting.plot_prediction(fitting.predict(feedback_fit, "S1"))._repr_png_().startswith(b"\x89PNG")
    assert "(1−φ) λ E_L0[V|u]] − c(u))" in repr(feedback_fit.study)


def test_trials_can_be_grouped_by_columns_that_the_model_does_not_read(feedback, rival, tmp_path):
    rival.save(tmp_path / "fit", report=False)
    fit, trials = fitting.Fit.load(tmp_path / "fit"), feedback.trials["feedback"].frame
    for column in ("addressee", "participant"):
        table = fitting.fitted(fit, by=column).query("utterance == 'good'")
        shares = (trials["utterance"] == "good").groupby(trials[column].astype(str)).mean()
        assert table["observed"].values == pytest.approx(shares[table[column].astype(str)].values)
        predicted = fitting.fitted(fit).query("utterance == 'good'").set_index("state")["mean"]
        means = trials["state"].astype(int).map(predicted).groupby(trials[column].astype(str)).mean()
        assert table["mean"].values == pytest.approx(means[table[column].astype(str)].values)
    assert fitting.predictive_check(fit, by=["addressee", "state"])["z"].abs().max() > 3
    assert len(fitting.predictive_check(fit, by="addressee", prior=True)) == 10
    assert list(fit.table("feedback")) == ["participant", "state", "utterance", "addressee"]


def norming_by_site(**parameters):
    norming = pd.DataFrame({"site": ["x", "x", "y", "y"], "judgment": [1, 0, 1, 0], "count": [45, 5, 5, 45]})
    norming = norming.merge(pd.DataFrame({"utterance": ["u", "v"]}), "cross").assign(state="a")
    tasks = {
        "norming": {"agent": "semantics", "file": norming},
        "prior": {"agent": "prior", "role": "main", "file": pd.DataFrame({"state": ["a", "b"], "count": [7, 3]})},
    }
    document = {"model": "vanilla", "states": ["a", "b"], "utterances": ["u", "v"], "parameters": parameters}
    return fitting.Study.from_dict(document | {"tasks": tasks})


def test_the_bayes_factor_counts_a_calibration_task_where_the_models_differ_on_it(command, tmp_path):
    studies = {"same": norming_by_site(), "apart": norming_by_site(semantics={"by": "site"})}
    fits = {name: fitting.fit(study, progress=False) for name, study in studies.items()}
    table = fitting.compare(fits).set_index("model")
    exact = 2 * (special.betaln(51, 51) - 2 * special.betaln(46, 6))
    assert table["log_bayes_factor"]["same"] == pytest.approx(exact, abs=0.2)
    assert table["log_evidence"]["same"] == pytest.approx(2 * special.betaln(51, 51) + special.betaln(8, 4), abs=0.1)
    again = fitting.compare([fits["same"], fitting.fit(studies["same"], seed=1, progress=False)])
    assert again["log_evidence"].tolist() == pytest.approx([special.betaln(8, 4)] * 2, abs=0.1)
    for name, fit in fits.items():
        fit.save(tmp_path / name, report=False)
    assert "evidence is of all the tasks" in command("compare", tmp_path / "same", tmp_path / "apart").stdout


def two_tasks(order, counts):
    tasks = {
        name: {"agent": "L1", "file": pd.DataFrame({"utterance": "u", "state": ["a", "b"], "count": counts[name]})}
        for name in order
    }
    document = {"model": "vanilla", "states": ["a", "b"], "utterances": ["u", "v"], "tasks": tasks}
    study = fitting.Study.from_dict(document | {"parameters": {"semantics": [[1, 1], [0, 1]]}})
    return fitting.fit(study, progress=False)


def test_tasks_are_matched_by_name_and_unreliable_scores_are_noted():
    counts = {"first": [30, 1], "second": [9, 0]}
    fits = [two_tasks(order, counts) for order in (["first", "second"], ["second", "first"])]
    table = fitting.compare(fits)
    assert np.abs(table["log_bayes_factor"]).max() < 0.2 and table["elpd_diff_se"].max() < 0.2
    with pytest.raises(InputError, match=r"different data \(task first\)"):
        fitting.compare([fits[0], two_tasks(counts, {"first": [9, 0], "second": [30, 1]})])
    fits[0].tasks["first"].log_likelihood[..., 0] = -np.random.default_rng(0).exponential(
        2, fits[0].tasks["first"].log_likelihood.shape[:2]
    )
    assert fitting.compare(fits).attrs["notes"][0].startswith("LOO is unreliable for fit 1: 3")


def test_fractional_counts_have_no_noise_ceiling(yoon):
    counts = pd.read_csv(ROOT / "data/yoon2020/production_counts.csv").eval("count = count / 203")
    fit = fitting.fit(fitting.Study.load(yoon.name, tables={"production": counts}), draws=20, progress=False)
    assert np.isnan(fitting.noise_ceiling(fit))
