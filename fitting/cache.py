"""Where compiled code is kept between runs."""

import contextlib
import os
from pathlib import Path

import jax


def use_compilation_cache(chosen: str | None = None) -> None:
    """Switch on JAX's persistent cache, unless it has a folder already. With nowhere to write, do without."""
    if jax.config.jax_compilation_cache_dir is not None:
        return
    with contextlib.suppress(OSError, RuntimeError):
        folder = Path(chosen or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "rsa-jax")
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        if os.access(folder, os.W_OK):
            jax.config.update("jax_compilation_cache_dir", str(folder))
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
