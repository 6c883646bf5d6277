"""What is fitted is what the files say."""

import csv
import io
import json
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fitting
from fitting import InputError, Study
from fitting.study import study as study_module


@pytest.fixture
def read(tmp_path):
    def read(content, top=None, parameters=None, files=None, **task):
        for name, text in {"t.csv": content, **(files or {})}.items():
            (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return made(tmp_path, {"file": "t.csv"} | task, parameters, top)

    return read


def made(folder, task, parameters=None, top=None):
    document = {"model": "vanilla", "states": ["a", "b"], "utterances": ["x", "y"]} | (top or {})
    return Study.from_dict(document | {"tasks": {"t": {"agent": "S1"} | task}, "parameters": parameters or {}}, folder)


def totals(study, column):
    return study.counts("t").groupby(column)["count"].sum().to_dict()


BY_G = {"alpha": {"by": "g"}}


@pytest.mark.parametrize(
    ("cell", "states", "separator", "state"),
    [
        ('"10,000"', [10, 50], ",", None),
        ('"10,000"', [10, 10000], ",", None),
        ('"10,000"', [50, 10000], ",", 10000),
        ("10.000", [10, 50], ",", 10),
        ("10.000", [10, 50], ";", None),
        ("1,250", [1.25, 2], ";", 1.25),
        ("1,250", [1.25, 1250], ";", None),
        ("1.10", ["1.1", "1.10"], ",", "1.10"),
        ("A", ["a", "A"], ",", "A"),
        ("aB", ["ab", "AB"], ",", None),
    ],
)
def test_a_cell_matches_a_declared_label_only_if_one_is_possible(read, cell, states, separator, state):
    content = f"state{separator}utterance\n{cell}{separator}x\n"
    if state is None:
        with pytest.raises(InputError, match="row 2: unknown state"):
            read(content, {"states": states})
    else:
        assert totals(read(content, {"states": states}), "state") == {state: 1}


def test_merged_spellings_are_listed(read):
    study = read("state,utterance,g\nA,x,US\na,x,us\nb,y,UK\n", parameters=BY_G, where={"g": "US"})
    assert totals(study, "g") == {"US": 2}
    assert "state: 'A' read as 'a'" in str(study) and "g: 'us' read as 'US'" in str(study)


@pytest.mark.parametrize(
    ("column", "cells", "rule", "left"),
    [
        ("participant", ["R_aB", "R_Ab", "z"], "R_aB", 2),
        ("item", ["2.1", "2.10", "3"], "2.1", 2),
        ("attention", ["failed", "Failed", "ok"], "failed", 1),
        ("correct", ["no", "FALSE", "1"], 0, 1),
        ("correct", ["0", "1", "1"], "no", 2),
        ("correct", ["FALSE", "TRUE", "timeout"], 0, 2),
        ("key", ["f", "n", "y"], "f", 2),
        ("g", ["NA", "", "z"], "", 1),
    ],
)
def test_a_rule_drops_what_it_names_and_no_more(read, column, cells, rule, left):
    content = f"state,utterance,{column}\n" + "".join(f"a,x,{cell}\n" for cell in cells)
    assert len(read(content, exclude=[{"column": column, "equals": rule}]).trials["t"]) == left


def test_joined_columns_do_not_collide(read):
    content = "state,utterance,one,two\na,x,p_q,r\na,x,p,q_r\na,x,1.1,r\na,x,1.10,r\n"
    assert len(totals(read(content, parameters=BY_G, columns={"g": ["one", "two"]}), "g")) == 4


def test_a_lookup_gives_no_one_the_row_of_another(read):
    tables = {"tables": {"people": {"file": "p.csv", "on": "participant"}}}
    with pytest.raises(InputError, match=r"row 3: .* no row for participant 'Ab'"):
        read("participant,state,utterance\naB,a,x\nAb,a,x\n", tables, BY_G, {"p.csv": "participant,g\naB,u\n"})


@pytest.mark.parametrize("marker", ["NA", "NaN", "null", "#N/A", "None", ""])
def test_missing_is_missing_in_every_column(read, marker):
    content = f"participant,state,utterance,g\np,a,x,u\n{marker},b,y,{marker}\n"
    for parameters in (BY_G, {"alpha": {"varies": "participant"}}):
        with pytest.raises(InputError, match=r"row 3: \w+ is (missing|empty)"):
            read(content, parameters=parameters)
    assert "by 1 person" in str(read(content))
    displays = f"display,object,size,colour\nd,target,big,red\nd,other,{marker},blue\n"
    top = {"model": "reference", "states": [], "utterances": [], "features": ["size", "colour"]}
    top["tables"] = {"displays": {"file": "d.csv", "on": "display"}}
    game = read("display,object,utterance\nd,target,big\n", top, files={"d.csv": displays})
    assert sorted(game.structure.axes["utterance"]) == ["big", "big red", "blue", "red"]


def test_none_is_a_word_and_a_timeout_is_not(read):
    top = {"utterances": ["none", "some"]}
    keys = read(
        "state,key\na,f\na,None\nb,j\n", top, recode={"key": {"f": "none", "j": "some"}}, columns={"utterance": "key"}
    )
    assert totals(keys, "utterance") == {"none": 1, "some": 1}
    with pytest.raises(InputError, match="row 3: utterance 'None' may be 'none', or no response"):
        read("state,utterance\na,none\na,None\n", top)
    assert totals(read("state,utterance,g\na,x,none\n", parameters=BY_G), "g") == {"none": 1}
    joined = read(
        "state,one,two\na,none,none\na,null,good\na,NA,good\na,NA,NA\n",
        {"utterances": ["none_none", "null_good", "good"]},
        columns={"utterance": ["one", "two"]},
    )
    assert totals(joined, "utterance") == {"none_none": 1, "null_good": 1, "good": 1}


TRIALS = "state,utterance,judgment,subject\na,x,0.2,1\nb,y,0.9,2\n"


@pytest.mark.parametrize(
    ("task", "parameters", "message"),
    [
        ({}, {"alpha": {"sd_prior": "HalfNormal(2)"}}, "sd_prior: has no effect without `varies`"),
        ({}, {"alpha": {"slope_prior": "Normal(0, 2)"}}, "slope_prior: has no effect without `predictors`"),
        ({}, {"alpha": True}, "parameters.alpha: should be a number"),
        ({}, {"alpha": "Uniform(low=2)"}, "the lower bound, 2, should be below the upper one, 1"),
        ({"exclude": [{"column": "judgment", "below": True}]}, {}, "exclude.below: should be a number"),
        ({"response": "slider", "scale": [0, 100]}, {}, r"runs only from 0.2 to 0.9.* scale = \[0, 1\]"),
        ({"encoding": "klingon"}, {}, "encoding: unknown encoding"),
        ({"sheet": "one"}, {}, "is not a workbook"),
    ],
)
def test_a_key_that_cannot_be_meant_is_refused(read, task, parameters, message):
    with pytest.raises(InputError, match=message):
        read(TRIALS, parameters=parameters, **task)


@pytest.mark.parametrize(
    ("task", "said"),
    [
        ({"columns": {"participants": "subject"}}, "does not read 'participants'. Did you mean 'participant'"),
        ({"constants": {"goal": "kind"}}, "constants: the model does not read 'goal'"),
        ({"recode": {"subject": {"1": "one"}}}, "recode: the model does not read 'subject'"),
    ],
)
def test_a_key_with_no_effect_is_reported(read, task, said):
    assert said in str(read(TRIALS, **task))


def test_a_column_is_one_factor_in_any_letter_case(read):
    study = read(
        "state,utterance,g\na,x,u\nb,y,v\n", parameters=BY_G | {"lapse": {"by": "G"}}, given="State", asks="UTTERANCE"
    )
    assert list(study.layout.levels) == ["g"]


def test_only_counts_weigh_rows(read):
    counter = "state,utterance,Count\n" + "".join(f"a,x,{at % 4 + 1}\n" for at in range(12))
    with pytest.raises(InputError, match="like a trial's number"):
        read(counter)
    assert totals(read(counter, columns={"trial": "Count"}), "state") == {"a": 12}
    assert totals(read(counter, columns={"count": "Count"}), "state") == {"a": 30}
    assert totals(read("count,utterance\n3,x\n7,y\n", {"states": [3, 7]}, columns={"state": "count"}), "state") == {
        3: 1,
        7: 1,
    }
    with pytest.raises(InputError, match="'Freq' looks like counts"):
        read('"","state","utterance","Freq"\n"1","a","x",12\n"2","b","x",3\n')


@pytest.mark.parametrize("label", ["5€", "é", "친구", "£", "naïve – “so”"])
@pytest.mark.parametrize("rows", [1, 300])
def test_unicode_is_read_as_it_is(read, label, rows):
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        content = ("state,utterance,g\n" + f"a,x,{label}\n" * rows).encode(encoding)
        assert totals(read(content, parameters=BY_G), "g") == {label: rows}


@pytest.mark.parametrize(("label", "encoding"), [("друг", "cp1251"), ("żółty", "cp1250"), ("友達", "shift_jis")])
def test_a_legacy_encoding_is_refused_until_it_is_named(read, label, encoding):
    content = f"state,utterance,g\na,x,{label}\n".encode(encoding)
    with pytest.raises(InputError, match="`encoding`"):
        read(content, parameters=BY_G)
    assert totals(read(content, parameters=BY_G, encoding=encoding), "g") == {label: 1}


@pytest.mark.parametrize(
    "lookup",
    [
        '"","X0","X1"\n"x",0.9,0.6\n"schön",0.1,0.25\n',
        ",0,1\nx,0.9,0.6\nschön,0.1,0.25\n",
        ",utterance,state,value\n0,x,0,0.9\n1,x,1,0.6\n2,schön,0,0.1\n3,schön,1.0,0.25\n",
        "Bedeutungen;;\nutterance;0;1\nx;0,9;0,6\nschön;0,1;0,25\n".encode("cp1252"),
        ";0;1\nx;0,9;0,6\nschön;0,1;0,25\n".encode("cp1252"),
    ],
)
def test_lookups_from_r_pandas_and_a_german_excel(read, lookup):
    top = {"states": [0, 1], "utterances": ["x", "schön"], "tables": {"m": {"file": "m.csv"}}}
    study = read("state,utterance\n0,x\n", top, {"semantics": {"table": "m"}}, {"m.csv": lookup})
    assert study.data.constants["semantics"].tolist() == [[0.9, 0.6], [0.1, 0.25]]


def test_one_workbook_serves_tasks_and_lookups(tmp_path):
    with pd.ExcelWriter(tmp_path / "all.xlsx") as workbook:
        for day in ("day1", "day2"):
            pd.DataFrame({"state": ["a", "b"], "utterance": "x"}).to_excel(workbook, sheet_name=day, index=False)
        pd.DataFrame({"sheet": ["day1", "day2"], "g": ["u", "v"]}).to_excel(workbook, sheet_name="days", index=False)
    with pytest.raises(InputError, match="'day1', 'day2' fit equally well"):
        made(tmp_path, {"file": "all.xlsx"})
    top = {"tables": {"days": {"file": "all.xlsx", "on": "sheet"}}}
    both = made(tmp_path, {"file": "all.xlsx", "sheet": ["day1", "day2"]}, BY_G, top)
    assert totals(both, "g") == {"u": 2, "v": 2}
    assert both.rows("t")["fitted"].to_dict() == {"sheet day1": 2, "sheet day2": 2}


def test_a_cell_of_a_megabyte_and_one_of_several_lines(read):
    content = f'state,utterance,trace\na,x,"{"1,2;" * 300_000}"\nb,y,"say ""no"",\nthen stop"\nb,x,5" tall\n'
    assert totals(read(content), "state") == {"a": 1, "b": 2}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.json", b'[{"state": "a",', "line 1: not valid JSON"),
        ("t.xlsx", b"state,utterance\n", "not a workbook"),
        ("t.parquet", b"state,utterance\n", "not a Parquet file"),
        ("t.rds", b"\x1f\x8b\x08\0\0\0\0\0", "not text"),
        ("t.csv", b'state,utterance,c\na,x,"so\nb,y,5" tall\n', "row 2: a quote is opened"),
        ("t.csv", b'state,utterance\na,x\nb,"y\n', "row 3: a quote is opened"),
        ("t.csv", b"state,utterance\n" + b"a,x\n" * 200 + b"a,x,b,y\n", "row 202: more cells than the header"),
    ],
)
def test_no_message_is_a_librarys(read, name, content, message):
    with pytest.raises(InputError, match=message):
        read("", files={name: content}, file=name)


def test_quotes_that_pair_up_across_rows_are_noticed(read):
    assert "look like rows, and counts as one. See" in str(read('state,utterance,c\na,x,\na,x,"so\nb,y,5"\n'))


def test_a_variant_reads_nothing_again_and_sees_no_later_change(tmp_path, monkeypatch):
    frame = pd.DataFrame({"state": ["a", "b"], "utterance": "x", "g": ["u", "v"]})
    study = made(tmp_path, {"file": frame})
    frame.loc[0, "state"] = "b"
    assert totals(study.variant(tasks={"t": {"where": {"g": "u"}}}), "state") == {"a": 1}
    monkeypatch.setattr(study_module, "prepared_trials", None)
    assert totals(study.variant(parameters=BY_G), "g") == {"u": 1, "v": 1}


def test_an_oversized_prediction_is_refused_before_it_is_laid_out(tmp_path):
    frame = pd.DataFrame({"state": "a", "utterance": "x"} | dict.fromkeys("qrst", np.arange(3000) / 100))
    study = made(tmp_path, {"file": frame}, {"alpha": {"predictors": list("qrst")}})
    with pytest.raises(InputError, match="324,000,000,000,000 rows; the limit"):
        fitting.predict(study, "S1")


def delimited(rows, separator=",", **options):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, **options).writerows(rows)
    return text.getvalue()


def written(form, folder, rows):
    """The task's keys for the trials (participant, g, state, utterance, rt), saved in some form."""
    header = ["participant", "g", "state", "utterance", "rt"]
    frame = pd.DataFrame(rows, columns=header)
    texts = {
        "commas": delimited([header, *rows]),
        "r": delimited(
            [["", *header], *([at, *(each or "NA" for each in row)] for at, row in enumerate(rows))], quoting=1
        ),
        "titled": delimited([["Results"], [], header, [], *rows, [""] * 5], ";"),
        "shouting": delimited(
            [[each.upper() for each in header], *([*row[:2], row[2].upper(), f" {row[3]} ", row[4]] for row in rows)],
            "\t",
        ),
        "pcibex": "# Columns below this comment are as follows:\n"
        + "".join(f"# {at + 1}. {name}.\n" for at, name in enumerate(header))
        + "".join(",".join(str(each).replace(",", "%2C") for each in row) + "\n" for row in rows),
    }
    if form in texts:
        (folder / "t.csv").write_text(texts[form], encoding="utf-16" if form == "shouting" else "utf-8")
        return {"file": "t.csv"}
    if form == "nested":
        frame.assign(utterance=[json.dumps({"Q0": each}) for each in frame["utterance"]]).to_csv(folder / "t.csv")
        return (
            {"file": "t.csv", "columns": {"utterance": "utterance.Q0"}} if frame["utterance"].any() else {"file": frame}
        )
    if form == "folder":
        (folder / "dropout.json").write_text("[]")
        for at in range(3):
            (folder / f"{at}.json").write_text(frame[at::3].to_json(orient="records"))
        return {"file": "*.json"}
    if form != "frame":
        (frame.to_excel if form == "xlsx" else frame.to_parquet)(folder / f"t.{form}", index=False)
    return {"file": frame if form == "frame" else f"t.{form}"}


@pytest.mark.parametrize(
    "form", ["commas", "r", "titled", "shouting", "pcibex", "nested", "folder", "xlsx", "parquet", "frame"]
)
@given(
    rows=st.lists(
        st.tuples(
            st.sampled_from(["aB", "Ab", "1.1", "1.10", "007", "7"]),
            st.sampled_from(["none", "a, b; c", 'say "é"', "A", "a"]),
            st.sampled_from("ab"),
            st.sampled_from(["x", "y", ""]),
            st.integers(1, 999),
        ),
        max_size=12,
    )
)
def test_any_table_in_any_form_gives_the_same_counts_and_its_rows_add_up(tmp_path_factory, form, rows):
    rows, folder = [("7", "a", "a", "x", 500), *rows], tmp_path_factory.mktemp("table")
    rules = [{"column": "rt", "below": 200}, {"column": "participant", "equals": "aB"}]
    parameters = {"alpha": {"by": "g", "varies": "participant"}}
    study = made(folder, written(form, folder, rows) | {"exclude": rules}, parameters)
    expected = Counter(row[:4] for row in rows if row[3] and row[4] >= 200 and row[0] != "aB")
    assert study.counts("t").set_index(["participant", "g", "state", "utterance"])["count"].to_dict() == expected
    account = study.rows("t")
    assert account["read"].tolist() == account.drop(columns="read").sum(axis=1).tolist()
    assert account["read"].sum() == len(rows) + 2 * (form == "titled")
    assert account["fitted"].sum() == expected.total()


@pytest.mark.parametrize("note", ["", '"two\nlines"'])
@pytest.mark.parametrize("gap", [0, 4, 50])
def test_a_cell_past_the_header_is_refused_however_far_out(read, note, gap):
    rows = f"state,utterance,note\na,x,{note}\n" + "a,x,\n" * 8
    assert len(read(f"{rows}a,x,{',' * gap}\n").trials["t"]) == 10
    with pytest.raises(InputError, match="row 11: more cells"):
        read(f"{rows}a,x,{',' * gap},b\n")


def test_json_in_a_legacy_encoding_is_read_as_named_or_refused(read):
    files = {"t.json": '[{"state": "a", "utterance": "x", "g": "друг"}]'.encode("cp1251")}
    assert read("", None, BY_G, files, file="t.json", encoding="cp1251").layout.levels["g"] == ["друг"]
    with pytest.raises(InputError, match="encoding"):
        read("", None, BY_G, files, file="t.json")
    with pytest.raises(InputError, match="not text in utf-8"):
        read("", None, BY_G, files, file="t.json", encoding="utf-8")


def test_an_idle_key_of_a_lookup_is_reported(read):
    lookup = {"file": "p.csv", "on": "who", "columns": {"g": "group"}, "constants": {"zzz": 1}}
    described = str(
        read("state,utterance,who\na,x,1\n", {"tables": {"p": lookup}}, BY_G, {"p.csv": "who,group\n1,u\n"})
    )
    assert "tables.p.constants: the model does not read 'zzz'" in described
    assert "does not read 'g'" not in described
