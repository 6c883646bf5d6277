"""Reading and checking a study, against pandas reading the same files and no more.

usage: python -m experiments.benchmarks.reading
"""

import tempfile
import timeit
from pathlib import Path

import numpy as np
import pandas as pd

import fitting

# Files, rows in each, and columns.
SHAPES = {"csv": [(150, 40, 230), (150, 400, 230), (1, 1_000_000, 6)], "json": [(150, 40, 230)]}


def write(folder, suffix, files, rows, columns):
    rng = np.random.default_rng(0)
    for person in range(files):
        frame = {"state": rng.choice(["a", "b"], rows), "response": rng.integers(2, size=rows)}
        frame |= {"task": rng.choice(["main", "filler"], rows), "rt": rng.integers(100, 3000, rows)}
        for at in range(columns - len(frame)):
            kinds = [rng.random(rows).round(6), rng.choice(["", "left", '<p class="a">one,\ntwo</p>'], rows), ""]
            frame[f"extra_{at}"] = kinds[0 if at % 2 else 1 if at == 0 else 2]
        path, frame = folder / f"{person}.{suffix}", pd.DataFrame(frame)
        frame.to_csv(path, index=False) if suffix == "csv" else frame.to_json(path, orient="records")


def seconds(folder, suffix):
    task = {
        "agent": "S1",
        "file": f"*.{suffix}",
        "where": {"task": "main"},
        "recode": {"response": {"0": "x", "1": "y"}},
        "columns": {"participant": "file", "utterance": "response"},
        "exclude": [{"column": "rt", "below": 200}],
    }
    study = {"model": "vanilla", "states": ["a", "b"], "utterances": ["x", "y"], "tasks": {"t": task}}
    read = pd.read_csv if suffix == "csv" else pd.read_json
    jobs = [lambda: fitting.Study.from_dict(study, folder), lambda: pd.concat(map(read, folder.iterdir()))]
    return [min(timeit.repeat(job, number=1, repeat=3)) for job in jobs]


def main():
    for suffix, shapes in SHAPES.items():
        for shape in shapes:
            with tempfile.TemporaryDirectory() as folder:
                write(Path(folder), suffix, *shape)
                ours, theirs = seconds(Path(folder), suffix)
            print(f"{suffix} {shape}: {ours:.2f} s, pandas {theirs:.2f} s, {ours / theirs:.2f}×", flush=True)


if __name__ == "__main__":
    main()
