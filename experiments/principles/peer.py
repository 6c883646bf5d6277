"""The same jobs with transformers on PyTorch. parity.py and benchmark.py run this in the peer's own environment."""

import json
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from transformers import AutoModel, AutoTokenizer

BATCH = 32  # sentence-transformers' default


def text_embedder(name, pooling, batch=BATCH):
    tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModel.from_pretrained(name).eval()

    @torch.inference_mode()
    def embed(texts):
        order = np.argsort([len(ids) for ids in tokenizer(texts, truncation=True, max_length=512).input_ids])
        vectors = []
        for first in range(0, len(texts), batch):
            few = [texts[at] for at in order[first : first + batch]]
            inputs = tokenizer(few, padding=True, truncation=True, max_length=512, return_tensors="pt")
            x, mask = model(**inputs).last_hidden_state, inputs["attention_mask"][..., None]
            vectors.append(x[:, 0] if pooling == "cls" else (x * mask).sum(1) / mask.sum(1))
        return torch.cat(vectors).numpy()[np.argsort(order)]

    return embed


def embed(name, pooling, items, out):
    items = json.loads(Path(items).read_text())
    if pooling != "picture":
        return np.save(out, text_embedder(name, pooling, batch=4)(items))
    from PIL import Image
    from transformers import ViTImageProcessorPil

    pixels = ViTImageProcessorPil.from_pretrained(name)(
        [Image.open(each).convert("RGB") for each in items], return_tensors="pt"
    )
    with torch.inference_mode():
        np.save(out, AutoModel.from_pretrained(name).eval()(**pixels).last_hidden_state[:, 0].numpy())


def throughput(name, pooling, table):
    embed, texts = text_embedder(name, pooling), pd.read_csv(table)["description"].tolist()
    embed(texts[:4])
    start = time.perf_counter()
    embed(texts)
    print(len(texts) / (time.perf_counter() - start))


def train(name, table, out):
    """A logistic regression on frozen mean pooling, scored on three splits and then trained on every story."""
    from common import stratified_tests
    from sklearn.linear_model import LogisticRegression

    stories = pd.read_csv(table)
    x, y = text_embedder(name, "mean")(stories["description"].tolist()), stories["principle"].to_numpy()
    print(
        np.mean(
            [
                LogisticRegression().fit(x[~test], y[~test]).score(x[test], y[test])
                for test in stratified_tests(y, range(3))
            ]
        )
    )
    np.save(out, LogisticRegression().fit(x, y).coef_)


if __name__ == "__main__":
    {"embed": embed, "throughput": throughput, "train": train}[sys.argv[1]](*sys.argv[2:])
