"""Model families, parameters and response types. A model of your own needs only the names here."""

# ArviZ imports NumPyro lazily, and importing one of its submodules next would leave it half loaded.
import numpyro  # noqa: F401

from fitting.models.family import Agent, Displays, Family, Parameter, Setup, Step

__all__ = ["Agent", "Displays", "Family", "Parameter", "Setup", "Step"]
