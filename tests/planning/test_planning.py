import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import fitting
from fitting.inference import programs

TRUTH = {"alpha": 3, "lambda": 1.25}


@pytest.mark.parametrize("name", ["listeners", "own_model", "reference_game", "trials", "yoon2020"])
def test_a_saved_simulation_is_a_study_of_the_same_design(tmp_path, name):
    study = fitting.Study.load(fitting.example(name, tmp_path / "example"))
    simulation = fitting.simulate(study, {"alpha": 2}, seed=1)
    simulation.save(tmp_path / "simulated")
    loaded = fitting.Study.load(tmp_path / "simulated/study.toml")
    assert loaded.model.variables == study.model.variables
    assert jax.tree.all(jax.tree.map(np.allclose, loaded.data, simulation.study.data))
    assert [each.counts.sum() for each in loaded.counted.values()] == [
        each.counts.sum() for each in study.counted.values()
    ]
    assert pd.read_csv(tmp_path / "simulated/truth.csv")["truth"][0] == 2


def test_simulation_from_a_posterior_uses_one_of_its_draws(feedback, feedback_fit):
    simulation = fitting.simulate(feedback, posterior=feedback_fit, size=7)
    assert simulation.values["alpha"][0] in feedback_fit.tree["posterior/alpha"]
    assert simulation.tables["feedback"]["participant"].nunique() == 7


def test_recovery_covers_the_truth_and_compiles_nothing_new(feedback, feedback_fit):
    compiled = len(programs._compiled)
    table = fitting.recover(feedback, datasets=12, interval=0.9, progress=False)
    assert len(table) == 12 * 4
    assert table["covered"].mean() >= 0.8
    assert len(programs._compiled) == compiled
    assert len(fitting.plot_recovery(table).axes) == 3


def test_power_is_high_for_a_large_difference_and_low_for_none(feedback):
    options = {"contrast": ["phi[friend]", "phi[stranger]"], "datasets": 10, "progress": False}
    different = TRUTH | {"phi": {"friend": 0.3, "stranger": 0.9}}
    assert fitting.power(feedback, [30], different, **options)["power"][0] >= 0.9
    assert fitting.power(feedback, [30], TRUTH | {"phi": 0.6}, **options)["power"][0] <= 0.2
    assert fitting.power(feedback, [30], different, against=["one_phi"], datasets=3, progress=False)["power"][0] == 1


@pytest.mark.parametrize("size", [2, 6, 16, 46])
def test_a_new_size_keeps_the_proportions_of_between_person_conditions(size):
    people = pd.DataFrame(
        {"participant": range(32), "site": np.repeat(["u", "v"], 16), "g": np.tile(np.repeat(["p", "q"], 8), 2)}
    )
    task = {"agent": "S1", "file": people.merge(pd.DataFrame({"state": ["a", "b"], "utterance": "x"}), "cross")}
    document = {"model": "vanilla", "states": ["a", "b"], "utterances": ["x", "y"], "tasks": {"t": task}}
    study = fitting.Study.from_dict(document | {"parameters": {"alpha": {"by": ["site", "g"]}}})
    simulated = fitting.simulate(study, size=size).tables["t"].drop_duplicates("participant")
    assert simulated["site"].value_counts().tolist() == simulated["g"].value_counts().tolist() == [size // 2] * 2


def test_a_level_that_the_study_fixes_stays_fixed(feedback):
    study = feedback.variant(parameters={"phi": {"by": "addressee", "fixed": {"stranger": 1}}})
    for value in (0.3, {"friend": 0.3}, {"friend": 0.3, "stranger": 1}):
        assert fitting.simulate(study, {"phi": value}).values["phi"].tolist() == [[0.3, 1]]
    with pytest.raises(fitting.InputError, match="fixes or ties"):
        fitting.simulate(study, {"phi": {"friend": 0.3, "stranger": 0.5}})


def test_true_meanings_are_drawn_given_the_norming_data(yoon):
    counts = yoon.counts("norming").pivot_table("count", ["utterance", "state"], "judgment", "sum", fill_value=0)
    truth = fitting.simulate(yoon).truth.query("parameter == 'semantics'").set_index(["utterance", "state"])["truth"]
    below = stats.beta.cdf(truth[counts.index].astype(float), 1 + counts[1], 1 + counts[0])
    assert stats.kstest(below, "uniform").pvalue > 0.01
    flat = fitting.simulate(yoon, calibrated=False).values["semantics"].ravel()
    assert stats.kstest(flat, "uniform").pvalue > 0.01
