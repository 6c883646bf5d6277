"""What these experiments share: where the data lie, the ten splits, and generated pictures."""

import argparse
import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

SHARED = Path(__file__).resolve().parents[3] / "shared" / "data"
GOOFUS, VALUEEVAL = "goofus_gallant/principles13.csv", "valueeval23/single_label.csv"
SHAPES = ("circle", "cross", "square", "triangle")


def parser(doc):
    arguments = argparse.ArgumentParser(description=doc, formatter_class=argparse.RawDescriptionHelpFormatter)
    arguments.add_argument("--data", type=Path, default=SHARED, help="the folder of goofus_gallant and valueeval23")
    return arguments


def table_in(folder, name):
    if not (folder / name).exists():
        print(f"Skipped: {folder / name} is absent. docs/principles-scores.md says where it is published.")
        sys.exit(0)
    return folder / name


def stratified_tests(labels, seeds=range(10)):
    """Masks of the stories that scikit-learn's 80/20 split holds out."""
    from sklearn.model_selection import train_test_split

    rows = np.arange(len(labels))
    return [np.isin(rows, train_test_split(rows, test_size=0.2, stratify=labels, random_state=s)[1]) for s in seeds]


def draw_shape(shape, random):
    """A shape of any colour, size and place, on a noisy ground of any size."""
    width, height = random.integers(160, 400, 2)
    picture = Image.fromarray(random.integers(190, 256, (height, width, 3), dtype=np.uint8))
    r = random.uniform(0.15, 0.35) * min(width, height)
    x, y = random.uniform(r, width - r), random.uniform(r, height - r)
    pen, colour = ImageDraw.Draw(picture), tuple(map(int, random.integers(0, 170, 3)))
    if shape == "circle":
        pen.circle((x, y), r, fill=colour)
    elif shape == "cross":
        pen.line((x - r, y, x + r, y), fill=colour, width=int(r / 2))
        pen.line((x, y - r, x, y + r), fill=colour, width=int(r / 2))
    else:
        pen.regular_polygon((x, y, r), 4 if shape == "square" else 3, rotation=random.uniform(0, 360), fill=colour)
    return picture
