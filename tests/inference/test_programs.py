import os

import numpy as np
import pytest

from fitting.inference import programs
from fitting.inference.cores import Cores
from fitting.inference.stages import Apply


@pytest.mark.parametrize("option", [{"xla_cpu_dropped_long_ago": True}, {"xla_cpu_prefer_vector_width": "wide"}])
def test_an_option_that_xla_refuses_is_left_out(monkeypatch, option):
    monkeypatch.setitem(programs.COMPILER_OPTIONS, "cpu", programs.COMPILER_OPTIONS["cpu"] | option)
    assert Cores("float64").run(Apply(lambda position, data: data * position), 2.0, np.array([3.0])) == [6]


def test_a_truncated_cache_entry_is_rewritten_without_a_warning(feedback, command, tmp_path):
    def simulate():
        environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path)}
        return command("simulate", feedback.name, "--out", tmp_path / "data", "--overwrite", env=environment)

    simulate()
    entries = list((tmp_path / "rsa-jax").iterdir())
    assert entries
    for entry in entries:
        entry.write_bytes(entry.read_bytes()[:100])
    assert "Warning" not in simulate().stderr
    assert all(entry.stat().st_size > 100 for entry in entries)
