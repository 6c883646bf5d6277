"""Every command as a whole process: from empty caches and again, on Yoon 2020 and on a larger input.

usage: python -m experiments.benchmarks.commands
The larger input has ten times the conditions and trials.
Each Python twin is timed in a fresh interpreter, after the commands.
"""

import sys
import tempfile
from pathlib import Path

import pandas as pd

from experiments import common

COMMANDS = {
    "check": ("check {study}", "print(fitting.Study.load(study))"),
    "fit": (
        "fit {study} --out {fit} --overwrite --no-report",
        "fitting.fit(study).save(fit, overwrite=True, report=False)",
    ),
    "report": ("report {fit}", "fitting.report(fitting.Fit.load(fit))"),
    "predict": ("predict {fit} --agent S2", "fitting.predict(fitting.Fit.load(fit), 'S2')"),
    "compare": ("compare {fit}", "fitting.compare([fit])"),
    "criticise": ("criticise {fit}", "fitting.predictive_check(fitting.Fit.load(fit))"),
    "simulate": ("simulate {study} --out {fit}-simulated --overwrite", "fitting.simulate(fitting.Study.load(study))"),
}


def main():
    counts, tenfold = common.production_counts(), common.resampled(10)
    inputs = {"usual": counts, "tenfold": tenfold.assign(goal=tenfold["goal"] + tenfold["copy"].astype(str))}
    times = {}
    for size, table in inputs.items():
        with tempfile.TemporaryDirectory() as folder:
            names = {"study": str(common.study_with(table, folder)), "fit": f"{folder}/fit"}
            for name, (line, python) in COMMANDS.items():
                command, cache = (
                    [*common.RSA_JAX, *(part.format(**names) for part in line.split())],
                    Path(folder, f"cache-{name}"),
                )
                twin = [sys.executable, "-c", f"import fitting; globals().update({names!r}); {python}"]
                for run, process in {"first": command, "later": command, "Python": twin}.items():
                    times.setdefault((size, run), {})[name] = common.timed(*process, cache=cache).seconds
    print(pd.DataFrame(times).round(1).to_string())
    print(f"--help: {common.timed(*common.RSA_JAX, '--help').seconds:.2f} s")
    with tempfile.TemporaryDirectory() as folder:
        trials = counts.loc[counts.index.repeat(counts["count"] * 411)].drop(columns="count")
        tables = {
            "counted": counts.assign(count=counts["count"] * 411),
            "rows": trials.assign(participant=[at // 12 for at in range(len(trials))]),
        }
        for name in ("counted", "counted", "rows"):
            run = common.timed(
                *common.RSA_JAX,
                "fit",
                common.study_with(tables[name], folder),
                "--out",
                f"{folder}/fit",
                "--overwrite",
                "--no-report",
            )
            print(f"{len(trials):,} trials, {name}: {run.seconds:.1f} s, {run.peak_gb:.2f} GB")


if __name__ == "__main__":
    main()
