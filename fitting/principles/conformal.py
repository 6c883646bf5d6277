"""The smallest sets of classes that hold the label at a chosen rate (Sadinle, Lei and Wasserman 2019)."""

import numpy as np

from fitting.errors import InputError

COVERAGE = 0.8


def check_coverage(coverage: float) -> None:
    if not 0 < coverage < 1:
        raise InputError(f"the coverage must be between 0 and 1, such as 0.8, not {coverage}.")


def likely_sets(probabilities: np.ndarray, label_chances: np.ndarray, coverage: float) -> np.ndarray:
    """Whether each class is in each story's set, which always has the likeliest.

    `label_chances` are the probabilities that the same model gave to the labels of stories that it had not seen.
    """
    below = int((1 - coverage) * (len(label_chances) + 1) + 1e-9)  # 1 − 0.8 rounds down
    least = np.sort(label_chances)[min(below, len(label_chances)) - 1] if below else 0.0
    return probabilities >= np.minimum(least, probabilities.max(1, keepdims=True))
