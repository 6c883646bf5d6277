"""Franke and Degen's (2016) three speakers and three listeners, in games of three objects and four messages."""

import jax.numpy as jnp
import numpy as np

import rsa_jax
from fitting.models import Agent, Displays, Family, Parameter, Step

MOST_SLIP = 0.1


def slipped(speaker, slip):
    return (1 - 4 * MOST_SLIP * slip) * jnp.exp(speaker) + MOST_SLIP * slip


def soft_choice(chances, which, lambda_):
    return rsa_jax.normalise(lambda_ * (chances * which[:, None]).sum(0))


def speaker(listener, lambda_, slip):
    return slipped(rsa_jax.speaker(rsa_jax.log(listener), lambda_), slip)


def said(speaker, shown):
    return rsa_jax.log((speaker * shown[:, None]).sum(0))


def R2(gricean, heard, salience):
    return rsa_jax.normalise(rsa_jax.log(salience * (gricean * heard[None]).sum(1)))


def shares(array):
    return array / np.maximum(array.sum(-1, keepdims=True), 1e-300)  # a message may be true of nothing


def family(setup):
    games, salience = setup.tables["games"], setup.tables["salience"]
    objects, messages, names = games.levels("object"), games.levels("utterance"), games.levels("game")

    def by_game(column):
        values = np.zeros((len(names), len(objects), len(messages)))
        values[games.codes("game", names), games.codes("object", objects), games.codes("utterance", messages)] = (
            games.numbers(column)
        )
        return values

    prior = np.zeros((len(names), len(objects)))
    prior[salience.codes("game", names), salience.codes("object", objects)] = salience.numbers("salience")
    truthful = shares(by_game("true"))
    inverted = shares(truthful.swapaxes(1, 2))
    constants = {
        "truthful": truthful,
        "literal": shares(by_game("true").swapaxes(1, 2)),
        "inverted": inverted,
        "best": shares(np.isclose(inverted, inverted.max(-1, keepdims=True)) * inverted),
        "shown": by_game("shown_to_speaker").max(2),
        "heard": by_game("heard_by_listener").max(1),
        "salience": prior,
    }
    return Family(
        axes={"object": objects, "utterance": messages},
        # The paper's Gamma(0.25, 0.1) for ε is this Beta to within 1%, below the most that it considers.
        parameters={"lambda": Parameter("Gamma(2, 0.5)"), "slip": Parameter("Beta(0.25, 1)", "unit")},
        steps={
            "S0": Step(soft_choice, chances="truthful", which="shown"),
            "gricean": Step(speaker, listener="literal"),
            "S1": Step(said, speaker="gricean"),
            "hyperpragmatic": Step(speaker, listener="best"),
            "S2": Step(said, speaker="hyperpragmatic"),
            "R0": Step(soft_choice, chances="literal", which="heard"),
            "R1": Step(soft_choice, chances="inverted", which="heard"),
            "R2": R2,
        },
        agents=[
            Agent(f"{kind}{depth}", (), asks) for kind, asks in [("S", "utterance"), ("R", "object")] for depth in "012"
        ],
        displays=Displays("games", {}, constants),
    )
