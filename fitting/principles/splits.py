"""Stratified splits that keep groups of stories together."""

import numpy as np

from fitting.errors import InputError
from fitting.principles.stories import Stories


def held_out(labels: np.ndarray, groups: np.ndarray, share: float, random: np.random.Generator) -> np.ndarray:
    """Which stories to hold out: whole groups, near `share` of each class, and never the whole of a class."""
    groups = np.unique(groups, return_inverse=True)[1]
    counts = np.zeros((groups.max() + 1, labels.max() + 1), int)
    np.add.at(counts, (groups, labels), 1)
    totals, taken = counts.sum(0), np.zeros(counts.shape[1], int)
    wanted, chosen = np.maximum(share * totals, 1), np.zeros(len(counts), bool)
    order = random.permutation(len(counts))
    # The second pass takes a group of any size for a class that the first left out.
    for filling in (False, True):
        for group in order[~chosen[order]]:
            adds = counts[group]
            helps = (taken[adds > 0] == 0).any() if filling else adds @ (2 * (taken - wanted) + adds) < 0
            if helps and (taken + adds < totals)[adds > 0].all():
                chosen[group], taken = True, taken + adds
    return chosen[groups]


def repeated_splits(stories: Stories, repeats: int, share: float, seed: int) -> list[np.ndarray]:
    """The stories that each repeat holds out, as masks."""
    if not 0 < share < 1:
        raise InputError(f"the test share must be between 0 and 1, not {share}.")
    for label, name in enumerate(stories.classes):
        if repeats and len(np.unique(stories.groups[stories.labels == label])) < 2:
            held = "has only one story" if (stories.labels == label).sum() == 1 else "lies within one group"
            raise InputError(
                f"{stories.name}: the class {name!r} {held}, too few to split. "
                "Add stories, merge or drop the class, or train without scoring (--splits 0)."
            )
    randoms = (np.random.default_rng([seed, repeat]) for repeat in range(repeats))
    splits = [held_out(stories.labels, stories.groups, share, random) for random in randoms]
    if not all(split.any() for split in splits):
        raise InputError(f"{stories.name}: no group can be held out without taking the whole of a class.")
    return splits
