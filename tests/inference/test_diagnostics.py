import numpy as np
import pytest
from arviz_stats.base import array_stats
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal

from fitting.inference.diagnostics import diagnose
from fitting.inference.metric import Metric


@given(st.integers(0, 1000), st.floats(0, 0.8), st.floats(0, 0.1))
def test_diagnostics_agree_with_arviz(seed, correlation, drift):
    noise = np.random.default_rng(seed).normal(size=(4, 1000, 2))
    values = np.exp(signal.lfilter([1], [1, -correlation], noise, 1) / 2 + drift * np.arange(4)[:, None, None] / 4)
    axes = {"chain_axis": 0, "draw_axis": 1}
    np.testing.assert_allclose(diagnose(values).r_hat, array_stats.rhat(values, **axes), atol=1e-4)
    np.testing.assert_allclose(diagnose(values).ess_bulk, array_stats.ess(values, method="bulk", **axes), rtol=0.03)
    np.testing.assert_allclose(
        diagnose(values).ess_tail, array_stats.ess(values, method="tail", prob=(0.05, 0.95), **axes), rtol=0.05
    )


@given(st.integers(0, 1000))
def test_a_bent_metric_inverts_and_is_a_density(seed):
    rng = np.random.default_rng(seed)
    positions = np.log(rng.exponential(size=(1000, 1)))
    gradients = 1 - np.exp(positions)
    (metric,) = Metric.fit(positions, gradients, len(positions), [0])
    assert metric.bend[0] > 0.1
    for before, after in zip(
        (positions, gradients, 0), metric.unwhiten(*metric.whiten(positions, gradients, 0)), strict=True
    ):
        np.testing.assert_allclose(after, before, atol=1e-8)
    line = np.linspace(-40, 6, 20_001)
    np.testing.assert_allclose(np.trapezoid(np.exp(metric.log_density(line[:, None])), line), 1, atol=1e-4)


def test_a_chain_that_never_enters_a_tail_still_has_a_tail_ess():
    values = np.random.default_rng(0).normal(size=(4, 400, 1))
    values[0] *= 0.1
    expected = array_stats.ess(values[..., 0], method="tail", prob=(0.05, 0.95))
    assert diagnose(values).ess_tail[0] == pytest.approx(expected, rel=0.1)
