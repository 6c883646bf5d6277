import copy

import jax
import numpy as np
import pandas as pd
import pytest

import fitting
from fitting import InputError, Study
from tests.conftest import ROOT

TRIALS = pd.DataFrame(
    {
        "participant": ["a", "a", "b", "b", "c", "c"],
        "goal": ["kind", "blunt"] * 3,
        "state": [0, 1, 0, 1, 0, 1],
        "utterance": ["bad", "good", "good", "good", "bad", "good"],
        "rt": [500, 100, 600, 700, 800, 900],
        "correct": ["yes", "yes", "no", "yes", "yes", "yes"],
    }
)
BASE = {
    "states": [0, 1],
    "utterances": ["bad", "good"],
    "tasks": {"t": {"agent": "S1", "file": TRIALS}},
    "parameters": {},
}


def study(task=None, **changes):
    document = copy.deepcopy(BASE) | changes
    document["tasks"]["t"] |= task or {}
    return Study.from_dict(document)


def test_the_authors_raw_files_give_the_count_tables(shared_data, yoon):
    raw = Study.load(ROOT / "experiments/papers/yoon2020_trials.toml").pooled()
    for name in ("norming", "production"):
        pd.testing.assert_frame_equal(raw.counts(name), yoon.counts(name))


def test_counts_are_those_of_the_file(yoon):
    counts = yoon.counts("production").merge(
        pd.read_csv(ROOT / "data/yoon2020/production_counts.csv"), on=["goal", "state", "utterance"]
    )
    assert len(counts) == 79
    assert (counts["count_x"] == counts["count_y"]).all()


def test_rows_in_any_order_make_the_same_study(yoon):
    rows = pd.read_csv(ROOT / "data/yoon2020/production_counts.csv")
    trials = rows.loc[rows.index.repeat(rows["count"])].drop(columns="count").sample(frac=1, random_state=0)
    other = Study.load(ROOT / "experiments/yoon2020.toml", tables={"production": trials})
    assert other.model == yoon.model
    assert other.fingerprint() == yoon.fingerprint()
    assert (
        Study.load(ROOT / "experiments/yoon2020.toml", tables={"production": trials[1:]}).fingerprint()
        != yoon.fingerprint()
    )


@pytest.mark.parametrize(
    ("task", "rows", "people"),
    [
        ({"where": {"goal": "kind"}}, 3, 0),
        ({"exclude": [{"column": "rt", "below": 200, "above": 850}]}, 2, 0),
        ({"exclude": [{"column": "correct", "equals": False, "drop": "participant"}]}, 2, 1),
        ({"exclude": [{"column": "correct", "mean_below": 0.8}]}, 2, 1),
        ({"exclude": [{"column": "rt", "below": 200}, {"fewer_trials_than": 2}]}, 1, 1),
        ({"file": TRIALS.assign(utterance=["bad", None, "NA", "", "bad", "good"])}, 3, 1),
    ],
)
def test_filters_count_the_rows_and_people_that_they_drop(task, rows, people):
    loaded = study(task)
    assert loaded.trials["t"].account.dropped[-1][1:] == (rows, people)
    assert f"dropped {rows} row" in str(loaded)
    assert loaded.counts("t")["count"].sum() == 6 - sum(each.rows for each in loaded.trials["t"].account.dropped)


def test_a_label_that_looks_missing_is_a_label_where_the_study_uses_it():
    loaded = study({"file": TRIALS.replace({"bad": "null"})}, utterances=["null", "good"])
    assert loaded.counts("t").groupby("utterance")["count"].sum().to_dict() == {"good": 4, "null": 2}


def test_lookups_supply_columns():
    people = pd.DataFrame({"participant": ["c", "b", "a"], "site": ["x", "y", "y"]})
    loaded = study(tables={"people": {"file": people, "on": "participant"}}, parameters={"alpha": {"by": "site"}})
    assert loaded.counts("t").groupby("site")["count"].sum().to_dict() == {"x": 2, "y": 4}


def values(loaded):
    return jax.device_get(
        loaded.model.constrain(np.random.default_rng(0).normal(size=loaded.model.dimension), loaded.data)[0]
    )


def test_levels_can_be_fixed_and_tied():
    phi = values(
        study(parameters={"phi": {"by": ["goal", "participant"], "fixed": {"kind, a": 0.25}, "tied": {"c": "b"}}})
    )["phi"]
    assert phi[1, 0] == 0.25
    assert np.array_equal(phi[:, 2], phi[:, 1])
    assert len(np.unique(phi)) == 4
    omega = {"by": "goal", "fixed": {"blunt": {"informational": 1, "social": 0, "presentational": 0}}}
    assert values(study({"agent": "S2"}, parameters={"omega": omega, "lapse": 0.1}))["omega"][0].tolist() == [1, 0, 0]


def test_ids_belong_to_their_task_unless_shared():
    tasks = {name: {"agent": "S1", "file": TRIALS} for name in "tu"}
    sizes = [
        len(
            study(
                tasks=copy.deepcopy(tasks), shared_participants=shared, parameters={"alpha": {"varies": "participant"}}
            ).layout.levels["participant"]
        )
        for shared in (False, True)
    ]
    assert sizes == [6, 3]


def test_lower_agents_run_once_where_an_effect_does_not_reach():
    loaded = study({"agent": "S2"}, parameters={"phi": {"by": "goal"}, "omega": {"varies": "participant"}})
    graph = loaded.tasks["t"].graph
    assert [graph.factors(step) for step in ("L1", "presentational")] == [[], ["goal"]]
    assert set(graph.factors("S2")) == {"goal", "participant"}


@pytest.mark.parametrize(
    ("task", "changes", "message"),
    [
        ({"agnet": "S1"}, {}, r"tasks\.t\.agnet: unknown key. Did you mean 'agent'"),
        ({}, {"utilites": []}, "Did you mean 'utilities'"),
        ({}, {"states": "0, 1"}, "states: should be a valid list"),
        ({"agent": "S7"}, {}, "unknown agent 'S7'"),
        ({"agent": "S99"}, {"model": "vanilla"}, "deeper than the limit"),
        ({}, {"states": list(range(6000))}, "the limit is 10,000"),
        ({}, {"utterances": ["bad", "fine"]}, "row 2: unknown utterance 'good'"),
        ({}, {"states": [1, 2]}, "row 1: unknown state '0'. The column runs from 0 to 1, and the study from 1 to 2"),
        ({}, {"utterances": ["bad", "good", "bad"]}, "listed twice"),
        ({}, {"costs": {"long": ["god"]}}, "costs.long: unknown utterance 'god'"),
        ({"file": TRIALS.assign(count=[1, 1, -1, 1, 1, 1])}, {}, "row 3: count -1 is negative"),
        ({"file": TRIALS.assign(count=[1, None, 1, 1, 1, 1])}, {}, "row 2: count is missing"),
        ({"file": TRIALS[:0]}, {}, "no rows"),
        ({"file": "nowhere.csv"}, {}, "nowhere.csv: cannot be read"),
        ({"where": {"goal": "kin"}}, {}, "which no row has. Did you mean 'kind'"),
        ({"exclude": [{"column": "rt", "above": 0}]}, {}, "no rows are left"),
        ({"constants": {"goal": "kind"}}, {}, "already has"),
        ({"agent": "L1", "given": ["utterance", "goal"]}, {}, "none of its parameters differs by it"),
        (
            {"response": "rating", "scale": [1, 7], "file": TRIALS.assign(judgment=8)},
            {},
            "row 1: rating '8' is off the scale",
        ),
        ({"response": "slider", "file": TRIALS.assign(judgment=50)}, {}, "row 1: judgment 50 is off the slider"),
        ({"response": "points", "file": TRIALS.assign(judgment=0.5)}, {}, "row 1: 0.5 is not a whole number"),
        ({}, {"parameters": {"alfa": 1}}, "parameters.alfa: unknown parameter. Did you mean 'alpha'"),
        ({}, {"parameters": {"alpha": "__import__('os').getcwd()"}}, "parameters.alpha: .* is not a prior"),
        ({}, {"parameters": {"alpha": "LogNormle(1, 1)"}}, "Did you mean 'LogNormal'"),
        ({}, {"parameters": {"alpha": "Normal(0, 1)"}}, "reaches outside"),
        ({}, {"parameters": {"alpha": "LogNormal(0, -1)"}}, "parameters.alpha"),
        ({}, {"parameters": {"alpha": "Uniform(5, 1)"}}, "lower bound"),
        ({}, {"parameters": {"phi": 1.5}}, "outside the parameter's range"),
        ({}, {"parameters": {"phi": {"by": "site"}}}, "no column 'site'"),
        ({}, {"parameters": {"phi": {"by": "chain"}}}, "'chain' is in use"),
        ({}, {"parameters": {"phi": {"by": "goal", "fixed": {"nice": 1}}}}, "no level 'nice'"),
        ({}, {"parameters": {"phi": {"value": 1, "prior": "Beta(1, 1)"}}}, "cannot also have"),
        ({}, {"parameters": {"semantics": [[1, 0], [0, 1]]}}, "row 3: .* probability zero.* lapse"),
        (
            {},
            {
                "tables": {
                    "p": {"file": TRIALS[["participant", "rt"]].rename(columns={"rt": "age"}), "on": "participant"}
                },
                "parameters": {"alpha": {"predictors": "age"}},
            },
            "row 2: participant 'a' is already in row 1",
        ),
    ],
)
def test_bad_input_names_the_row_or_key(task, changes, message):
    with pytest.raises(InputError, match=message):
        study(task, **changes)


def test_priors_take_numpyros_order_and_keywords():
    loaded = study(parameters={"alpha": "TruncatedNormal(0, 2, low=0.5)", "lambda": "Gamma(rate=2, concentration=3)"})
    assert [str(each.site.prior) for each in loaded.model.variables[:2]] == [
        "TruncatedNormal(0, 2, low=0.5)",
        "Gamma(3, 2)",
    ]
    assert values(loaded)["alpha"] > 0.5


@pytest.mark.parametrize("name", ["listeners", "own_model", "reference_game", "trials", "yoon2020"])
def test_examples_load_with_their_variants(tmp_path, name):
    loaded = Study.load(fitting.example(name, tmp_path / "example"))
    assert all(each.model.dimension for each in [loaded, *map(loaded.named_variant, loaded.spec.variants)])


def test_the_yoon_example_is_the_main_job(tmp_path, yoon):
    example = Study.load(fitting.example("yoon2020", tmp_path / "example"))
    assert example.model == yoon.model
    assert jax.tree.all(jax.tree.map(np.array_equal, example.data, yoon.data))
