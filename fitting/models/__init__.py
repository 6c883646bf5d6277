"""Model families, parameters and response types. A model of your own needs only the names here."""

from fitting.models.family import Agent, Family, Parameter, Setup, Step

__all__ = ["Agent", "Family", "Parameter", "Setup", "Step"]
