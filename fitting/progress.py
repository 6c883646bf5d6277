"""Progress on standard error: one changing line in a terminal or a notebook, and a few plain lines in a log."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

_SECONDS_BETWEEN_LOG_LINES = 10


class Progress:
    """Told what a job is doing. This one says nothing."""

    def status(self, text: str) -> None: ...

    def notice(self, text: str) -> None: ...

    def done(self, finished: int, total: int, began: float) -> None:
        text = f"fits: {finished:,} of {total:,}"
        if finished:
            minutes, seconds = divmod(round((time.monotonic() - began) / finished * (total - finished)), 60)
            text += f", about {minutes}:{seconds:02} left"
        self.status(text)


class _OnStandardError(Progress):
    def __init__(self) -> None:
        self._live = sys.stderr.isatty() or "ipykernel" in sys.modules
        self._began = self._logged = time.monotonic()
        self._topic, self._width, self._lock = "", 0, threading.Lock()

    def status(self, text: str) -> None:
        now, topic = time.monotonic(), text.partition(":")[0]
        line = f"[{now - self._began:5.1f} s] {text}"
        if self._live:
            self.write(line, end="")
        elif topic != self._topic or now - self._logged > _SECONDS_BETWEEN_LOG_LINES:
            self._topic, self._logged = topic, now
            self.write(line)

    def notice(self, text: str) -> None:
        self.write(text)

    def write(self, line: str, end: str = "\n") -> None:
        with self._lock:
            print(f"\r{' ' * self._width}\r" * bool(self._width) + line, end=end, file=sys.stderr, flush=True)
            self._width = 0 if end else len(line)


@contextmanager
def shown(visible: bool) -> Iterator[Progress]:
    if not visible:
        yield Progress()
        return
    display = _OnStandardError()
    try:
        yield display
    finally:
        display.write("", end="")
