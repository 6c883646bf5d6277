"""Participant effects beside nutpie: the least ESS of the population's parameters, for each second of sampling.

usage: python -m experiments.benchmarks.people [SEEDS]
$NUTPIE_PYTHON is as in `main_job`. The mean of λ shows that both sides have the same posterior.
"""

import json
import os
import sys
import tempfile
from pathlib import Path

import pandas as pd

import fitting
from experiments import common
from experiments.benchmarks.hard_cases import STUDIES

PEER = Path(__file__).with_name("nutpie_people.py")


def ours(study, seed):
    """From empty caches. Compiling overlaps the sampling, so most of it is counted, although nutpie's is not."""
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "fit")
        whole = common.timed(*common.RSA_JAX, "fit", study, "--out", out, "--no-report", "--seed", seed, cache=folder)
        fit = fitting.Fit.load(out)
        return {
            "seconds": fit.run["timings"]["calibration"] + fit.run["timings"]["posterior"],
            "ess": fit.run["min_ess_bulk"],
            "r_hat": fit.run["max_r_hat"],
            "lambda": float(fit.tree["posterior/lambda"].mean()),
            "whole seconds": whole.seconds,
        }


def nutpie(name, seed):
    whole = common.timed(os.environ["NUTPIE_PYTHON"], PEER, name, common.SHARED, seed)
    return json.loads(whole.output.splitlines()[-1]) | {"whole seconds": whole.seconds}


def main(seeds=3):
    for name, study in {"choices": "people_choices", "omega": "yoon2020_trials"}.items():
        runs = {}
        for seed in range(int(seeds)):
            runs |= {("ours", seed): ours(STUDIES[study], seed), ("nutpie", seed): nutpie(name, seed)}
        table = pd.DataFrame(runs).T.sort_index().eval("speed = ess / seconds")
        speeds = table["speed"].groupby(level=0).median()
        print(table.round(3).to_string(), f"{study}: {speeds['ours'] / speeds['nutpie']:.1f}×", sep="\n", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
