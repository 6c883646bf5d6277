"""Whether a batch's fits agree with the same studies fitted alone, in the sense of `agreement`.

usage: python -m experiments.checks.batch FITS [SETTING=VALUE...]
The settings, such as lanes=800 or precision=float32, are the batch's. The fits alone have the defaults.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

import fitting
from experiments import common
from experiments.benchmarks.wave import measured_batch, settings_in
from experiments.checks.agreement import Outcome, disagree, outcomes, outside
from fitting.analysis.contrasts import element_draws
from fitting.batch.jobs import find_jobs


def main(fits, *settings):
    with tempfile.TemporaryDirectory() as folder:
        study, out = common.study_with(common.resampled(int(fits)), folder), Path(folder) / "out"
        names = measured_batch(study, out, **settings_in(settings))["fit"].tolist()
        stored = (fitting.Fit.load(out / name) for name in names)
        batched = [Outcome(fit.trusted, fit.log_evidence, element_draws(fit).to_numpy(np.float32), 0) for fit in stored]
        jobs = find_jobs(study, "copy")
    alone = outcomes(lambda name: jobs[name](), [(name, 0) for name in names], device="cpu")
    pairs = {name: pair for name, *pair in zip(names, batched, alone, strict=True) if all(fit.trusted for fit in pair)}
    print(f"Both converged on {len(pairs)}. They disagree on: {[name for name in pairs if disagree(*pairs[name])]}")
    share = max(max(outside(one, other), outside(other, one)) for one, other in pairs.values())
    gap = max(abs(one.log_evidence - other.log_evidence) for one, other in pairs.values())
    print(f"At worst, {share:.1%} of draws outside the other's range, and evidences {gap:.2f} apart")


if __name__ == "__main__":
    main(*sys.argv[1:])
