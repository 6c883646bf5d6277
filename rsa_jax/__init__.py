"""Rational Speech Act agents as pure JAX functions. Every agent is a table of log probabilities."""

from importlib.metadata import version

from rsa_jax.agents import listener, listener_at_depth, literal_listener, speaker
from rsa_jax.goals import (
    Goal,
    GoalPrior,
    beta_tilted,
    meanness_goal,
    meanness_grid,
    meanness_nodes,
    phi_continuous,
    phi_goal,
    phi_grid,
)
from rsa_jax.logspace import expectation, log, logsumexp, normalise, weighted
from rsa_jax.politeness import (
    Stakes,
    average_speaker,
    joint_listener,
    polite_speaker,
    presentational_utility,
    self_presenting_speaker,
    social_utility,
    stakes,
)
from rsa_jax.reference import graded_semantics

__version__ = version("rsa-jax")
__all__ = [
    "Goal", "GoalPrior", "Stakes", "average_speaker", "beta_tilted", "expectation", "graded_semantics",
    "joint_listener", "listener", "listener_at_depth", "literal_listener", "log", "logsumexp", "meanness_goal",
    "meanness_grid", "meanness_nodes", "normalise", "phi_continuous", "phi_goal", "phi_grid", "polite_speaker",
    "presentational_utility", "self_presenting_speaker", "social_utility", "speaker", "stakes", "weighted",
]  # fmt: skip
