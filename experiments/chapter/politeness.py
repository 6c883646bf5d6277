"""The figures and exercises of chapter 9 (Politeness) of Scontras, Tessler & Franke.

usage: python -m experiments.chapter.politeness [FOLDER FOR THE FIGURES]
"""

import sys
from functools import partial
from pathlib import Path

import fitting

white_lies = partial(fitting.predict, fitting.Study.load(Path(__file__).with_name("white_lies.toml")))
indirect = partial(fitting.predict, fitting.Study.load(Path(__file__).with_name("indirect_speech.toml")))

goals = {"informative": 0.99, "kind": 0.01, "both": 0.5}
appearances = {"informative": 0.95, "kind": 0.05, "both": 0.5}
worst, good, terrible = {"state": 1}, {"utterance": "good"}, {"state": 0}


def only(utility):
    return {name: float(name == utility) for name in ("informational", "social", "presentational")}


tables = {
    "literal listener": white_lies("L0"),
    "speakers with each goal": white_lies("S1", phi=goals, at=worst),
    "a speaker who values states more": white_lies("S1", phi=0.5, lambda_=5, at=worst),
    "what good says of the state": white_lies("L1", at=good),
    "what utterances say of phi": white_lies("L1", asks="phi"),
    "a listener who knows the goal": white_lies("L1", given=["utterance", "phi"], phi=goals, at=good),
    "a listener who knows the state": white_lies("L1", given=["utterance", "state"], asks="phi", at=worst),
    "what negations say of the state": indirect("L1"),
    "what negations say of phi": indirect("L1", asks="phi"),
    "self-presenting speakers": indirect("S2", phi=appearances, omega=[0.35, 0.05, 0.6], at=terrible),
    "a purely informative S2": indirect("S2", phi=0.35, omega=only("informational"), at=terrible),
    "a purely self-presenting S2": indirect("S2", phi=0.35, omega=only("presentational"), at=terrible),
    "an S2 who is truly kind and informative": indirect("S2", phi=0.35, omega=[0.5, 0.5, 0], at=terrible),
}

if __name__ == "__main__":
    for title, table in tables.items():
        *given, asked, _ = table.columns
        print(f"\n{title}\n{table.pivot_table('probability', given, asked, sort=False).round(2).to_string()}")
        if len(sys.argv) > 1:
            fitting.save_figure(fitting.plot_prediction(table), Path(sys.argv[1]) / f"{title}.png")
