"""The slow studies of $RSA_JAX_SHARED/hard, as whole processes from empty caches, in runs of plain NumPyro.

usage: python -m experiments.benchmarks.hard_cases [STUDY...]
"""

import json
import statistics
import sys
import tempfile
from pathlib import Path

from experiments import common
from experiments.benchmarks.main_job import BASELINE

HARD = common.SHARED / "hard"
STUDIES = {
    **{path.stem: path for path in sorted(HARD.glob("*.toml"))},
    **{path.parent.name: path for path in sorted(HARD.glob("*/study.toml"))},
    "yoon2020_trials": common.HERE / "papers/yoon2020_trials.toml",
}


def main(names):
    baseline = statistics.median(common.timed(sys.executable, BASELINE, seed).seconds for seed in range(3))
    print(f"baseline: {baseline:.1f} s", flush=True)
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            out = Path(folder, "fit")
            ours = common.timed(*common.RSA_JAX, "fit", STUDIES[name], "--out", out, "--no-report", cache=folder)
            run = json.loads((out / "run.json").read_text())
        print(
            f"{name}: {ours.seconds:.1f} s, {ours.seconds / baseline:.1f} baselines, {ours.peak_gb:.2f} GB,",
            f"least ESS {run['min_ess_bulk']:.0f}, {'converged' if run['verdict']['trusted'] else 'failed'}",
            flush=True,
        )


if __name__ == "__main__":
    main(sys.argv[1:] or list(STUDIES))
