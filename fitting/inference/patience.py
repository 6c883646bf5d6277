"""How long a fit's chains stay in an accelerator's lanes, in gradients taken one after another.

A core runs one chain of a small model many times faster than a lane does, so the cores finish the few long ones.
The choice depends on the fit's own work, and never on the clock, so that a rerun gives the same draws.
"""

from typing import NamedTuple

from fitting.inference.gaussian import DENSE_UP_TO
from fitting.machine import usable_cores

A_RUN = 12_000  # few runs of the search or the warm-up take more
A_FIT = 60_000  # most fits take fewer
LANES_A_CORE = 256  # where cores are scarcer than this, fits stay longer in proportion
_ENDLESS = 2**30  # for a model so large that a lane is the faster


class Patience(NamedTuple):
    a_run: int
    left: list[float]  # one number, which all the runs of a fit share

    @classmethod
    def of_a_fit(cls, lanes: int, dimension: int) -> Patience:
        if dimension > DENSE_UP_TO:
            return cls(_ENDLESS, [_ENDLESS])
        return cls(A_RUN, [A_FIT * max(1, lanes / usable_cores() / LANES_A_CORE)])

    @classmethod
    def none(cls) -> Patience:
        return cls(0, [0])

    def spend(self, gradients: int) -> None:
        self.left[0] -= gradients

    def for_next_step(self, expected_gradients: float = 0) -> Patience:
        """Ask only while the fit has no run under way, or the answer would depend on which had finished."""
        if expected_gradients >= self.left[0]:
            return self._replace(a_run=0)
        return self._replace(a_run=int(max(self.a_run, 2 * expected_gradients)))
