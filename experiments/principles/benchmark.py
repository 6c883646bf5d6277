"""Speed beside transformers on PyTorch's CPU build: the same weights, float32, every core, a fresh process each.

python experiments/principles/benchmark.py PEER_PYTHON [--stories N]

PEER_PYTHON has torch, transformers, pandas and scikit-learn. Run it on a quiet machine.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
from common import GOOFUS, VALUEEVAL, parser, table_in

from fitting.principles.embedding import TextEmbedder
from fitting.principles.models import DISTILBERT, MPNET

PEER = Path(__file__).with_name("peer.py")
OURS = ["env", "JAX_ENABLE_COMPILATION_CACHE=false", sys.executable, "-m", "fitting", "principles"]


def run(*command):
    """Wall seconds, CPU seconds, and what the command printed. Neither side waits on the network."""
    start, before = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN)
    done = subprocess.run(command, check=True, capture_output=True, text=True, env=os.environ | {"HF_HUB_OFFLINE": "1"})
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.perf_counter() - start, sum(after[:2]) - sum(before[:2]), done.stdout.strip()


arguments = parser(__doc__)
arguments.add_argument("peer")
arguments.add_argument("--stories", type=int, help="use only this many, to try the script")
chosen = arguments.parse_args()
goofus, arguments_table = (pd.read_csv(table_in(chosen.data, name)) for name in (GOOFUS, VALUEEVAL))
mixed = pd.concat([goofus[::4], arguments_table[::4]]).drop_duplicates("description")

with tempfile.TemporaryDirectory() as scratch:
    table = f"{scratch}/stories.csv"
    texts = mixed.sample(frac=1, random_state=0)[: chosen.stories]
    texts.to_csv(table)
    for name, pooling in ((DISTILBERT, "cls"), (MPNET, "mean")):
        embedder = TextEmbedder(name, pooling)
        embedder(texts["description"].tolist()[:4])
        start = time.perf_counter()
        embedder(texts["description"].tolist())
        ours = len(texts) / (time.perf_counter() - start)
        theirs = float(run(chosen.peer, PEER, "throughput", name, pooling, table)[2])
        print(
            f"{name}, {len(texts)} stories: {ours:.1f} a second against {theirs:.1f}: {ours / theirs:.2f}×", flush=True
        )

    goofus[: chosen.stories].groupby("principle").filter(lambda rows: len(rows) > 4).to_csv(table)
    ours = run(*OURS, "train", table, "--out", f"{scratch}/ours")
    theirs = run(chosen.peer, PEER, "train", MPNET, table, f"{scratch}/theirs.npy")
    print(f"table to scored classifier: {ours[0]:.1f} s against {theirs[0]:.1f} s: {theirs[0] / ours[0]:.2f}×")
    print(f"  CPU time {ours[1]:.1f} s against {theirs[1]:.1f} s, on {os.cpu_count()} cores")
