"""The shapes that survey and experiment software saves."""

import json

import pandas as pd
import pytest

import fitting
from fitting import InputError

QUALTRICS = """\
StartDate,Duration (in seconds),ResponseId,Q_RecaptchaScore,friend_1,friend_2,stranger_1,stranger_2,attention_check
Start Date,Duration (in seconds),Response ID,Q_RecaptchaScore,"Ann,
your friend",Ann,Bob,Bob,Pick one
"{""ImportId"":""startDate""}",{},{},{},{},{},{},{},{}
2026-01-05 10:00:00,61,R_1,0.9,good,good,bad,good,passed
2026-01-05 10:05:00,75,R_2,1,Bad,good,,good,passed
2026-01-05 10:09:00,12,R_3,0.1,bad,bad,bad,bad,failed
"""
TRIALS = [("friend", 1, "good"), ("friend", 1, "bad"), ("stranger", 1, "bad")]
TRIALS += [("friend", 2, "good"), ("stranger", 2, "good")] * 2


def study(**task):
    return fitting.Study.from_dict(
        {
            "states": [1, 2],
            "utterances": ["bad", "good"],
            "tasks": {"said": {"agent": "S1", **task}},
            "parameters": {"phi": {"by": "addressee"}, "semantics": [[0.9, 0.1], [0.1, 0.9]]},
        }
    )


@pytest.fixture(scope="module")
def expected():
    return study(file=pd.DataFrame(TRIALS, columns=["addressee", "state", "utterance"])).counts("said")


@pytest.fixture
def survey(tmp_path):
    (tmp_path / "survey.csv").write_text(QUALTRICS, encoding="utf-8-sig")
    return {
        "file": tmp_path / "survey.csv",
        "skip_rows": 2,
        "wide": "{addressee}_{state}",
        "where": {"addressee": ["friend", "stranger"]},
        "columns": {"participant": "ResponseId"},
        "exclude": [{"column": "attention_check", "equals": "failed"}],
    }


def test_a_survey_with_a_column_a_question(survey, expected, tmp_path):
    read = study(**survey)
    pd.testing.assert_frame_equal(read.counts("said"), expected)
    assert read.trials["said"].account.dropped[-1] == ("no response", 1, 0)
    fitting.simulate(read).save(tmp_path / "simulated")
    assert fitting.Study.load(tmp_path / "simulated/study.toml").counts("said")["count"].sum() == len(TRIALS)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"where": {}}, "row 4: unknown state 'RecaptchaScore'"),
        ({"wide": "item {state}, {addressee}"}, "no header matches"),
        ({"wide": "{state}_{state}", "where": {}, "constants": {"addressee": "a"}}, "once each"),
    ],
)
def test_a_survey_that_does_not_fit_its_pattern_is_refused(survey, change, message):
    with pytest.raises(InputError, match=message):
        study(**survey | change)


@pytest.mark.parametrize("suffix", ["csv", "json"])
def test_a_file_for_each_person(tmp_path, expected, suffix):
    for person, trials in {"p1": TRIALS[:3], "p2": TRIALS[3:]}.items():
        rows = [{"trial_type": "instructions", "rt": None, f"only_{person}": [1]}]
        rows += [
            {"trial_type": "button", "addressee": to, "state": state, "response": int(said == "good")}
            for to, state, said in trials
        ]
        text = json.dumps(rows) if suffix == "json" else pd.DataFrame(rows).to_csv(index=False)
        (tmp_path / f"{person}.{suffix}").write_text(text if person == "p1" else text.replace("state", "State"))
    task = {
        "file": tmp_path / f"*.{suffix}",
        "columns": {"participant": "file", "utterance": "response"},
        "where": {"trial_type": "button"},
    }
    read = study(**task, recode={"response": {"0": "bad", "1": "good"}})
    pd.testing.assert_frame_equal(read.counts("said"), expected)
    assert read.trials["said"].levels("participant") == ["p1", "p2"]
    with pytest.raises(InputError, match=rf"row \d of p1\.{suffix}: unknown utterance"):
        study(**task)
    (tmp_path / f"p3.{suffix}").write_text('[{"rt": 1}]' if suffix == "json" else "rt\n1\n")
    with_dropout = study(**task, recode={"response": {"0": "bad", "1": "good"}})
    assert f"'response' is absent from 1 file, and taken as empty there. See 'p3.{suffix}'" in str(with_dropout)
    assert with_dropout.rows("said").to_numpy().tolist() == [[4, 1, 3], [5, 1, 4], [1, 1, 0]]
