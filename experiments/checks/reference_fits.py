"""Fits A and B against their reference posteriors, on many seeds, with rows and utterances shuffled.

usage: python -m experiments.checks.reference_fits
"""

import numpy as np
import pandas as pd

import fitting
from experiments import common
from fitting.analysis.contrasts import element_draws


def shuffled(path, rng):
    study = fitting.Study.load(path)
    tables = {
        name: pd.read_csv(study.folder / task.file).sample(frac=1, random_state=rng)
        for name, task in study.spec.tasks.items()
    }
    return fitting.Study.load(
        path, tables=tables, overrides={"utterances": rng.permutation(study.spec.utterances).tolist()}
    )


def main():
    for name, path, reference, evidence, seeds in [
        ("A", common.STUDY_A, common.REFERENCE_A, common.EVIDENCE_A, 20),
        ("B", common.STUDY_B, common.REFERENCE_B, common.EVIDENCE_OF_LESIONS["base"], 10),
    ]:
        rows = []
        for seed in range(seeds):
            fit = fitting.fit(shuffled(path, np.random.default_rng(seed)), seed=seed, progress=False)
            draws = element_draws(fit)
            # Fit B's reference is of its main mode, not of the thin one near α = 10.5.
            means, sds = common.deviations(draws[draws["alpha"] < 8] if name == "B" else draws, reference)
            rows.append({
                "trusted": fit.trusted,
                "warnings": len(fit.run["verdict"]["warnings"]),
                "mean_off_sds": means.max(),
                "sd_off": sds.max(),
                "worst_sd": sds.idxmax(),
                "evidence_off": abs(fit.log_evidence - evidence),
            })  # fmt: skip
        table = pd.DataFrame(rows)
        passed = table.eval("trusted and mean_off_sds < 0.25 and sd_off < 0.15 and evidence_off < 0.5")
        print(f"{table.round(3).to_string()}\nFit {name}: {passed.sum()} of {seeds} seeds pass\n", flush=True)


if __name__ == "__main__":
    main()
