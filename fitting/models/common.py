"""Declarations that the built-in families share."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

import rsa_jax
from fitting.models.family import Agent, Parameter, Setup, Step
from rsa_jax.agents import CostConvention, deeper_listener

MAX_DEPTH = 20
_UNROLLED = 2  # levels that are steps of their own. Deeper ones are a loop, which compiles once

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


@dataclass(frozen=True)
class _Deeper:
    levels: int

    def __call__(
        self, listener: Array, prior: Array, alpha: Array, cost: Array, cost_convention: CostConvention
    ) -> Array:
        return deeper_listener(listener, self.levels, prior, alpha, cost, cost_convention)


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
        for agent in task.agents:
            if re.fullmatch(r"[LSls]\d+", agent) and int(agent[1:]) > MAX_DEPTH:
                raise setup.error(f"tasks.{name}.agent", f"{agent} is deeper than the limit of {MAX_DEPTH}.")
    for depth in range(1, MAX_DEPTH + 1):
        speaker, listener, below = f"S{depth}", f"L{depth}", f"L{depth - 1}"
        alpha, symbol = ("alpha2", "α2") if depth > 1 and "alpha2" in setup.spec.parameters else ("alpha", "α")
        agents += [Agent(speaker, (state,), "utterance"), Agent(listener, ("utterance",), state)]
        steps[speaker] = Step(rsa_jax.speaker, listener=below, alpha=alpha, cost="utterance_cost")
        equations[speaker] = f"{speaker}(u|s) ∝ exp({symbol} log {below}(s|u) − {cost_term(setup, symbol)})"
        if depth <= _UNROLLED:
            steps[listener] = Step(rsa_jax.listener, speaker=speaker, prior=prior)
            equations[listener] = f"{listener}(s|u) ∝ {speaker}(u|s) P(s)"
        else:
            sources = {"listener": f"L{_UNROLLED}", "prior": prior, "alpha": alpha, "cost": "utterance_cost"}
            steps[listener] = Step(_Deeper(depth - _UNROLLED), **sources)
            equations[listener] = (
                f"Sn(u|s) ∝ exp({symbol} log Ln−1(s|u) − {cost_term(setup, symbol)}) and Ln(s|u) ∝ Sn(u|s) P(s), "
                f"for n from {_UNROLLED + 1} to {depth}"
            )
    return steps, agents, equations
