import shutil

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file, save_file

from fitting import principles
from fitting.errors import InputError
from fitting.principles import classifier as classifiers
from tests.principles.toy import CLASSES, FIXTURES, TINY, stories

FORMAT_1 = FIXTURES / "format1"


@pytest.mark.parametrize("model", ["default", "paper-image-text"])
def test_format_1_still_opens_and_predicts_the_same(model):
    found = principles.load(FORMAT_1 / model, **TINY).predict(FORMAT_1 / "stories.csv")
    pd.testing.assert_frame_equal(found, pd.read_csv(FORMAT_1 / f"{model}.csv"), atol=1e-4, check_dtype=False)


def test_format_2_still_opens_and_gives_the_same_sets():
    found = principles.load(FIXTURES / "format2/default", **TINY).predict(FORMAT_1 / "stories.csv", coverage=0.9)
    pd.testing.assert_frame_equal(found, pd.read_csv(FIXTURES / "format2/default.csv"), atol=1e-4, check_dtype=False)
    with pytest.raises(InputError, match="gives no sets"):
        principles.load(FORMAT_1 / "default", **TINY).predict(FORMAT_1 / "stories.csv", coverage=0.9)


@pytest.mark.parametrize("model", ["default", "paper-image-text"])
def test_predictions_do_not_depend_on_saving_order_or_batch(model, tmp_path, monkeypatch):
    table = stories(240, folder=tmp_path)
    trained = principles.train(table, model=model, splits=0, **TINY)
    expected = trained.predict(table)
    trained.save(tmp_path / "saved")
    loaded = principles.load(tmp_path / "saved")
    monkeypatch.setattr(classifiers, "STORIES_AT_ONCE", 37)
    for rows in (table.sample(frac=1, random_state=0), table[7:8]):
        pd.testing.assert_frame_equal(loaded.predict(rows), expected.loc[rows.index], atol=1e-5)
    np.testing.assert_allclose(expected[CLASSES].sum(axis=1), 1)


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("classifier.json", b'"format_version": 1', b'"format_version": 99', "format version 99 is newer"),
        ("classifier.json", b'"classes"', b'"labels"', "classes: Field required"),
        ("classifier.json", b"{", b"", "not the JSON of a saved classifier"),
        ("classifier.safetensors", b"head", b"tail", "damaged"),
    ],
)
def test_a_damaged_classifier_is_named(file, old, new, message, tmp_path):
    folder = shutil.copytree(FORMAT_1 / "default", tmp_path / "saved")
    (folder / file).write_bytes((folder / file).read_bytes().replace(old, new))
    with pytest.raises(InputError, match=f"{file}: {message}"):
        principles.load(folder, **TINY)


def test_other_encoder_weights_are_refused(tmp_path):
    other = shutil.copytree(TINY["encoder"], tmp_path / "other")
    save_file({name: 2 * x for name, x in load_file(other / "model.safetensors").items()}, other / "model.safetensors")
    with pytest.raises(InputError, match="not the weights"):
        principles.load(FORMAT_1 / "default", **TINY | {"encoder": other})
