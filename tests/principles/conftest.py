import pytest

from fitting.principles import descent
from rsa_jax.principles import network


@pytest.fixture(autouse=True)
def narrow_networks(monkeypatch):
    """The paper's networks scaled down to the tiny encoders, whose random CLS tokens are slow to learn from."""
    monkeypatch.setattr(network, "WIDTH", 48)
    monkeypatch.setattr(descent, "RATE", 3e-3)
    monkeypatch.setattr(descent, "EPOCHS", 60)
    monkeypatch.setattr(descent, "PATIENCE", 30)
