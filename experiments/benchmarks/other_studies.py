"""Degen 2020 and the participant fit beside plain NumPyro, and how a gradient grows with people and displays.

usage: python -m experiments.benchmarks.other_studies
"""

import json
import re
import sys
import tempfile
from pathlib import Path

import jax
import numpy as np
import pandas as pd

import fitting
from experiments import common
from experiments.benchmarks.main_job import gradient_microseconds
from fitting.inference.programs import COMPILER_OPTIONS
from fitting.planning.design import design_of

DEGEN, PEOPLE = (common.HERE / "papers" / name for name in ("degen2020.toml", "yoon2020_trials.toml"))


def beside_baseline(name, study, seed, runs):
    with tempfile.TemporaryDirectory() as folder:
        for run in runs:
            ours = common.timed(
                *common.RSA_JAX, "fit", study, "--out", f"{folder}/{run}", "--no-report", "--seed", seed, cache=folder
            )
            ess = json.loads(Path(folder, run, "run.json").read_text())["min_ess_bulk"]
            print(
                f"{name}, {run} run: {ours.seconds:.1f} s, {ours.peak_gb:.2f} GB, min ESS {ess:.0f}: "
                f"{ess / ours.seconds:.1f} a second",
                flush=True,
            )
    plain = common.timed(sys.executable, "-m", "experiments.benchmarks.plain_models", name, seed)
    ess = float(re.search(r"min ESS (\d+)", plain.output)[1])
    print(
        f"{name}, baseline: {plain.seconds:.1f} s, {plain.output.splitlines()[-1]}: {ess / plain.seconds:.1f} a second",
        flush=True,
    )


def more_displays(times):
    study = fitting.Study.load(DEGEN)
    tables = {"displays": study.spec.tables["displays"].file, "production": study.spec.tasks["production"].file}
    for name, file in tables.items():
        table = pd.read_csv(study.folder / file)
        tables[name] = pd.concat(table.assign(context=table["context"] + f"_{copy}") for copy in range(times))
    return fitting.Study.load(DEGEN, tables=tables)


def main():
    jax.config.update("jax_enable_x64", True)
    people = fitting.Study.load(PEOPLE)
    for name, study in {
        "203 people": people,
        "2,030 people": design_of(people, 2030, np.random.default_rng(0)),
        "18 displays": more_displays(1),
        "180 displays": more_displays(10),
    }.items():
        start = np.zeros(study.model.dimension)
        memory = (
            jax.jit(jax.grad(study.model)).lower(start, study.data).compile(COMPILER_OPTIONS["cpu"]).memory_analysis()
        )
        microseconds = gradient_microseconds(study.model, start, study.data, COMPILER_OPTIONS["cpu"], steps=200)
        print(
            f"{name}: {microseconds:.0f} µs a gradient, "
            f"{(memory.temp_size_in_bytes + memory.argument_size_in_bytes) / 1e3:.0f} kB",
            flush=True,
        )
    for seed in range(3):
        beside_baseline("degen", DEGEN, seed, ["first", "later"])
    beside_baseline("participants", PEOPLE, 0, ["first"])


if __name__ == "__main__":
    main()
