"""The seven models' evidence on five seeds: its distance from the reference, and its spread against its error.

usage: python -m experiments.checks.lesions
"""

import tempfile

import pandas as pd

import fitting
from experiments import common


def main():
    tables = []
    for seed in range(5):
        with tempfile.TemporaryDirectory() as folder:
            tables.append(fitting.fit_variants(common.STUDY_B, folder, seed=seed, progress=False))
        print(
            f"seed {seed}: in the reference's order: {list(tables[-1]['model']) == list(common.EVIDENCE_OF_LESIONS)}",
            flush=True,
        )
    table = pd.concat(tables)
    table["off"] = (table["log_evidence"] - table["model"].map(common.EVIDENCE_OF_LESIONS)).abs()
    summary = table.groupby("model", sort=False).agg(
        trusted=("trusted", "sum"),
        log_evidence=("log_evidence", "mean"),
        furthest=("off", "max"),
        spread=("log_evidence", "std"),
        error=("log_evidence_se", "mean"),
        elpd_diff=("elpd_diff", "mean"),
        r2=("r2", "mean"),
    )
    print(summary.assign(ratio=summary["spread"] / summary["error"]).round(3).to_string())


if __name__ == "__main__":
    main()
