"""Top-k accuracy and its error bars. People and classifiers are scored by the same functions."""

import numpy as np
import pandas as pd

TOP = ("top1", "top2", "top3")
RESAMPLES = 1000


def ranking(probabilities: np.ndarray) -> np.ndarray:
    """The three likeliest classes; ties go to the earlier one, and -1 fills in where there are only two."""
    order = np.argsort(-probabilities, axis=1, kind="stable")
    return np.pad(order, ((0, 0), (0, 1)), constant_values=-1)[:, : len(TOP)]


def hits(picks: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Whether the label is among the first one, two and three picks."""
    return np.logical_or.accumulate(picks == labels[:, None], axis=1)


def accuracy(picks: np.ndarray, labels: np.ndarray, groups: np.ndarray, classes: list[str]) -> pd.DataFrame:
    """Top-k accuracy over all rows, averaged over classes, and in each class, with 95% intervals.

    Splits share stories, so their spread understates the error. The intervals instead give each group a random
    weight that all its rows share (a Bayesian bootstrap).
    """
    units, present = np.unique(groups, return_inverse=True)[1], np.unique(labels)
    counts = np.zeros((units.max() + 1, len(classes), 1 + len(TOP)), np.float32)
    np.add.at(counts, (units, labels), np.column_stack([np.ones(len(labels)), hits(picks, labels)]))
    counts, random = counts[:, present], np.random.default_rng(0)
    resampled = [
        np.tensordot(random.standard_exponential(len(counts), np.float32), counts, 1) for _ in range(RESAMPLES)
    ]
    totals = np.array([counts.sum(0), *resampled], float)
    # Jeffreys' half a hit and half a miss, or a class that is always missed would seem to be known exactly.
    hit, miss = random.gamma(0.5, size=(2, len(totals), 1, 1)) * len(labels) / len(counts)
    hit[0] = miss[0] = 0
    pooled, by_class = ((x[..., 1:] + hit) / (x[..., :1] + hit + miss) for x in (totals.sum(1, keepdims=True), totals))
    rates = np.concatenate([pooled, (totals[..., 1:] / totals[..., :1]).mean(1, keepdims=True), by_class], axis=1)
    lower, upper = np.quantile(rates[1:], [0.025, 0.975], axis=0)
    lower, upper = np.minimum(lower, rates[0]), np.maximum(upper, rates[0])
    rows = [("stories", ""), ("classes", ""), *(("class", classes[label]) for label in present)]
    frame = pd.DataFrame([(*row, top) for row in rows for top in TOP], columns=["over", "principle", "score"])
    return frame.assign(accuracy=rates[0].ravel(), lower=lower.ravel(), upper=upper.ravel())


def reliability(probabilities: np.ndarray, labels: np.ndarray, bins: int = 10) -> pd.DataFrame:
    """The top pick's mean probability and its accuracy, in bins of equal count."""
    confidence, right = probabilities.max(1), probabilities.argmax(1) == labels
    members = np.array_split(np.argsort(confidence, kind="stable"), min(bins, len(labels)))
    rows = [(confidence[each].mean(), right[each].mean(), len(each)) for each in members]
    return pd.DataFrame(rows, columns=["probability", "accuracy", "predictions"])
