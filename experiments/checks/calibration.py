"""Simulation-based calibration of the whole pipeline, on Yoon 2020's design with the default priors.

usage: python -m experiments.checks.calibration [DATASETS [PICTURE]]
A control fits a wrong likelihood, which counts each trial three times, and must be caught.
"""

import sys

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import stats

import fitting
from experiments import common
from fitting.analysis.contrasts import element_draws
from fitting.analysis.draws import distributions_at
from fitting.batch.engine import Work, run_many
from fitting.pages import COLOURS, plot_style
from fitting.pipeline import infer
from fitting.single import as_fit
from fitting.study.rules import trial_counts

THINNED = 99
FAMILY_WISE = 0.01


def ranks(datasets, times):
    """Each quantity's rank among thinned draws, spread evenly over (0, 1). Failed fits are kept."""
    design, settings = fitting.Study.load(common.STUDY_A), fitting.Settings(target_ess=400)

    async def infer_one(runner, dataset):
        simulation = fitting.simulate(design, seed=[0, dataset], calibrated=False)
        study = simulation.study
        counted = {
            name: table.with_column("count", (trial_counts(table) * times).astype(str))
            for name, table in study.trials.items()
        }
        return simulation, await infer(study.with_trials(counted), settings, runner, str(dataset))

    def rank(dataset, outcome):
        simulation, fit = outcome[0], as_fit(outcome[1])
        at_truth = distributions_at(simulation.study, simulation.values, np.random.default_rng(0))
        true_log_likelihood = sum(
            at_truth[name][0][task.cell, task.responses[:, 0].astype(int)] @ task.counts
            for name, task in fit.tasks.items()
        )
        log_likelihood = sum(task.log_likelihood @ task.counts for task in fit.tasks.values()).reshape(-1, 1)
        draws = element_draws(fit)
        below = [
            (each[np.linspace(0, len(each) - 1, THINNED).astype(int)] < truth).sum(0)
            for each, truth in [
                (draws.to_numpy(), simulation.truth["truth"].to_numpy()),
                (log_likelihood, true_log_likelihood),
            ]
        ]
        jitter = np.random.default_rng(dataset).random(draws.shape[1] + 1)
        row = dict(
            zip([*draws.columns, "log likelihood"], (np.concatenate(below) + jitter) / (THINNED + 1), strict=True)
        )
        return row | {"trusted": fit.trusted, "true alpha": simulation.values["alpha"].item()}

    return pd.DataFrame(run_many(Work(infer_one, rank), range(datasets), settings, progress=True))


def judged(name, table):
    quantities = table.drop(columns=["trusted", "true alpha"])
    p_values = quantities.apply(lambda column: stats.kstest(column, "uniform").pvalue)
    threshold = FAMILY_WISE / len(p_values)
    failed = table.loc[~table["trusted"], "true alpha"].round(1).tolist()
    print(f"{name}: {len(table)} data sets; {len(failed)} fits failed their checks, at true α {sorted(failed)}")
    print(
        f"  least p {p_values.min():.2g} ({p_values.idxmin()}) against {threshold:.2g}; "
        f"{(p_values < threshold).sum()} of {len(p_values)} not uniform",
        flush=True,
    )
    return quantities, threshold, len(failed)


@plot_style()
def plot(results):
    figure = Figure(figsize=(8, 3), layout="constrained")
    for panel, (name, (quantities, threshold, failed)) in zip(
        figure.subplots(1, 2, sharey=True), results.items(), strict=True
    ):
        grid, bound = np.linspace(0, 1, 101), stats.kstwo.isf(threshold, len(quantities))
        panel.axhspan(-bound, bound, color="#eeeeee")
        for column, values in quantities.items():
            style = (
                {"color": COLOURS[5], "lw": 1.8, "label": column}
                if column == "log likelihood"
                else {"color": COLOURS[0], "lw": 0.5, "alpha": 0.6}
            )
            panel.plot(grid, (values.to_numpy()[:, None] <= grid).mean(0) - grid, **style)
        panel.set(title=f"{name}: {len(quantities)} data sets, {failed} failed", xlabel="rank of the true value")
    figure.axes[0].set_ylabel("distribution function − uniform")
    figure.axes[0].legend()
    return figure


if __name__ == "__main__":
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 200
    results = {
        "The model": judged("The model", ranks(count, 1)),
        "A wrong likelihood": judged("A wrong likelihood", ranks(count // 8, 3)),
    }
    fitting.save_figure(plot(results), sys.argv[2] if len(sys.argv) > 2 else "docs/calibration.png", overwrite=True)
