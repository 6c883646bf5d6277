import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fitting import InputError
from fitting.files import csv_text
from fitting.tables import limits, read_table

CLEAN = "state,word,judgment,slider\n1,café,1,0.5\n2,NA,0,0.25\n1,007,1,1\n"
COLUMNS = ["state", "word", "judgment", "slider"]
EXPECTED = ([0, 1, 0], [0, 1, 2], [True, False, True], [0.5, 0.25, 1.0])


def contents(source, **options):
    table = read_table(source, COLUMNS, **options)
    parts = (
        table.codes("state", [1, 2]),
        table.codes("word", ["café", "NA", "007", "7"]),
        table.truths("judgment"),
        table.numbers("slider"),
    )
    return tuple(part.tolist() for part in parts)


FORMS = {
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "windows line ends": CLEAN.replace("\n", "\r\n"),
    "old mac line ends": CLEAN.replace("\n", "\r"),
    "empty rows": "\n" + CLEAN.replace("\n", "\n,,,\n\n"),
    "a title": "Results, by state; final\nexported today\n\n" + CLEAN,
    "R's write.csv": '"",' + "".join(f'"{at}",' * bool(at) + line + "\n" for at, line in enumerate(CLEAN.splitlines())),
    "R's write.table": "".join(f"{at}," * bool(at) + line + "\n" for at, line in enumerate(CLEAN.splitlines())),
    "spaces and case": CLEAN.upper().replace(",", " , "),
    "trailing separators": CLEAN.replace("\n", ",\n").replace("slider,", "slider"),
    "floats and words": "state,word,judgment,slider\n1.0,café,Yes,.5\n2.0,NA,FALSE,2.5e-1\n1.00E+00,007,true,1.0\n",
    "pasted together": CLEAN.replace("2,NA", "state,word,judgment,slider\n2,NA"),
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("form", FORMS)
def test_files_as_people_save_them(tmp_path, form, encoding):
    (tmp_path / "t.csv").write_bytes(FORMS[form].encode(encoding))
    assert contents(tmp_path / "t.csv") == EXPECTED


def test_workbooks_parquet_and_frames(tmp_path):
    frame = pd.DataFrame(
        {"state": [1.0, 2, 1], "word": ["café", "NA", "007"], "judgment": [True, False, True], "slider": [0.5, 0.25, 1]}
    )
    with pd.ExcelWriter(tmp_path / "t.xlsx") as workbook:
        pd.DataFrame({"notes": ["read me"]}).to_excel(workbook, sheet_name="about")
        frame.to_excel(workbook, sheet_name="trials", startrow=2)
    frame.to_parquet(tmp_path / "t.parquet")
    for source in (tmp_path / "t.xlsx", tmp_path / "t.parquet", frame, frame.set_index("word")):
        assert contents(source) == EXPECTED


def test_qualtrics_header_rows_can_be_skipped(tmp_path):
    (tmp_path / "t.csv").write_text(CLEAN.replace("slider\n", 'slider\n"Which\nstate?",b,c,d\n{},{},{},{}\n'))
    assert contents(tmp_path / "t.csv", skip=2) == EXPECTED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "the file is empty"),
        ("state,word,judgment,slider\n", "no rows"),
        (CLEAN.replace("word", "wrod"), "no column 'word'. Did you mean 'wrod'"),
        (CLEAN.replace("0.25", "0,25"), "row 3: more cells than the header"),
        (CLEAN.replace("0.25", '"1,250"'), "row 3: .* thousands or decimals"),
        ("title\n\n" + CLEAN.replace("2,NA", "3,NA"), "row 5: unknown state '3'. The column runs from 1 to 3"),
        (CLEAN.replace("NA,0", "NA,maybe"), "row 3: judgment 'maybe'"),
        (CLEAN.replace("slider", "slider,Word,WORD").replace("word,j", "w,j"), "2 columns are named"),
    ],
)
def test_errors_name_the_cause(tmp_path, text, message):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(InputError, match=f"t.csv.*{message}"):
        contents(tmp_path / "t.csv")


def test_too_many_rows_are_refused(monkeypatch):
    monkeypatch.setattr(limits, "MAX_ROWS", 2)
    with pytest.raises(InputError, match="limit"):
        read_table(pd.DataFrame({"a": [1, 2, 3]}), ["a"])


@given(
    st.lists(
        st.text("ab =+@-,;\"'é", min_size=1).map(lambda text: f"{text.strip()}z"), min_size=1, max_size=6, unique=True
    )
)
def test_written_labels_are_not_formulas_and_read_back(tmp_path_factory, labels):
    labels = list(dict.fromkeys(" ".join(label.lstrip("' ").split()) for label in labels))
    path = tmp_path_factory.mktemp("labels") / "t.csv"
    path.write_text(csv_text(pd.DataFrame({"label": labels, "n": -1})), encoding="utf-8")
    assert not pd.read_csv(path)["label"].str.match("[=+@-]").any()
    assert np.array_equal(read_table(path, ["label", "n"]).codes("label", labels), np.arange(len(labels)))
