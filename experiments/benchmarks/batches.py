"""Batches of resampled Yoon 2020 data, and the seven-model table, from empty caches and beside plain NumPyro.

usage: python -m experiments.benchmarks.batches [FITS...]
"""

import statistics
import sys
import tempfile

from experiments import common
from experiments.benchmarks.main_job import BASELINE


def main():
    plain = statistics.median(common.timed(sys.executable, BASELINE, seed).seconds for seed in range(3))
    print(f"baseline: {plain:.1f} s", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        table = common.timed(*common.RSA_JAX, "variants", common.STUDY_B, "--out", f"{folder}/out", cache=folder)
        print(f"seven models: {table.seconds:.1f} s, which is {table.seconds / plain:.1f} baseline runs", flush=True)
    for fits in map(int, sys.argv[1:] or [100, 1000]):
        with tempfile.TemporaryDirectory() as folder:
            study = common.study_with(common.resampled(fits), folder)
            batch = common.timed(
                *common.RSA_JAX, "batch", study, "--each", "copy", "--out", f"{folder}/out", cache=folder
            )
        outcome = batch.output.splitlines()[-1].partition(". See")[0]
        print(
            f"{fits} fits: {batch.seconds:.0f} s, {fits * plain / batch.seconds:.1f}×, {batch.peak_gb:.2f} "
            f"GB; {outcome}",
            flush=True,
        )


if __name__ == "__main__":
    main()
