import json

import matplotlib.cbook
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from safetensors.numpy import load_file
from scipy.special import erf, softmax

from fitting.principles.embedding import PictureEmbedder, TextEmbedder, open_picture
from fitting.principles.models import DISTILBERT, MPNET, VIT
from fitting.principles.packing import fill_rows, pack
from tests.principles.toy import FIXTURES, TINY

TRANSFORMERS = json.loads((FIXTURES / "transformers.json").read_text())


@pytest.mark.parametrize(("name", "pooling"), [(DISTILBERT, "cls"), (MPNET, "mean")])
def test_real_text_encoders_match_transformers(name, pooling):
    found = TextEmbedder(name, pooling)(TRANSFORMERS["texts"])
    np.testing.assert_allclose(found[:, ::96], TRANSFORMERS[name], atol=1e-4, rtol=0)


def test_real_vit_matches_transformers():
    photograph = matplotlib.cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)
    np.testing.assert_allclose(PictureEmbedder(VIT)([str(photograph)])[:, ::96], TRANSFORMERS[VIT], atol=1e-4, rtol=0)


def plain_bert(tokens):
    """One unpadded text through the tiny checkpoint in NumPy: each layer's output and feed-forward activations."""
    stored = load_file(TINY["encoder"] / "model.safetensors")

    def dense(x, name):
        return x @ stored[f"{name}.weight"].T + stored[f"{name}.bias"]

    def norm(x, name):
        standard = (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True)
        return standard * stored[f"{name}.LayerNorm.weight"] + stored[f"{name}.LayerNorm.bias"]

    rows = {"word": tokens, "position": range(len(tokens)), "token_type": [0]}
    x = norm(sum(stored[f"embeddings.{kind}_embeddings.weight"][at] for kind, at in rows.items()), "embeddings")
    for layer in ("encoder.layer.0", "encoder.layer.1"):
        heads = (np.hsplit(dense(x, f"{layer}.attention.self.{part}"), 2) for part in ("query", "key", "value"))
        attended = np.hstack([softmax(q @ k.T / 8**0.5, axis=1) @ v for q, k, v in zip(*heads, strict=True)])
        x = norm(x + dense(attended, f"{layer}.attention.output.dense"), f"{layer}.attention.output")
        inner = dense(x, f"{layer}.intermediate.dense")
        inner = inner * (1 + erf(inner / 2**0.5)) / 2
        x = norm(x + dense(inner, f"{layer}.output.dense"), f"{layer}.output")
        yield x, inner


@pytest.mark.parametrize("pooling", ["cls", "mean", "layers"])
def test_packed_texts_match_one_text_at_a_time(pooling):
    random = np.random.default_rng(0)
    lengths = [1, 2, 189, 190, 191, 198, 400, *random.integers(1, 90, 40)]
    texts = [" ".join(random.choice(["boy", "girl", "helps", "park", "zebra"], length)) for length in lengths]
    embedder = TextEmbedder(str(TINY["encoder"]), pooling)
    for tokens, found in zip(embedder.tokens(texts), embedder(texts), strict=True):
        (first, inner), (last, _) = plain_bert(tokens)
        expected = {
            "cls": last[0],
            "mean": last.mean(0),
            "layers": np.hstack([inner, (first + last) / 2, last]).mean(0),
        }
        np.testing.assert_allclose(found, expected[pooling], atol=2e-5)
    assert embedder.count_cut(texts) == 1
    assert not embedder(["", "boy"])[0].any()


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.lists(st.integers(1, 99), min_size=1, max_size=32), min_size=1, max_size=30))
def test_packing_keeps_every_text_whole(texts):
    rows = fill_rows([len(text) for text in texts], 32)
    batch, places = pack(texts, rows, len(rows), 32)
    for at, text in enumerate(texts):
        row, slot = divmod(places[at], batch.starts.shape[1])
        own = batch.slots[row] == slot
        assert batch.tokens[row, own].tolist() == text
        assert batch.positions[row, own].tolist() == list(range(len(text)))
        assert batch.starts[row, slot] == own.argmax()


def test_pictures_are_read_as_a_viewer_shows_them(tmp_path):
    Image.new("RGBA", (4, 2), (0, 0, 0, 0)).save(tmp_path / "clear.png")
    Image.fromarray(np.full((2, 4), 0x8000, np.uint16)).save(tmp_path / "deep.png")
    turned = Image.Exif()
    turned[0x0112] = 6
    Image.new("RGB", (4, 2)).save(tmp_path / "turned.jpg", exif=turned)
    assert open_picture(tmp_path / "clear.png").getpixel((0, 0)) == (255, 255, 255)
    assert open_picture(tmp_path / "deep.png").getpixel((0, 0)) == (128, 128, 128)
    assert open_picture(tmp_path / "turned.jpg").size == (2, 4)
