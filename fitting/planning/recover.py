"""Parameter recovery and power: fits to many simulated data sets."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from fitting.analysis.contrasts import contrast as difference
from fitting.analysis.contrasts import element_draws, find_element
from fitting.analysis.draws import Values
from fitting.batch.engine import Work, run_many
from fitting.errors import InputError
from fitting.inference.runner import Runner, together
from fitting.pipeline import Inference, infer
from fitting.planning.simulate import Simulation, Simulator
from fitting.results import Fit
from fitting.results.assemble import as_fit
from fitting.results.tidy import element_names
from fitting.settings import Settings
from fitting.single import as_settings
from fitting.study import Study

PLANNING_ESS = 400
MAX_DATASETS = 100_000
MIN_BAYES_FACTOR = 3


def _settings(study: Study, datasets: int, settings: dict[str, Any]) -> Settings:
    study.require_fittable()
    if not 1 <= datasets <= MAX_DATASETS:
        raise InputError(f"datasets is {datasets}, and should be from 1 to {MAX_DATASETS:,}.")
    return as_settings(settings | {"target_ess": settings.get("target_ess") or PLANNING_ESS})


def recover(
    study: Study,
    values: Mapping[str, Any] | None = None,
    *,
    posterior: Fit | None = None,
    size: int | None = None,
    datasets: int = 50,
    calibrated: bool = True,
    progress: bool = True,
    **settings: Any,
) -> pd.DataFrame:
    """Each population parameter's truth beside its estimate, for each data set. Failed fits stay, with `trusted` false.

    `quantile` is the share of the posterior below the truth.
    """
    chosen = _settings(study, datasets, settings)
    simulator = Simulator.of(study, values, posterior, size, chosen.seed, calibrated=calibrated)

    async def fit_one(runner: Runner, dataset: int) -> tuple[Inference, Values]:
        simulation = simulator.data_set([chosen.seed, dataset])
        return await infer(simulation.study, chosen, runner, str(dataset), compact=True), simulation.values

    def beside_truth(dataset: int, outcome: tuple[Inference, Values]) -> pd.DataFrame:
        inference, true_values = outcome
        fit, truth = as_fit(inference), Simulation(inference.main.study, true_values).truth["truth"].to_numpy()
        rows = fit.summary.iloc[: len(truth)].dropna(axis=1, how="all")
        rows = rows.assign(
            truth=truth,
            covered=(rows["lower"] <= truth) & (truth <= rows["upper"]),
            quantile=(element_draws(fit).to_numpy()[:, : len(truth)] < truth).mean(0),
            trusted=fit.trusted,
        )
        return pd.concat([pd.Series(dataset, rows.index, name="dataset"), rows], axis=1)

    return pd.concat(run_many(Work(fit_one, beside_truth), range(1, datasets + 1), chosen, progress), ignore_index=True)


def recovery_summary(table: pd.DataFrame) -> pd.DataFrame:
    """By parameter: how often intervals cover the truth, their mean width, and the error of the median."""
    rows = table.assign(
        width=table["upper"] - table["lower"], error=table["median"] - table["truth"], failed=~table["trusted"]
    )
    return rows.groupby("parameter", sort=False, as_index=False).agg(
        coverage=("covered", "mean"),
        width=("width", "mean"),
        bias=("error", "mean"),
        rmse=("error", lambda error: np.sqrt((error**2).mean())),
        failed=("failed", "mean"),
    )


def power(
    study: Study,
    sizes: Sequence[int],
    values: Mapping[str, Any] | None = None,
    *,
    contrast: Sequence[str] | None = None,
    against: Sequence[str] | None = None,
    posterior: Fit | None = None,
    datasets: int = 100,
    calibrated: bool = True,
    progress: bool = True,
    **settings: Any,
) -> pd.DataFrame:
    """By size, the chance that a `contrast`'s interval excludes 0, or that the study beats its variants `against`.

    It beats them with a Bayes factor of 3 over each. A fit that fails its checks counts as a miss.
    """
    chosen = _settings(study, datasets, settings)
    if bool(contrast) == bool(against) or (contrast and len(contrast) != 2) or not sizes:
        raise InputError("power needs sizes, and either two parameters to contrast or variants to compare against.")
    for name in against or []:
        study.named_variant(name)
    designs = {size: Simulator.of(study, values, posterior, size, chosen.seed, calibrated=calibrated) for size in sizes}
    example = designs[sizes[0]].data_set(0)
    for name in against or []:
        _refuse_other_trials(example.study, name)
    for name in contrast or []:
        find_element(name, element_names(example.truth.rename(columns={"truth": "mean"})))

    async def fit_all(runner: Runner, job: tuple[int, int]) -> list[Inference]:
        simulation = designs[job[0]].data_set([chosen.seed, *job])
        studies = {"": simulation.study} | {name: simulation.study.named_variant(name) for name in against or []}
        return await together(
            infer(each, chosen, runner, f"{job} {name}", compact=True) for name, each in studies.items()
        )

    def judge(_: tuple[int, int], inferences: list[Inference]) -> tuple[bool, bool]:
        true, *others = map(as_fit, inferences)
        if contrast:
            interval = difference(true, *contrast).iloc[0]
            found = interval["lower"] > 0 or interval["upper"] < 0
        else:
            found = all(true.log_evidence - other.log_evidence > np.log(MIN_BAYES_FACTOR) for other in others)
        trusted = all(each.trusted for each in (true, *others))
        return bool(found and trusted), not trusted

    jobs = [(size, dataset) for size in designs for dataset in range(datasets)]
    found, failed = (
        np.array(run_many(Work(fit_all, judge), jobs, chosen, progress))
        .reshape(len(designs), datasets, 2)
        .transpose(2, 0, 1)
    )
    # Two imagined hits and two misses (Agresti and Coull) keep the error above 0 when every data set agrees.
    adjusted = (found.sum(1) + 2) / (datasets + 4)
    errors = np.sqrt(adjusted * (1 - adjusted) / (datasets + 4))
    return pd.DataFrame(
        {"size": list(designs), "power": found.mean(1), "se": errors, "datasets": datasets, "failed": failed.sum(1)}
    )


def _refuse_other_trials(study: Study, variant: str) -> None:
    def main_trials(each: Study) -> dict[str, float]:
        return {name: each.counted[name].counts.sum() for name, task in each.tasks.items() if not task.is_calibration}

    if main_trials(study) != main_trials(study.named_variant(variant)):
        raise InputError(f"{study.name}: variants.{variant} is fitted to other trials, so it cannot be compared.")
