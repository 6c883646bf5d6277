"""The made-up studies in tests/faults, each of which stands for a way to misread a file."""

import numpy as np
import pytest

import fitting
from fitting import InputError, Study
from tests.conftest import ROOT


def load(name, **overrides):
    return Study.load(
        ROOT / "tests/faults" / (name if name.endswith(".toml") else f"{name}/study.toml"), overrides=overrides
    )


def totals(study, column):
    return study.counts(list(study.tasks)[-1]).groupby(column)["count"].sum().to_dict()


@pytest.mark.parametrize(
    ("name", "column", "expected"),
    [
        ("counts_in_option_columns", "state", {"two": 41, "three": 59}),
        ("exclude_truth", "state", {"a": 1, "b": 1}),
        ("ids_merged", "participant", dict.fromkeys(["R_aB3x", "R_Ab3X", "1.1", "1.10", "zed"], 1)),
        ("labels_merged", "item", dict.fromkeys(["1.1", "1.10", "A", "a"], 1)),
        ("jspsych_csv_nested", "judgment", {3: 1, 1: 1}),
        ("jspsych_dropout_file", "utterance", {"some": 1, "all": 1}),
        ("jspsych_dropout_file/consent.toml", "utterance", {"some": 1, "all": 1}),
        ("lookup_r_write_csv", "utterance", {"x": 2, "y": 1}),
        ("pcibex_results", "utterance", {"some": 1, "all": 1}),
        ("submiterator_list_cell", "judgment", {1: 2, 0: 1}),
    ],
)
def test_the_counts_are_those_of_the_file(name, column, expected):
    assert totals(load(name), column) == expected


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("count_column_name", "'n' looks like counts"),
        ("lapse_true", "parameters.lapse: should be a number, or a prior"),
        ("legacy_encoding", "row 2: .* not UTF-8"),
        ("multiselect_as_decimal", "row 3: judgment '1,2'"),
        ("na_level", "row 4: g is missing"),
        ("stray_quotes", "row 2: a quote is opened and not closed"),
        ("xlsx_thousands_point", "row 2: in rt '1.190', '.' may mark thousands"),
    ],
)
def test_what_is_ambiguous_is_refused(name, message):
    with pytest.raises(InputError, match=message):
        load(name)


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("exclude_recode_typo", "No row has 'fail'. Did you mean 'failed'"),
        ("exclude_recode_typo", "No row has 'frend'. Did you mean 'friend'"),
        ("labels_merged", "kept apart"),
        ("jspsych_dropout_file", "1 empty file"),
        ("second_sheet_ignored", "did not read sheet 'day2', of 2 rows"),
    ],
)
def test_what_may_be_a_slip_is_said(name, said):
    assert said in str(load(name))


@pytest.mark.parametrize(
    ("name", "task", "column", "expected"),
    [
        ("count_column_name", {"columns": {"count": "n"}}, "state", {"a": 50, "b": 50}),
        ("count_column_name", {"constants": {"count": 1}}, "state", {"a": 1, "b": 2}),
        ("legacy_encoding", {"encoding": "euc-kr"}, "g", {"친구": 1, "낯선사람": 1}),
        ("na_level", {"recode": {"g": {"NA": "NA"}}}, "g", {"friend": 2, "NA": 1}),
        ("na_level", {"exclude": [{"column": "g", "equals": ""}]}, "g", {"friend": 2}),
        ("submiterator_list_cell", {"columns": {"judgment": "response[1]"}}, "judgment", {1: 2, 0: 1}),
    ],
)
def test_the_advice_in_a_message_works(name, task, column, expected):
    assert totals(load(name, tasks={"t": task}), column) == expected


def test_a_sheet_can_be_named():
    second = load("second_sheet_ignored", tasks={"t": {"sheet": "DAY2", "columns": {"utterance": "response"}}})
    assert "did not read sheet 'day1'" in str(second)
    assert second.counts("t")["count"].sum() == 2


def test_an_agent_is_the_same_in_any_letter_case():
    assert load("agent_case").model == load("agent_case", tasks={"p": {"agent": "prior"}}).model
    assert load("agent_case").tasks["p"].is_calibration


def test_an_id_at_two_sites_is_not_fitted_as_one_person():
    with pytest.raises(InputError, match="more than one site"):
        fitting.fit(load("id_in_two_sites"))
    mended = load("id_in_two_sites", tasks={"s": {"columns": {"participant": ["site", "participant"]}}})
    assert mended.layout.levels["participant"] == ["Korea_1", "Korea_3", "US_1", "US_2"]


def test_a_large_predictor_gives_the_posterior_of_the_same_in_small_units():
    large = fitting.fit(load("large_predictor"), progress=False)
    scaled = {"income": {str(each * 1000): each / 10 for each in (21, 35, 52, 88)}}
    small = fitting.fit(load("large_predictor", tasks={"t": {"recode": scaled}}), progress=False)
    assert large.trusted
    for figure in ("mean", "sd"):
        assert np.allclose(large.summary[figure] * [1, 1e4], small.summary[figure], rtol=0.2, atol=0.1)
    assert "e-05" in str(large)


def test_a_check_by_condition_shows_the_misfit():
    fit = fitting.fit(load("vacuous_check"), progress=False)
    assert fitting.predictive_check(fit, by=["Utterance"])["z"].abs().max() > 5
