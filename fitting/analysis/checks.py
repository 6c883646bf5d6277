"""The model against the data: predictions by condition, predictive checks, r² and its ceiling."""

import copy
import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from fitting.analysis.draws import completed, distributions_at, evenly, stored_values
from fitting.analysis.trials import further_columns, trials_of
from fitting.cache import use_compilation_cache
from fitting.errors import InputError, suggestion
from fitting.results import StoredFit
from fitting.results.stored_task import StoredTask
from fitting.results.tidy import estimates
from fitting.tables import header_key
from fitting.tables.labels import with_numbers

REPLICATES = 400
SPLITS = 100


def groupings(fit: StoredFit, task: str) -> list[str]:
    """All that a task's trials can be grouped by."""
    stored = fit.task(task)
    own = [*stored.cells, *filter(None, [stored.option])]
    parts = fit.run["study"].get("utterance_parts", []) if "utterance" in own else []
    return list(dict.fromkeys([*own, *parts, *further_columns(fit, task)]))


def find_columns(fit: StoredFit, task: str, by: Sequence[str]) -> list[str]:
    """As the result spells them."""
    known = {header_key(name): name for name in groupings(fit, task)}
    for column in (column for column in by if header_key(column) not in known):
        raise InputError(f"task {task} has no column {column!r}. {suggestion(column, known.values())}")
    return list(dict.fromkeys(known[header_key(column)] for column in by))


def _with_cells_by(fit: StoredFit, task: StoredTask, by: Sequence[str]) -> StoredTask:
    parts = fit.run["study"].get("utterance_parts", [])
    if not (further := [column for column in further_columns(fit, task.name) if column in by and column not in parts]):
        return task
    trials = trials_of(fit, task.name)
    return task.subdivided(trials.design[further], trials.observation, trials.counts)


def _columns(fit: StoredFit, task: StoredTask, by: Sequence[str] | None) -> list[str]:
    return task.conditions if by is None else find_columns(fit, task.name, [by] if isinstance(by, str) else by)


def prior_distributions(fit: StoredFit, draws: np.ndarray, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Of each task, at some of the stored draws of the prior, with new people."""
    use_compilation_cache()
    values = stored_values(fit.tree.children["prior"], fit.study.layout, draws)
    return distributions_at(fit.study, completed(fit.study, values, len(draws), rng), rng)


def _grouped(fit: StoredFit, task: StoredTask, by: Sequence[str]) -> tuple[pd.DataFrame, csr_array]:
    rows, of_option, by = task.long(), [task.option], list(by)
    parts = fit.run["study"].get("utterance_parts", [])
    if "utterance" in rows and set(parts) & set(by):
        pieces = {
            label: re.split("[_ ]", label, maxsplit=max(len(parts) - 1, 1)) for label in rows["utterance"].unique()
        }
        for at, part in enumerate(parts):
            rows[part] = rows["utterance"].map(
                {label: [*[""] * len(parts), *each][at - len(parts)] for label, each in pieces.items()}
            )
        of_option += parts * (task.option == "utterance")
    if task.option and not set(by) & set(of_option):  # summed over the options, any model would fit perfectly
        by.append(task.option)
    groups, average = task.averager(rows, by, [column for column in by if column not in of_option])
    return with_numbers(groups, by), average


def fitted(fit: StoredFit, task: str | None = None, by: Sequence[str] | None = None) -> pd.DataFrame:
    """Observed means beside the posterior of the model's.

    Args:
        fit: A fit.
        task: By default, the last that is not for calibration.
        by: Any columns that the study names, or `utterance_parts`. By default, the model's conditions. The option is
            added if none is a part of it.

    Returns:
        A row for each group, with `trials`, `observed`, and the model's `mean`, `sd`, `median`, `lower` and `upper`.

    Examples:
        >>> means = fitting.fitted(fit, by=["participant", "utterance"])
    """
    by = _columns(fit, fit.task(task), by)
    stored = _with_cells_by(fit, fit.task(task), by)
    groups, average = _grouped(fit, stored, by)
    observed = stored.totals(stored.responses, stored.cell, stored.counts) @ average
    return groups.assign(
        observed=observed,
        **estimates(stored.expected_totals(stored.distribution) @ average, fit.run["settings"]["interval"]),
    )


def predictive_check(
    fit: StoredFit, task: str | None = None, by: Sequence[str] | None = None, *, prior: bool = False, seed: int = 0
) -> pd.DataFrame:
    """Observed means beside those of replicated data sets, worst first.

    Args:
        fit: A fit.
        task: By default, the last that is not for calibration.
        by: Any columns that the study names, or `utterance_parts`. By default, the model's conditions. The option is
            added if none is a part of it.
        prior: Whether to replicate from the prior, given the calibration tasks.
        seed: For the random numbers.

    Returns:
        The columns of `fitted`, with the distance `z` and the two-sided tail probability `p`.

    Examples:
        >>> worst = fitting.predictive_check(fit, by=["state"]).head()
    """
    stored, rng = fit.task(task), np.random.default_rng(seed)
    by = _columns(fit, stored, by)
    if prior:
        stored = copy.copy(stored)
        distributions = prior_distributions(fit, evenly(fit.tree.children["prior"], REPLICATES), rng)
        stored.distribution = distributions[stored.name][:, trials_of(fit, stored.name).study_cells]
    stored = _with_cells_by(fit, stored, by)
    distribution = stored.distribution[np.linspace(0, len(stored.distribution) - 1, REPLICATES).astype(int)]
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


def noise_ceiling(fit: StoredFit, task: str | None = None, seed: int = 0) -> float:
    """The r² that the true model would reach: split-half reliability over trials, by Spearman and Brown's formula.

    Args:
        fit: A fit.
        task: By default, the last that is not for calibration.
        seed: For the splits.

    Returns:
        NaN if counts are fractional, or too few to split.

    Examples:
        >>> ceiling = fitting.noise_ceiling(fit)
    """
    stored, rng = fit.task(task), np.random.default_rng(seed)
    if (stored.counts % 1).any():  # weights do not say how many trials there were to split
        return np.nan
    _, average = _grouped(fit, stored, stored.conditions)
    correlations = []
    for _ in range(SPLITS):
        half = rng.binomial(stored.counts.astype(int), 0.5)
        means = []
        for counts in (half, stored.counts - half):
            trials = np.repeat(np.bincount(stored.cell, counts, len(stored.cells)), stored.options.shape[1])
            with np.errstate(invalid="ignore"):
                means.append(stored.totals(stored.responses, stored.cell, counts) @ average / (trials @ average))
        both = np.isfinite(means).all(0)
        if both.sum() > 2 and np.ptp(np.array(means)[:, both], 1).all():
            correlations.append(np.corrcoef(np.array(means)[:, both])[0, 1])
    return float(2 * np.mean(correlations) / (1 + np.mean(correlations))) if correlations else np.nan
