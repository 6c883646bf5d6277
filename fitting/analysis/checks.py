"""The model against the data: predictions by condition, predictive checks, r² and its ceiling."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from fitting.analysis.draws import completed, distributions_at, evenly, stored_values
from fitting.cache import use_compilation_cache
from fitting.errors import InputError, suggestion
from fitting.results import Fit
from fitting.results.stored_task import StoredTask
from fitting.results.tidy import estimates
from fitting.tables import header_key

REPLICATES = 400
SPLITS = 100


def _grouped(fit: Fit, task: StoredTask, by: Sequence[str] | None) -> tuple[pd.DataFrame, csr_array]:
    rows, of_option = task.long(), [task.option]
    parts = fit.run["study"].get("utterance_parts", [])
    names = {header_key(name): name for name in [*rows.columns, *parts]}
    by = None if by is None else [names.get(header_key(name), name) for name in ([by] if isinstance(by, str) else by)]
    if "utterance" in rows and set(parts) & set(by or []):
        pieces = {
            label: re.split("[_ ]", label, maxsplit=max(len(parts) - 1, 1)) for label in rows["utterance"].unique()
        }
        for at, part in enumerate(parts):
            rows[part] = rows["utterance"].map(
                {label: [*[""] * len(parts), *each][at - len(parts)] for label, each in pieces.items()}
            )
        of_option += parts * (task.option == "utterance")
    by = [*task.conditions, *filter(None, [task.option])] if by is None else list(by)
    for column in (column for column in by if column not in rows):
        raise InputError(f"task {task.name} has no column {column!r}. {suggestion(column, [*rows.columns, *parts])}")
    if task.option and not set(by) & set(of_option):  # summed over the options, any model would fit perfectly
        by.append(task.option)
    return task.averager(rows, by, [column for column in by if column not in of_option])


def fitted(fit: Fit, task: str | None = None, by: Sequence[str] | None = None) -> pd.DataFrame:
    """Observed means beside the posterior of the model's, for each combination of `by`.

    `by` may name conditions, the option, and the study's `utterance_parts`.
    The option is added if `by` has no part of it.
    """
    stored = fit.task(task)
    groups, average = _grouped(fit, stored, by)
    observed = stored.totals(stored.responses, stored.cell, stored.counts) @ average
    return groups.assign(
        observed=observed,
        **estimates(stored.expected_totals(stored.distribution) @ average, fit.run["settings"]["interval"]),
    )


def predictive_check(
    fit: Fit, task: str | None = None, by: Sequence[str] | None = None, *, prior: bool = False, seed: int = 0
) -> pd.DataFrame:
    """Observed means beside those of replicated data sets, worst first. `p` is the two-sided tail probability.

    With `prior`, replicates come from the prior, given the calibration tasks.
    """
    stored, rng = fit.task(task), np.random.default_rng(seed)
    distribution = stored.distribution[np.linspace(0, len(stored.distribution) - 1, REPLICATES).astype(int)]
    if prior:
        use_compilation_cache()
        group = fit.tree.children["prior"]
        draws = evenly(group, REPLICATES)
        values = completed(fit.study, stored_values(group, fit.study.layout, draws), len(draws), rng)
        distribution = distributions_at(fit.study, values, rng)[stored.name]
    groups, average = _grouped(fit, stored, by)
    observed = stored.totals(stored.responses, stored.cell, stored.counts) @ average
    replicated = np.stack([stored.replicated_totals(each, rng) for each in distribution]) @ average
    tails = np.minimum((replicated >= observed - 1e-12).mean(0), (replicated <= observed + 1e-12).mean(0))
    table = groups.assign(observed=observed, **estimates(replicated, fit.run["settings"]["interval"]))
    distance = (table["observed"] - table["mean"]) / np.hypot(table["sd"], 0.5 / table["trials"])
    return table.assign(z=distance, p=np.minimum(1, 2 * tails)).sort_values("z", key=np.abs, ascending=False)


def r_squared(observed: np.ndarray | pd.Series, predicted: np.ndarray | pd.Series) -> float:
    if min(np.ptp(np.asarray(observed)), np.ptp(np.asarray(predicted))) < 1e-12:
        return np.nan
    return float(np.corrcoef(observed, predicted)[0, 1] ** 2)


def noise_ceiling(fit: Fit, task: str | None = None, seed: int = 0) -> float:
    """The r² that the true model would reach: split-half reliability over trials, by Spearman and Brown's formula."""
    stored, rng = fit.task(task), np.random.default_rng(seed)
    _, average = _grouped(fit, stored, None)
    correlations = []
    for _ in range(SPLITS):
        half = rng.binomial(stored.counts.astype(int), 0.5) + stored.counts % 1 / 2
        means = []
        for counts in (half, stored.counts - half):
            trials = np.repeat(np.bincount(stored.cell, counts, len(stored.cells)), stored.options.shape[1])
            with np.errstate(invalid="ignore"):
                means.append(stored.totals(stored.responses, stored.cell, counts) @ average / (trials @ average))
        both = np.isfinite(means).all(0)
        if both.sum() > 2 and np.ptp(np.array(means)[:, both], 1).all():
            correlations.append(np.corrcoef(np.array(means)[:, both])[0, 1])
    return float(2 * np.mean(correlations) / (1 + np.mean(correlations))) if correlations else np.nan
