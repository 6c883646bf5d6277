"""Where compiled code is kept between runs."""

import contextlib
import os
import re
import warnings
from pathlib import Path
from typing import Any

import jax

_UNREADABLE = re.compile(r"Error reading persistent compilation cache entry for '(\w+)'")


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
            _rewrite_damaged_entries(folder)


def _rewrite_damaged_entries(folder: Path) -> None:
    """JAX warns of an entry that it cannot read, compiles again, and writes the result only if the file is gone.

    The warning is the one public sign of it, and names the program but not the file, so all of that name are removed.
    """
    show = warnings.showwarning

    def remove_or_show(message: Warning | str, *details: Any, **more: Any) -> None:
        if not (unreadable := _UNREADABLE.match(str(message))):
            return show(message, *details, **more)
        for entry in folder.glob(f"{unreadable[1]}-*"):
            with contextlib.suppress(OSError):
                entry.unlink()

    warnings.filterwarnings("always", _UNREADABLE.pattern)
    warnings.showwarning = remove_or_show
