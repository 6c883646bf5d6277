"""What a user may set about a fit. The defaults need no tuning."""

import json
import math
from dataclasses import asdict, dataclass
from numbers import Real
from typing import Any, Literal, TypedDict

from fitting.errors import InputError

DEFAULT_ESS = 1000
DEFAULT_ESS_WITH_EFFECTS = 400

type Precision = Literal["float32", "float64"]
type Platform = Literal["cpu", "gpu", "tpu"]


class Keywords(TypedDict, total=False):
    """The fields of `Settings`, so that editors can offer them where a function passes them on."""

    seed: int
    chains: int
    draws: int | None
    max_draws: int
    max_seconds: float | None
    target_ess: int | None
    interval: float
    precision: Precision | None
    device: Platform | None
    lanes: int | None
    workers: int | None


@dataclass(frozen=True)
class Settings:
    """What may be set about a fit. The defaults need no tuning.

    Attributes:
        seed: The same seed gives the same draws.
        chains: In each part of the posterior.
        draws: Exactly this many a chain. By default, as many as `target_ess` takes.
        max_draws: A chain, at which a fit gives up.
        max_seconds: After these, a fit ends with the draws that it has, and fails.
        target_ess: The bulk ESS to reach: by default 1,000, or 400 with effects.
        interval: The mass of the intervals.
        precision: By default float64, except on a TPU.
        device: By default the CPU.
        lanes: Chains that run in lockstep. By default none on a CPU.
        workers: Processes that share a batch. By default one a core, if it is large.

    Examples:
        >>> settings = fitting.Settings(seed=1, target_ess=4000)
    """

    seed: int = 0
    chains: int = 4
    draws: int | None = None
    max_draws: int = 20_000
    max_seconds: float | None = None
    target_ess: int | None = None
    interval: float = 0.95
    precision: Precision | None = None
    device: Platform | None = None
    lanes: int | None = None
    workers: int | None = None

    def __post_init__(self) -> None:
        limits = {
            "seed": (0, 2**63 - 1),
            "chains": (2, 64),
            "draws": (10, 1_000_000),
            "max_draws": (10, 1_000_000),
            "target_ess": (10, 1_000_000),
            "lanes": (1, 65_536),
            "workers": (1, 256),
        }
        for name, (low, high) in limits.items():
            value = getattr(self, name)
            if value is not None and not (hasattr(value, "__index__") and low <= value <= high):
                raise InputError(f"{name} is {value!r}, and must be a whole number from {low:,} to {high:,}.")
        if self.max_seconds is not None and not (
            isinstance(self.max_seconds, Real) and 0 < self.max_seconds < math.inf
        ):
            raise InputError(f"max_seconds is {self.max_seconds!r}, and must be a positive number.")
        if not 0 < self.interval < 1:
            raise InputError(f"interval is {self.interval!r}, and must be between 0 and 1, such as 0.95.")
        if self.precision not in (None, "float32", "float64"):
            raise InputError(f"precision is {self.precision!r}, and must be float32 or float64.")
        if self.device not in (None, "cpu", "gpu", "tpu"):
            raise InputError(f"device is {self.device!r}, and must be cpu, gpu or tpu.")

    def as_stored(self) -> dict[str, Any]:
        """As JSON would give them back, with NumPy's integers made plain."""
        return json.loads(json.dumps(asdict(self), default=int))
