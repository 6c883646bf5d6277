"""Parameter recovery and power: fits to many simulated data sets."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, Unpack

import numpy as np
import pandas as pd

from fitting.analysis.compare import evidence_to_compare
from fitting.analysis.contrasts import contrast as difference
from fitting.analysis.contrasts import element_draws
from fitting.analysis.draws import Values
from fitting.batch.engine import Work, run_many
from fitting.errors import InputError
from fitting.expressions import Expression
from fitting.inference.runner import Runner, together
from fitting.pipeline import Inference, infer
from fitting.planning.simulate import Simulation, Simulator
from fitting.results import StoredFit
from fitting.settings import Keywords, Settings
from fitting.single import as_fit, as_settings
from fitting.study import Study
from fitting.study.quantities import element_names, quantities

PLANNING_ESS = 400
MAX_DATASETS = 100_000
MIN_BAYES_FACTOR = 3


def _settings(study: Study, datasets: int, settings: Keywords) -> Settings:
    study.require_fittable()
    if not 1 <= datasets <= MAX_DATASETS:
        raise InputError(f"datasets is {datasets}, and should be from 1 to {MAX_DATASETS:,}.")
    return as_settings({**settings, "target_ess": settings.get("target_ess") or PLANNING_ESS})


def recover(
    study: Study,
    values: Mapping[str, Any] | None = None,
    *,
    posterior: StoredFit | None = None,
    size: int | None = None,
    datasets: int = 50,
    calibrated: bool = True,
    progress: bool = True,
    **settings: Unpack[Keywords],
) -> pd.DataFrame:
    """Fit simulated data sets, to see how well the true values come back.

    Args:
        study: The study.
        values: True values, by parameter. The rest are drawn anew for each data set.
        posterior: A fit to draw the other values from, in place of the prior.
        size: Each main task's participants or, if it has no such column, trials a cell.
        datasets: How many to simulate.
        calibrated: Whether the prior is given the calibration tasks.
        progress: Whether to show progress.
        **settings: Any of the fields of `Settings`.

    Returns:
        Each population parameter's truth beside its estimate, for each data set. `quantile` is the share of the
            posterior below the truth. Failed fits stay, with `trusted` false.

    Examples:
        >>> recovered = fitting.recover(study, size=40, datasets=3)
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
    """By parameter: how often intervals cover the truth, their mean width, and the error of the median.

    Args:
        table: From `recover`.

    Examples:
        >>> coverage = fitting.recovery_summary(recovered)
    """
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
    contrast: str | Sequence[str] | None = None,
    against: Sequence[str] | None = None,
    posterior: StoredFit | None = None,
    datasets: int = 100,
    calibrated: bool = True,
    progress: bool = True,
    **settings: Unpack[Keywords],
) -> pd.DataFrame:
    """By sample size, the chance of finding an effect. A fit that fails its checks counts as a miss.

    Args:
        study: The study.
        sizes: Each is as `size` in `simulate`.
        values: True values, by parameter. The rest are drawn anew for each data set.
        contrast: An expression, or two to subtract, whose interval must exclude 0. By default, each of the study's
            [derived] quantities.
        against: Instead, variants over each of which the study must have a Bayes factor of 3.
        posterior: A fit to draw the other values from, in place of the prior.
        datasets: How many to simulate.
        calibrated: Whether the prior is given the calibration tasks.
        progress: Whether to show progress.
        **settings: Any of the fields of `Settings`.

    Examples:
        >>> table = fitting.power(study, [20, 40], contrast="phi[stranger] - phi[friend]", datasets=2)
    """
    chosen = _settings(study, datasets, settings)
    contrast = [contrast] if isinstance(contrast, str) else list(contrast or [])
    named = [] if contrast or against else list(study.spec.derived)
    if not sizes or len(contrast) > 2 or bool(contrast or named) == bool(against):
        raise InputError(
            "power needs sizes, and either a contrast, [derived] quantities or variants to compare against."
        )
    tests = [contrast] if contrast else [[name] for name in named]
    for name in against or []:
        study.named_variant(name)
    designs = {size: Simulator.of(study, values, posterior, size, chosen.seed, calibrated=calibrated) for size in sizes}
    example = designs[sizes[0]].data_set(0)
    for name in against or []:
        _refuse_other_trials(example.study, name)
    for text in itertools.chain(*tests):
        Expression.parse(text, [*element_names(example.study), *quantities(example.study)])

    async def fit_all(runner: Runner, job: tuple[int, int]) -> list[Inference]:
        simulation = designs[job[0]].data_set([chosen.seed, *job])
        studies = {"": simulation.study} | {name: simulation.study.named_variant(name) for name in against or []}
        return await together(
            infer(each, chosen, runner, f"{job} {name}", compact=True) for name, each in studies.items()
        )

    def judge(_: tuple[int, int], inferences: list[Inference]) -> list[bool]:
        """Whether every fit passed its checks, and then whether each test found the effect."""
        true, *others = map(as_fit, inferences)
        intervals = [difference(true, *test).iloc[0] for test in tests]
        found = [bool(each["lower"] > 0 or each["upper"] < 0) for each in intervals]
        if against:
            evidence = evidence_to_compare([true, *others])
            found = [all(true.run[evidence] - other.run[evidence] > np.log(MIN_BAYES_FACTOR) for other in others)]
        return [all(each.trusted for each in (true, *others)), *found]

    jobs = [(size, dataset) for size in designs for dataset in range(datasets)]
    outcomes = np.array(run_many(Work(fit_all, judge), jobs, chosen, progress)).reshape(len(designs), datasets, -1)
    trusted, found = outcomes[..., :1], outcomes[..., 1:]
    hits = (found & trusted).sum(1).ravel()
    table = pd.DataFrame({"size": np.repeat(list(designs), found.shape[-1])})
    if named:
        table["quantity"] = named * len(designs)
    # Two imagined hits and two misses (Agresti and Coull) keep the error above 0 when every data set agrees.
    adjusted = (hits + 2) / (datasets + 4)
    return table.assign(
        power=hits / datasets,
        se=np.sqrt(adjusted * (1 - adjusted) / (datasets + 4)),
        datasets=datasets,
        failed=np.repeat((~trusted).sum(1), found.shape[-1]),
    )


def _refuse_other_trials(study: Study, variant: str) -> None:
    def main_trials(each: Study) -> dict[str, float]:
        return {name: each.counted[name].counts.sum() for name, task in each.tasks.items() if not task.is_calibration}

    if main_trials(study) != main_trials(study.named_variant(variant)):
        raise InputError(f"{study.name}: variants.{variant} is fitted to other trials, so it cannot be compared.")
