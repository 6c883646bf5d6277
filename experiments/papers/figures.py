"""The main figures of Yoon et al. (2020) and (2016), from the authors' data.

usage: python -m experiments.papers.figures FOLDER
"""

import sys
from pathlib import Path

import fitting
from experiments import common


def negation(out):
    """People beside each lesioned speaker."""
    models = fitting.fit_variants(common.STUDY_B, out / "lesions")["model"]
    fits = {name.replace("_", " + ").replace("base", "all three"): out / "lesions" / name for name in models}
    figure = fitting.plot(fits, x="state", colour="goal", columns="model", at={"particle": "not"})
    fitting.save_figure(figure, out / "negation.png")


def sites(out):
    """The states that listeners infer in the US and in India."""
    both = {"where": {"site": ["US", "India"]}, "columns": {"participant": ["site", "subid"]}}
    study = fitting.Study.load(
        common.HERE / "papers/yoon2016_states.toml", overrides={"tasks": {"norming": both, "states": both}}
    )
    fits = {site: out / "sites" / site for site in fitting.fit_batch(study, out / "sites", each="site").fits["fit"]}
    figure = fitting.plot(fits, x="state", colour="model", rows="goal", columns="utterance")
    fitting.save_figure(figure, out / "sites.png")


if __name__ == "__main__":
    for draw in (negation, sites):
        draw(Path(sys.argv[1]))
