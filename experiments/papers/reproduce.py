"""Fit each paper's study with default settings, and print the figures that the papers report.

usage: python -m experiments.papers.reproduce
"""

import numpy as np
import pandas as pd

import fitting
from experiments import common
from fitting.analysis.checks import r_squared


def fitted(name, variant=None):
    study = fitting.Study.load(common.HERE / "papers" / f"{name}.toml")
    fit = fitting.fit(study.named_variant(variant) if variant else study, progress=False)
    print(f"\n== {name} {variant or ''}\n{fit}", flush=True)
    return fit


def mean_states(fit):
    table = fitting.fitted(fit, "states")
    conditions = list(table.columns[: table.columns.get_loc("state")])
    means = (
        table[["observed", "mean"]]
        .mul(table["state"].astype(int), axis=0)
        .groupby([table[each] for each in conditions])
        .sum()
    )
    print(f"r² over {len(means)} mean states: {r_squared(means['observed'], means['mean']):.3f}")


def mean_ratings(fit):
    table = fitting.fitted(fit, "goals")
    offsets = (table["observed"] - table["mean"]).groupby(table["weight"]).transform("mean")
    print(f"r² over {len(table)} mean ratings: {r_squared(table['observed'], table['mean']):.3f};", end=" ")
    print(f"with an offset for each slider: {r_squared(table['observed'], table['mean'] + offsets):.3f}")


def main():
    if not (common.SHARED / "data").is_dir():
        raise SystemExit(f"Skipped: the authors' data are not in {common.SHARED / 'data'}. See docs/papers.md.")
    mean_states(fitted("yoon2016_states"))
    mean_ratings(fitted("yoon2016_goals"))
    mean_ratings(fitted("yoon2016_goals", "fitted_values"))
    for name in ("yoon2016", "yoon2016_sites"):
        mean_states(fit := fitted(name))
        mean_ratings(fit)
    table = fitting.fitted(fitted("degen2020")).query("utterance in ['big', 'blue', 'big blue']")
    print(f"r² over the {len(table)} true descriptions: {r_squared(table['observed'], table['mean']):.3f}")
    table = fitting.fitted(fitted("frank2016"))
    choices = pd.read_csv(common.SHARED / "data/frank2016/choices.csv").merge(
        table[["matrix", "prior", "utterance", "object", "mean"]]
    )
    shares = choices["count"] / choices.groupby("context")["count"].transform("sum")
    print(f"r over {len(choices)} proportions: {np.corrcoef(shares, choices['mean'])[0, 1]:.3f}")
    fitted("franke2016")


if __name__ == "__main__":
    main()
