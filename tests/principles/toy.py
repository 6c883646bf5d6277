"""Small made-up stories, and the tiny random encoders that read them."""

from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

FIXTURES = Path(__file__).with_name("fixtures")
TINY = {"encoder": FIXTURES / "tiny-text", "image_encoder": FIXTURES / "tiny-vit"}
VERBS = {
    "patience": ["waits", "queues", "pauses"],
    "sharing": ["shares", "helps", "gives"],
    "tidiness": ["washes", "tidies", "sweeps"],
}
CLASSES = list(VERBS)
PLACES = ["park", "school", "home"]
COLOURS = {"patience": (200, 40, 40), "sharing": (40, 200, 40), "tidiness": (40, 40, 200)}


def sentence(principle, random):
    """Mostly verbs: a random encoder's CLS token gives every word about the same small weight."""
    return " ".join([random.choice(["boy", "girl"]), *random.choice(VERBS[principle], 5), random.choice(PLACES)])


def stories(count=90, tells="description", folder=None, seed=0):
    """Only the column `tells` gives the class away. Pictures are written to `folder`, if there is one."""
    random = np.random.default_rng(seed)
    labels = np.resize(CLASSES[:2] if tells == "upheld" else CLASSES, count)
    shown = {name: random.choice(CLASSES, count) for name in ("description", "quote", "upheld", "image")} | {
        tells: labels
    }
    frame = pd.DataFrame({"id": [f"s{row}" for row in range(count)], "principle": labels})
    for name in ("description", "quote"):
        frame[name] = [sentence(principle, random) for principle in shown[name]]
    frame["upheld"] = shown["upheld"] == CLASSES[0]
    if folder:
        frame["image"] = [str(folder / f"{seed}-{row}.png") for row in range(count)]
        for path, principle in zip(frame["image"], shown["image"], strict=True):
            pixels = np.array(COLOURS[principle]) + random.integers(-40, 40, (20, 24, 3))
            Image.fromarray(pixels.astype(np.uint8)).save(path)
    return frame
