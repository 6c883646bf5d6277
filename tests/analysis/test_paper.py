"""Figures, tables and the methods paragraph."""

import itertools
import logging

import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text

import fitting
from fitting import InputError, Study, pages
from fitting.analysis.paper import paper_table, with_greek
from tests.conftest import ROOT


def words(figure):
    figure.draw_without_rendering()
    return [text.get_text().replace("\n", " ") for text in figure.findobj(Text) if text.get_visible()]


def test_every_condition_is_drawn_in_natural_order_with_its_whole_title():
    sites = [f"a site with a long name, number {at}" for at in (10, 2, 1)]
    table = pd.DataFrame(itertools.product(sites, range(7), ["$x_{$", "no"]), columns=["site", "state", "utterance"])
    figure = fitting.plot_prediction(table.assign(probability=0.5))
    titles = [each for each in words(figure) if each.startswith("site")]
    assert len(figure.axes) == 21 and "$x_{$" in words(figure)
    assert titles == [f"site: {site} state: {state}" for site in sites[::-1] for state in range(7)]


def test_a_plot_draws_the_means_of_fitted_with_a_legend(feedback_fit, rival):
    figure = fitting.plot({"two": feedback_fit, "one": rival}, x="State", colour="addressee", at={"utterance": "good"})
    assert {"two", "one", "friend", "stranger", "people", "model", "state"} <= set(words(figure))
    for panel, fit in zip(figure.axes, (feedback_fit, rival), strict=True):
        means = fitting.fitted(fit, by=["addressee", "state"]).query("utterance == 'good'")
        means = means.sort_values(["addressee", "state"])["mean"]
        assert np.concatenate([line.get_ydata() for line in panel.lines[-2:]]) == pytest.approx(means)
    with pytest.raises(InputError, match=r"no column 'adressee'\. Did you mean"):
        fitting.plot(feedback_fit, x="adressee")


def test_a_forest_has_a_row_for_each_group(feedback_fit, rival, command, tmp_path):
    assert {"friend", "stranger", "φ, with its 95% interval"} <= set(words(fitting.plot_forest(feedback_fit, "phi")))
    assert {"two", "one"} <= set(words(fitting.plot_forest({"two": feedback_fit, "one": rival}, "phi")))
    feedback_fit.save(tmp_path / "fit", report=False)
    command("plot", tmp_path / "fit", "--forest", "phi", "--out", tmp_path / "phi.svg")
    command("plot", tmp_path / "fit", "--x", "state", "--at", "utterance=good", "--out", tmp_path / "phi.svg")
    assert (tmp_path / "phi.svg").stat().st_size > 1000


@pytest.mark.filterwarnings("error:Glyph")
def test_letters_that_no_font_has_get_one_notice(caplog, tmp_path):
    pages._say_once.cache_clear()
    table = pd.DataFrame({"state": ["\U000f0001", "\U000f0002", "добрый"], "probability": 0.3})
    with caplog.at_level(logging.WARNING):
        for name in ("one.png", "two.pdf"):
            fitting.save_figure(fitting.plot_prediction(table), tmp_path / name)
    assert [record.message[:12] for record in caplog.records if "fitting" in record.name] == ["No font here"]


@pytest.mark.filterwarnings("error:Glyph")
def test_other_fonts_supply_letters_that_the_first_lacks():
    letter = "\N{MATHEMATICAL SCRIPT CAPITAL A}"  # matplotlib ships a font that has it
    table = pd.DataFrame(itertools.product([letter, "b", f"c{letter}"], repeat=2), columns=["site", "state"])
    assert letter in words(fitting.plot_prediction(table.assign(probability=0.3)))


def test_tables_have_greek_letters_and_digits_that_suit_each_error():
    estimates = pd.DataFrame(
        [
            ["alpha", 4.3219, 0.391, 3.61, 5.128],
            ["omega[alpha, social]", 0.011234, 0.0098, -0.00002, 0.0361],
            ["n", 12345.6, 250, 11900, 12811],
        ],
        columns=["parameter", "mean", "sd", "lower", "upper"],
    )
    assert paper_table(estimates.assign(interval=0.9, r_hat=1.0)).to_dict("list") == {
        "parameter": ["α", "ω[alpha, social]", "n"],
        "mean": ["4.32", "0.0112", "12350"],
        "90% interval": ["[3.61, 5.13]", "[0.0000, 0.0361]", "[11900, 12810]"],
    }
    assert with_greek("alpha2 * phi_sd_item / phil") == "α2 * φ_sd_item / phil"
    assert fitting.latex_table(estimates).isascii() and r"$\alpha$ & 4.32 & {[}3.61, 5.13{]}" in fitting.latex_table(
        estimates
    )


def test_a_comparison_has_few_columns(feedback_fit, rival):
    table = paper_table(fitting.compare({"two": feedback_fit, "one": rival}))
    assert list(table) == ["model", "log_bayes_factor", "elpd_diff", "r2"]
    assert (
        table["log_bayes_factor"][0] == "0"
        and table["log_bayes_factor"][1].startswith("−")
        and "±" in table["elpd_diff"][1]
    )


def test_the_methods_follow_the_studys_structure(feedback, feedback_fit, fit_a):
    text = fitting.methods(feedback_fit)
    expected = [
        "271 trials by 28 people",
        "categorical",
        "S1 for the utterance given the state",
        "20 rows and 2 people (attention equals",
        "7 rows (rt below 300)",
        "A separate φ was estimated for each addressee",
        "α ~ LogNormal(1, 1)",
        "found 1 mode.",
    ]
    assert [each for each in expected if each not in text] == [] and "varied" not in text
    text = fitting.methods(fit_a)
    assert all(
        each in text
        for each in [*fit_a.run["equations"], "Bernoulli", "ω was estimated for each goal", "Gauss-Legendre"]
    )

    parameters = {"alpha": {"varies": "participant"}, "phi": {"by": "class"}, "lapse": "Beta(1, 9)"}
    study = feedback.variant(parameters=parameters, tasks={"feedback": {"classes": {"kind": "S1", "blunt": "S1"}}})
    text = fitting.methods(fitting.fit(study, draws=20, max_seconds=1, progress=False))
    expected = ["α varied by participant", "kind (S1) and blunt (S1)", "lapse rate", "individuals' own", "failed its"]
    assert [each for each in expected if each not in text] == []


def test_the_terminal_shows_every_parameter_that_the_study_lists(fit_a):
    assert "semantics[" not in str(fit_a) and "also has semantics" in str(fit_a)
    study = Study.load(fit_a.study.name, overrides={"parameters": {"semantics": "Uniform(0, 1)"}})
    assert str(fitting.fit(study, draws=20, progress=False)).count("\nsemantics[") == 32


def test_a_latex_table_replaces_only_its_own_like(command, tmp_path):
    folder, out = ROOT / "tests/fixtures/format_5", tmp_path / "paper.tex"
    for _ in range(2):
        command("contrast", folder, "gap", "--out", out)
    for own in ("\n\\section{Results}\n", "\\begin{tabular}{r}\n\\toprule\nmean \\\\\n"):
        out.write_text(own)
        command("contrast", folder, "gap", "--out", out, status=2)
        assert out.read_text() == own
