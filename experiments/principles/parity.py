"""Each encoder against transformers on PyTorch, from raw text and picture files.

python experiments/principles/parity.py PEER_PYTHON [--store]

PEER_PYTHON has torch, transformers, pandas and pillow. --store rewrites the figures that the tests check.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import matplotlib.cbook
import numpy as np
import pandas as pd
from common import GOOFUS, VALUEEVAL, parser, table_in
from PIL import Image

from fitting.principles.embedding import PictureEmbedder, TextEmbedder
from fitting.principles.models import DISTILBERT, MPNET, VIT

TOLERANCE = 1e-4
STORED = Path(__file__).resolve().parents[2] / "tests" / "principles" / "fixtures" / "transformers.json"
OWN_TEXTS = [
    "Thanks!",
    "Zoë’s café — naïve, 3½ stars; 你好 😀 well-meant?",
    "A boy holds the door for a woman who carries two heavy bags. She smiles at him, and he waves as she leaves.",
]
ENCODERS = [
    (DISTILBERT, "cls"),
    (MPNET, "mean"),
    ("sentence-transformers/all-MiniLM-L6-v2", "mean"),
    ("google-bert/bert-base-uncased", "cls"),
    ("FacebookAI/roberta-base", "mean"),
    (VIT, "picture"),
]

arguments = parser(__doc__)
arguments.add_argument("peer")
arguments.add_argument("--store", action="store_true")
chosen = arguments.parse_args()

descriptions = [pd.read_csv(table_in(chosen.data, name))["description"].tolist() for name in (GOOFUS, VALUEEVAL)]
too_long = " ".join(descriptions[0][:12])
texts = [*OWN_TEXTS, *descriptions[0][::100], *descriptions[1][::100], too_long[:1200], too_long]
photograph = str(matplotlib.cbook.get_sample_data("grace_hopper.jpg", asfileobj=False))
stored, worst = {"texts": OWN_TEXTS}, 0.0
with tempfile.TemporaryDirectory() as scratch:
    small, grey, listed, out = (f"{scratch}/{name}" for name in ("small.png", "grey.png", "items.json", "out.npy"))
    Image.open(photograph).crop((100, 100, 400, 230)).save(small)
    Image.open(photograph).convert("L").save(grey)
    for name, pooling in ENCODERS:
        items = [photograph, small, grey] if pooling == "picture" else texts
        Path(listed).write_text(json.dumps(items))
        peer = [chosen.peer, Path(__file__).with_name("peer.py"), "embed", name, pooling, listed, out]
        subprocess.run(peer, check=True, capture_output=True)
        theirs = np.load(out)
        ours = (PictureEmbedder(name) if pooling == "picture" else TextEmbedder(name, pooling))(items)
        worst = max(worst, difference := np.abs(ours - theirs).max())
        print(f"{name}: {len(items)} inputs, largest difference {difference:.1e}", flush=True)
        if name in (DISTILBERT, MPNET, VIT):
            stored[name] = theirs[: 1 if name == VIT else len(OWN_TEXTS), ::96].astype(float).round(6).tolist()
if chosen.store:
    STORED.write_text("{\n" + ",\n".join(f"  {json.dumps(k)}: {json.dumps(v)}" for k, v in stored.items()) + "\n}\n")
sys.exit(not worst < TOLERANCE)
