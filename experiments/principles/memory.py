"""Peak memory while predicting more and more random stories, each time in a fresh process.

python experiments/principles/memory.py CLASSIFIER_DIR [--stories 5000 50000] [--words 50]
"""

import argparse
import os
import subprocess
import sys
import tempfile

import numpy as np
import pandas as pd

WORDS = "boy girl dog teacher holds drops shares breaks book ball door cake smiling outside quietly the".split()  # noqa: SIM905

arguments = argparse.ArgumentParser(description=__doc__)
arguments.add_argument("classifier")
arguments.add_argument("--stories", type=int, nargs="+", default=[5000, 50000])
arguments.add_argument("--words", type=int, default=50, help="in a story")
chosen = arguments.parse_args()

with tempfile.TemporaryDirectory() as scratch:
    for count in chosen.stories:
        words = np.random.default_rng(0).choice(WORDS, (count, chosen.words))
        pd.DataFrame({"description": map(" ".join, words)}).to_csv(f"{scratch}/stories.csv", index=False)
        command = ["predict", chosen.classifier, f"{scratch}/stories.csv", "--out", f"{scratch}/out.csv"]
        child = subprocess.Popen([sys.executable, "-c", "from fitting.cli.principles import app; app()", *command])
        _, status, usage = os.wait4(child.pid, 0)
        if status:
            sys.exit("The prediction failed.")
        print(f"{count:,} stories: {usage.ru_maxrss * 1024 / 1e9:.2f} GB at the peak", flush=True)
