"""Every command and its Python twin as a whole process: from empty caches and again, on two sizes of input.

usage: python -m experiments.benchmarks.commands [COMMAND...]
Commands on a stored result need the one that makes it: fit, batch or "principles train".
"""

import os
import shlex
import shutil
import sys
import tempfile
from pathlib import Path

import pandas as pd

import fitting
from experiments import common
from experiments.principles.common import VALUEEVAL

LOAD, FIT, SMALL = "fitting.Study.load('s/study.toml')", "fitting.Fit.load('fit')", "fitting.Study.load('t/study.toml')"
CONTRAST = ["phi[friend]", "phi[stranger]"]
# The command, its twin, and what they write.
COMMANDS = {
    "example": ("example trials new", "fitting.example('trials', 'new')", "new"),
    "check": ("check s/study.toml", f"print({LOAD})", ""),
    "fit": ("fit s/study.toml --out fit --no-report", f"fitting.fit({LOAD}).save('fit', report=False)", "fit"),
    "report": ("report fit", f"fitting.report({FIT})", ""),
    "predict": ("predict fit --agent S2", f"fitting.predict({FIT}, 'S2')", ""),
    "compare": ("compare fit", "fitting.compare(['fit'])", ""),
    "contrast": ("contrast fit", f"fitting.contrast({FIT})", ""),
    "fitted": ("fitted fit", f"fitting.fitted({FIT})", ""),
    "criticise": ("criticise fit", f"fitting.predictive_check({FIT})", ""),
    "simulate": ("simulate s/study.toml --out new", f"fitting.simulate({LOAD}).save('new')", "new"),
    "variants": ("variants s/study.toml --out new", f"fitting.fit_variants({LOAD}, 'new')", "new"),
    "recover": ("recover t/study.toml --datasets FITS --out new", f"fitting.recover({SMALL}, datasets=FITS)", "new"),
    "power": (
        f"power t/study.toml --size 30 --datasets FITS --contrast {shlex.join(CONTRAST)}",
        f"fitting.power({SMALL}, [30], contrast={CONTRAST}, datasets=FITS)",
        "",
    ),
    "batch": (
        "batch sites/study.toml --each site --out all",
        "fitting.fit_batch('sites/study.toml', 'all', each='site')",
        "all",
    ),
    "status": ("status all", "fitting.gather('all')", ""),
    "principles evaluate": ("principles evaluate stories.csv", "principles.evaluate('stories.csv')", ""),
    "principles train": (
        "principles train stories.csv --out net",
        "principles.train('stories.csv').save('net')",
        "net",
    ),
    "principles predict": (
        "principles predict net stories.csv --out top.csv",
        "principles.load('net').predict('stories.csv')",
        "",
    ),
}


def write_inputs(scale):
    design = common.politeness_design(states=5, utterances=10, goals=2 * scale)
    fitting.simulate(design, {"alpha": 3, "lambda": 1, "cost": 1}).save("s")
    with Path("s/study.toml").open("a") as study:
        study.write('[variants.plain]\nutilities = ["informational", "social"]\n')
    table = fitting.example("trials", "t").with_name("trials.csv")
    trials = pd.read_csv(table)
    sites = [trials.sample(frac=1, replace=True, random_state=at).assign(site=at) for at in range(10 * scale)]
    shutil.copytree("t", "sites")
    pd.concat(sites).to_csv("sites/trials.csv", index=False)
    stories = pd.read_csv(common.SHARED / "data" / VALUEEVAL)
    commonest = stories["principle"].isin(stories["principle"].value_counts().index[:5])
    stories[commonest].sample(40 * scale, random_state=0).to_csv("stories.csv", index=False)


def main(*names):
    os.environ.setdefault("HF_HOME", str(Path.home() / ".cache/huggingface"))  # the encoders stay on disk
    times = {}
    for scale in (1, 10):
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            write_inputs(scale)
            for name in names or COMMANDS:
                line, python, written = (each.replace("FITS", str(10 * scale)) for each in COMMANDS[name])
                imports = "from fitting import principles" if "principles" in name else "import fitting"
                ways = {
                    "command": [*common.RSA_JAX, *shlex.split(line)],
                    "Python": [sys.executable, "-c", f"{imports}; {python}"],
                }
                for way, process in ways.items():
                    for run in ("first", "later"):
                        shutil.rmtree(written, ignore_errors=True)
                        seconds = common.timed(*process, cache=Path(folder, "cache", name, way)).seconds
                        times.setdefault((f"×{scale}", way, run), {})[name] = seconds
                print(
                    scale,
                    name,
                    [round(each[name], 1) for key, each in times.items() if key[0] == f"×{scale}"],
                    flush=True,
                )
    print(pd.DataFrame(times).round(1).to_string())


if __name__ == "__main__":
    main(*sys.argv[1:])
