"""What the experiments share: the reference posteriors, resampled copies of the data, and timing of processes."""

import contextlib
import itertools
import os
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import psutil

import fitting

HERE = Path(__file__).parent
SHARED = Path(os.environ.get("RSA_JAX_SHARED", HERE.parent.parent / "shared"))
STUDY_A, STUDY_B = HERE / "yoon2020.toml", HERE / "yoon2020_lesions.toml"
RSA_JAX = [sys.executable, "-m", "fitting"]

GOALS, UTILITIES = ["informative", "social", "both"], ["informational", "social", "presentational"]


def _table(scalars, phi, phi_sd, omega, omega_sd):
    phis = {f"phi[{goal}]": (mean, phi_sd) for goal, mean in zip(GOALS, phi, strict=True)}
    names = [f"omega[{goal}, {utility}]" for goal in GOALS for utility in UTILITIES]
    return scalars | phis | dict(zip(names, zip(omega, omega_sd, strict=True), strict=True))


# Mean and sd from 24,000 NUTS draws in the dominant mode.
REFERENCE_A = _table(
    {"alpha": (4.32, 0.39), "cost[negation]": (2.53, 0.45), "lambda": (7.08, 1.76)},
    [0.788, 0.763, 0.759],
    0.04,
    [0.254, 0.011, 0.734, 0.170, 0.112, 0.718, 0.245, 0.044, 0.711],
    [0.043, 0.010, 0.038, 0.031, 0.014, 0.026, 0.042, 0.012, 0.034],
)
REFERENCE_B = _table(
    {"alpha": (5.52, 0.27), "cost[negation]": (2.00, 0.23)},
    [0.503, 0.393, 0.386],
    0.02,
    [0.215, 0.008, 0.777, 0.151, 0.253, 0.596, 0.219, 0.095, 0.685],
    [0.020, 0.008, 0.020, 0.015, 0.016, 0.024, 0.020, 0.020, 0.025],
)
EVIDENCE_A = -2858.1
EVIDENCE_OF_LESIONS = {
    "base": -2881.4,
    "informational_presentational": -2895.8,
    "informational_social": -3015.1,
    "informational": -3678.4,
    "social_presentational": -4304.9,
    "presentational": -4347.0,
    "social": -4457.2,
}


def deviations(draws, reference):
    """By parameter: how far the mean is from the reference's, in its sds, and the relative error of the sd.

    φ's sd is known to one digit, so it is compared with the nearest value that rounds to it.
    """
    means, sds = (pd.Series(each, list(reference)) for each in zip(*reference.values(), strict=True))
    draws, rounding = draws[list(reference)], 0.005 * sds.index.str.startswith("phi")
    return (draws.mean() - means).abs() / sds, (
        draws.std() / draws.std().clip(sds - rounding, sds + rounding) - 1
    ).abs()


def production_counts():
    return pd.read_csv(HERE.parent / "data/yoon2020/production_counts.csv")


def resampled(copies, seed=0):
    """Bootstrap copies of the production trials, within each cell, told apart by `copy`."""
    rng, parts = np.random.default_rng(seed), []
    for _, cell in production_counts().groupby(["goal", "state"]):
        counts = rng.multinomial(cell["count"].sum(), cell["count"] / cell["count"].sum(), copies)
        rows = cell.iloc[np.tile(np.arange(len(cell)), copies)]
        parts.append(rows.assign(count=counts.ravel(), copy=np.repeat(np.arange(copies), len(cell))))
    return pd.concat(parts)


def study_with(production, folder, name="study"):
    """Fit A's study file, on another production table."""
    production.to_csv(Path(folder) / f"{name}.csv", index=False)
    text = STUDY_A.read_text().replace("../data/yoon2020/production_counts.csv", f"{name}.csv")
    (path := Path(folder) / f"{name}.toml").write_text(text.replace("../data", (HERE.parent / "data").as_posix()))
    return path


def politeness_design(states, utterances, goals):
    """Yoon 2020's two tasks in another shape, to simulate from."""
    states, utterances, goals = (
        list(range(states)),
        [f"u{at}" for at in range(utterances)],
        [f"g{at}" for at in range(goals)],
    )
    norming = pd.DataFrame(
        itertools.product(utterances, states, [1], [40]), columns=["utterance", "state", "judgment", "count"]
    )
    production = pd.DataFrame(
        itertools.product(goals, states, ["u0"], [100]), columns=["goal", "state", "utterance", "count"]
    )
    return fitting.Study.from_dict(
        {
            "states": states,
            "utterances": utterances,
            "costs": {"long": utterances[::2]},
            "tasks": {
                "norming": {"agent": "semantics", "file": norming},
                "production": {"agent": "S2", "file": production},
            },
            "parameters": {"phi": {"by": "goal"}, "omega": {"by": "goal"}},
        }
    )


class Timed(NamedTuple):
    seconds: float
    peak_gb: float
    output: str


def _watch_memory(process, totals):
    """The system records only the peak of the largest process, and a batch has several."""
    while process.is_running():
        with contextlib.suppress(psutil.Error):
            totals.append(sum(each.memory_info().rss for each in [process, *process.children()]))
        time.sleep(1)


def timed(*command, cache=None):
    """A whole process. Exit status 3, a fit that failed its checks, is a result like any other."""
    environment = os.environ | ({"XDG_CACHE_HOME": str(cache)} if cache else {})
    with tempfile.TemporaryFile("w+") as output:
        began = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=output, env=environment)
        totals = [0]
        threading.Thread(target=_watch_memory, args=(psutil.Process(process.pid), totals), daemon=True).start()
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
        output.seek(0)
        text = output.read()
    if os.waitstatus_to_exitcode(status) not in (0, 3):
        raise RuntimeError(text)
    return Timed(seconds, max(usage.ru_maxrss / 2**20, max(totals) / 2**30), text)
