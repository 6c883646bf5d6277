"""The picture path, with the real ViT, on generated shapes whose class the text does not reveal. Chance is 25%.

python experiments/principles/pictures.py
"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from common import SHAPES, draw_shape

from fitting import principles

with tempfile.TemporaryDirectory() as folder:
    random = np.random.default_rng(0)
    stories = pd.DataFrame({"principle": SHAPES * 25})
    stories["description"] = [f"A drawing on page {page}." for page in random.integers(1, 9, len(stories))]
    stories["image"] = [str(Path(folder) / f"{row}.png") for row in stories.index]
    for story in stories.itertuples():
        draw_shape(story.principle, random).save(story.image)
    for model in ("default", "paper-image-text", "paper-text"):
        print(f"{model}. {principles.evaluate(stories, model=model, splits=5)}", flush=True)
