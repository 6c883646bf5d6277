"""The device, the precision and the lanes that a fit runs with."""

import contextlib
from collections.abc import Iterator
from typing import Any

import jax
from threadpoolctl import threadpool_limits

from fitting.errors import InputError
from fitting.inference.lanes import Lanes
from fitting.inference.runner import Device, Runner
from fitting.settings import Settings

MIN_LANES, MAX_LANES_A_DEVICE = 32, 4096  # with fewer, one fit's climbs would queue


def find_devices(settings: Settings) -> list[Any]:
    """The CPU, unless a device or lanes are asked for: no accelerator has yet been measured to pay."""
    try:
        return jax.local_devices(backend=settings.device or (None if settings.lanes else "cpu"))
    except RuntimeError:
        extra = "cuda" if settings.device == "gpu" else "tpu"
        raise InputError(
            f"device {settings.device!r} was asked for, and JAX finds none. It needs the hardware and the "
            f"`{extra}` extra."
        ) from None


def _lanes_for(settings: Settings, devices: list[Any], fits: int) -> int:
    """0 if nothing runs in lockstep."""
    if settings.lanes or devices[0].platform == "cpu":
        return settings.lanes or 0
    return min(max(1 << (settings.chains * fits - 1).bit_length(), MIN_LANES), MAX_LANES_A_DEVICE * len(devices))


@contextlib.contextmanager
def make_runner(settings: Settings, fits: int = 1) -> Iterator[Runner]:
    devices = find_devices(settings)
    width = _lanes_for(settings, devices, fits)
    precision = settings.precision or ("float32" if devices[0].platform == "tpu" else "float64")
    device = Device(devices[0].platform, devices[0].device_kind, len(devices) if width else 1)
    with (
        threadpool_limits(1, "blas"),  # its idle threads spin on the cores that chains need
        Lanes(devices, precision, width) if width else contextlib.nullcontext() as lanes,
        Runner(precision, lanes, device) as runner,
    ):
        yield runner
