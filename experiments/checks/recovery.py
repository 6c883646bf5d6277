"""Recovery for each response type and for participant effects, and the false-positive rate of `power`.

usage: python -m experiments.checks.recovery
"""

import itertools

import numpy as np
import pandas as pd

import fitting
from experiments import common
from fitting.analysis.draws import completed

CHAPTER = fitting.Study.load(common.HERE / "chapter/white_lies.toml")
TASKS = {
    "choice": {},
    "yes_no": {"response": "yes_no"},
    "rating": {"response": "rating", "scale": [1, 7]},
    "slider": {"response": "slider"},
    "points": {"response": "points"},
}


def speakers(task, people, **parameters):
    utterances = ["good"] if not task else CHAPTER.spec.utterances
    rows = itertools.product(
        range(people), ["a", "b"], CHAPTER.spec.states, utterances, [4 if task.get("response") == "points" else 1]
    )
    trials = pd.DataFrame(rows, columns=["participant", "goal", "state", "utterance", "judgment"])
    return fitting.Study.from_dict(
        {
            "states": CHAPTER.spec.states,
            "utterances": CHAPTER.spec.utterances,
            "tasks": {"speakers": {"agent": "S1", "file": trials, **task}},
            "parameters": {
                "semantics": {"value": CHAPTER.spec.parameters["semantics"].value},
                "phi": {"by": "goal"},
                **parameters,
            },
        }
    )


def report(name, study, datasets):
    table = fitting.recover(study, datasets=datasets, interval=0.9, progress=False)
    prior = completed(study, {}, 2000, np.random.default_rng(0))
    summary = fitting.recovery_summary(table).set_index("parameter")
    ratios = {
        each: summary["width"][each] / np.ptp(np.quantile(prior[each], [0.05, 0.95], 0), 0).mean()
        for each in summary.index
    }
    print(
        f"{name}: coverage {table['covered'].mean():.2f} (least {summary['coverage'].min():.2f}), width at most "
        f"{max(ratios.values()):.2f} of the prior's, {summary['failed'].iloc[0] * datasets:.0f} of {datasets} "
        f"fits failed",
        flush=True,
    )


def main():
    for name, task in TASKS.items():
        report(name, speakers(task, 20, **({} if task else {"lapse": "Beta(1, 9)"})), 60)
    varying = speakers({}, 40, phi={"by": "goal", "varies": "participant"})
    report("participant effects", varying, 40)
    values = {"alpha": 3, "lambda": 1.25, "phi": 0.6}
    alike = fitting.recover(varying, values | {"phi_sd_participant": 0}, datasets=10, progress=False)
    print(
        f"no true variation: median fitted sd "
        f"{alike.query('parameter == "phi_sd_participant"')['median'].mean():.2f} (prior median 0.67)"
    )
    print(fitting.power(speakers({}, 20), [20, 80], values, contrast=["phi[a]", "phi[b]"], progress=False))


if __name__ == "__main__":
    main()
