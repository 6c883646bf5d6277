"""Declarations that the built-in families share."""

import re
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

import rsa_jax
from fitting.models.family import Agent, Parameter, Setup, Step

MAX_DEPTH = 20

ALPHA = Parameter("LogNormal(1, 1)")
COST = Parameter("HalfNormal(3)", dims=("cost_class",))
SEMANTICS = Parameter("Uniform(0, 1)", "unit", ("utterance", "state"))
SEMANTICS_AGENT = Agent("semantics", ("utterance", "state"), "judgment", degree=True)


def utterance_cost(cost: Array, cost_classes: Array) -> Array:
    return (cost[:, None] * cost_classes).sum(0)


def no_cost() -> Array:
    return jnp.zeros(())


def state_prior(setup: Setup, axis: str, size: int) -> Parameter:
    """Uniform, unless a task measures it."""
    measured = any(task.has_agent("prior") for task in setup.spec.tasks.values())
    return Parameter("Dirichlet(1)", "simplex", (axis,), None if measured else np.full(size, 1 / size))


def literal_listener(setup: Setup, prior: str) -> Step:
    return Step(rsa_jax.literal_listener, prior=prior if setup.spec.literal_prior else "")


def literal_equation(setup: Setup) -> str:
    return "L0(s|u) ∝ θ(u,s)" + " P(s)" * setup.spec.literal_prior


def cost_term(setup: Setup, alpha: str = "α") -> str:
    return f"{alpha} c(u)" if setup.spec.cost_convention == "inside_alpha" else "c(u)"


def recursion(
    setup: Setup, state: str, prior: str
) -> tuple[dict[str, Step | Callable[..., Any]], list[Agent], dict[str, str]]:
    """Steps, agents and equations of vanilla RSA. Speakers from S2 on use α2 if the study has it."""
    steps: dict[str, Step | Callable[..., Any]] = {
        "log_prior": Step(rsa_jax.log, probability=prior),
        "L0": literal_listener(setup, prior),
    }
    agents = [Agent("prior", (), state, "log_prior"), Agent("L0", ("utterance",), state)]
    equations = {"L0": literal_equation(setup)}
    for name, task in setup.spec.tasks.items():
        if re.fullmatch(r"[LSls]\d+", task.agent) and int(task.agent[1:]) > MAX_DEPTH:
            raise setup.error(f"tasks.{name}.agent", f"{task.agent} is deeper than the limit of {MAX_DEPTH}.")
    for depth in range(1, MAX_DEPTH + 1):
        speaker, listener, below = f"S{depth}", f"L{depth}", f"L{depth - 1}"
        alpha, symbol = ("alpha2", "α2") if depth > 1 and "alpha2" in setup.spec.parameters else ("alpha", "α")
        steps[speaker] = Step(rsa_jax.speaker, listener=below, alpha=alpha, cost="utterance_cost")
        steps[listener] = Step(rsa_jax.listener, speaker=speaker, prior=prior)
        agents += [Agent(speaker, (state,), "utterance"), Agent(listener, ("utterance",), state)]
        equations[speaker] = f"{speaker}(u|s) ∝ exp({symbol} log {below}(s|u) − {cost_term(setup, symbol)})"
        equations[listener] = f"{listener}(s|u) ∝ {speaker}(u|s) P(s)"
    return steps, agents, equations
