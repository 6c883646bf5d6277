"""Fit A beside plain NumPyro and nutpie: whole processes, in turn, over five seeds.

usage: python -m experiments.benchmarks.main_job
It needs plain_numpyro.py and plain_nutpie.py in $RSA_JAX_SHARED/baselines. nutpie needs NumPy below 2.4, so it runs
only if $NUTPIE_PYTHON names the Python of an environment with pymc, nutpie and arviz.
"""

import json
import os
import re
import sys
import tempfile
import timeit
from pathlib import Path

import pandas as pd

from experiments import common

BASELINE = common.SHARED / "baselines/plain_numpyro.py"
STEPS = 20_000


def gradients():
    """Microseconds for one log density and gradient, each in a compiled loop with the options that it runs with."""
    sys.path.insert(0, str(BASELINE.parent))
    import jax
    import plain_numpyro
    from numpyro.infer.util import initialize_model

    import fitting
    from fitting.inference.programs import COMPILER_OPTIONS
    from fitting.pipeline.quadrature import first_data

    study, theirs = fitting.Study.load(common.STUDY_A), initialize_model(jax.random.key(0), plain_numpyro.model)
    start, unravel = jax.flatten_util.ravel_pytree(theirs.param_info.z)
    return {
        "baseline": gradient_microseconds(lambda position, _: theirs.potential_fn(unravel(position)), start, (), None),
        "ours": gradient_microseconds(study.model, start, first_data(study), COMPILER_OPTIONS["cpu"]),
    }


def gradient_microseconds(log_density, start, data, options, steps=STEPS):
    import jax

    from fitting.inference.stages import as_one_kernel

    def loop(start, data):
        def step(_, carry):
            value, gradient = jax.value_and_grad(log_density)(carry[0], data)
            return carry[0] + 1e-12 * gradient, carry[1] + value

        return jax.lax.fori_loop(0, steps, step, (start, 0.0))

    compiled = jax.jit(as_one_kernel(loop) if options else loop).lower(start, data).compile(options)
    return min(timeit.repeat(lambda: jax.block_until_ready(compiled(start, data)), number=1, repeat=5)) / steps * 1e6


def a_million_rows():
    """The seconds that `check` takes on counted trials, and on the same trials as rows."""
    counted = common.production_counts().eval("count = count * 411")
    rows = counted.loc[counted.index.repeat(counted["count"])].drop(columns="count")
    with tempfile.TemporaryDirectory() as folder:
        tables = (counted, rows.assign(participant=[at // 12 for at in range(len(rows))]))
        return [
            round(common.timed(*common.RSA_JAX, "check", common.study_with(each, folder)).seconds, 1) for each in tables
        ]


def nutpie_ess_a_second(seed):
    """Of warm-up and sampling, started at the true peak so that no chain is lost to the decoy."""
    if not (python := os.environ.get("NUTPIE_PYTHON")):
        return float("nan")
    output = common.timed(python, BASELINE.with_name("plain_nutpie.py"), seed, "lucky").output
    seconds, ess = re.search(r"([\d.]+) s sampling, min ESS (\d+)", output).groups()
    return float(ess) / float(seconds)


def main():
    rows = []
    for seed in range(5):
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)

            def ours(study, seed, folder=folder):
                return common.timed(
                    *common.RSA_JAX,
                    "fit",
                    study,
                    "--out",
                    folder / "fit",
                    "--overwrite",
                    "--no-report",
                    "--seed",
                    seed,
                    cache=folder,
                )

            plain, first = common.timed(sys.executable, BASELINE, seed), ours(common.STUDY_A, seed)
            counts, later = (
                ours(common.study_with(common.resampled(1, seed), folder), seed),
                ours(common.STUDY_A, seed + 5),
            )
            run = json.loads((folder / "fit/run.json").read_text())
        rows.append({
            "baseline s": plain.seconds,
            "baseline R-hat": float(re.search(r"R-hat ([\d.]+)", plain.output)[1]),
            "first s": first.seconds,
            "new seed s": later.seconds,
            "new counts s": counts.seconds,
            "ESS/s": run["min_ess_bulk"] / (run["timings"]["calibration"] + run["timings"]["posterior"]),
            "nutpie ESS/s": nutpie_ess_a_second(seed),
            "peak GB": first.peak_gb,
        })  # fmt: skip
    table = pd.DataFrame(rows)
    median = table.median()
    print(table.round(2).to_string(), median.round(2).to_string(), sep="\n")
    for column in ("first s", "new seed s", "new counts s"):
        print(f"{column}: {median['baseline s'] / median[column]:.1f}×")
    print(f"--help: {common.timed(*common.RSA_JAX, '--help').seconds:.2f} s; a million trials: {a_million_rows()}")
    microseconds = gradients()
    print(f"ESS a second of sampling, against nutpie: {median['ESS/s'] / median['nutpie ESS/s']:.1f}×")
    print(f"gradient, µs: {microseconds}: {microseconds['baseline'] / microseconds['ours']:.1f}×")


if __name__ == "__main__":
    main()
