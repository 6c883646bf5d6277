"""Results and simulations hold no more about people than they must, and run no code unasked."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

import fitting
from fitting import Fit, InputError, Study
from tests.conftest import ROOT

IDS = [f"secret{at}" for at in range(8)]
AGES = [23.0, 31.0, 38.0, 44.0, 52.0, 57.0, 63.0, 71.0]


def study(parameters, variants=None):
    trials = pd.DataFrame({"participant": np.repeat(IDS, 2), "state": ["a", "b"] * 8, "utterance": ["x", "y"] * 8})
    people = pd.DataFrame({"participant": IDS, "age": AGES, "slips": np.divide(AGES, 1000), "site": ["u", "v"] * 4})
    people = pd.concat([people, people[:1].assign(participant="secret_no_trials")]).assign(email="secret@example.org")
    rules = [{"column": "participant", "equals": ["secret0", "secret_absent"]}, {"column": "code", "equals": "secret1"}]
    document = {
        "model": "vanilla",
        "states": ["a", "b"],
        "utterances": ["x", "y"],
        "tables": {"people": {"file": people, "on": "participant"}},
        "tasks": {"t": {"agent": "S1", "file": trials.assign(code=trials["participant"]), "exclude": rules}},
        "parameters": {"semantics": [[0.9, 0.2], [0.1, 0.8]]} | parameters,
        "variants": variants or {},
    }
    return Study.from_dict(document)


def everything_in(folder):
    return b"".join(file.read_bytes() for file in folder.iterdir()).decode(errors="replace")


def test_a_result_holds_only_the_people_and_columns_that_were_fitted(tmp_path):
    fitted = study({"lapse": {"table": "people", "column": "slips"}})
    fitting.fit(fitted, draws=20, progress=False).save(tmp_path / "fit")
    stored = everything_in(tmp_path / "fit")
    assert "secret2" in stored
    assert not any(each in stored for each in ("secret0", "secret1", "secret_", "@example", "71.0"))
    assert Fit.load(tmp_path / "fit").study.counts("t").equals(fitted.counts("t"))


@pytest.mark.parametrize("size", [None, 3, 20])
def test_simulated_people_are_no_ones(tmp_path, size):
    parameters = {"alpha": {"predictors": "age", "by": "site"}, "lapse": {"table": "people", "column": "slips"}}
    simulation = fitting.simulate(study(parameters), {"alpha_slope_age": 0.01}, size=size)
    simulation.save(tmp_path / "simulated")
    assert "secret" not in everything_in(tmp_path / "simulated")
    people = simulation.tables["t"].drop_duplicates(["participant", "age"])
    assert len(people) == (size or 6)
    assert people["age"].astype(float).between(38, 71).all()
    assert people["age"].astype(float).tolist()[:3] != AGES[2:5]
    assert Study.load(tmp_path / "simulated/study.toml").counts("t")["count"].sum() == 2 * (size or 6)


def test_a_variant_of_a_simulation_stays_on_its_data_and_finds_its_own_columns():
    real = study({}, {"by_site": {"parameters": {"alpha": {"by": "site"}}}})
    simulated = fitting.simulate(real, {"alpha": 0.01}, size=40).study
    rival = simulated.named_variant("by_site")
    pooled = rival.counts("t").groupby(["state", "utterance"], as_index=False)["count"].sum()
    pd.testing.assert_frame_equal(pooled, simulated.counts("t"))
    assert rival.layout.levels["site"] == ["u", "v"]
    power = fitting.power(real, [10], {"alpha": 1}, against=["by_site"], datasets=2, progress=False)
    assert power["failed"][0] == 0


def test_a_stored_model_runs_only_if_it_is_on_this_disk_or_trusted(tmp_path, command):
    path = fitting.example("own_model", tmp_path / "study")
    model = path.with_name("lexical_uncertainty.py")
    model.write_text(model.read_text() + "\n# \x1b[2K\n")
    fitting.fit(path, draws=20, progress=False).save(tmp_path / "fit", report=False)
    assert len(fitting.predict(Fit.load(tmp_path / "fit"), "L1"))

    shutil.copy(model, tmp_path / "fit")
    model.write_text(model.read_text() + "# changed\n")
    fit = Fit.load(tmp_path / "fit")
    assert "alpha" in fitting.report(fit)
    for needs_code in (lambda: fit.study, lambda: fitting.predictive_check(fit, prior=True)):
        with pytest.raises(InputError, match="--trust-model"):
            needs_code()
    assert "rsa-jax model" in command("predict", tmp_path / "fit", "--agent", "L1", status=2).stderr
    assert "utterance" in command("predict", tmp_path / "fit", "--agent", "L1", "--trust-model").stdout
    shown = command("model", tmp_path / "fit").stdout
    assert "def family(" in shown and "\x1b" not in shown


def test_an_own_model_keeps_only_the_columns_that_it_reads(tmp_path):
    path = fitting.example("own_model", tmp_path / "study")
    model = path.with_name("lexical_uncertainty.py")
    states = Study.load(path).spec.states
    model.write_text(model.read_text().replace("np.array(setup.states)", 'setup.tables["worlds"].numbers("size")'))
    tables = {
        "worlds": pd.DataFrame({"size": states, "email": "secret"}),
        "people": pd.DataFrame({"email": ["secret"]}),
    }
    loaded = Study.load(path, tables=tables, overrides={"tables": {"worlds": {}, "people": {}}})
    fitting.fit(loaded, draws=20, progress=False).save(tmp_path / "fit", report=False)
    assert "secret" not in everything_in(tmp_path / "fit")
    stored = Fit.load(tmp_path / "fit")
    assert json.loads(stored.tree["tables"].attrs["names"])[0] == "worlds"
    assert stored.study.counts(next(iter(loaded.tasks))).equals(loaded.counts(next(iter(loaded.tasks))))


def named(task=None, parameters=None, **top):
    trials = pd.DataFrame({"who": IDS, "age": AGES, "state": ["a", "b"] * 4, "utterance": "x", "kind": ["u", "v"] * 4})
    return Study.from_dict(
        {"model": "vanilla", "states": ["a", "b"], "utterances": ["x", "y"], "parameters": parameters or {}, **top}
        | {"tasks": {"t": {"agent": "S1", "file": trials.replace("secret", "secret ", regex=True)} | (task or {})}}
    )


def test_people_are_made_up_whatever_their_column_is_called(tmp_path):
    slips = pd.DataFrame({"who": [each.replace("secret", "secret ") for each in IDS], "slips": np.divide(AGES, 1000)})
    parameters = {"alpha": {"varies": "who", "predictors": "age"}, "lapse": {"table": "slips"}}
    real = named(None, parameters, tables={"slips": {"file": slips, "on": "who"}})
    simulation = fitting.simulate(real, {"alpha_slope_age": 0})
    simulation.save(tmp_path / "simulated")
    assert "secret" not in everything_in(tmp_path / "simulated")
    assert set(simulation.tables["t"]["age"].astype(float)).isdisjoint(AGES)


def test_an_excluded_value_is_stored_only_if_several_people_share_it(tmp_path):
    real = named({"exclude": [{"column": "who", "equals": "secret 0"}]})
    assert "secret 0" in str(real)
    fitting.fit(real, draws=20, progress=False).save(tmp_path / "fit")
    assert "secret" not in everything_in(tmp_path / "fit")
    shared = named({"exclude": [{"column": "kind", "equals": "u"}], "columns": {"participant": "who"}})
    assert "equals = 'u'" in shared.trials["t"].account.dropped[0].reason


def test_a_report_of_an_earlier_result_leaves_out_the_ids_that_it_holds():
    fit = Fit.load(ROOT / "tests/fixtures/format_1")
    task = next(iter(fit.run["data"].values()))
    task["description"].append("exclude column = 'id', equals = ['secret']: dropped 2 rows and 1 person")
    page = fitting.report(fit)
    assert "dropped 2 rows" in page and "secret" not in page


def test_simulated_people_do_not_get_the_estimates_of_real_ones():
    """The real people's meanings are extreme, and are measured by a calibration task."""
    norming = pd.DataFrame(
        [(who, state, word, int(state == "a"), 500) for who in IDS[:4] for state in "ab" for word in "xy"],
        columns=["participant", "state", "utterance", "judgment", "count"],
    )
    real = Study.from_dict(
        {"model": "vanilla", "states": ["a", "b"], "utterances": ["x", "y"]}
        | {"tasks": {"norming": {"agent": "semantics", "file": norming}}}
        | {"parameters": {"semantics": {"by": "participant"}}}
    )
    fit = fitting.fit(real, draws=50, progress=False)
    assert (abs(fit.summary["mean"] - 0.5) > 0.49).all()
    for source in ({}, {"posterior": fit}, {"posterior": fit, "size": 7}):
        truth = fitting.simulate(real, **source).truth["truth"]
        assert (abs(truth - 0.5) < 0.49).mean() > 0.5
