"""Two studies with participant effects in PyMC, sampled by nutpie with its low-rank metric: the peer of `people`.

usage: $NUTPIE_PYTHON nutpie_people.py choices|omega SHARED SEED
It imports nothing of rsa-jax, because nutpie needs an older NumPy.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import nutpie
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from arviz import ess, rhat
from pytensor.tensor.special import log_softmax, softmax


def choices(shared):
    """Yoon 2016's state judgments, with α and the lapse varying."""
    words = ["terrible", "bad", "okay", "good", "amazing"]
    norming, trials = (pd.read_csv(shared / f"data/yoon2016/{name}.csv") for name in ("norming", "state_judgments"))
    no, yes = (
        pd.crosstab(norming["utterance"], norming["state"], norming["judgment"] == answer, aggfunc="sum")
        .loc[words]
        .to_numpy(float)
        for answer in (0, 1)
    )
    person, people = pd.MultiIndex.from_frame(trials[["site", "subid"]]).factorize()
    site = pd.factorize(people.get_level_values(0), sort=True)[0]
    goal, heard = pd.factorize(trials["goal"], sort=True)[0], trials["utterance"].map(words.index).to_numpy()

    semantics = pm.Beta("semantics", 1 + yes, 1 + no)
    alpha = pm.LogNormal("alpha", 1, 1, shape=site.max() + 1)
    values = np.arange(1.0, 6) * pm.LogNormal("lambda", 0, 1)
    weights = pm.Uniform("weights", 0, 1, shape=(site.max() + 1, 3, 3))
    lapse = pm.Beta("lapse", 1, 9)
    shift = pm.HalfNormal("sd", 1, shape=2) * pm.Normal("z", shape=(len(people), 2))

    literal = log_softmax(pt.log(semantics), -1)
    honest, nice, mean = (weights[:, :, at, None, None] for at in range(3))
    utility = honest * literal.T + (nice - mean) * (pt.exp(literal) @ values)  # [site, goal, state, utterance]
    speaker = log_softmax((alpha[site] * pt.exp(shift[:, 0]))[:, None, None, None] * utility[site], -1)
    listener = softmax(speaker[person, goal, :, heard], -1)[np.arange(len(trials)), trials["state"].to_numpy() - 1]
    slips = pt.sigmoid(pt.log(lapse / (1 - lapse)) + shift[:, 1])[person]
    pm.Potential("judged", pt.log((1 - slips) * listener + slips / 5).sum())
    return {}


def omega(shared):
    """Yoon 2020, with ω varying. It starts at the pooled fit's peak, so that no chain is lost to the decoy."""
    sys.path.insert(0, str(shared / "baselines"))
    import yoon2020_arrays as known

    trials = pd.read_csv(shared / "data/yoon2020/production.csv")
    (person, people), goal = pd.factorize(trials["subid"]), trials["goal"].map(known.GOALS.index).to_numpy()
    state = trials["true_state"].str[-1].astype(int).to_numpy()
    said = trials["positivity"].map({"neg": "not_", "no_neg": "yes_"}) + trials["utterance"]

    semantics = pm.Beta("semantics", 1 + known.YES, 1 + known.NO)
    alpha = pm.LogNormal("alpha", 1, 1)
    cost = known.NEGATED * pm.HalfNormal("cost", 3)
    values = np.arange(4.0) * pm.LogNormal("lambda", 0, 1)
    phi = pm.Uniform("phi", 0, 1, shape=3)
    typical = pm.Dirichlet("omega", np.ones((3, 3)))
    shift = pm.HalfNormal("sd", 1, shape=3) * pm.Normal("z", shape=(len(people), 3))
    literal = log_softmax(pt.log(semantics), -1)

    def speaker(phis):
        phis = phis[:, None, None]
        return log_softmax(alpha * (phis * literal.T + (1 - phis) * (pt.exp(literal) @ values)) - cost, -1)

    joint = pt.logsumexp(speaker(known.PHI_NODES) + known.PHI_LOG_WEIGHTS[:, None, None], 0)
    listener, presentational = log_softmax(joint, 0), pt.logsumexp(speaker(phi), 1) - pt.logsumexp(joint, 0)
    own = softmax(pt.log(typical)[:, None] + shift, -1)[goal, person]
    utility = (
        own[:, :1] * listener[state] + own[:, 1:2] * (values @ pt.exp(listener)) + own[:, 2:] * presentational[goal]
    )
    chosen = np.arange(len(trials)), said.map(known.UTTERANCES.index).to_numpy()
    pm.Potential("said", log_softmax(alpha * utility - cost, -1)[chosen].sum())
    return {"initial_points": known.PEAK | {"sd": np.full(3, 0.2)}, "jitter_rvs": set()}


def main(name, shared, seed):
    with pm.Model() as model:
        start = {"choices": choices, "omega": omega}[name](Path(shared))
    compiled = nutpie.compile_pymc_model(model, **start)
    ready = time.perf_counter()
    trace = nutpie.sample(compiled, chains=4, draws=1000, seed=int(seed), adaptation="low_rank", progress_bar=False)
    seconds = time.perf_counter() - ready
    draws = trace["posterior"].to_dataset()[[each.name for each in model.free_RVs if each.name != "z"]]
    figures = {
        "seconds": seconds,
        "ess": min(float(each.min()) for each in ess(draws).values()),
        "r_hat": max(float(each.max()) for each in rhat(draws).values()),
        "lambda": float(draws["lambda"].mean()),
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    main(*sys.argv[1:])
