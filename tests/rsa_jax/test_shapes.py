"""The shapes in the annotations are true. Each axis has a length of its own, so that no transpose goes unseen."""

import inspect

import jax.numpy as jnp
import pytest
from beartype import beartype
from jaxtyping import TypeCheckError, jaxtyped

from rsa_jax import agents, goals, integrate, politeness, reference

UTTERANCES, STATES, NODES, FEATURES = 5, 3, 7, 2


@pytest.fixture
def checked(monkeypatch):
    """The names of the functions with shapes that have yet to be called."""
    uncalled = set()

    def watched(name, function):
        typed = jaxtyped(typechecker=beartype)(function)

        def call(*arguments, **keywords):
            uncalled.discard(name)
            return typed(*arguments, **keywords)

        return call

    for module in (agents, integrate, politeness, reference):
        for name, function in inspect.getmembers(module, inspect.isfunction):
            if any(
                word in inspect.getsource(function).partition('"""')[0] for word in ("Float[", "Listener", "Speaker")
            ):
                uncalled.add(name)
                monkeypatch.setattr(module, name, watched(name, function))
    return uncalled


def test_every_annotated_shape_holds(checked):
    semantics, values, cost = jnp.full((UTTERANCES, STATES), 0.5), jnp.arange(3.0), jnp.zeros(UTTERANCES)
    prior, goal_prior = jnp.ones(STATES), goals.phi_continuous(NODES)
    stakes = politeness.stakes(agents.literal_listener(semantics, prior), values, 2.0, 1.0, cost)
    S1, average = politeness.polite_speaker(stakes, goals.phi_goal(0.3)), politeness.average_speaker(stakes, goal_prior)
    L1, omega = agents.listener(average, prior), dict.fromkeys(politeness.UTILITIES, 1 / 3)
    utilities = politeness.social_utility(L1, values, 1.0), politeness.presentational_utility(S1, average, prior)
    assert politeness.self_presenting_speaker(L1, omega, 2.0, *utilities, cost).shape == (STATES, UTTERANCES)
    assert politeness.joint_listener(stakes, goal_prior, prior).shape == (UTTERANCES, STATES, NODES)
    agents.listener_at_depth(semantics, 2, prior, 2.0, cost)
    uses, true_of = jnp.ones((UTTERANCES, FEATURES), bool), jnp.ones((UTTERANCES, STATES, FEATURES), bool)
    reference.graded_semantics(uses, true_of, jnp.full(FEATURES, 0.9))
    assert not checked


def test_a_transposed_table_is_caught(checked):
    transposed = jnp.zeros((UTTERANCES, STATES))
    with pytest.raises(TypeCheckError):
        politeness.presentational_utility(transposed, transposed.T)
