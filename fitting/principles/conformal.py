"""The smallest sets of classes that hold the label at a chosen rate (Sadinle, Lei and Wasserman 2019)."""

import numpy as np

from fitting.errors import InputError

COVERAGE = 0.8


def check_coverage(coverage: float) -> None:
    if not 0 < coverage < 1:
        raise InputError(f"the coverage must be between 0 and 1, such as 0.8, not {coverage}.")


def label_chances(probabilities: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The probabilities that a model gave to the labels of stories that it had not seen.

    A new story may rank below them all, and so may the rest of its group, for which zeros stand in.
    """
    rest_of_a_group = round(len(labels) / len(np.unique(groups))) - 1
    return np.append(probabilities[np.arange(len(labels)), labels], np.zeros(rest_of_a_group))


def likely_sets(probabilities: np.ndarray, chances: np.ndarray, coverage: float) -> np.ndarray:
    """Whether each class is in each story's set, which always has the likeliest. `chances` are `label_chances`."""
    below = int((1 - coverage) * (len(chances) + 1) + 1e-9)  # 1 − 0.8 rounds down
    least = np.sort(chances)[min(below, len(chances)) - 1] if below else 0.0
    return probabilities >= np.minimum(least, probabilities.max(1, keepdims=True))
