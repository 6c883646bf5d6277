"""The politeness family."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

import rsa_jax
from fitting.models import common
from fitting.models.family import Agent, Family, Parameter, Setup, Step
from rsa_jax.agents import CostConvention
from rsa_jax.logspace import peak
from rsa_jax.politeness import UTILITIES, goal_odds

type Steps = dict[str, Callable[..., Any] | Step]


def _meanness_goal(weights: Array) -> rsa_jax.Goal:
    return rsa_jax.meanness_goal(*weights)


def _continuous_prior(quadrature: Array, phi_prior: Array | None = None) -> rsa_jax.GoalPrior:
    nodes, masses = quadrature
    uniform = rsa_jax.GoalPrior(rsa_jax.phi_goal(nodes), masses)
    return uniform if phi_prior is None else rsa_jax.beta_tilted(uniform, *phi_prior)


def _phi_nodes(goal_prior: rsa_jax.GoalPrior) -> Any:
    return goal_prior.goals.informational


def _goal_given_utterance(joint: Array) -> Array:
    return rsa_jax.logsumexp(joint, 1)


def _mean_goal(odds: Array, goal_nodes: Array) -> Array:
    """The mean φ, or of each meanness weight, from a belief that need not be normalised."""
    belief = jnp.exp(odds - peak(odds, -1))
    total = belief.sum(-1, keepdims=True)
    sums = jnp.stack([(belief * each[(None,) * (odds.ndim - 1)]).sum(-1) for each in jnp.atleast_2d(goal_nodes)], -1)
    return (sums / (total + (total == 0))).reshape(*odds.shape[:-1], *goal_nodes.shape[:-1])


def _distinct_meanness_goals() -> tuple[np.ndarray, np.ndarray]:
    """Only nice − mean reaches the speaker, so 125 goals are 45 speakers: the mean weights of each, and its mass."""
    nodes = rsa_jax.meanness_nodes()
    speaker = np.unique(np.round([nodes[0], nodes[1] - nodes[2]], 9), axis=1, return_inverse=True)[1]
    counts = np.bincount(speaker)
    return np.stack([np.bincount(speaker, weight) / counts for weight in nodes]), counts / counts.sum()


def _meanness_prior(goal_nodes: Array, goal_masses: Array) -> rsa_jax.GoalPrior:
    return rsa_jax.GoalPrior(_meanness_goal(goal_nodes), goal_masses)


def _S2(
    L1: Array,
    alpha2: Array,
    utterance_cost: Array,
    utilities: tuple[str, ...],
    cost_convention: CostConvention,
    omega: Any = (1.0,),
    social: Any = 0.0,
    presentational: Any = 0.0,
) -> Array:
    weights = dict(zip(utilities, omega, strict=True))
    return rsa_jax.self_presenting_speaker(L1, weights, alpha2, social, presentational, utterance_cost, cost_convention)


def family(setup: Setup) -> Family:
    spec, states = setup.spec, setup.states
    setup.refuse_keys("features", "meanings", "displays", "options")
    utilities = tuple(UTILITIES if spec.utilities is None else setup.distinct("utilities", spec.utilities))
    if not utilities:
        raise setup.error("utilities", "list at least one.")
    classes = setup.cost_classes(setup.utterances)
    goals = _meanness(setup) if spec.meanness else _phi(setup)
    steps: Steps = {
        "log_prior": Step(rsa_jax.log, probability="state_prior"),
        "L0": common.literal_listener(setup, "state_prior"),
        "utterance_cost": common.utterance_cost if classes else common.no_cost,
        "stakes": Step(rsa_jax.stakes, cost="utterance_cost"),
        "S1": rsa_jax.polite_speaker,
        "L1_told": Step(rsa_jax.listener, speaker="S1", prior="state_prior"),
        "average_S1": rsa_jax.average_speaker,
        "L1": Step(rsa_jax.listener, speaker="average_S1", prior="state_prior"),
        "joint": Step(rsa_jax.joint_listener, prior="state_prior"),
        "goal_given_utterance": _goal_given_utterance,
        "goal_odds": goal_odds,
        "goal_given_state": Step(rsa_jax.normalise, logits="goal_odds"),
        "mean_goal": Step(_mean_goal, odds="goal_given_utterance"),
        "mean_goal_given_state": Step(_mean_goal, odds="goal_odds"),
        "S2": Step(
            _S2, alpha2="alpha2" if "alpha2" in spec.parameters else "alpha", omega="omega" * (len(utilities) > 1)
        ),
    }
    if "social" in utilities:
        steps["social"] = Step(rsa_jax.social_utility, listener="L1")
    if "presentational" in utilities:
        steps["presentational"] = Step(rsa_jax.presentational_utility, prior="state_prior")
    return Family(
        axes={
            "state": states,
            "utterance": setup.utterances,
            "cost_class": list(classes),
            "utility": utilities,
            **goals.axes,
        },
        parameters={
            "alpha": common.ALPHA,
            "alpha2": common.ALPHA,
            "lambda": Parameter("LogNormal(0, 1)"),
            "cost": common.COST,
            **goals.parameters,
            "omega": Parameter("Dirichlet(1)", "simplex", ("utility",)),
            "values": Parameter("Normal(0, 3)", "real", ("state",), _state_values(states)),
            "state_prior": common.state_prior(setup, "state", len(states)),
            "semantics": common.SEMANTICS,
        },
        steps={**steps, **goals.steps},
        agents=[
            common.SEMANTICS_AGENT,
            Agent("prior", (), "state", "log_prior"),
            Agent("L0", ("utterance",), "state"),
            Agent("S1", ("state",), "utterance"),
            Agent("L1", ("utterance",), "state"),
            Agent("L1", ("utterance",), "state", "L1_told", told=True),
            *goals.agents,
            Agent("S2", ("state",), "utterance"),
        ],
        constants={"cost_classes": np.array(list(classes.values())), **goals.constants},
        options={"cost_convention": spec.cost_convention, "utilities": utilities},
        equations=_equations(setup, utilities),
    )


def _state_values(states: list[Any]) -> np.ndarray:
    """A state's number; states that are words count up from 0."""
    try:
        return np.array([float(state) for state in states])
    except ValueError:
        return np.arange(len(states), dtype=float)


def _mean_goal_agents(asks: str, each: tuple[str, ...] = ()) -> list[Agent]:
    return [
        Agent("L1", ("utterance",), asks, "mean_goal", degree=True, each=each),
        Agent("L1", ("utterance", "state"), asks, "mean_goal_given_state", degree=True, each=each),
    ]


def _meanness(setup: Setup) -> Family:
    setup.refuse_keys("phi_grid")
    nodes, masses = _distinct_meanness_goals()
    return Family(
        axes={"weight": ["honest", "nice", "mean"]},
        parameters={"weights": Parameter("Uniform(0, 1)", "unit", ("weight",))},
        steps={"goal": _meanness_goal, "goal_prior": _meanness_prior},
        agents=_mean_goal_agents("weights", ("weight",)),
        constants={"goal_nodes": nodes, "goal_masses": masses},
    )


def _phi(setup: Setup) -> Family:
    grid, parameters = setup.spec.phi_grid, {"phi": Parameter("Uniform(0, 1)", "unit")}
    steps: Steps = {"goal": rsa_jax.phi_goal, "goal_nodes": _phi_nodes}
    if grid is None:
        if "phi_prior" in setup.spec.parameters:
            parameters["phi_prior"] = Parameter("LogNormal(0.5, 0.5)", dims=("beta_shape",))
        steps["goal_prior"] = _continuous_prior
        return Family({"beta_shape": ["a", "b"]}, parameters, steps, _mean_goal_agents("phi"))
    if not grid or min(grid) < 0 or max(grid) > 1:
        raise setup.error("phi_grid", "list one or more values from 0 to 1.")
    parameters["phi_prior"] = Parameter("Dirichlet(1)", "simplex", ("phi_node",), np.full(len(grid), 1 / len(grid)))
    steps["goal_prior"] = Step(rsa_jax.phi_grid, mass="phi_prior")
    agents = [
        Agent("L1", ("utterance",), "phi", "goal_given_utterance"),
        Agent("L1", ("utterance", "state"), "phi", "goal_given_state"),
        *_mean_goal_agents("phi"),
    ]
    axes = dict.fromkeys(["phi", "phi_node"], setup.distinct("phi_grid", grid))
    return Family(axes, parameters, steps, agents, {"phis": np.array(grid, float)})


def _equations(setup: Setup, utilities: tuple[str, ...]) -> dict[str, str]:
    goal, informing, pleasing = ("w", "w_honest", "(w_nice − w_mean)") if setup.spec.meanness else ("φ", "φ", "(1−φ)")
    alpha2 = "α2" if "alpha2" in setup.spec.parameters else "α"
    terms = {"informational": "log L1(s|u)", "social": "λ E_L1[V|u]", "presentational": f"log L1({goal}|u)"}
    bracket = " + ".join(f"ω_{name} " * (len(utilities) > 1) + terms[name] for name in utilities)
    return {
        "L0": common.literal_equation(setup),
        "stakes": f"S1(u|s,{goal}) ∝ exp(α [{informing} log L0(s|u) + {pleasing} λ E_L0[V|u]] − "
        f"{common.cost_term(setup)})",
        "L1_told": f"L1(s|u,{goal}) ∝ S1(u|s,{goal}) P(s)",
        "goal_prior": f"L1(s,{goal}|u) ∝ S1(u|s,{goal}) P(s) P({goal})",
        "S2": f"S2(u|s) ∝ exp({alpha2} [{bracket}] − {common.cost_term(setup, alpha2)})",
    }
