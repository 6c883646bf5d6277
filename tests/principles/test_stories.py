import shutil

import huggingface_hub.constants
import pandas as pd
import pytest

from fitting import principles
from fitting.errors import InputError
from fitting.principles.merging import SHIPPED
from fitting.principles.speakers import without_speakers
from fitting.principles.training import Settings
from tests.principles.toy import TINY, stories


@pytest.mark.parametrize(
    ("quote", "bare"),
    [
        ('"Give me that," says Goofus.', '"Give me that,".'),
        ("May I help, asks Gallant.", "May I help."),
        ('Gallant says, "Thank you."', '"Thank you."'),
        ("GOOFUS: Move over", "Move over"),
        ("Goofus’s room is a mess.", "room is a mess."),
        ("He gallantly says no.", "He gallantly says no."),
    ],
)
def test_speakers_are_removed(quote, bare):
    assert without_speakers(quote, ["Goofus", "Gallant"]) == bare


def test_a_saved_classifier_removes_speakers_too(tmp_path):
    table = stories(tells="quote")
    principles.train(table, speakers=["Goofus"], splits=0, **TINY).save(tmp_path / "saved")
    classifier = principles.load(tmp_path / "saved")
    named = table.assign(quote=table["quote"] + ", says Goofus")
    pd.testing.assert_frame_equal(classifier.predict(named), classifier.predict(table))


def test_the_shipped_mapping_merges_13_into_8():
    labels = pd.read_csv(SHIPPED["eight"])["principle"]
    read = Settings(merge="eight").read(pd.DataFrame({"description": "x", "principle": labels.str.upper()}))
    assert (len(labels), len(read.classes)) == (13, 8)
    assert read.class_of["assistiveness"] == read.class_of["cooperation"]
    assert read.class_of["patience"] == read.class_of["sensibleness"]


def mapping(*rows):
    return pd.DataFrame(rows, columns=["principle", "merged"])


def test_a_mapping_may_cover_only_some_labels():
    assert Settings(merge=mapping(("patience", "Sharing"))).read(stories()).classes == ["Sharing", "tidiness"]


def test_pictures_are_relative_to_the_table(tmp_path):
    table = stories(6, folder=tmp_path)
    table.assign(image=table["image"].str.removeprefix(f"{tmp_path}/")).to_csv(tmp_path / "stories.csv")
    assert Settings().read(tmp_path / "stories.csv").inputs["image"].tolist() == table["image"].tolist()


@pytest.mark.parametrize(
    ("column", "cell", "message"),
    [
        ("description", "  ", "row 6: the description is empty"),
        ("upheld", "maybe", "row 6: upheld 'maybe' is not yes/no"),
        ("principle", "", "row 6: the principle is missing"),
        ("principle", "rare", "the class 'rare' has only one story"),
        ("image", "absent.png", r"row 6: the picture .*absent.png' cannot be read: No such file"),
        ("image", "stories.csv", "row 6: the picture .* cannot be read"),
    ],
)
def test_a_bad_cell_is_named(column, cell, message, tmp_path):
    table = stories(12, folder=tmp_path).astype(object)
    table.loc[4, column] = cell
    table.to_csv(tmp_path / "stories.csv", index=False)
    with pytest.raises(InputError, match=f"stories.csv.*{message}"):
        principles.train(tmp_path / "stories.csv", **TINY)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "paper_text"}, "Did you mean 'paper-text'"),
        ({"fine_tune": 1}, "keeps its encoders frozen"),
        ({"test_share": 20}, "between 0 and 1"),
        ({"splits": 0}, "from 1 to"),
        ({"group": "comic"}, "no column 'comic'"),
        ({"group": "principle"}, "'patience' lies within one group"),
        ({"merge": mapping(("patients", "x"))}, "row 1: .* no principle 'patients'. Did you mean 'patience'"),
        ({"merge": mapping(("patience", "x"), ("patience", "y"))}, "row 2: 'patience' is already merged"),
        ({"merge": mapping(("patience", "sharing"), ("tidiness", "sharing"))}, "there are 1"),
        ({"people": pd.DataFrame({"id": ["z"], "pick1": "sharing"})}, "row 1: .* no story with the id 'z'"),
        ({"people": pd.DataFrame({"id": ["s1"], "pick1": "caring"})}, "row 1: unknown pick1 'caring'"),
        ({"encoder": TINY["image_encoder"]}, "lacks tokenizer.json"),
        ({"encoder": "./absent"}, "no such folder"),
    ],
)
def test_a_bad_setting_is_named(options, message):
    with pytest.raises(InputError, match=message):
        principles.evaluate(stories(12), **TINY | options)


def test_too_many_stories_are_refused():
    with pytest.raises(InputError, match=r"10,008 stories.* at most 10,000"):
        principles.train(pd.concat([stories(12)] * 834), **TINY)


def test_text_that_is_cut_is_counted(caplog):
    table = stories()
    table.loc[:1, "description"] = "boy " * 300
    (note,) = principles.evaluate(table, splits=1, **TINY).notes
    assert "2 of 90 descriptions were cut to the encoder's 200 tokens" in note
    assert note in caplog.text


def test_with_no_network_the_message_offers_a_folder(monkeypatch, tmp_path):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(InputError, match=r"all-mpnet-base-v2: .* local folder"):
        principles.train(stories())


@pytest.mark.parametrize("file", ["config.json", "tokenizer.json", "model.safetensors"])
def test_a_damaged_encoder_is_named(file, tmp_path):
    folder = shutil.copytree(TINY["encoder"], tmp_path / "encoder")
    (folder / file).write_text("{")
    with pytest.raises(InputError, match=f"cannot use {file}"):
        principles.train(stories(), encoder=folder)
