"""The device, the precision and the compilation cache that a fit runs with."""

import contextlib
import os
from pathlib import Path
from typing import Any

import jax

from fitting.errors import InputError
from fitting.inference.lanes import LaneRunner
from fitting.inference.runner import Runner
from fitting.settings import Settings

LANES_A_FIT = 8


def use_compilation_cache() -> None:
    """Keep compiled code between runs, unless JAX already has a cache folder. With nowhere to write, do without."""
    if jax.config.jax_compilation_cache_dir is not None:
        return
    with contextlib.suppress(OSError, RuntimeError):
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "rsa-jax"
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        if os.access(folder, os.W_OK):
            jax.config.update("jax_compilation_cache_dir", str(folder))
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def find_devices(settings: Settings) -> list[Any]:
    try:
        return jax.local_devices(backend=settings.device)
    except RuntimeError:
        extra = "cuda" if settings.device == "gpu" else "tpu"
        raise InputError(
            f"device {settings.device!r} was asked for, and JAX finds none. It needs the hardware and the "
            f"`{extra}` extra."
        ) from None


def make_runner(settings: Settings, fits: int = 1) -> Runner:
    devices = find_devices(settings)
    platform = devices[0].platform
    precision = settings.precision or ("float32" if platform == "tpu" else "float64")
    if platform == "cpu" and settings.lanes is None:
        return Runner(devices[:1], precision)
    return LaneRunner(devices, precision, settings.lanes or 1 << (LANES_A_FIT * fits - 1).bit_length())
