"""The device, the precision and the compilation cache that a fit runs with."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax

from fitting.errors import InputError
from fitting.inference.lanes import Lanes
from fitting.inference.runner import Device, Runner
from fitting.settings import Settings

FITS_TO_REPAY_AN_ACCELERATOR = 256
MAX_LANES_A_DEVICE = 2048


def use_compilation_cache(chosen: str | None = None) -> None:
    """Keep compiled code between runs, unless JAX already has a cache folder. With nowhere to write, do without."""
    if jax.config.jax_compilation_cache_dir is not None:
        return
    with contextlib.suppress(OSError, RuntimeError):
        folder = Path(chosen or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "rsa-jax")
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        if os.access(folder, os.W_OK):
            jax.config.update("jax_compilation_cache_dir", str(folder))
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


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
    with Lanes(devices, precision, width) as lanes, Runner(precision, lanes.map if width else None, device) as runner:
        yield runner
