"""Vanilla RSA over one set of states and utterances, to any depth."""

import numpy as np

from fitting.models import common
from fitting.models.family import Family, Setup


def family(setup: Setup) -> Family:
    setup.refuse_keys("utilities", "meanness", "phi_grid", "features", "meanings", "displays", "options")
    classes = setup.cost_classes(setup.utterances)
    steps, agents, equations = common.recursion(setup, "state", "state_prior")
    return Family(
        axes={"state": setup.states, "utterance": setup.utterances, "cost_class": list(classes)},
        parameters={
            "alpha": common.ALPHA,
            "alpha2": common.ALPHA,
            "cost": common.COST,
            "state_prior": common.state_prior(setup, "state", len(setup.states)),
            "semantics": common.SEMANTICS,
        },
        steps=steps | {"utterance_cost": common.utterance_cost if classes else common.no_cost},
        agents=[common.SEMANTICS_AGENT, *agents],
        constants={"cost_classes": np.array(list(classes.values()))},
        options={"cost_convention": setup.spec.cost_convention},
        equations=equations,
    )
