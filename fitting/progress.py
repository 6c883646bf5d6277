"""Progress on standard error: one changing line in a terminal or a notebook, and a few plain lines in a log."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

_SECONDS_BETWEEN_LOG_LINES = 8  # so that nothing is silent for ten
_SECONDS_A_TICK = 0.5
_BAR = 20  # characters


class Progress:
    """Told what a job is doing. This one says nothing."""

    def status(self, text: str, steps: float = 0) -> None:
        """A stage begins, of about so many `steps` if that is known."""

    def advance(self, steps: float) -> None: ...

    def notice(self, text: str) -> None: ...


class OneStage(Progress):
    """Gives every stage one name."""

    def __init__(self, progress: Progress, label: str) -> None:
        self._progress, self._label = progress, label

    def status(self, text: str, steps: float = 0) -> None:
        self._progress.status(self._label, steps)

    def advance(self, steps: float) -> None:
        self._progress.advance(steps)


class _OnStandardError(Progress):
    def __init__(self) -> None:
        self._live = sys.stderr.isatty() or "ipykernel" in sys.modules
        self._began = self._logged = self._stage_began = self._advanced = time.monotonic()
        self._text, self._steps, self._done = "starting", 0.0, 0.0
        self._width, self._lock = 0, threading.RLock()

    def status(self, text: str, steps: float = 0) -> None:
        with self._lock:
            is_news = text.partition(":")[0] != self._text.partition(":")[0]
            self._text, self._steps, self._done, self._stage_began = text, steps, 0, time.monotonic()
            self.tick(is_news=is_news)

    def advance(self, steps: float) -> None:
        with self._lock:
            self._done, self._advanced = self._done + steps, time.monotonic()

    def notice(self, text: str) -> None:
        self.write(text)

    def tick(self, *, is_news: bool = False) -> None:
        with self._lock:
            now = time.monotonic()
            line = f"[{now - self._began:5.1f} s] {self._text}{self._bar(now)}"
            if self._live:
                self.write(line, end="")
            elif is_news or now - self._logged > _SECONDS_BETWEEN_LOG_LINES:
                self._logged = now
                self.write(line)

    def _bar(self, now: float) -> str:
        if not self._steps:
            return ""
        share = min(self._done / self._steps, 1)
        bar = f" [{'#' * int(share * _BAR):{_BAR}}]"
        if not 0 < share < 1:
            return bar
        end = self._stage_began + (self._advanced - self._stage_began) / share
        minutes, seconds = divmod(max(round(end - now), 1), 60)
        return f"{bar} about {minutes}:{seconds:02} left"

    def write(self, line: str, end: str = "\n") -> None:
        with self._lock:
            print(f"\r{' ' * self._width}\r" * bool(self._width) + line, end=end, file=sys.stderr, flush=True)
            self._width = 0 if end else len(line)


@contextmanager
def shown(visible: bool) -> Iterator[Progress]:
    if not visible:
        yield Progress()
        return
    display, ended = _OnStandardError(), threading.Event()

    def keep_ticking() -> None:
        while not ended.wait(_SECONDS_A_TICK):
            display.tick()

    ticker = threading.Thread(target=keep_ticking, name="progress", daemon=True)
    ticker.start()
    try:
        yield display
    finally:
        ended.set()
        ticker.join()
        display.write("", end="")
