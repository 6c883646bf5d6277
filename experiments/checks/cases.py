"""Numbered families of studies that the engine was not tuned to. Each function makes the same study every time."""

import itertools

import numpy as np
import pandas as pd

import fitting
from experiments import common
from fitting.planning.design import design_of


def hard(name):
    return fitting.Study.load(common.STUDY_B if name == "fit_b" else common.SHARED / f"hard/{name}.toml")


def copy(number):
    """Yoon 2020 resampled: under the default priors if `number` is even, and the paper's if it is odd."""
    path = (common.STUDY_A, common.STUDY_B)[number % 2]
    return fitting.Study.load(path, tables={"production": common.resampled(1, [11, number])})


def steep(number):
    """Yoon 2020's design at an α from 10 to 40, with the other parameters from their priors."""
    alpha = 10 + 30 * (number * 7 % 30) / 29
    return fitting.simulate(
        fitting.Study.load(common.STUDY_A), {"alpha": alpha}, seed=[12, number], calibrated=False
    ).study


def goal_ratings(_=0):
    study = fitting.Study.load(common.HERE / "papers/yoon2016_goals.toml")
    return study.variant(parameters={"alpha": "LogNormal(1, 1)"})


def shape(number):
    """Simulated from the default priors, in turn of each of `SHAPES`, at a random size."""
    design = SHAPES[number % len(SHAPES)](np.random.default_rng([13, number]))
    return fitting.simulate(design, seed=[14, number], calibrated=False).study


def _cells(count, **columns):
    return pd.DataFrame(itertools.product(*columns.values()), columns=list(columns)).assign(count=count)


def _normed(rng, tasks, **keys):
    """A study whose meanings are measured by a norming task. `tasks` makes its main tasks from the labels."""
    states, utterances = list(range(rng.integers(3, 7))), [f"u{at}" for at in range(rng.integers(3, 8))]
    norming = {"agent": "semantics", "file": _cells(40, utterance=utterances, state=states, judgment=[1])}
    return fitting.Study.from_dict(
        {"states": states, "utterances": utterances, "costs": {"long": utterances[::2]}, **keys}
        | {"tasks": {"norming": norming, **tasks(states, utterances)}}
    )


def _self_presenting_speaker(rng):
    return common.politeness_design(rng.integers(3, 7), rng.integers(4, 11), rng.integers(1, 4))


def _polite_speaker(rng):
    def tasks(states, utterances):
        return {"said": {"agent": "S1", "file": _cells(60, goal=["a", "b"], state=states, utterance=utterances[:1])}}

    return _normed(rng, tasks, parameters={"phi": {"by": "goal"}})


def _polite_listener(rng):
    def tasks(states, utterances):
        return {"heard": {"agent": "L1", "file": _cells(100, utterance=utterances, state=states[:1])}}

    return _normed(rng, tasks, parameters={"lapse": "Beta(1, 9)"})


def _deep_vanilla(rng):
    def tasks(states, utterances):
        return {
            "said": {"agent": f"S{rng.integers(1, 4)}", "file": _cells(80, state=states, utterance=utterances[:1])},
            "heard": {"agent": f"L{rng.integers(1, 3)}", "file": _cells(80, utterance=utterances, state=states[:1])},
        }

    return _normed(rng, tasks, model="vanilla")


def _reference_game(rng):
    study = fitting.Study.load(common.HERE.parent / "fitting/examples/reference_game/study.toml")
    return design_of(study, rng.integers(20, 300), rng)


SHAPES = (_self_presenting_speaker, _polite_speaker, _polite_listener, _deep_vanilla, _reference_game)


def with_effects(name):
    """A hard study's trials, dealt out to people, with ω varying between them. The pooled model has several modes."""
    study = hard(name)
    counts = study.counts("production")
    trials = counts.loc[counts.index.repeat(counts["count"].astype(int))].drop(columns="count")
    trials = trials.assign(participant=np.random.default_rng(15).integers(40, size=len(trials)))
    overrides = {"parameters": {"omega": {"by": "goal", "varies": "participant"}}}
    return fitting.Study.load(study.name, tables={"production": trials}, overrides=overrides)
