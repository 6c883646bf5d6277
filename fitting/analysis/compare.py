"""Comparing fits to the same data."""

import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from fitting.analysis.checks import fitted, noise_ceiling, r_squared
from fitting.errors import InputError
from fitting.files import PathLike
from fitting.models.responses import Choice
from fitting.results import StoredFit
from fitting.results.stored_task import StoredTask
from fitting.tables import label_key
from fitting.tables.labels import lookalikes, with_numbers

HIGH_PARETO_K = 0.7
_CLEAR_ERRORS = 4  # a smaller difference in evidence may be chance, and moves a Bayes factor little

type Fits = Mapping[str, StoredFit | PathLike] | Sequence[StoredFit | PathLike]


def named_fits(fits: Fits, *, trust_model: bool = False) -> dict[str, StoredFit]:
    """A folder goes by its name, or by its path if two share one."""
    if not isinstance(fits, Mapping):
        names = [
            each.run["name"] or f"fit {at + 1}" if isinstance(each, StoredFit) else Path(each).resolve().name
            for at, each in enumerate(fits)
        ]
        names = [
            os.path.normpath(each) if names.count(name) > 1 and not isinstance(each, StoredFit) else name
            for name, each in zip(names, fits, strict=True)
        ]
        for name in (name for name in names if names.count(name) > 1):
            raise InputError(f"{name} is listed twice.")
        fits = dict(zip(names, fits, strict=True))
    if not fits:
        raise InputError("there are no fits to compare.")
    return {
        name: each if isinstance(each, StoredFit) else StoredFit.load(each, trust_model=trust_model)
        for name, each in fits.items()
    }


def main_tasks(fit: StoredFit) -> list[StoredTask]:
    return [task for task in fit.tasks.values() if not task.is_calibration] or list(fit.tasks.values())


def loo(fit: StoredFit) -> pd.DataFrame:
    """PSIS leave-one-trial-out, for each distinct response in the main tasks.

    Args:
        fit: A fit.

    Examples:
        >>> scores = fitting.loo(fit)
        >>> total = scores["elpd"] @ scores["count"]
    """
    from arviz_stats.base import array_stats

    tasks = main_tasks(fit)
    draws = fit.tree["posterior"].to_dataset().isel(draw=fit.tree["prior_density/draw"].to_numpy())
    values = np.concatenate([each.to_numpy().reshape(*each.shape[:2], -1) for each in draws.data_vars.values()], -1)
    sizes = array_stats.ess(values, chain_axis=0, draw_axis=1, method="mean")
    efficiency = np.nanmean(sizes) / (values.shape[0] * values.shape[1])
    tables = []
    for task in tasks:
        # A trial whose likelihood is the same in every draw has no tail to smooth.
        varies = np.ptp(task.log_likelihood, (0, 1)) > 1e-10
        scores = np.stack([task.log_likelihood[0, 0], *np.zeros((2, len(varies)))])
        if varies.any():
            scores[:, varies] = array_stats.loo(
                task.log_likelihood[..., varies], chain_axis=0, draw_axis=1, r_eff=efficiency
            )
        tables.append(_observations(task).assign(task=task.name, elpd=scores[0], pareto_k=scores[1], p_loo=scores[2]))
    return pd.concat(
        [with_numbers(each, each.columns[: each.columns.get_loc("count")]) for each in tables], ignore_index=True
    )


def _observations(task: StoredTask) -> pd.DataFrame:
    if isinstance(task.response, Choice):
        judgments = task.options[task.cell, task.responses[:, 0].astype(int)]
    else:
        judgments = [" ".join(f"{value:.9g}" for value in response) for response in task.responses]
    return task.cells.iloc[task.cell].reset_index(drop=True).assign(judgment=judgments, count=task.counts)


def _paired(one: StoredTask, other: StoredTask) -> tuple[np.ndarray, np.ndarray] | None:
    """For each task's observations, a group that means the same trials in both; None if their data differ."""
    columns = [*(column for column in one.cells if column in other.cells), "judgment"]
    both = pd.concat([_observations(one), _observations(other)])[columns].astype(str)
    for column in columns:  # two studies may spell a label differently, but each keeps its own labels apart
        if not any(lookalikes(set(each)) for each in np.split(both[column].to_numpy(object), [len(one.counts)])):
            both[column] = both[column].map(label_key)
    group = both.groupby(columns).ngroup().to_numpy()
    mine, theirs = np.split(group, [len(one.counts)])
    totals = [np.bincount(each, task.counts, group.max() + 1) for each, task in ((mine, one), (theirs, other))]
    return (
        (mine, theirs)
        if type(one.response) is type(other.response) and np.allclose(totals[0], totals[1], rtol=1e-12)
        else None
    )


def _matched_tasks(fits: dict[str, StoredFit]) -> dict[str, list[StoredTask]]:
    """Each fit's main tasks, in the order of the first's. One with a name of its own is matched by its data."""
    (first_name, first), *others = fits.items()
    matched, names = {first_name: main_tasks(first)}, [task.name for task in main_tasks(first)]
    for name, fit in others:
        for task in (task for task in first.tasks.values() if task.is_calibration and task.name in fit.tasks):
            if _paired(task, fit.tasks[task.name]) is None:
                raise _other_data(first_name, name, task)
        left, matched[name] = main_tasks(fit), []
        for task in main_tasks(first):
            candidates = [each for each in left if each.name == task.name] or [
                each for each in left if each.name not in names
            ]
            if not (same := [each for each in candidates if _paired(task, each) is not None]):
                raise _other_data(first_name, name, task)
            left.remove(same[0])
            matched[name].append(same[0])
        if left:
            raise _other_data(first_name, name, left[0])
    return matched


def _other_data(one: str, other: str, task: StoredTask) -> InputError:
    return InputError(
        f"{one} and {other} were fitted to different data (task {task.name}), so they cannot be compared."
    )


def evidence_to_compare(fits: Collection[StoredFit]) -> str:
    """Its key in a run. It is of all the tasks if the models explain their calibration tasks unequally well."""
    tasks = {frozenset(task.name for task in fit.tasks.values() if task.is_calibration) for fit in fits}
    keys = ["log_evidence", "log_evidence_se", "log_evidence_of_all", "log_evidence_of_all_se"]
    given, given_se, whole, whole_se = np.array([[fit.run[key] for key in keys] for fit in fits], float).T
    variances = np.maximum(given_se**2 - whole_se**2, 0)  # of the calibration tasks' own evidence
    differ = np.ptp(whole - given) > _CLEAR_ERRORS * np.sqrt(2 * variances.max()) + 1e-6
    return "log_evidence_of_all" if len(tasks) == 1 and differ else "log_evidence"


def _se_of_total(squares: float, total: float, trials: float) -> float:
    return float(np.sqrt(max(0.0, squares * trials - total**2) / max(trials - 1, 1)))


def _difference_se(
    tasks: list[StoredTask], scores: pd.DataFrame, best: list[StoredTask], best_scores: pd.DataFrame
) -> float:
    """Exact if one model's cells subdivide the other's. Otherwise trials pair at random within what they share."""
    squares, total = 0.0, 0.0
    for one, other in zip(tasks, best, strict=True):
        moments = []
        for group, task, table in zip(_paired(one, other) or (), (one, other), (scores, best_scores), strict=True):
            elpd = table["elpd"][table["task"] == task.name].to_numpy()
            moments.append([np.bincount(group, task.counts * elpd**power) for power in range(3)])
        (trials, mine, mine_squared), (_, theirs, theirs_squared) = moments
        squares += (mine_squared + theirs_squared - 2 * mine * theirs / trials).sum()
        total += (mine - theirs).sum()
    return 0.0 if tasks is best else _se_of_total(squares, total, scores["count"].sum())


def _fit_to_cells(fits: dict[str, StoredFit], tasks: dict[str, list[StoredTask]]) -> dict[str, dict[str, float]]:
    """r² by task, over the finest cells that any of the models has: a coarser model must not gain by averaging."""
    columns: dict[str, dict[str, float]] = {name: {} for name in fits}
    for at, task in enumerate(next(iter(tasks.values()))):
        tables = {name: fitted(fit, tasks[name][at].name) for name, fit in fits.items()}
        finest = max(tables, key=lambda name: len(tables[name]))
        ceiling = noise_ceiling(fits[finest], tasks[finest][at].name)
        for name, table in tables.items():
            keys = list(table.columns[: table.columns.get_loc("trials")])
            if keys and set(keys) <= set(tables[finest].columns):
                table = tables[finest][[*keys, "observed"]].merge(table[[*keys, "mean"]], on=keys)
            columns[name] |= {
                f"r2_{task.name}": r_squared(table["observed"], table["mean"]),
                f"noise_ceiling_{task.name}": ceiling,
            }
    return columns


def compare(fits: Fits) -> pd.DataFrame:
    """Evidence, Bayes factors, PSIS-LOO and r² of fits to the same data.

    Args:
        fits: Fits or their folders, in a list or by name.

    Returns:
        A row for each model, best evidence first. `attrs["notes"]` has any cautions.

    Examples:
        >>> table = fitting.compare({"two goals": fit, "one": rival_fit})
    """
    fits = named_fits(fits)
    tasks = _matched_tasks(fits)
    evidence = evidence_to_compare(fits.values())
    scores, by_task = {name: loo(fit) for name, fit in fits.items()}, _fit_to_cells(fits, tasks)
    elpds = {name: each["elpd"] @ each["count"] for name, each in scores.items()}
    best, rows = max(elpds, key=lambda name: elpds[name]), []
    for name, fit in fits.items():
        table, counts = scores[name], scores[name]["count"]
        rows.append({
            "model": name,
            "trusted": fit.trusted,
            "log_evidence": fit.run[evidence],
            "log_evidence_se": fit.run[f"{evidence}_se"],
            "elpd_loo": elpds[name],
            "elpd_loo_se": _se_of_total(counts @ table["elpd"] ** 2, elpds[name], counts.sum()),
            "elpd_diff": elpds[name] - elpds[best],
            "elpd_diff_se": _difference_se(tasks[name], table, tasks[best], scores[best]),
            "p_loo": table["p_loo"] @ counts,
            "max_pareto_k": table["pareto_k"].max(),
            "high_pareto_k_trials": counts[table["pareto_k"] > HIGH_PARETO_K].sum(),
            "r2": np.mean([value for key, value in by_task[name].items() if key.startswith("r2_")]),
            **by_task[name],
        })  # fmt: skip
    table = pd.DataFrame(rows).sort_values("log_evidence", ascending=False, ignore_index=True)
    errors = table["log_evidence_se"].astype(float)
    table.insert(4, "log_bayes_factor", table["log_evidence"] - table["log_evidence"][0])
    table.insert(5, "log_bayes_factor_se", np.hypot(errors, errors[0]) * (table.index > 0))
    table.attrs["notes"] = [
        f"LOO is unreliable for {row.model}: {row.high_pareto_k_trials:,g} of its trials have a Pareto k above "
        f"{HIGH_PARETO_K}. Prefer the evidence, or `compare --folds`."
        for row in table[table["high_pareto_k_trials"] > 0].itertuples()
    ]
    if evidence != "log_evidence":
        table.attrs["notes"].append(
            "The models differ on their calibration tasks, so the evidence is of all the tasks. "
            "LOO and r² are of the main ones."
        )
    return table
