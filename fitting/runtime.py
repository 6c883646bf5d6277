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

FITS_TO_REPAY_AN_ACCELERATOR = 256
MAX_LANES_A_DEVICE = 2048


def find_devices(settings: Settings, fits: int = 1) -> list[Any]:
    worthwhile = settings.lanes or fits >= FITS_TO_REPAY_AN_ACCELERATOR
    try:
        return jax.local_devices(backend=settings.device or (None if worthwhile else "cpu"))
    except RuntimeError:
        extra = "cuda" if settings.device == "gpu" else "tpu"
        raise InputError(
            f"device {settings.device!r} was asked for, and JAX finds none. It needs the hardware and the "
            f"`{extra}` extra."
        ) from None


def lanes_for(settings: Settings, fits: int) -> int:
    """0 if nothing runs in lockstep."""
    devices = find_devices(settings, fits)
    if settings.lanes or devices[0].platform == "cpu":
        return settings.lanes or 0
    return min(1 << (settings.chains * fits - 1).bit_length(), MAX_LANES_A_DEVICE * len(devices))


@contextlib.contextmanager
def make_runner(settings: Settings, fits: int = 1) -> Iterator[Runner]:
    devices, width = find_devices(settings, fits), lanes_for(settings, fits)
    precision = settings.precision or ("float32" if devices[0].platform == "tpu" else "float64")
    device = Device(devices[0].platform, devices[0].device_kind, len(devices) if width else 1)
    with (
        threadpool_limits(1, "blas"),  # its idle threads spin on the cores that chains need
        Lanes(devices, precision, width) as lanes,
        Runner(precision, lanes.map if width else None, device) as runner,
    ):
        yield runner
